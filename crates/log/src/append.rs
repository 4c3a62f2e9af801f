//! Adds batches to a log, and starts segments. Nothing here syncs.

use std::collections::VecDeque;
use std::io::{ErrorKind, IoSlice};

use highwater_common::{LeaderEpoch, Offset, Timestamp};
use highwater_wire::batch::{self, BatchHeader, ValidBatch};

use crate::epochs;
use crate::fault::Fault;
use crate::files::Kind;
use crate::log::{Active, Log};
use crate::read::Wait;
use crate::segment::{Extent, Segment};
use crate::walk::check_offsets;

/// How many of the latest batches are found without reading the file. Each takes eight bytes.
const RECENT_BATCHES: usize = 1024;
/// Keeps the offsets in a segment within the 31 bits that Kafka's tools allow.
const MAX_SEGMENT_RECORDS: i64 = 1 << 30;

/// Where a batch is. For a retry, where its original is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    pub base: Offset,
    pub next: Offset,
    pub duplicate: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AppendError {
    #[error("the batch has sequence number {found}, and the producer's next is {expected}")]
    OutOfOrderSequence { expected: i32, found: i32 },
    #[error("the batch's producer epoch is older than the current one, {current}")]
    StaleProducerEpoch { current: i16 },
    #[error("the batch is larger than the topic's segment.bytes")]
    LargerThanSegment,
    #[error(transparent)]
    Fault(#[from] Fault),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReplicateError {
    /// Nothing was appended.
    #[error("the leader's batches are refused: {0}")]
    Rejected(String),
    #[error(transparent)]
    Fault(#[from] Fault),
}

impl Log {
    /// Whether appending this many bytes would create, open or roll a file.
    pub fn append_may_wait(&self, bytes: usize) -> bool {
        let ready = |last: &Segment| self.has_room(&last.extent, bytes as u64) && last.open_file().is_some();
        self.active.is_none() || !self.segments.last().is_some_and(ready)
    }

    pub fn append_as_leader(
        &mut self,
        mut batch: ValidBatch,
        epoch: LeaderEpoch,
        now: Timestamp,
    ) -> Result<Appended, AppendError> {
        if let Some(original) = self.producers.check(batch.header())? {
            return Ok(original);
        }
        if batch.header().size > self.config.segment_bytes {
            return Err(AppendError::LargerThanSegment);
        }
        // No checksum covers a batch's epoch, so a log that is ahead of its own leader may be damage and not a bug.
        epochs::check_order(self.last_epoch(), epoch)
            .map_err(|problem| Fault::new(self.folder.path(), ErrorKind::InvalidData, problem))?;
        batch.assign(self.end(), epoch);
        let header = *batch.header();
        self.write(&[header], &mut batch.parts().map(IoSlice::new), now)?;
        Ok(Appended { base: header.base_offset, next: header.next_offset(), duplicate: false })
    }

    /// Appends what a fetch in the epoch `fetched_in` gave, without an incomplete last batch, and counts the bytes.
    ///
    /// Segments roll at the batch at which the leader's do. It is one write for each segment.
    pub fn append_as_follower(
        &mut self,
        batches: &[u8],
        fetched_in: LeaderEpoch,
        now: Timestamp,
    ) -> Result<usize, ReplicateError> {
        let headers = self.check_fetched(batches, fetched_in).map_err(ReplicateError::Rejected)?;
        let (mut left, mut written) = (&headers[..], 0);
        while let Some(first) = left.first() {
            let mut extent = self.segment_for(first).map_or(Extent::empty(first.base_offset), |last| last.extent);
            let size_before = extent.size;
            let fit = |header: &&BatchHeader| {
                self.has_room(&extent, header.size.into()).then(|| extent.grow(header)).is_some()
            };
            let (run, rest) = left.split_at(left.iter().take_while(fit).count());
            let bytes = &batches[written..][..(extent.size - size_before) as usize];
            self.write(run, &mut [IoSlice::new(bytes)], now)?;
            (left, written) = (rest, written + bytes.len());
        }
        Ok(written)
    }

    fn check_fetched(&self, batches: &[u8], fetched_in: LeaderEpoch) -> Result<Vec<BatchHeader>, String> {
        let (mut end, mut last_epoch) = (self.end(), self.last_epoch());
        let mut headers = Vec::new();
        for batch in batch::batches(batches) {
            let checked = batch.and_then(|batch| batch.verify_crc().map(|()| batch.header));
            let header = checked.map_err(|error| format!("at offset {end}, {error}"))?;
            let epoch = header.leader_epoch;
            check_offsets(&header, end)?;
            epochs::check_order(last_epoch, epoch)?;
            if epoch > fetched_in {
                return Err(format!(
                    "the batch at offset {end} has leader epoch {epoch}, and was fetched in {fetched_in}"
                ));
            }
            (end, last_epoch) = (header.next_offset(), Some(epoch));
            headers.push(header);
        }
        Ok(headers)
    }

    /// An empty segment takes any batch: a follower cannot refuse what its leader accepted under another setting.
    fn has_room(&self, segment: &Extent, bytes: u64) -> bool {
        let fits = segment.size + bytes <= self.config.segment_bytes.into();
        segment.size == 0 || (fits && segment.next - segment.base < MAX_SEGMENT_RECORDS)
    }

    fn segment_for(&self, header: &BatchHeader) -> Option<&Segment> {
        self.segments.last().filter(|last| self.has_room(&last.extent, header.size.into()))
    }

    /// Writes batches that belong in one segment. The log shows them only once all their bytes are written.
    fn write(&mut self, headers: &[BatchHeader], bytes: &mut [IoSlice<'_>], now: Timestamp) -> Result<(), Fault> {
        let folder = &*self.folder;
        let (new_segment, index) = folder.dir.change(|| {
            let mut new_segment = None;
            let segment = match self.segment_for(&headers[0]) {
                Some(last) => last,
                None => {
                    if !self.has_folder {
                        folder.create()?;
                    }
                    new_segment.insert(Segment::create(folder, self.end())?)
                }
            };
            let index = segment.index(folder, folder.read_generation(), Wait::Yes)?;
            let written = segment.file(folder, Wait::Yes)?.write_at(segment.extent.size, bytes);
            written.map_err(|error| Fault::io("write", &folder.path_of(Kind::Segment, segment.extent.base), &error))?;
            Ok((new_segment, index))
        })?;

        let active = self.active.get_or_insert_with(|| Box::new(Active { recent: VecDeque::new(), last_append: now }));
        active.last_append = now;
        if let Some(segment) = new_segment {
            self.has_folder = true;
            self.upkeep_wanted |= !self.segments.is_empty();
            self.segments.reserve_exact(1);
            self.segments.push(segment);
            active.recent.clear();
        }
        let segment = self.segments.last_mut().expect("the batches were written to it");
        for header in headers {
            if active.recent.len() == RECENT_BATCHES {
                active.recent.pop_front();
            }
            active.recent.push_back(segment.extent.end_mark().expect("a segment with room is within 32 bits"));
            index.note(&segment.extent, self.config.index_interval_bytes);
            segment.extent.grow(header);
            self.epochs.note(header.leader_epoch, header.base_offset);
            self.producers.note(header, Some(now));
        }
        segment.live_index = Some(index);
        Ok(())
    }
}
