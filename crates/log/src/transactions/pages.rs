//! Keeps a log's older aborted transactions out of memory, a page to a file.
//!
//! A page never changes. Like an index, its file is not synced: a checkpoint has the page's outline, which tells whether
//! a file is the right one, and from which batches to work it out again.

use std::io::ErrorKind;
use std::sync::Arc;

use highwater_common::Offset;
use highwater_wire::batch::Marker;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Aborted, Transactions};
use crate::cache::Slot;
use crate::coherent::{Coherent, in_order};
use crate::fault::Fault;
use crate::files::{self, ABORTS, Kind};
use crate::folder::Folder;
use crate::read::{ReadError, View, Wait};
use crate::reader::Reader;
use crate::segment::Segment;

#[allow(unexpected_cfgs, reason = "cargo-fuzz sets it")]
pub(crate) const PAGE_ENTRIES: usize = if cfg!(any(test, fuzzing)) { 4 } else { 1024 };

pub(crate) type Entries = Arc<[Aborted]>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Page {
    outline: Outline,
    #[serde(skip)]
    held: Held,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Outline {
    /// The least first offset.
    first: Offset,
    first_marker: Offset,
    last_marker: Offset,
    /// Tells the page from one that a truncation has done away with.
    checksum: u32,
}

#[derive(Clone, Debug)]
struct Held {
    unsaved: Arc<Mutex<Option<Entries>>>,
    cached: Slot<Entries>,
}

impl Default for Held {
    fn default() -> Self {
        Self { unsaved: Arc::default(), cached: Slot::empty() }
    }
}

impl Coherent for (Outline, Vec<Aborted>) {
    fn is_coherent(&self) -> bool {
        let is_sound = |aborted: &Aborted| in_order([aborted.first, aborted.marker]);
        self.1.iter().all(is_sound) && in_order(self.1.iter().map(|aborted| aborted.marker))
    }
}

impl Page {
    pub(super) fn new(entries: Vec<Aborted>) -> Self {
        let numbers = entries.iter().flat_map(|aborted| [aborted.producer.0, aborted.first.0, aborted.marker.0]);
        let outline = Outline {
            first: entries.iter().map(|aborted| aborted.first).min().expect("a page is full"),
            first_marker: entries[0].marker,
            last_marker: entries[entries.len() - 1].marker,
            checksum: numbers.fold(0, |crc, number| crc32c::crc32c_append(crc, &number.to_be_bytes())),
        };
        Self { outline, held: Held { unsaved: Arc::new(Mutex::new(Some(entries.into()))), ..Held::default() } }
    }

    pub fn first(&self) -> Offset {
        self.outline.first
    }

    /// Its file's name.
    pub fn last_marker(&self) -> Offset {
        self.outline.last_marker
    }

    pub fn is_unsaved(&self) -> bool {
        self.held.unsaved.lock().is_some()
    }

    /// Leaves the entries to the file and the cache.
    pub fn save(&self, folder: &Folder) -> Result<(), Fault> {
        let Some(entries) = self.held.unsaved.lock().clone() else { return Ok(()) };
        self.write(folder, &entries)?;
        self.cache(folder, entries);
        self.held.unsaved.lock().take();
        Ok(())
    }

    /// Lets a full disk pass.
    fn write(&self, folder: &Folder, entries: &[Aborted]) -> Result<(), Fault> {
        let (path, bytes) = (folder.path_of(Kind::Aborts, self.last_marker()), ABORTS.seal(&(self.outline, entries)));
        match folder.dir.check_room_for_records().and_then(|()| folder.dir.put(&path, &bytes, false)) {
            Err(fault) if fault.is_full() => Ok(()),
            written => written,
        }
    }

    fn cache(&self, folder: &Folder, entries: Entries) {
        folder.dir.0.aborts.fill(&self.held.cached, entries, 1);
    }

    /// `segments` reach from the page's first offset, or the log's, to its last marker. Without them, a page whose file is
    /// unusable cannot be had.
    pub(super) fn load(&self, view: &View, segments: &[Segment], wait: Wait) -> Result<Entries, ReadError> {
        let unsaved = self.held.unsaved.lock().clone();
        if let Some(entries) = unsaved.or_else(|| self.held.cached.get()) {
            return Ok(entries);
        } else if wait == Wait::No {
            return Err(ReadError::WouldWait);
        }
        let (folder, path) = (&view.folder, view.folder.path_of(Kind::Aborts, self.last_marker()));
        let stored = match files::read_if_sound::<(Outline, Vec<Aborted>)>(folder.disk(), ABORTS, &path) {
            Err(fault) if fault.kind == ErrorKind::Unsupported => return Err(view.judge(fault)),
            read => read.ok().flatten().filter(|(outline, _)| *outline == self.outline),
        };
        let entries = Entries::from(match stored {
            Some((_, entries)) => entries,
            None if segments.is_empty() => return Err(ReadError::Truncated),
            None => {
                let entries = self.rebuild(view, segments)?;
                if let Err(fault) = folder.change_for_read(view.generation, || self.write(folder, &entries)) {
                    tracing::warn!("a rebuilt list of aborted transactions is not saved: {fault}");
                }
                entries
            }
        });
        self.cache(folder, entries.clone());
        Ok(entries)
    }

    /// None of the page's transactions began before its first offset, so nothing need be known of what lies there.
    fn rebuild(&self, view: &View, segments: &[Segment]) -> Result<Vec<Aborted>, ReadError> {
        let Outline { first, first_marker, last_marker, .. } = self.outline;
        // Nothing below the start is served, and no repair comes for damage there.
        let first = first.max(view.folder.state().standing.start);
        let (mut transactions, mut entries) = (Transactions::default(), Vec::new());
        for segment in segments.iter().filter(|it| it.extent.next > first && it.extent.base <= last_marker) {
            let mut reader = Reader::open(view, segment, Wait::Yes, |extent| extent.next <= first)?;
            reader.pass_below(first, true)?;
            while reader.passed().next <= last_marker
                && let Some(header) = reader.check()?
            {
                let aborted = transactions.follow(&header, Marker::of(&reader.checked(header)), None);
                entries.extend(aborted.filter(|aborted| (first_marker..=last_marker).contains(&aborted.marker)));
                transactions.ending.clear();
                reader.pass(&header);
            }
        }
        view.confirm(entries)
    }
}
