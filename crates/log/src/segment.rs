//! One segment: what it holds, and its file and index, which are loaded when they are needed.

use std::io::ErrorKind;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use highwater_common::disk::File;
use highwater_common::{Offset, Timestamp};
use highwater_wire::batch::BatchHeader;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::cache::Slot;
use crate::coherent::{Coherent, in_order};
use crate::fault::{Fault, OrFault};
use crate::files::{self, INDEX, Kind};
use crate::folder::Folder;
use crate::index::{Index, Mark};
use crate::read::Wait;
use crate::trust::Checked;
use crate::walk::Walk;

/// The most of a segment's end that is walked again to restore its index, rather than saved.
const MAX_UNSAVED_IDLE_BYTES: u64 = 1 << 20;
/// Far more than any segment has, and little enough that sizes can be added up.
const MAX_STORED_BYTES: u64 = 1 << 36;

/// The batches of a segment from its start up to some batch boundary.
///
/// `base` is its name, which is where the segment before it ends. In a log with gaps its first batch may start later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub base: Offset,
    pub next: Offset,
    pub size: u64,
    pub max_timestamp: Timestamp,
    /// The greatest in the first batch.
    pub first_timestamp: Timestamp,
    /// By the broker's clock. Unknown for batches that were read from disk.
    pub last_append: Option<Timestamp>,
}

impl Coherent for Extent {
    fn is_coherent(&self) -> bool {
        in_order([self.base, self.next]) && self.base < self.next && (1..=MAX_STORED_BYTES).contains(&self.size)
    }
}

impl Extent {
    pub fn empty(base: Offset) -> Self {
        let none = Timestamp(i64::MIN);
        Self { base, next: base, size: 0, max_timestamp: none, first_timestamp: none, last_append: None }
    }

    pub fn grow(&mut self, header: &BatchHeader) {
        if self.size == 0 {
            self.first_timestamp = header.max_timestamp;
        }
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
    shared: Arc<Shared>,
}

#[derive(Debug, Default)]
struct Shared {
    /// Set before the segment's name is removed or given to another. It is `None` if the file was missing.
    retired_file: OnceLock<Option<Arc<dyn File>>>,
    checked: Mutex<Checked>,
    index_was_rebuilt: AtomicBool,
}

impl Segment {
    pub fn new(extent: Extent, saved_bytes: u64) -> Self {
        let (cached_index, file) = (Slot::empty(), Slot::empty());
        Self { extent, saved_bytes, live_index: None, cached_index, file, shared: Arc::default() }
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
        let retired = || self.shared.retired_file.get().cloned();
        if let Some(file) = self.open_file().or_else(|| retired().flatten()) {
            return Ok(file);
        }
        self.may_load(folder, wait)?;
        let opened = folder.open_segment(self.extent.base);
        // The name may have become another file's just before it was opened.
        if let Some(file) = retired() {
            let path = folder.path_of(Kind::Segment, self.extent.base);
            return file.ok_or_else(|| Fault::new(path, ErrorKind::NotFound, "it has been removed"));
        }
        opened.inspect(|file| folder.dir.0.files.fill(&self.file, Arc::clone(file), 1))
    }

    /// The first half of retiring, which comes before the decision.
    pub fn open_all(segments: &[Self], folder: &Folder) -> Vec<Option<Arc<dyn File>>> {
        segments.iter().map(|segment| segment.file(folder, Wait::Yes).ok()).collect()
    }

    /// Has every clone read from `files`, whatever becomes of their names.
    pub fn retire_all(segments: &[Self], files: Vec<Option<Arc<dyn File>>>) {
        for (segment, file) in segments.iter().zip(files) {
            segment.shared.retired_file.get_or_init(|| file);
        }
    }

    pub fn is_retired(&self) -> bool {
        self.shared.retired_file.get().is_some()
    }

    pub fn was_just_checked(&self, bytes: &Range<u64>, now: Timestamp) -> bool {
        self.shared.checked.lock().covers(bytes, now)
    }

    pub fn note_checked(&self, bytes: Range<u64>, now: Timestamp) {
        self.shared.checked.lock().note(bytes, now);
    }

    pub fn last_checked(&self) -> Option<Timestamp> {
        self.shared.checked.lock().last_time()
    }

    fn may_load(&self, folder: &Folder, wait: Wait) -> Result<(), Fault> {
        match wait {
            Wait::Yes => Ok(()),
            Wait::No => Err(Fault::new(folder.path(), ErrorKind::WouldBlock, "it is not in memory")),
        }
    }

    /// Walks the batches that follow `before`.
    pub fn walk(&self, folder: &Arc<Folder>, before: Extent, wait: Wait) -> Result<Walk, Fault> {
        Ok(Walk::new(folder, self.file(folder, wait)?, before, self.extent.size, wait).ending_at(self.extent.next))
    }

    /// `generation` is the folder's read generation in which the caller got this segment.
    pub fn index(&self, folder: &Arc<Folder>, generation: u64, wait: Wait) -> Result<Index, Fault> {
        if let Some(index) = self.live_index.clone().or_else(|| self.cached_index.get()) {
            return Ok(index);
        }
        self.may_load(folder, wait)?;
        let mut index = self.stored_index(folder, self.extent.size)?;
        let mut stored_entries = index.len();
        if !self.complete(folder, &index)? && stored_entries > 0 {
            (index, stored_entries) = (Index::default(), 0);
            self.complete(folder, &index)?;
        }
        if index.len() > stored_entries {
            self.save_rebuilt_index(folder, generation, &index);
        }
        folder.dir.0.indexes.fill(&self.cached_index, index.clone(), index.shrink());
        Ok(index)
    }

    /// What the index file has for the first `size` bytes. One that cannot be read counts as empty.
    fn stored_index(&self, folder: &Folder, size: u64) -> Result<Index, Fault> {
        let stored = match files::read_if_sound(folder.disk(), INDEX, &folder.path_of(Kind::Index, self.extent.base)) {
            Err(fault) if fault.kind == ErrorKind::Unsupported => return Err(fault),
            read => read.ok().flatten().filter(|_| !self.is_retired()),
        };
        Ok(Index::within(stored.unwrap_or_default(), &Extent { size, ..self.extent }))
    }

    /// A whole index that believes the file only as far as a checkpoint has covered the segment.
    pub fn index_from_saved(&self, folder: &Arc<Folder>, saved_bytes: u64) -> Result<Index, Fault> {
        let index = self.stored_index(folder, saved_bytes)?;
        self.complete(folder, &index).map(|_| index)
    }

    /// Corrects an index that leads astray. It does so once, since the segment may be what is wrong.
    pub fn rebuild_index(&self, folder: &Arc<Folder>, generation: u64, index: &Index) -> Result<(), Fault> {
        if !self.shared.index_was_rebuilt.swap(true, Ordering::Relaxed) {
            let rebuilt = Index::default();
            self.complete(folder, &rebuilt)?;
            index.correct(&rebuilt, self.extent.size);
            self.save_rebuilt_index(folder, generation, &rebuilt);
        }
        Ok(())
    }

    fn save_rebuilt_index(&self, folder: &Folder, generation: u64, index: &Index) {
        // An index on disk never describes bytes that a power cut could take.
        let save = || if self.is_saved() && !self.is_retired() { self.save_index(folder, index) } else { Ok(()) };
        if let Err(fault) = folder.change_for_read(generation, save) {
            tracing::warn!("a rebuilt index is not saved: {fault}");
        }
    }

    /// Indexes the batches after the last entry, on both sides of any damage, and says whether there was none.
    fn complete(&self, folder: &Arc<Folder>, index: &Index) -> Result<bool, Fault> {
        let mut origin = index.longest(&self.extent, |_| true);
        let (mut walk, mut is_sound) = (self.walk(folder, origin, Wait::Yes)?, true);
        loop {
            match walk.peek() {
                Ok(None) => return Ok(is_sound),
                Ok(Some(header)) => {
                    origin = *walk.passed();
                    index.note(&origin, folder.index_interval_bytes());
                    walk.pass(&header);
                }
                Err(_) => {
                    // The last header may be what led here.
                    let position = walk.passed().size;
                    walk.jump(origin);
                    walk.first_flaw(position);
                    (origin, is_sound) = (walk.end_of_damage(&self.extent), false);
                    walk.jump(origin);
                }
            }
        }
    }

    /// Syncs nothing and lets a full disk pass, since an index that is lost or torn is rebuilt.
    pub fn save_index(&self, folder: &Folder, index: &Index) -> Result<(), Fault> {
        let entries = Index::within(index.entries(), &self.extent).entries();
        if entries.is_empty() {
            return Ok(());
        }
        let path = folder.path_of(Kind::Index, self.extent.base);
        match folder.dir.check_room_for_records().and_then(|()| folder.dir.put(&path, &INDEX.seal(&entries), false)) {
            Err(fault) if fault.is_full() => Ok(()),
            saved => saved,
        }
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
