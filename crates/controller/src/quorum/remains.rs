//! Reads what a stopped controller has left in its folder, and changes nothing there. It blocks.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use highwater_common::disk::OsDisk;
use highwater_common::metadata::{Commit, Image};
use highwater_common::{Address, MetadataOffset, QuorumId};

use super::founding::{STANDING_FILE, STANDING_FORMAT, Standing};
use super::recovery;
use super::snapshots::Snapshots;
use super::store::{LOCK_PATIENCE, SLED_FOLDER, Store};
use super::types::{Content, Entry, Members, VoterId};

#[derive(Debug)]
pub struct Remains {
    pub owner: VoterId,
    pub quorum: QuorumId,
    pub predecessors: Vec<QuorumId>,
    pub founders: Vec<Seat>,
    /// The latest term that it knew of, and whom it supported in that.
    pub vote: Option<(u64, VoterId)>,
    /// The log is committed at least this far.
    pub committed: MetadataOffset,
    /// The image, and the members as of it.
    pub snapshot: Option<(Image, Vec<Seat>)>,
    /// It may reach back before the snapshot.
    pub log: Vec<LoggedEntry>,
}

#[derive(Debug)]
pub struct Seat {
    pub id: VoterId,
    pub address: Option<Address>,
    /// A learner does not.
    pub votes: bool,
}

#[derive(Debug)]
pub struct LoggedEntry {
    pub offset: MetadataOffset,
    pub term: u64,
    pub change: LoggedChange,
}

#[derive(Debug)]
pub enum LoggedChange {
    /// A new leader's first entry.
    Nothing,
    Records(Commit),
    /// A decision that was logged in a later term than its own, and does nothing.
    Void,
    Members(Vec<Seat>),
}

impl Remains {
    /// `folder` is a [`metadata_folder`](super::metadata_folder), or one that a recovery has kept.
    pub fn read(folder: &Path) -> io::Result<Self> {
        // A controller would start by putting that one in place.
        let pending = recovery::pending(folder);
        let folder = if pending.is_dir() { &pending } else { folder };
        Self::read_bare(folder).map_err(|error| io::Error::other(format!("cannot read {}: {error}", folder.display())))
    }

    fn read_bare(folder: &Path) -> io::Result<Self> {
        let none = || io::Error::other("it holds no quorum's metadata");
        if !folder.join(STANDING_FILE).try_exists()? {
            return Err(none());
        }
        // sled locks this file while it has it open.
        let log_file = fs::File::open(folder.join(SLED_FOLDER).join("db"))?;
        let started = Instant::now();
        while log_file.try_lock_shared().is_err() {
            if started.elapsed() > LOCK_PATIENCE {
                return Err(io::Error::other("its controller is running; stop it first"));
            }
            thread::sleep(Duration::from_millis(5));
        }
        // sled writes to whatever it opens, and the folder may be read-only. It holds the users' keys.
        let copy = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o700)).tempdir()?;
        copy_folder(folder, copy.path())?;
        let stored = STANDING_FORMAT.read::<(VoterId, Standing)>(&OsDisk, &copy.path().join(STANDING_FILE));
        let (owner, standing) = stored.map_err(io::Error::other)?.ok_or_else(none)?;
        let charter = standing.charter().ok_or_else(none)?.clone();
        let (_, state, mut entries) = Store::open(&OsDisk, copy.path())?;

        let (snapshots, image) = Snapshots::open(Arc::new(OsDisk), copy.path())?;
        let checkpoint = snapshots.current().map(|file| file.checkpoint);
        let last = checkpoint.as_ref().and_then(|checkpoint| checkpoint.last);
        if state.purged > last {
            return Err(io::Error::other("its snapshot is missing"));
        }
        // It stopped between taking the leader's snapshot and dropping the log that this replaced.
        if state.purged != last && !entries.iter().any(|entry| Some(entry.position) == last) {
            entries.clear();
        }
        Ok(Self {
            owner,
            quorum: charter.quorum,
            founders: seats(charter.founders()),
            predecessors: charter.predecessors,
            vote: state.vote.map(|vote| (vote.term, vote.candidate)),
            committed: MetadataOffset(state.committed.max(last).map_or(0, |committed| committed.index)),
            snapshot: checkpoint.map(|checkpoint| (image, seats(checkpoint.members))),
            log: entries.into_iter().map(logged).collect::<io::Result<_>>()?,
        })
    }

    /// The image after every entry, committed or not: any of them may have committed without this controller hearing.
    pub fn into_image(self) -> Image {
        let mut image = self.snapshot.map(|(image, _)| image).unwrap_or_default();
        let start = image.offset();
        for entry in self.log.iter().filter(|entry| entry.offset > start) {
            if let LoggedChange::Records(commit) = &entry.change {
                image.apply_commit(commit);
            }
            image.advance_to(entry.offset);
        }
        image
    }
}

fn logged(entry: Entry) -> io::Result<LoggedEntry> {
    let commit = entry.commit()?;
    let change = match entry.content {
        Content::Blank => LoggedChange::Nothing,
        Content::Decision(_) => commit.map_or(LoggedChange::Void, LoggedChange::Records),
        Content::Members(members) => LoggedChange::Members(seats(members)),
    };
    Ok(LoggedEntry { offset: MetadataOffset(entry.position.index), term: entry.position.term, change })
}

fn seats(Members { voters, addresses }: Members) -> Vec<Seat> {
    let seat = |(id, address)| Seat { id, address, votes: voters.iter().any(|set| set.contains(&id)) };
    addresses.into_iter().map(seat).collect()
}

fn copy_folder(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let copy = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy_folder(&entry.path(), &copy)?;
        } else {
            // Not `fs::copy`, which would keep a read-only file so.
            io::copy(&mut fs::File::open(entry.path())?, &mut fs::File::create(copy)?)?;
        }
    }
    Ok(())
}
