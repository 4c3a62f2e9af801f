//! One segment: what it holds, and its file and index, which are loaded when they are needed.

use std::io::ErrorKind;
use std::sync::Arc;

use highwater_common::disk::{File, PARTIAL_SUFFIX};
use highwater_common::{Offset, Timestamp};
use highwater_wire::batch::BatchHeader;
use serde::{Deserialize, Serialize};

use crate::cache::Slot;
use crate::fault::{Fault, OrFault};
use crate::files::{self, INDEX, Kind};
use crate::folder::Folder;
use crate::index::{Index, Mark};
use crate::read::Wait;
use crate::walk::Walk;

/// The most of a segment's end that is walked again to restore its index, rather than saved.
const MAX_UNSAVED_IDLE_BYTES: u64 = 1 << 20;

/// The batches of a segment from its start up to some batch boundary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub base: Offset,
    pub next: Offset,
    pub size: u64,
    pub max_timestamp: Timestamp,
}

impl Extent {
    pub fn empty(base: Offset) -> Self {
        Self { base, next: base, size: 0, max_timestamp: Timestamp(i64::MIN) }
    }

    pub fn grow(&mut self, header: &BatchHeader) {
        self.next = header.next_offset();
        self.size += u64::from(header.size);
        self.max_timestamp = self.max_timestamp.max(header.max_timestamp);
    }

    /// `None` only in a segment that is larger than any we write.
    pub fn end_mark(&self) -> Option<Mark> {
        Some(Mark { offset_delta: (self.next - self.base).try_into().ok()?, position: self.size.try_into().ok()? })
    }
}

/// A log's segments are never empty. A clone is the segment as it was, for use outside the log's lock.
#[derive(Clone, Debug)]
pub(crate) struct Segment {
    pub extent: Extent,
    /// How much of it is synced, indexed on disk and covered by a checkpoint.
    pub saved_bytes: u64,
    /// The index while it grows, and until it is saved.
    pub live_index: Option<Index>,
    cached_index: Slot<Index>,
    file: Slot<Arc<dyn File>>,
}

impl Segment {
    pub fn new(extent: Extent, saved_bytes: u64) -> Self {
        Self { extent, saved_bytes, live_index: None, cached_index: Slot::empty(), file: Slot::empty() }
    }

    pub fn create(folder: &Folder, base: Offset) -> Result<Self, Fault> {
        let path = folder.path_of(Kind::Segment, base);
        let segment = Self { live_index: Some(Index::default()), ..Self::new(Extent::empty(base), 0) };
        folder.dir.0.files.fill(&segment.file, folder.disk().create(&path).or_fault("create", &path)?, 1);
        Ok(segment)
    }

    pub fn is_saved(&self) -> bool {
        self.saved_bytes == self.extent.size
    }

    pub fn is_worth_saving(&self) -> bool {
        self.extent.size - self.saved_bytes > MAX_UNSAVED_IDLE_BYTES
    }

    pub fn open_file(&self) -> Option<Arc<dyn File>> {
        self.file.get()
    }

    pub fn file(&self, folder: &Folder, wait: Wait) -> Result<Arc<dyn File>, Fault> {
        if let Some(file) = self.open_file() {
            return Ok(file);
        }
        self.may_load(folder, wait)?;
        let file = folder.open_segment(self.extent.base)?;
        folder.dir.0.files.fill(&self.file, Arc::clone(&file), 1);
        Ok(file)
    }

    fn may_load(&self, folder: &Folder, wait: Wait) -> Result<(), Fault> {
        match wait {
            Wait::Yes => Ok(()),
            Wait::No => Err(Fault::new(folder.path(), ErrorKind::WouldBlock, "it is not in memory")),
        }
    }

    /// Walks the batches that follow `before`.
    pub fn walk<'a>(&self, folder: &'a Folder, before: Extent, wait: Wait) -> Result<Walk<'a>, Fault> {
        Ok(Walk::new(folder, self.file(folder, wait)?, before, self.extent.size, wait))
    }

    /// `generation` is the folder's read generation in which the caller got this segment.
    pub fn index(&self, folder: &Folder, generation: u64, wait: Wait) -> Result<Index, Fault> {
        if let Some(index) = self.live_index.clone().or_else(|| self.cached_index.get()) {
            return Ok(index);
        }
        self.may_load(folder, wait)?;
        let stored = files::read_if_sound(folder.disk(), INDEX, &folder.path_of(Kind::Index, self.extent.base))?;
        let index = Index::within(stored.unwrap_or_default(), &self.extent);
        let mut stored_entries = index.len();
        let index = match self.complete(folder, index) {
            Err(fault) if fault.is_damage() && stored_entries > 0 => {
                stored_entries = 0;
                self.complete(folder, Index::default())?
            }
            completed => completed?,
        };
        // An index on disk never describes bytes that a power cut could take.
        if index.len() > stored_entries
            && self.is_saved()
            && let Err(fault) = folder.change_for_read(generation, || self.save_index(folder, &index))
        {
            tracing::warn!("a rebuilt index is not saved: {fault}");
        }
        folder.dir.0.indexes.fill(&self.cached_index, index.clone(), index.shrink());
        Ok(index)
    }

    fn complete(&self, folder: &Folder, index: Index) -> Result<Index, Fault> {
        let mut walk = self.walk(folder, index.longest(&self.extent, |_| true), Wait::Yes)?;
        while let Some(header) = walk.peek()? {
            index.note(walk.passed(), folder.index_interval_bytes());
            walk.pass(&header);
        }
        Ok(index)
    }

    /// Syncs nothing, since an index that is lost or torn is rebuilt.
    pub fn save_index(&self, folder: &Folder, index: &Index) -> Result<(), Fault> {
        let entries = Index::within(index.entries(), &self.extent).entries();
        if entries.is_empty() {
            return Ok(());
        }
        let path = folder.path_of(Kind::Index, self.extent.base);
        let partial = folder.path().join(Kind::Index.name(self.extent.base) + PARTIAL_SUFFIX);
        folder.write_unsynced(&partial, &INDEX.seal(&entries))?;
        folder.disk().rename(&partial, &path).or_fault("rename", &partial)
    }

    /// Leaves the index to the cache, or to the disk.
    pub fn drop_live_index(&mut self) {
        if self.live_index.take().is_some() {
            // A slow reader may yet fill the old slot, with an index of the segment as it was.
            self.cached_index = Slot::empty();
        }
    }

    pub fn unload(&self) {
        self.file.clear();
        self.cached_index.clear();
    }
}
