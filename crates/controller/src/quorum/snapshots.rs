//! The snapshot on disk: a sealed image, and the checkpoint file that makes it the current one. Every call blocks,
//! but for [`Snapshots::current`].

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use highwater_common::disk::{self, Disk, File, PARTIAL_SUFFIX};
use highwater_common::metadata::Image;
use highwater_common::sealed::Format;
use highwater_net::protocol::SNAPSHOT_FORMAT;
use parking_lot::Mutex;

use super::types::Checkpoint;

pub(super) const CHECKPOINT_FORMAT: Format = Format { name: "metadata checkpoint", kind: *b"CKPT", version: 1 };
const CHECKPOINT_FILE: &str = "checkpoint";
const SUFFIX: &str = ".snapshot";
const CHUNK_BYTES: u64 = 256 << 10;

/// An open snapshot. It stays readable after a later one has replaced it.
#[derive(Clone, Debug)]
pub(super) struct SnapshotFile {
    pub checkpoint: Checkpoint,
    pub size: u64,
    file: Arc<dyn File>,
}

impl SnapshotFile {
    /// Empty at the end or past it.
    pub fn chunk(&self, position: u64) -> io::Result<Bytes> {
        self.read(position.min(self.size), self.size.saturating_sub(position).min(CHUNK_BYTES)).map(Bytes::from)
    }

    pub fn sealed(&self) -> io::Result<Vec<u8>> {
        self.read(0, self.size)
    }

    fn read(&self, position: u64, length: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        self.file.read_at(position, &mut bytes)?;
        Ok(bytes)
    }
}

/// Reads a sealed image, and checks that it is the one that `checkpoint` speaks of.
pub(super) fn unseal(checkpoint: &Checkpoint, sealed: &[u8]) -> io::Result<Image> {
    let image: Image = SNAPSHOT_FORMAT.unseal(sealed).map_err(io::Error::other)?;
    let (found, expected) = (image.offset(), checkpoint.offset());
    if found != expected {
        return Err(io::Error::other(format!("the metadata snapshot is at offset {found}, not {expected}")));
    }
    Ok(image)
}

pub(super) struct Snapshots {
    disk: Arc<dyn Disk>,
    folder: PathBuf,
    current: Mutex<Option<SnapshotFile>>,
    /// Held while saving: one snapshot can be built while another is installed.
    saving: Mutex<()>,
}

impl Snapshots {
    /// Also gives the current snapshot's image, or an empty one.
    pub fn open(disk: Arc<dyn Disk>, folder: &Path) -> io::Result<(Self, Image)> {
        let checkpoint = CHECKPOINT_FORMAT.read(&*disk, &folder.join(CHECKPOINT_FILE)).map_err(io::Error::other)?;
        let snapshots = Self { disk, folder: folder.into(), current: Mutex::default(), saving: Mutex::default() };
        let Some(checkpoint) = checkpoint else { return Ok((snapshots, Image::default())) };
        let path = folder.join(file_name(&checkpoint));
        let image = snapshots.adopt(checkpoint).and_then(|file| unseal(&file.checkpoint, &file.sealed()?));
        let image = image.map_err(|error| io::Error::other(format!("cannot read {}: {error}", path.display())))?;
        Ok((snapshots, image))
    }

    pub fn current(&self) -> Option<SnapshotFile> {
        self.current.lock().clone()
    }

    /// Durably makes this the current snapshot, unless that one is as recent, and gives whichever is current.
    pub fn save(&self, checkpoint: Checkpoint, sealed: &[u8]) -> io::Result<SnapshotFile> {
        let _saving = self.saving.lock();
        if let Some(current) = self.current().filter(|current| current.checkpoint.last >= checkpoint.last) {
            return Ok(current);
        }
        self.replace(checkpoint, sealed).map_err(|error| {
            io::Error::other(format!("cannot write a metadata snapshot in {}: {error}", self.folder.display()))
        })
    }

    fn replace(&self, checkpoint: Checkpoint, sealed: &[u8]) -> io::Result<SnapshotFile> {
        let name = file_name(&checkpoint);
        disk::replace_durably(&*self.disk, &self.folder.join(&name), sealed)?;
        CHECKPOINT_FORMAT.write(&*self.disk, &self.folder.join(CHECKPOINT_FILE), &checkpoint)?;
        let file = self.adopt(checkpoint)?;
        for other in self.disk.list(&self.folder)? {
            if other.name != name && other.name.trim_end_matches(PARTIAL_SUFFIX).ends_with(SUFFIX) {
                self.disk.remove_file(&self.folder.join(other.name))?;
            }
        }
        Ok(file)
    }

    fn adopt(&self, checkpoint: Checkpoint) -> io::Result<SnapshotFile> {
        let file = self.disk.open(&self.folder.join(file_name(&checkpoint)))?;
        let snapshot = SnapshotFile { checkpoint, size: file.size()?, file };
        *self.current.lock() = Some(snapshot.clone());
        Ok(snapshot)
    }
}

fn file_name(checkpoint: &Checkpoint) -> String {
    format!("{:020}{SUFFIX}", checkpoint.offset().0)
}
