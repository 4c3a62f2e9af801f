//! Adds batches to a log, and starts segments. Nothing here syncs the records.

use std::collections::VecDeque;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{ErrorKind, IoSlice};

use highwater_common::metadata::is_internal_topic;
use highwater_common::{LeaderEpoch, Offset, Timestamp};
use highwater_wire::batch::{self, BatchHeader, Marker, ValidBatch};

use crate::epochs;
use crate::fault::{Fault, OrFault};
use crate::files::Kind;
use crate::index::Index;
use crate::log::{Active, Log};
use crate::read::Wait;
use crate::segment::{Extent, Segment};
use crate::trust::Fresh;
use crate::walk::check_offsets;

/// How many of the latest batches are found without reading the file. Each takes eight bytes.
const RECENT_BATCHES: usize = 1024;
/// Keeps the offsets in a segment within the 31 bits that Kafka's tools allow.
const MAX_SEGMENT_RECORDS: i64 = 1 << 30;

/// What the control batches among some others say, by their offsets.
type Markers = Vec<(Offset, Marker)>;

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
    #[error("the marker's coordinator epoch is older than the current one, {current}")]
    StaleCoordinatorEpoch { current: i32 },
    #[error("the batch is not transactional, and its producer has a transaction open from offset {first}")]
    OutsideTransaction { first: Offset },
    #[error("{limit} transactions are open in the partition, which is its max.producers.per.partition")]
    TooManyTransactions { limit: usize },
    #[error("the batch is larger than the topic's segment.bytes")]
    LargerThanSegment,
    /// If the disk is [full](Fault::is_full), the log is as it was.
    #[error(transparent)]
    Fault(#[from] Fault),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReplicateError {
    /// Nothing was appended.
    #[error("the leader's batches are refused: {0}")]
    Rejected(String),
    /// If the disk is [full](Fault::is_full), the log has some of the first batches, or none.
    #[error(transparent)]
    Fault(#[from] Fault),
}

impl Log {
    /// Whether appending this many bytes would create, open or roll a file.
    pub fn append_may_wait_at(&self, bytes: usize, now: Timestamp) -> bool {
        self.append_may_wait(bytes) || self.last_is_old(now)
    }

    /// The same for a follower's batches, which may also bring the log's first gap.
    pub fn replicate_may_wait(&self, batches: &[u8], now: Timestamp) -> bool {
        let mut next = self.end();
        let skips = |header: BatchHeader| std::mem::replace(&mut next, header.next_offset()) != header.base_offset;
        self.append_may_wait_at(batches.len(), now) || batch::batches(batches).flatten().map(|it| it.header).any(skips)
    }

    /// Like [`Self::append_may_wait_at`], but blind to `segment.ms`.
    pub fn append_may_wait(&self, bytes: usize) -> bool {
        let ready = |last: &Segment| self.has_room(&last.extent, bytes as u64) && last.open_file().is_some();
        self.active.is_none() || !self.segments.last().is_some_and(ready)
    }

    /// Closes the last segment. The next append starts another, and upkeep saves this one. It uses memory only.
    pub fn roll(&mut self) {
        self.close_last_segment();
        self.upkeep_wanted |= self.segments.last().is_some_and(|last| !last.is_saved());
    }

    pub(crate) fn close_last_segment(&mut self) {
        (self.last_is_closed, self.active) = (true, None);
    }

    /// Whether the last segment has reached `segment.ms` less its jitter, or `max.compaction.lag.ms`.
    pub(crate) fn last_is_old(&self, now: Timestamp) -> bool {
        let (config, Some(last)) = (&self.config, self.segments.last()) else { return false };
        let age = now.0.saturating_sub(self.last_began_by(now).0);
        let most_jitter = config.segment_jitter_ms.min(config.segment_ms);
        // Within one build the same on every replica and after every restart, and different for every partition and segment.
        let hash = || BuildHasherDefault::<DefaultHasher>::new().hash_one((self.id(), last.extent.base));
        let jitter = || hash().checked_rem(most_jitter as u64).unwrap_or(0) as i64;
        (age >= config.segment_ms - most_jitter && age >= config.segment_ms - jitter())
            || (config.compacts && age >= config.max_compaction_lag_ms)
    }

    /// For a segment from before a restart, its first batch's time has to do. Without one, its age starts anew.
    pub(crate) fn last_began_by(&self, now: Timestamp) -> Timestamp {
        let first = self.segments.last().map(|last| last.extent.first_timestamp).filter(|time| time.0 >= 0);
        self.last_began.unwrap_or_else(|| first.map_or(now, |first| first.min(now)))
    }

    /// Whether a transactional batch may open its transaction here is the caller's to find out first.
    pub fn append_as_leader(
        &mut self,
        batch: ValidBatch,
        epoch: LeaderEpoch,
        now: Timestamp,
    ) -> Result<Appended, AppendError> {
        let header = batch.header();
        assert!(!header.is_control(), "a marker is appended as one");
        if let Some(original) = self.producers.check(header)? {
            return Ok(original);
        }
        match (self.transactions.of(header.producer_id), header.is_transactional()) {
            (Some(open), false) => return Err(AppendError::OutsideTransaction { first: open.first }),
            (None, true) => self.check_room_for_transaction()?,
            _ => {}
        }
        self.append_checked(batch, None, epoch, now)
    }

    pub fn check_room_for_transaction(&self) -> Result<(), AppendError> {
        let limit = self.folder.dir.0.max_producers;
        if self.transactions.open_count() < limit { Ok(()) } else { Err(AppendError::TooManyTransactions { limit }) }
    }

    /// Ends the producer's transaction, if it has one, and fences its older epochs.
    ///
    /// A coordinator numbers its decisions. One that this log has carried out is not carried out again, where it would
    /// end the producer's next transaction.
    pub fn append_marker(
        &mut self,
        marker: Marker,
        decision: Option<u64>,
        epoch: LeaderEpoch,
        now: Timestamp,
    ) -> Result<Appended, AppendError> {
        if let Some(original) = self.producers.check_marker(&marker, decision)? {
            return Ok(original);
        }
        let batch = marker.batch(now);
        self.producers.check(batch.header())?;
        let ended_epoch = self.transactions.of(marker.producer_id).map(|open| open.producer_epoch);
        let appended = self.append_checked(batch, Some(marker), epoch, now)?;
        self.producers.note_decision(marker.producer_id, decision, ended_epoch);
        Ok(appended)
    }

    fn append_checked(
        &mut self,
        mut batch: ValidBatch,
        marker: Option<Marker>,
        epoch: LeaderEpoch,
        now: Timestamp,
    ) -> Result<Appended, AppendError> {
        // A coordinator cannot split what it must write at once, so such a batch gets a segment of its own.
        if batch.header().size > self.config.segment_bytes && !is_internal_topic(&self.folder.topic) {
            return Err(AppendError::LargerThanSegment);
        }
        // No checksum covers a batch's epoch, so a log that is ahead of its own leader may be damage and not a bug.
        epochs::check_order(self.last_epoch(), epoch)
            .map_err(|problem| Fault::new(self.folder.path(), ErrorKind::InvalidData, problem))?;
        batch.assign(self.end(), epoch);
        let header = *batch.header();
        check_offsets(&header, self.end(), false)
            .map_err(|problem| Fault::new(self.folder.path(), ErrorKind::InvalidData, problem))?;
        let marker = marker.map(|marker| (header.base_offset, marker));
        self.write(&[header], marker.as_slice(), &mut batch.parts().map(IoSlice::new), now)?;
        Ok(Appended { base: header.base_offset, next: header.next_offset(), duplicate: false })
    }

    /// Appends what a fetch in the epoch `fetched_in` gave, without an incomplete last batch, and counts the bytes.
    ///
    /// It is one write for each segment. The batches may have gaps, and an empty log's first may begin before its start.
    pub fn append_as_follower(
        &mut self,
        batches: &[u8],
        fetched_in: LeaderEpoch,
        now: Timestamp,
    ) -> Result<usize, ReplicateError> {
        let (headers, markers) = self.check_fetched(batches, fetched_in).map_err(ReplicateError::Rejected)?;
        self.make_way_for(&headers)?;
        let (mut left, mut written) = (&headers[..], 0);
        while let Some(first) = left.first() {
            let mut extent =
                self.segment_for(first, now).map_or(Extent::empty(self.next_base(first)), |last| last.extent);
            let size_before = extent.size;
            let fit = |header: &&BatchHeader| self.takes(&extent, header).then(|| extent.grow(header)).is_some();
            let (run, rest) = left.split_at(left.iter().take_while(fit).count());
            let bytes = &batches[written..][..(extent.size - size_before) as usize];
            self.write(run, &markers, &mut [IoSlice::new(bytes)], now)?;
            (left, written) = (rest, written + bytes.len());
        }
        Ok(written)
    }

    /// Has the label allow for batches that do not simply follow the log's end, before any of them is written.
    fn make_way_for(&mut self, headers: &[BatchHeader]) -> Result<(), Fault> {
        let Some(first) = headers.first() else { return Ok(()) };
        let (base, end) = (self.next_base(first), self.end());
        let skips = first.base_offset > end || headers.windows(2).any(|two| two[1].base_offset > two[0].next_offset());
        let moves_floor = self.segments.is_empty() && base != self.folder.state().standing.floor;
        if !moves_floor && (!skips || self.folder.has_gaps()) {
            return Ok(());
        }
        self.create_folder()?;
        let _alone = self.folder.hold_jobs();
        self.folder.dir.change(|| {
            self.folder.amend(|standing| {
                standing.has_gaps |= skips;
                standing.floor = if moves_floor { base } else { standing.floor };
            })
        })
    }

    /// The name of a new segment that starts with `header`.
    fn next_base(&self, header: &BatchHeader) -> Offset {
        self.end().min(header.base_offset)
    }

    pub(crate) fn create_folder(&mut self) -> Result<(), Fault> {
        if !self.has_folder {
            self.folder.dir.change(|| self.folder.create())?;
            self.has_folder = true;
        }
        Ok(())
    }

    fn check_fetched(&self, batches: &[u8], fetched_in: LeaderEpoch) -> Result<(Vec<BatchHeader>, Markers), String> {
        let (mut end, mut last_epoch) = (self.end(), self.last_epoch());
        let (mut headers, mut markers) = (Vec::new(), Markers::new());
        for batch in batch::batches(batches) {
            let checked = batch.and_then(|batch| batch.verify_crc().map(|()| batch));
            let batch = checked.map_err(|error| format!("at offset {end}, {error}"))?;
            let (header, epoch) = (batch.header, batch.header.leader_epoch);
            let holds_start = headers.is_empty() && self.segments.is_empty() && header.next_offset() > end;
            check_offsets(&header, if holds_start { Offset(0) } else { end }, true)?;
            epochs::check_order(last_epoch, epoch)?;
            if epoch > fetched_in {
                return Err(format!(
                    "the batch at offset {end} has leader epoch {epoch}, and was fetched in {fetched_in}"
                ));
            }
            (end, last_epoch) = (header.next_offset(), Some(epoch));
            headers.push(header);
            markers.extend(Marker::of(&batch).map(|marker| (header.base_offset, marker)));
        }
        Ok((headers, markers))
    }

    /// An empty segment takes any batch: a follower cannot refuse what its leader accepted under another setting.
    fn has_room(&self, segment: &Extent, bytes: u64) -> bool {
        let fits = segment.size + bytes <= self.config.segment_bytes.into();
        segment.size == 0 || (fits && segment.next - segment.base < MAX_SEGMENT_RECORDS)
    }

    /// A batch after a long gap starts a segment, so that every index entry fits its 32 bits.
    fn takes(&self, segment: &Extent, header: &BatchHeader) -> bool {
        let is_near = segment.size == 0 || header.next_offset() - segment.base <= i32::MAX.into();
        is_near && self.has_room(segment, header.size.into())
    }

    fn segment_for(&self, header: &BatchHeader, now: Timestamp) -> Option<&Segment> {
        self.segments
            .last()
            .filter(|last| !self.last_is_closed && self.takes(&last.extent, header) && !self.last_is_old(now))
    }

    /// Writes batches that belong in one segment. The log shows them only once all their bytes are written.
    fn write(
        &mut self,
        headers: &[BatchHeader],
        markers: &[(Offset, Marker)],
        bytes: &mut [IoSlice<'_>],
        now: Timestamp,
    ) -> Result<(), Fault> {
        self.folder.dir.change(|| self.folder.dir.check_room_for_records())?;
        self.create_folder()?;
        let first = &headers[0];
        if self.segments.is_empty() {
            // A follower that found the disk full may have left a floor for a batch that it never wrote.
            self.make_way_for(&headers[..1])?;
        }
        let (new_segment, index) = self.folder.dir.change(|| match self.segment_for(first, now) {
            Some(last) => Ok((None, self.write_to(last, bytes)?)),
            None => {
                let new = Segment::create(&self.folder, self.next_base(first))?;
                self.write_to(&new, bytes).map(|index| (Some(new), index))
            }
        })?;

        if first.base_offset < self.end() {
            // The log takes back the part of the batch that lies below its start.
            (self.epochs, self.producers) =
                (self.epochs.below(first.base_offset), self.producers.below(first.base_offset));
            self.synced.end = first.base_offset;
        }
        if self.synced.end >= self.end() || self.synced.is_running {
            self.synced.waiting_since.get_or_insert(now);
        }
        self.last_began = Some(if new_segment.is_some() { now } else { self.last_began_by(now) });
        if let Some(segment) = new_segment {
            self.upkeep_wanted |= !self.segments.is_empty();
            self.segments.reserve_exact(1);
            self.segments.push(segment);
            (self.last_is_closed, self.active) = (false, None);
        }
        let segment = self.segments.last_mut().expect("the batches were written to it");
        let position = segment.extent.size;
        let new = || Box::new(Active { recent: VecDeque::new(), last_append: now, fresh: Fresh::new(position, now) });
        let active = self.active.get_or_insert_with(new);
        (active.last_append, segment.extent.last_append) = (now, Some(now));
        active.fresh.note_append(position, now);
        for header in headers {
            if active.recent.len() == RECENT_BATCHES {
                active.recent.pop_front();
            }
            active.recent.push_back(segment.extent.end_mark().expect("a segment with room is within 32 bits"));
            index.note(&segment.extent, self.config.index_interval_bytes);
            segment.extent.grow(header);
            self.epochs.note(header.leader_epoch, header.base_offset);
            let marker =
                markers.binary_search_by_key(&header.base_offset, |(at, _)| *at).ok().map(|nth| markers[nth].1);
            self.upkeep_wanted |= self.transactions.note(header, marker, Some(now));
            self.producers.note(header, marker, Some(now));
            self.producers.keep_within(self.folder.dir.0.max_producers, &self.transactions);
        }
        segment.live_index = Some(index);
        self.folder.add_unsaved_bytes(segment.extent.size - position);
        Ok(())
    }

    /// What a write leaves before it finds the disk full is taken back durably, so that no crash can show it.
    fn write_to(&self, segment: &Segment, bytes: &mut [IoSlice<'_>]) -> Result<Index, Fault> {
        let (folder, Extent { base, size, .. }) = (&self.folder, segment.extent);
        let (index, file) =
            (segment.index(folder, folder.read_generation(), Wait::Yes)?, segment.file(folder, Wait::Yes)?);
        let Err(error) = file.write_at(size, bytes) else { return Ok(index) };
        let path = folder.path_of(Kind::Segment, base);
        let fault = Fault::io("write", &path, &error);
        if fault.is_full() && size == 0 {
            folder.remove(Kind::Segment, base).and_then(|()| folder.sync()).map_err(Fault::for_good)?;
        } else if fault.is_full() {
            file.truncate(size).or_fault("truncate", &path).map_err(Fault::for_good)?;
            folder.sync_segment(base, &*file)?;
        }
        Err(fault)
    }
}
