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

use super::{Rule, Stored, Verdict, require};
use crate::story;

#[derive(Default)]
pub struct Ledger {
    /// By offset, each with the minimum ISR at its commit.
    committed: Vec<(Stored, u16)>,
    /// Whether the promise ends where `committed` does.
    is_beyond_promise: bool,
    last_values: BTreeMap<ProducerId, u64>,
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
    epochs: Vec<EpochEnd>,
    /// Its records below this have been compared with the committed ones.
    checked: i64,
}

impl Holding {
    fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.epochs.iter().find(|it| offset < it.end).map(|it| it.epoch)
    }

    fn end(&self) -> Offset {
        self.epochs.last().map_or(Offset(0), |it| it.end)
    }
}

impl Ledger {
    pub fn committed_end(&self) -> Offset {
        Offset(self.committed.len() as i64)
    }

    pub fn is_beyond_promise(&self) -> bool {
        self.is_beyond_promise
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
        if (it.acting_as, it.led, it.checked, it.end()) == (acting_as, led, high_watermark.0, log.end()) {
            return None;
        }
        let unchecked = Offset(it.checked).min(high_watermark);
        (it.acting_as, it.led, it.checked) = (acting_as, led, high_watermark.0);
        it.epochs.clear();
        it.epochs.extend(log.epochs());
        Some(unchecked)
    }

    /// The next process's log is checked afresh, from its start.
    pub fn note_end(&mut self, broker: NodeId, log: &Log) {
        let holding = self.holdings.entry(broker).or_default();
        (holding.epochs, holding.checked) = (log.epochs().collect(), 0);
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
        assert_eq!(record.offset, self.committed_end(), "a log is read without gaps");
        self.committed.push((*record, min_isr));
        self.end_promise_if_lost(now, record.offset);
        let last = record.producer.and_then(|producer| self.last_values.insert(producer, record.value));
        require(self.is_beyond_promise || last < Some(record.value), Rule::OnceAndInOrder, || {
            format!("{record:?} follows its producer's value {last:?}")
        })
    }

    pub fn check_value(&self, rule: Rule, offset: Offset, value: u64) -> Verdict {
        let committed = self.committed.get(offset.0 as usize).map(|(record, _)| record.value);
        require(committed == Some(value) || !self.promises(offset), rule, || {
            format!("a client was told that offset {offset} holds {value}, and committed there is {committed:?}")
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
            require(holding.epoch_at(last.offset) == Some(last.epoch), Rule::ElectableIsComplete, || {
                format!("broker {member} may be elected, and its log {:?} lacks {last:?}", holding.epochs)
            })
        })
    }

    pub fn check_whole_log(&self, records: &[Stored]) -> Verdict {
        self.committed.iter().enumerate().try_for_each(|(offset, (committed, _))| {
            let found = records.get(offset);
            require(found == Some(committed), Rule::ReadableIsKept, || format!("{committed:?} ends up as {found:?}"))
        })
    }

    /// Gives the offsets that the replica held and that its recovered `log` lacks.
    pub fn count_losses(&mut self, now: Duration, broker: NodeId, log: Option<&Log>) -> Option<Range<i64>> {
        let before = self.holdings.remove(&broker)?;
        let lost = log.map_or(0, |log| log.end().0)..before.end().0;
        for offset in lost.clone().map(Offset) {
            let epoch = before.epoch_at(offset).expect("it is below the end");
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
