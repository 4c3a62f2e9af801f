//! Packs decisions into entries, and holds each answer until all that was decided before it has committed. No I/O.
//!
//! One batch is out at a time, and the next fills meanwhile. So a failure can never leave a gap between decisions.

use std::collections::VecDeque;

use highwater_common::codec;
use highwater_common::metadata::Record;

/// A batch takes no further decision once it is this large.
const FULL_BYTES: usize = 1 << 20;
/// One decision stays in one entry, unless it would not fit a frame: that takes millions of partitions.
const MAX_ENTRY_BYTES: usize = highwater_net::MAX_FRAME_BYTES / 4 * 3;

pub struct Batches<W> {
    /// Those who wait for the batch that is out.
    out: Option<Vec<W>>,
    queued: VecDeque<Batch<W>>,
}

struct Batch<W> {
    records: Vec<Record>,
    bytes: usize,
    waiters: Vec<W>,
}

impl<W> Batches<W> {
    pub fn new() -> Self {
        Self { out: None, queued: VecDeque::new() }
    }

    /// Whether what is queued fits the next entry, so that more would not delay anything urgent by much.
    pub fn has_room(&self) -> bool {
        self.queued.front().is_none_or(|next| next.bytes < FULL_BYTES)
    }

    /// Queues one decision.
    pub fn add(&mut self, records: Vec<Record>) {
        let mut limit = FULL_BYTES;
        for record in records {
            let batch = self.last_below(limit);
            batch.bytes += codec::encode(&record).len();
            batch.records.push(record);
            limit = MAX_ENTRY_BYTES;
        }
    }

    /// Waits for all that has been added, and for a round that starts after now: the one that is out may have been
    /// committed already, and a successor may have acted since.
    pub fn wait(&mut self, waiter: W) {
        self.last_below(usize::MAX).waiters.push(waiter);
    }

    fn last_below(&mut self, limit: usize) -> &mut Batch<W> {
        if self.queued.back().is_none_or(|last| last.bytes >= limit) {
            self.queued.push_back(Batch { records: Vec::new(), bytes: 0, waiters: Vec::new() });
        }
        self.queued.back_mut().expect("there is one now")
    }

    /// The batch to send, if none is out. One without records only needs the leadership confirmed.
    pub fn send(&mut self) -> Option<Vec<Record>> {
        if self.out.is_some() {
            return None;
        }
        let batch = self.queued.pop_front()?;
        self.out = Some(batch.waiters);
        Some(batch.records)
    }

    /// The batch that was out has committed: these can be answered.
    pub fn committed(&mut self) -> Vec<W> {
        self.out.take().expect("only a batch that is out commits")
    }
}

#[cfg(test)]
mod tests {
    use highwater_common::TopicId;

    use super::*;

    fn record_of(bytes: usize) -> Record {
        let name = "x".repeat(bytes);
        Record::CreateTopic { id: TopicId::random(), name, settings: Default::default(), partitions: Vec::new() }
    }

    #[test]
    fn decisions_made_while_one_is_out_share_the_next_entry() {
        let mut batches = Batches::new();
        batches.add(vec![record_of(1)]);
        batches.wait("first");
        assert_eq!(batches.send().unwrap().len(), 1);
        for waiter in ["second", "third"] {
            batches.add(vec![record_of(1)]);
            batches.wait(waiter);
            assert_eq!(batches.send(), None);
        }
        assert_eq!(batches.committed(), ["first"]);
        assert_eq!(batches.send().unwrap().len(), 2);
        assert_eq!(batches.committed(), ["second", "third"]);
        assert_eq!(batches.send(), None);
    }

    #[test]
    fn a_refusal_waits_for_what_was_decided_before_it_and_writes_nothing() {
        let mut batches = Batches::new();
        batches.add(vec![record_of(1)]);
        batches.send().unwrap();
        batches.wait("refused");
        assert!(batches.committed().is_empty());
        assert_eq!(batches.send(), Some(Vec::new()));
        assert_eq!(batches.committed(), ["refused"]);
    }

    #[test]
    fn a_large_decision_stays_whole_and_fills_its_entry() {
        let mut batches = Batches::<()>::new();
        batches.add(vec![record_of(FULL_BYTES), record_of(FULL_BYTES)]);
        batches.add(vec![record_of(1)]);
        assert!(!batches.has_room());
        assert_eq!(batches.send().unwrap().len(), 2);
        assert!(batches.has_room());
    }
}
