//! What a log should answer, worked out the slow way from a list of its batches.

use highwater_common::EpochEnd;
use highwater_wire::batch::BatchHeader;

use super::*;

#[derive(Clone, Debug)]
pub struct Stored {
    pub header: BatchHeader,
    pub bytes: Vec<u8>,
    pub times: Vec<i64>,
}

#[derive(Clone, Debug, Default)]
pub struct Model {
    pub start: i64,
    /// Also those below the start, whose epochs and producers outlive them.
    pub batches: Vec<Stored>,
}

fn sequence_plus(sequence: i32, records: i32) -> i32 {
    ((i64::from(sequence) + i64::from(records)) % (1 << 31)) as i32
}

impl Model {
    pub fn end(&self) -> Offset {
        self.boundary(self.batches.len()).max(Offset(self.start))
    }

    /// The offset after the first `count` batches.
    pub fn boundary(&self, count: usize) -> Offset {
        self.batches[..count].last().map_or(Offset(self.start), |last| last.header.next_offset())
    }

    pub fn count_below(&self, offset: Offset) -> usize {
        self.batches.iter().filter(|batch| batch.header.next_offset() <= offset).count()
    }

    pub fn bytes(&self, batches: std::ops::Range<usize>) -> Vec<u8> {
        self.batches[batches].iter().map(|batch| &batch.bytes[..]).collect::<Vec<_>>().concat()
    }

    pub fn push(&mut self, batch: ValidBatch, times: Vec<i64>, epoch: i32, gap: i64) {
        let bytes = stored(batch, self.end().0 + gap, epoch);
        self.batches.push(Stored { header: BatchHeader::parse(&bytes).unwrap(), bytes, times });
    }

    /// A batch that reaches past `end` is one that the log's start has cut in two, and is never read again.
    pub fn cut(&mut self, end: Offset) {
        self.batches.retain(|batch| batch.header.base_offset < end);
        if let Some(Stored { header, times, .. }) = self.batches.last_mut() {
            header.last_offset_delta = i64::from(header.last_offset_delta).min(end - header.base_offset - 1) as i32;
            times.truncate(header.last_offset_delta as usize + 1);
        }
    }

    /// What a log that starts at `start` and ends at `end` serves.
    pub fn between(&self, start: Offset, end: Offset) -> Vec<u8> {
        self.bytes(self.count_below(start)..self.count_below(end))
    }

    pub fn epochs(&self) -> Vec<EpochEnd> {
        let runs = self.batches.chunk_by(|a, b| a.header.leader_epoch == b.header.leader_epoch);
        let firsts: Vec<_> = runs.map(|run| run[0].header).collect();
        let ends = firsts.iter().skip(1).map(|next| next.base_offset).chain([self.end()]);
        firsts.iter().zip(ends).map(|(first, end)| EpochEnd { epoch: first.leader_epoch, end }).collect()
    }

    pub fn search(&self, target: TimeTarget, until: Offset) -> Option<TimedOffset> {
        let records = self.batches[..self.count_below(until)].iter().flat_map(|batch| {
            batch.times.iter().zip(0..).map(|(&time, delta)| TimedOffset {
                offset: batch.header.base_offset + delta,
                timestamp: Timestamp(time),
                epoch: batch.header.leader_epoch,
            })
        });
        let mut records = records.filter(|record| record.offset.0 >= self.start);
        match target {
            TimeTarget::AtOrAfter(time) => records.find(|record| record.timestamp >= time),
            TimeTarget::Greatest => records.min_by_key(|record| -record.timestamp.0),
        }
    }

    /// Newest first.
    pub fn written_by(&self, producer: i64) -> impl Iterator<Item = &Stored> {
        self.batches.iter().rev().filter(move |batch| batch.header.producer_id.0 == producer)
    }

    /// The producer's epoch and next sequence number.
    pub fn next_of(&self, producer: i64) -> Option<(i16, i32)> {
        let last = self.written_by(producer).next()?.header;
        Some((last.producer_epoch, sequence_plus(last.base_sequence, last.record_count)))
    }

    /// What a leader answers to `new`.
    pub fn verdict(&self, new: &BatchHeader) -> Result<Appended, AppendError> {
        let accepted = Appended { base: self.end(), next: self.end() + new.record_count.into(), duplicate: false };
        let Some((current, next)) = self.next_of(new.producer_id.0).filter(|_| new.is_idempotent()) else {
            return Ok(accepted);
        };
        if new.producer_epoch < current {
            return Err(AppendError::StaleProducerEpoch { current });
        }
        let key = |header: &BatchHeader| (header.producer_epoch, header.base_sequence, header.record_count);
        if let Some(old) = self.written_by(new.producer_id.0).take(5).find(|old| key(&old.header) == key(new)) {
            return Ok(Appended { base: old.header.base_offset, next: old.header.next_offset(), duplicate: true });
        }
        let (expected, found) = (if new.producer_epoch == current { next } else { 0 }, new.base_sequence);
        if found == expected { Ok(accepted) } else { Err(AppendError::OutOfOrderSequence { expected, found }) }
    }
}
