//! What a log knows of its unsound bytes, and the scrub that looks for more.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;

use highwater_common::{Offset, Timestamp};
use serde::{Deserialize, Serialize};

use crate::dir::LogDir;
use crate::fault::Fault;
use crate::log::Log;
use crate::read::{ReadError, View, Wait};
use crate::reader::Reader;
use crate::segment::{Extent, Segment};

/// The most ranges that a log remembers. Others are refused all the same, and are found again once these are repaired.
const MAX_DAMAGED_RANGES: usize = 64;
/// A segment that was read this lately is left in the cache by a scrub.
const HOT_MS: u64 = 60_000;

/// Offsets whose batches cannot be read as they were written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: offsets {from} to {} are damaged: {problem}", path.display(), *until + -1)]
pub struct Damage {
    pub from: Offset,
    pub until: Offset,
    pub path: PathBuf,
    pub problem: String,
    pub(crate) segment: Offset,
    pub(crate) bytes: Range<u64>,
}

/// Offsets that were damaged and that no replica had.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loss {
    pub from: Offset,
    pub until: Offset,
    pub problem: String,
}

impl Damage {
    pub(crate) fn touches(&self, segment: Offset, bytes: &Range<u64>) -> bool {
        self.segment == segment && self.bytes.start < bytes.end && bytes.start < self.bytes.end
    }
}

impl LogDir {
    /// Whether a log has noted [damage](Log::damage) since the last call. A read that gets around some does not fail.
    pub fn take_news_of_damage(&self) -> bool {
        self.0.has_new_damage.swap(false, Relaxed)
    }
}

impl View {
    /// The damage lies between two leading parts of `segment`.
    pub fn note_damage(&self, segment: &Segment, before: &Extent, after: &Extent, flaw: Fault) -> ReadError {
        let (Fault { path, problem, .. }, bytes) = (flaw, before.size..after.size);
        let damage = Damage { from: before.next, until: after.next, path, problem, segment: before.base, bytes };
        let mut state = self.folder.state();
        if !self.is_current() {
            return ReadError::Truncated;
        }
        if !segment.is_retired() && !state.damage.contains(&damage) {
            state.damage.retain(|known| !known.touches(damage.segment, &damage.bytes));
            if state.damage.len() < MAX_DAMAGED_RANGES {
                state.damage.push(damage.clone());
                self.folder.dir.0.has_new_damage.store(true, Relaxed);
            }
        }
        ReadError::Damaged(damage)
    }
}

/// One step of a slow pass over a log. It runs outside the log's lock.
#[derive(Debug)]
pub struct Scrub {
    view: View,
    segment: Segment,
    from: Offset,
    max_bytes: u64,
    is_closed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scrubbed {
    /// Where the next step starts, which is past any damage.
    pub next: Offset,
    pub bytes: u64,
    pub damage: Option<Damage>,
}

impl Log {
    /// What has been found and not yet repaired, from the log's start on, in order. A restart forgets it.
    pub fn damage(&self) -> Vec<Damage> {
        let mut damage = self.folder.state().damage.clone();
        damage.retain(|range| range.until > self.start);
        damage.iter_mut().for_each(|range| range.from = range.from.max(self.start));
        damage.sort_by_key(|range| range.from);
        damage
    }

    /// What has been cut out, until the log's start passes it.
    pub fn lost(&self) -> Vec<Loss> {
        self.folder.state().standing.lost.clone()
    }

    /// Plans a check of about `max_bytes` from `from` or the log's start. `None` at the end. It uses memory only.
    pub fn plan_scrub(&self, from: Offset, max_bytes: usize) -> Option<Scrub> {
        let from = from.max(self.start);
        let nth = self.segment_of(from);
        let segment = self.segments.get(nth)?.clone();
        let is_closed = segment.is_saved() && (nth + 1 < self.segments.len() || self.active.is_none());
        Some(Scrub { view: self.view(), segment, from, max_bytes: max_bytes as u64, is_closed })
    }

    /// Looks for damage where recovery has reason to expect it.
    pub(crate) fn probe(&self, base: Offset, position: u64) -> Result<(), Fault> {
        let Some(segment) = self.segments.get(self.segment_of(base)) else { return Ok(()) };
        let look = || {
            let mut reader = Reader::open(&self.view(), segment, Wait::Yes, |extent| extent.size < position)?;
            while reader.passed().size <= position
                && let Some(header) = reader.check()?
            {
                reader.pass(&header);
            }
            Ok(())
        };
        match look() {
            Err(ReadError::Fault(fault)) => Err(fault),
            _ => Ok(()),
        }
    }
}

impl Scrub {
    /// A segment that nobody is using is read from the device, and is not left in the cache to crowd out others.
    pub fn run(self, now: Timestamp) -> Result<Scrubbed, ReadError> {
        let is_hot = self.segment.last_checked().is_some_and(|time| time.0.abs_diff(now.0) < HOT_MS);
        let cold = (self.is_closed && !is_hot).then(|| self.segment.file(&self.view.folder, Wait::Yes).ok()).flatten();
        // It is only advice, so a failure changes nothing.
        let forget = || cold.iter().for_each(|file| drop(file.forget_cached()));
        forget();
        let scrubbed = match self.check() {
            Err(ReadError::Damaged(damage)) => {
                let next = damage.until.max(self.from + 1);
                Ok(Scrubbed { next, bytes: damage.bytes.end - damage.bytes.start, damage: Some(damage) })
            }
            scrubbed => scrubbed,
        };
        forget();
        scrubbed
    }

    fn check(&self) -> Result<Scrubbed, ReadError> {
        let mut reader = Reader::open(&self.view, &self.segment, Wait::Yes, |extent| extent.next <= self.from)?;
        let first = reader.pass_below(self.from, true)?.size;
        while reader.passed().size - first < self.max_bytes.max(1)
            && let Some(header) = reader.check()?
        {
            reader.pass(&header);
        }
        Ok(Scrubbed { next: reader.passed().next, bytes: reader.passed().size - first, damage: None })
    }
}
