//! The checkers. They are told what clients saw, and look at logs and committed metadata, and decide nothing for anyone.

mod commits;
mod ledger;
mod records;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use highwater_broker::partition::Partition;
use highwater_common::metadata::{self, Cause, Commit, Image, Record};
use highwater_common::{BrokerEpoch, NodeId, Offset, PartitionId};
use highwater_log::{Log, ReadError};

use self::commits::Commits;
use self::ledger::Ledger;
pub use self::records::{Stored, each_record, parse, read_log};
use crate::env::offsets_partition;
use crate::message::Turn;
use crate::reached::{Path, Reached};
use crate::story;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// An acknowledged record is committed, at the offset that its producer was told.
    AcknowledgedIsKept,
    /// An idempotent producer's records are committed once each, and in its order.
    OnceAndInOrder,
    /// A record that was once below a leader's high watermark never changes or goes.
    ReadableIsKept,
    /// A coordinator gives the last acknowledged commit, or a later one.
    CommitIsKept,
    OneLeaderInEpoch,
    /// Below their high watermarks, all replicas hold the same records.
    ReplicasAgree,
    /// Every member of the ISR and the ELR holds every committed record.
    ElectableIsComplete,
    /// Only a power cut, a failed sync or a wipe takes records from a log.
    RestartKeepsTheLog,
    /// Once the faults stop, the ISRs fill and every client gets on.
    Progress,
}

#[derive(Clone, Debug)]
pub struct Objection {
    pub rule: Rule,
    pub detail: String,
}

type Verdict = Result<(), Objection>;

fn require(holds: bool, rule: Rule, detail: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(Objection { rule, detail: detail() }) }
}

#[derive(Default)]
pub struct Checker {
    /// The first, which ends the run.
    pub objection: Option<Objection>,
    /// A rule that is not enforced, so that a planted bug runs on until another one catches it.
    waived: Option<Rule>,
    pub reached: Reached,
    pub commits: Commits,
    image: Image,
    ledgers: BTreeMap<PartitionId, Ledger>,
    /// Brokers whose disks may have lost records that no recovery has yet counted.
    harmed: BTreeSet<NodeId>,
}

impl Checker {
    pub fn waiving(waived: Option<Rule>) -> Self {
        Self { waived, ..Self::default() }
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    pub fn object(&mut self, rule: Rule, detail: String) {
        if self.waived != Some(rule) {
            self.objection.get_or_insert(Objection { rule, detail });
        }
    }

    fn judge(&mut self, id: PartitionId, check: impl FnOnce(&mut Ledger, &Image) -> Verdict) {
        if let Err(Objection { rule, detail }) = check(self.ledgers.entry(id).or_default(), &self.image) {
            self.object(rule, format!("{}: {detail}", name(&self.image, id)));
        }
    }

    fn check_electable(&mut self, id: PartitionId) {
        self.judge(id, |ledger, image| ledger.check_electable(image, id));
    }

    pub fn metadata_committed(&mut self, now: Duration, commit: &Commit) {
        for record in &commit.records {
            match record {
                Record::ChangePartition { id, state, cause } => {
                    story::add(now, format_args!("{}: {}: {cause}", name(&self.image, *id), describe(state)));
                    let before = self.image.partition(*id).expect("a changed partition exists");
                    note_change(&mut self.reached, before, state, *cause);
                    if !state.is_under_min_isr() {
                        self.ledgers.entry(*id).or_default().recommit(state.min_isr);
                    }
                }
                Record::CreateTopic { name, partitions, .. } => {
                    for (index, state) in partitions.iter().enumerate() {
                        story::add(now, format_args!("{name}-{index}: {}", describe(state)));
                    }
                }
                Record::RegisterBroker { registration, epoch, clean } => {
                    story::add(now, format_args!("broker {} has epoch {epoch}; clean: {clean}", registration.id));
                }
                other => story::add(now, format_args!("{other:?}")),
            }
            self.image.apply(record);
        }
        self.image.advance_to(commit.offset);
        Vec::from_iter(self.ledgers.keys().copied()).into_iter().for_each(|id| self.check_electable(id));
    }

    /// Looks at a replica after a change. `seen` is the metadata that its broker has applied.
    pub fn observe<W>(
        &mut self,
        now: Duration,
        broker: NodeId,
        acting_as: Option<BrokerEpoch>,
        seen: &Image,
        Partition { replica, log }: &Partition<W>,
    ) -> Result<(), ReadError> {
        let (id, high_watermark) = (log.id(), replica.high_watermark());
        let led = replica.leading(None).ok().map(|leading| leading.epoch());
        let ledger = self.ledgers.entry(id).or_default();
        let Some(unchecked) = ledger.note_holding(broker, acting_as, led, log, high_watermark) else { return Ok(()) };
        let records = parse(&read_log(log, unchecked, high_watermark)?);
        // While a change of the minimum is on its way to the leader, only the lesser of the two is promised.
        let min_isr_in = |image: &Image| image.partition(id).expect("a hosted partition exists").min_isr;
        let min_isr = min_isr_in(seen).min(min_isr_in(&self.image));
        self.judge(id, |ledger, _| {
            led.into_iter().try_for_each(|epoch| ledger.check_leader(epoch, broker, acting_as))?;
            records.iter().try_for_each(|record| ledger.below_high_watermark(now, broker, led, min_isr, record))
        });
        self.check_electable(id);
        Ok(())
    }

    pub fn process_ended(&mut self, broker: NodeId, log: &Log) {
        self.ledgers.entry(log.id()).or_default().note_end(broker, log);
    }

    pub fn disk_harmed(&mut self, broker: NodeId) {
        self.harmed.insert(broker);
    }

    /// Counts what the broker held when it ended, and holds no longer.
    pub fn recovered(&mut self, now: Duration, broker: NodeId, logs: &[(Log, Offset)]) {
        let is_harmed = self.harmed.remove(&broker);
        for id in Vec::from_iter(self.ledgers.keys().copied()) {
            let log = logs.iter().map(|(log, _)| log).find(|log| log.id() == id);
            let ledger = self.ledgers.get_mut(&id).expect("it was just listed");
            let committed = ledger.committed_end();
            let Some(lost) = ledger.count_losses(now, broker, log) else { continue };
            story::add(now, format_args!("{}: broker {broker} has lost offsets {lost:?}", name(&self.image, id)));
            self.reached.note_if(lost.start < committed.0, Path::CommittedRecordsLost);
            self.judge(id, |_, _| {
                require(is_harmed, Rule::RestartKeepsTheLog, || format!("broker {broker} has lost offsets {lost:?}"))
            });
        }
    }

    /// Whether a loss on this broker counts against the promise, or may yet.
    pub fn has_losses(&self, broker: NodeId) -> bool {
        self.harmed.contains(&broker) || self.ledgers.values().any(|ledger| ledger.has_losses(broker))
    }

    /// Whether some committed record was lost by as many replicas as its minimum ISR.
    pub fn is_beyond_promise(&self, id: PartitionId) -> bool {
        self.ledgers.get(&id).is_some_and(Ledger::is_beyond_promise)
    }

    pub fn acknowledged(&mut self, id: PartitionId, base: Offset, values: &[u64]) {
        self.reached.note(Path::Acknowledged);
        for (offset, value) in (base.0..).map(Offset).zip(values) {
            self.judge(id, |ledger, _| ledger.check_value(Rule::AcknowledgedIsKept, offset, *value));
        }
    }

    pub fn consumed(&mut self, id: PartitionId, record: &Stored) {
        self.reached.note(Path::Consumed);
        self.judge(id, |ledger, _| ledger.check_value(Rule::ReadableIsKept, record.offset, record.value));
    }

    /// The leader of the latest epoch has told a consumer that it lacks what the consumer has read.
    pub fn consumer_turned_back(&mut self, id: PartitionId, position: Offset) {
        let detail = || format!("a consumer has read up to offset {position}, and the leader lacks some of that");
        self.judge(id, |ledger, _| require(!ledger.promises(position + -1), Rule::ReadableIsKept, detail));
    }

    pub fn offset_fetched(&mut self, turn: Turn, offset: i64) {
        self.reached.note(Path::OffsetFetched);
        let id = offsets_partition(&self.image).expect("a coordinator has answered");
        let verdict = self.commits.check_fetched(turn, offset);
        self.judge(id, |ledger, _| verdict.or_else(|it| if ledger.is_beyond_promise() { Ok(()) } else { Err(it) }));
    }

    /// Reads all of each replica's log, once they are at rest. They must be alike even beyond the promise.
    pub fn audit(&mut self, id: PartitionId, logs: &[&Log]) {
        let read = |log: &&Log| read_log(log, log.start(), log.end()).expect("no disk fails once it is calm");
        let contents: Vec<_> = logs.iter().map(read).collect();
        self.reached.note(Path::Partition);
        self.reached.note_if(self.is_beyond_promise(id), Path::BeyondThePromise);
        self.judge(id, |ledger, _| {
            let are_alike = contents.iter().all(|other| *other == contents[0]);
            require(are_alike, Rule::ReplicasAgree, || "the logs differ in the end".into())?;
            ledger.check_whole_log(&parse(&contents[0]))
        });
    }
}

fn name(image: &Image, id: PartitionId) -> String {
    format!("{}-{}", image.topic(id.topic).expect("no topic is deleted").name, id.index)
}

fn describe(state: &metadata::Partition) -> String {
    let [replicas, isr, elr, last_known] = [&state.replicas, &state.isr, &state.elr, &state.last_known]
        .map(|nodes| nodes.iter().map(|node| char::from(b'0' + node.0 as u8)).collect::<String>());
    let (leader, epoch, min) = (state.leader.map_or(-1, |leader| leader.0), state.leader_epoch, state.min_isr);
    format!("epoch {epoch}, leader {leader} of [{replicas}], ISR [{isr}] min {min}, ELR [{elr}], known [{last_known}]")
}

fn note_change(reached: &mut Reached, before: &metadata::Partition, after: &metadata::Partition, cause: Cause) {
    let has_shrunk = before.isr.iter().any(|member| !after.isr.contains(member));
    reached.note_if(has_shrunk && cause == Cause::LeaderProposed, Path::LaggardDropped);
    reached.note_if(cause == Cause::MinIsrChanged, Path::MinIsrChanged);
    match after.leader.filter(|_| after.leader != before.leader) {
        None => {}
        Some(_) if cause == Cause::BestLog => reached.note(Path::BestLogElection),
        Some(leader) if before.elr.contains(&leader) => reached.note(Path::ElrElection),
        Some(_) if cause == Cause::Preferred => reached.note(Path::PreferredElection),
        Some(_) => reached.note(Path::IsrElection),
    }
}
