//! Founds a quorum of one voter on stale metadata, after a majority is lost for good. It runs offline, and blocks.
//!
//! ```text
//! __cluster_metadata.unfinished    the new folder while it is written; garbage if it is left
//! __cluster_metadata.recovered     the same once it is whole: from this rename on, the recovery has happened
//! __cluster_metadata.before.N      the old folder, untouched
//! ```

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use highwater_common::disk::{self, Disk, OsDisk};
use highwater_common::metadata::Image;
use highwater_common::{Address, MetadataOffset, QuorumId};
use highwater_net::protocol::SNAPSHOT_FORMAT;

use super::founding::{Charter, STANDING_FILE, STANDING_FORMAT, Standing};
use super::snapshots::Snapshots;
use super::store::Store;
use super::types::{Checkpoint, Position, VoterId};

/// Added to the metadata offset, so that every broker finds the new quorum's first snapshot ahead of its own image. At
/// a thousand commits a second, the lost quorum would have needed thirty years to get there.
const OFFSET_MARGIN: u64 = 1_000_000_000_000;

/// A recovery that is worked out, and has written nothing yet.
pub struct Recovery {
    voter: VoterId,
    charter: Charter,
    image: Image,
}

impl Recovery {
    /// `stale` is from `quorum`, which had replaced its own `predecessors`.
    pub fn new(
        (voter, address): (VoterId, Address),
        stale: Image,
        quorum: QuorumId,
        mut predecessors: Vec<QuorumId>,
    ) -> io::Result<Self> {
        stale.check_feature_level().map_err(io::Error::other)?;
        if stale.offset() == MetadataOffset(0) {
            return Err(io::Error::other("there is no metadata to recover: this controller never received any"));
        }
        let mut image = stale.recovered().map_err(io::Error::other)?;
        image.advance_to(MetadataOffset(image.offset().0.saturating_add(OFFSET_MARGIN)));
        predecessors.push(quorum);
        let charter = Charter { quorum: QuorumId::random(), voters: [(voter, address)].into(), predecessors };
        Ok(Self { voter, charter, image })
    }

    pub fn quorum(&self) -> QuorumId {
        self.charter.quorum
    }

    /// What the new quorum starts from.
    pub fn image(&self) -> &Image {
        &self.image
    }

    /// Puts the new quorum in `folder`, and says where what was there is kept. The caller holds the folder's lock.
    pub fn carry_out(&self, folder: &Path) -> io::Result<Option<PathBuf>> {
        finish(&OsDisk, folder)?;
        self.prepare(folder)?;
        finish(&OsDisk, folder)
    }

    /// Goes as far as the rename that decides.
    pub(crate) fn prepare(&self, folder: &Path) -> io::Result<()> {
        let draft = beside(folder, "unfinished");
        if draft.exists() {
            OsDisk.remove_folder(&draft)?;
        }
        OsDisk.create_folder(&draft)?;
        let position = Position { term: 0, index: self.image.offset().0 };
        let checkpoint =
            Checkpoint { last: Some(position), members_since: Some(position), members: self.charter.founders() };
        Snapshots::open(Arc::new(OsDisk), &draft)?.0.save(checkpoint, &SNAPSHOT_FORMAT.seal(&self.image))?;
        Store::create_after(&OsDisk, &draft, position)?;
        let standing = (self.voter, Standing::Founded(self.charter.clone()));
        STANDING_FORMAT.write(&OsDisk, &draft.join(STANDING_FILE), &standing)?;
        rename_durably(&OsDisk, &draft, &pending(folder))
    }
}

/// Where a recovered folder waits to take the place of `folder`.
pub(super) fn pending(folder: &Path) -> PathBuf {
    beside(folder, "recovered")
}

/// Puts a recovered folder in place, if one waits. Gives the new name of the old one.
pub(super) fn finish(disk: &dyn Disk, folder: &Path) -> io::Result<Option<PathBuf>> {
    let pending = pending(folder);
    if !pending.try_exists()? {
        return Ok(None);
    }
    let mut names = (1..=u32::MAX).map(|number| beside(folder, &format!("before.{number}")));
    let kept = if folder.try_exists()? { names.find(|name| !name.exists()) } else { None };
    if let Some(kept) = &kept {
        rename_durably(disk, folder, kept)?;
    }
    rename_durably(disk, &pending, folder)?;
    Ok(kept)
}

fn beside(folder: &Path, suffix: &str) -> PathBuf {
    let mut name = folder.components().as_path().as_os_str().to_owned();
    name.push(format!(".{suffix}"));
    name.into()
}

fn rename_durably(disk: &dyn Disk, from: &Path, to: &Path) -> io::Result<()> {
    disk.rename(from, to)?;
    disk.sync_folder(disk::parent(to))
}
