//! One partition's true history: what was committed, who led, what each replica holds, and who lost what.
//!
//! A record is committed once any replica's high watermark has passed it. The promise ends at the first committed
//! record that as many replicas have lost as the minimum ISR at its commit. Nothing from there on is judged.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use highwater_common::metadata::Image;
use highwater_common::{BrokerEpoch, EpochEnd, LeaderEpoch, NodeId, Offset, PartitionId, ProducerId};
use highwater_log::Log;

use super::{Kind, Rule, Stored, Verdict, require};
use crate::story;

#[derive(Default)]
pub struct Ledger {
    /// By offset, each with the minimum ISR at its commit.
    committed: Vec<(Stored, u16)>,
    /// Whether the promise ends where `committed` does.
    is_beyond_promise: bool,
    last_values: BTreeMap<ProducerId, u64>,
    /// Producers of which some replica may have been copied without every batch.
    forgotten: BTreeSet<ProducerId>,
    leaders: BTreeMap<LeaderEpoch, (NodeId, Option<BrokerEpoch>)>,
    holdings: BTreeMap<NodeId, Holding>,
    /// Who lost each record. It may commit only afterwards, on the strength of an earlier fetch.
    losers: BTreeMap<(Offset, LeaderEpoch), BTreeSet<NodeId>>,
}

/// A replica as it was last seen.
#[derive(Default)]
struct Holding {
    acting_as: Option<BrokerEpoch>,
    led: Option<LeaderEpoch>,
    start: i64,
    end: i64,
    epochs: Vec<EpochEnd>,
    /// Its records below this have been compared with the committed ones.
    checked: i64,
}

impl Holding {
    fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.epochs.iter().find(|it| offset < it.end).map(|it| it.epoch)
    }

    fn copy(&mut self, log: &Log) {
        (self.start, self.end) = (log.start().0, log.end().0);
        self.epochs.clear();
        self.epochs.extend(log.epochs());
    }

    /// Whether its log has come past `record`. What lies below its start is judged by itself.
    fn covers(&self, record: &Stored) -> bool {
        record.offset.0 < self.start || self.epoch_at(record.offset) == Some(record.epoch)
    }
}

impl Ledger {
    pub fn committed_end(&self) -> Offset {
        Offset(self.committed.len() as i64)
    }

    pub fn committed(&self, range: Range<Offset>) -> impl DoubleEndedIterator<Item = &Stored> {
        let end = self.committed.len().min(range.end.0 as usize);
        self.committed[end.min(range.start.0 as usize)..end].iter().map(|(record, _)| record)
    }

    /// The marker that ends the transaction of the record at `offset`, once that is committed.
    pub fn marker_of(&self, offset: Offset) -> Option<&Stored> {
        let mut later = self.committed(offset..self.committed_end());
        let producer = later.next()?.producer;
        later.find(|it| it.producer == producer && matches!(it.kind, Kind::Marker { .. }))
    }

    /// Whether the transaction of the record at `offset` has committed, if it has ended.
    pub fn fate(&self, offset: Offset) -> Option<bool> {
        self.marker_of(offset).map(|marker| marker.kind == Kind::Marker { commits: true })
    }

    /// Whether a reader of committed records is shown it.
    pub fn counts(&self, record: &Stored) -> bool {
        record.kind == Kind::Plain || (record.kind == Kind::Transactional && self.fate(record.offset) == Some(true))
    }

    pub fn is_beyond_promise(&self) -> bool {
        self.is_beyond_promise
    }

    /// A replica knows a producer only by the batches that it has held, so it cannot recognise a retry of any other.
    pub fn note_skipped(&mut self, skipped: Range<Offset>) {
        let producers: Vec<_> = self.committed(skipped).filter_map(|record| record.producer).collect();
        self.forgotten.extend(producers);
    }

    pub fn may_forget(&self, producer: ProducerId) -> bool {
        self.is_beyond_promise || self.forgotten.contains(&producer)
    }

    pub fn promises(&self, offset: Offset) -> bool {
        !self.is_beyond_promise || offset < self.committed_end()
    }

    /// If the replica has changed, gives the offset from which its records have not been checked.
    pub fn note_holding(
        &mut self,
        broker: NodeId,
        acting_as: Option<BrokerEpoch>,
        led: Option<LeaderEpoch>,
        log: &Log,
        high_watermark: Offset,
    ) -> Option<Offset> {
        let it = self.holdings.entry(broker).or_default();
        let now = (acting_as, led, high_watermark.0, log.start().0, log.end().0);
        if (it.acting_as, it.led, it.checked, it.start, it.end) == now {
            return None;
        }
        let unchecked = Offset(it.checked).min(high_watermark).max(log.start());
        (it.acting_as, it.led, it.checked) = (acting_as, led, high_watermark.0);
        it.copy(log);
        Some(unchecked)
    }

    /// The log is checked afresh, from its start, when it is next seen.
    pub fn distrust(&mut self, broker: NodeId, log: &Log) {
        let holding = self.holdings.entry(broker).or_default();
        holding.copy(log);
        holding.checked = 0;
    }

    pub fn note_removal(&mut self, broker: NodeId) {
        self.holdings.entry(broker).and_modify(|it| *it = Holding { acting_as: it.acting_as, ..Holding::default() });
    }

    pub fn check_leader(&mut self, epoch: LeaderEpoch, broker: NodeId, acting_as: Option<BrokerEpoch>) -> Verdict {
        let first = *self.leaders.entry(epoch).or_insert((broker, acting_as));
        require(first == (broker, acting_as), Rule::OneLeaderInEpoch, || {
            format!("epoch {epoch} is led by {first:?}, and by {:?}", (broker, acting_as))
        })
    }

    /// Commits the record, or compares it with the one that is committed at its offset.
    pub fn below_high_watermark(
        &mut self,
        now: Duration,
        broker: NodeId,
        led: Option<LeaderEpoch>,
        min_isr: u16,
        record: &Stored,
    ) -> Verdict {
        if let Some((committed, _)) = self.committed.get(record.offset.0 as usize) {
            let rule = if led.is_some() { Rule::ReadableIsKept } else { Rule::ReplicasAgree };
            return require(committed == record, rule, || format!("broker {broker} has {record:?} for {committed:?}"));
        }
        if self.is_beyond_promise {
            return Ok(());
        }
        require(record.offset == self.committed_end(), Rule::OnlyObsoleteIsRemoved, || {
            format!(
                "broker {broker} commits {record:?}, and the offsets before it from {} are gone",
                self.committed_end()
            )
        })?;
        self.committed.push((*record, min_isr));
        self.end_promise_if_lost(now, record.offset);
        // A coordinator writes offsets under a producer's id, and their values are checksums.
        let Some((producer, value)) = record.producer.zip(record.value).filter(|_| record.is_sequenced) else {
            return Ok(());
        };
        let last = self.last_values.insert(producer, value);
        require(self.may_forget(producer) || last < Some(value), Rule::OnceAndInOrder, || {
            format!("{record:?} follows its producer's value {last:?}")
        })
    }

    pub fn check_value(&self, rule: Rule, offset: Offset, value: Option<u64>) -> Verdict {
        let committed = self.committed.get(offset.0 as usize).map(|(record, _)| record.value);
        require(committed == Some(value) || !self.promises(offset), rule, || {
            format!("a client was told that offset {offset} holds {value:?}, and committed there is {committed:?}")
        })
    }

    /// A process that has lost records is judged from when it has registered, which must take it off both lists.
    pub fn check_electable(&self, image: &Image, id: PartitionId) -> Verdict {
        let (Some(state), Some((last, _))) = (image.partition(id), self.committed.last()) else { return Ok(()) };
        state.isr.iter().chain(&state.elr).try_for_each(|member| {
            let registered = image.broker(*member).map(|broker| broker.epoch);
            let Some(holding) = self.holdings.get(member).filter(|it| it.acting_as == registered) else {
                return Ok(());
            };
            require(holding.covers(last), Rule::ElectableIsComplete, || {
                format!("broker {member} may be elected, and its log {:?} lacks {last:?}", holding.epochs)
            })
        })
    }

    /// Gives the offsets that the replica held and that its recovered `log` lacks. Only `excused` losses count towards
    /// the promise's limit.
    pub fn count_losses(
        &mut self,
        now: Duration,
        broker: NodeId,
        log: Option<&Log>,
        excused: bool,
    ) -> Option<Range<i64>> {
        let before = self.holdings.remove(&broker)?;
        let lost = log.map_or(0, |log| log.end().0).max(before.start)..before.end;
        // A log that goes back below its start has lost, with those records, the knowledge that their offsets are taken.
        for offset in (log.map_or(0, |log| log.end().0)..before.end).filter(|_| excused).map(Offset) {
            let committed = self.committed.get(offset.0 as usize).filter(|_| offset.0 < before.start);
            let Some(epoch) = committed.map(|(it, _)| it.epoch).or(before.epoch_at(offset)) else { continue };
            self.losers.entry((offset, epoch)).or_default().insert(broker);
            self.end_promise_if_lost(now, offset);
        }
        (!lost.is_empty()).then_some(lost)
    }

    fn end_promise_if_lost(&mut self, now: Duration, offset: Offset) {
        let Some((record, min_isr)) = self.committed.get(offset.0 as usize) else { return };
        if self.losers.get(&(offset, record.epoch)).is_some_and(|losers| losers.len() >= usize::from(*min_isr)) {
            story::add(now, format_args!("the promise ends at offset {offset}, which {min_isr} replicas have lost"));
            self.committed.truncate(offset.0 as usize);
            self.is_beyond_promise = true;
        }
    }

    /// An ISR at its minimum holds every committed record as safely as if it had just committed them, so the count of
    /// losses starts again. That asks more of the cluster than the promise does, unless the minimum was lowered.
    pub fn recommit(&mut self, min_isr: u16) {
        self.committed.iter_mut().for_each(|(_, at_commit)| *at_commit = min_isr);
        let end = self.committed_end();
        self.losers.retain(|(offset, _), _| *offset >= end);
    }

    pub fn has_losses(&self, broker: NodeId) -> bool {
        !self.is_beyond_promise && self.losers.values().any(|losers| losers.contains(&broker))
    }
}
