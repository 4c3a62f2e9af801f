//! Finds the aborted transactions in a range of offsets: a plan under the log's lock, and any I/O outside it.

use std::collections::BTreeMap;
use std::ops::Range;

use highwater_common::{Offset, ProducerId};
use highwater_wire::batch::BatchHeader;

use super::{Aborted, Page};
use crate::log::Log;
use crate::read::{ReadError, View, Wait};
use crate::segment::Segment;

/// How many offsets a [`AbortWindow`] covers, which bounds what it holds.
const WINDOW_OFFSETS: i64 = 1 << 16;

/// The aborted transactions that may have records in some range, as they were when it was planned.
#[derive(Clone, Debug)]
pub struct Aborts {
    view: View,
    /// One whose marker lies below this has no records left, and may have no marker. A reader who was told of it would
    /// skip its producer's later records.
    settled_below: Offset,
    pages: Vec<Page>,
    latest: Vec<Aborted>,
    /// What the pages can be rebuilt from.
    segments: Vec<Segment>,
}

impl Aborted {
    fn overlaps(&self, range: &Range<Offset>) -> bool {
        self.first < range.end && self.marker >= range.start
    }
}

impl Page {
    fn overlaps(&self, range: &Range<Offset>) -> bool {
        self.first() < range.end && self.last_marker() >= range.start
    }
}

impl Log {
    /// `None` if the range has no aborted records, which is quick to tell. It uses memory only.
    pub fn plan_aborts(&self, range: Range<Offset>) -> Option<Aborts> {
        let (pages, latest) = (&self.transactions.pages, &self.transactions.latest);
        let pages = &pages[pages.partition_point(|page| page.last_marker() < range.start)..];
        let latest = &latest[latest.partition_point(|aborted| aborted.marker < range.start)..];
        let pages = Vec::from_iter(pages.iter().filter(|page| page.overlaps(&range)).cloned());
        let latest = Vec::from_iter(latest.iter().filter(|aborted| aborted.overlaps(&range)).copied());
        if pages.is_empty() && latest.is_empty() {
            return None;
        }
        let reach = pages.iter().map(Page::first).min().zip(pages.last().map(Page::last_marker));
        let segments = reach.map(|(first, last)| &self.segments[self.segment_of(first)..=self.segment_of(last)]);
        let (view, settled_below) = (self.view(), self.cleaned().settled_below);
        Some(Aborts { view, settled_below, pages, latest, segments: segments.unwrap_or_default().to_vec() })
    }

    /// Plans the aborted transactions for a read from `from`, and gives where that read must end at the latest.
    ///
    /// It ends with its segment, and after records that are lost: if an abort marker was among them, a reader who went
    /// on would take its producer's later records for aborted.
    pub fn plan_stable_read(&self, from: Offset, until: Offset) -> (Offset, Option<Aborts>) {
        let segment_end = self.segments.get(self.segment_of(from)).map_or(from, |segment| segment.extent.next);
        let Some(aborts) = self.plan_aborts(from..until.min(segment_end)) else { return (until, None) };
        let ends = self.lost().into_iter().map(|loss| loss.until).filter(|&end| end > from);
        (ends.fold(until, Offset::min), Some(aborts))
    }
}

impl Aborts {
    /// Those with records or their marker in `range`, which lies within the planned one, in the order of their markers.
    pub fn within(&self, range: Range<Offset>, wait: Wait) -> Result<Vec<Aborted>, ReadError> {
        let range = range.start.max(self.settled_below)..range.end;
        let mut found = Vec::new();
        for page in self.pages.iter().filter(|page| page.overlaps(&range)) {
            found.extend(page.load(&self.view, &self.segments, wait)?.iter().filter(|it| it.overlaps(&range)));
        }
        found.extend(self.latest.iter().filter(|aborted| aborted.overlaps(&range)));
        Ok(found)
    }
}

/// Tells of one batch after another whether it is aborted.
#[derive(Debug)]
pub(crate) struct AbortWindow {
    aborts: Option<Aborts>,
    range: Range<Offset>,
    /// The first offset of each, by its producer and marker.
    firsts: BTreeMap<(ProducerId, Offset), Offset>,
}

impl AbortWindow {
    pub fn new(aborts: Option<Aborts>) -> Self {
        Self { aborts, range: Offset(0)..Offset(0), firsts: BTreeMap::new() }
    }

    /// Once every page has been loaded, so that the files of segments that are replaced can be freed.
    pub fn let_go_of_segments(&mut self) {
        self.aborts.iter_mut().for_each(|aborts| aborts.segments.clear());
    }

    pub fn covers(&mut self, header: &BatchHeader) -> Result<bool, ReadError> {
        let (producer, at) = (header.producer_id, header.base_offset);
        let Some(aborts) = self.aborts.as_ref().filter(|_| header.is_transactional() && !header.is_control()) else {
            return Ok(false);
        };
        if !self.range.contains(&at) {
            let range = at..at + WINDOW_OFFSETS;
            let found = aborts.within(range.clone(), Wait::Yes)?.into_iter();
            (self.range, self.firsts) = (range, found.map(|it| ((it.producer, it.marker), it.first)).collect());
        }
        let next = self.firsts.range((producer, at)..).next();
        Ok(next.is_some_and(|(&(aborted, _), &first)| aborted == producer && first <= at))
    }
}
