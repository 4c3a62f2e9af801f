//! The checkers. They are told what clients saw, and look at logs and committed metadata, and decide nothing for anyone.

mod commits;
mod ledger;
mod moves;
mod records;
mod removals;
#[cfg(test)]
mod tests;
mod transactions;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use highwater_broker::partition::Partition;
use highwater_common::metadata::{self, Cause, Commit, Image, Nodes, Record};
use highwater_common::{BrokerEpoch, NodeId, Offset, PartitionId, ProducerId};
use highwater_log::{Log, ReadError};

use self::commits::Commits;
use self::ledger::Ledger;
use self::moves::Moves;
use self::records::stored_in;
pub use self::records::{Kind, Stored, parse, read_log};
use self::removals::Policy;
use self::transactions::Transactions;
use crate::env::{offsets_partition, wall_at};
use crate::message::Turn;
use crate::plan::Plan;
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
    /// A committed record goes only by retention, by DeleteRecords, for a later one of its key, or as an old tombstone.
    OnlyObsoleteIsRemoved,
    /// No replica holds a value of a deleted key without the tombstone.
    DeletedKeyStaysGone,
    /// Every replica has its start at or below its high watermark, and that at or below its end.
    OffsetsAreOrdered,
    /// A move adds before it removes, and does not shrink the ISR.
    MoveKeepsTheIsr,
    /// A topic holds nothing that was written to an earlier one of its name.
    DeletedTopicStaysGone,
    /// A transaction's records and offsets all count or none does, and as its producer asked and was told.
    TransactionIsAtomic,
    /// A reader of committed records is shown those of committed transactions, and no others.
    OnlyCommittedIsRead,
    /// Once the faults stop, moves end, the ISRs fill, every client gets on, every transaction ends, and no removed
    /// replica's folder is left.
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

pub struct Checker {
    plan: Plan,
    /// The first, which ends the run.
    pub objection: Option<Objection>,
    /// A rule that is not enforced, so that a planted bug runs on until another one catches it.
    waived: &'static [Rule],
    pub reached: Reached,
    pub commits: Commits,
    pub moves: Moves,
    pub transactions: Transactions,
    image: Image,
    ledgers: BTreeMap<PartitionId, Ledger>,
    /// Brokers whose disks may have lost records that no recovery has yet counted.
    /// With each, whether the loss counts towards the promise's limit.
    harmed: BTreeMap<NodeId, bool>,
    /// How far each partition's start is known to have a right to move.
    starts: BTreeMap<PartitionId, Offset>,
}

impl Checker {
    pub fn new(plan: Plan, waived: &'static [Rule]) -> Self {
        let (reached, commits, moves, transactions, image, ledgers, harmed, starts) = Default::default();
        Self { plan, objection: None, waived, reached, commits, moves, transactions, image, ledgers, harmed, starts }
    }

    fn policy(&self, id: PartitionId) -> Policy {
        let is_internal = self.is_internal(id);
        let tombstone_ms = (self.plan.compacts || is_internal).then_some(self.plan.delete_retention_ms);
        Policy { retention: self.plan.retention.filter(|_| !is_internal), tombstone_ms }
    }

    fn is_internal(&self, id: PartitionId) -> bool {
        self.image.topic(id.topic).is_some_and(|topic| metadata::is_internal_topic(&topic.name))
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    pub fn object(&mut self, rule: Rule, detail: String) {
        if !self.waived.contains(&rule) {
            self.objection.get_or_insert(Objection { rule, detail });
        }
    }

    /// Nothing is promised of a topic that has been deleted.
    fn judge(&mut self, id: PartitionId, check: impl FnOnce(&mut Ledger, &Image) -> Verdict) {
        if self.image.partition(id).is_none() {
            return;
        }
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
                    let verdict = self.moves.check(&self.image, *id, state, *cause);
                    self.judge(*id, |_, _| verdict);
                    if !state.is_under_min_isr() {
                        self.ledgers.entry(*id).or_default().recommit(state.min_isr);
                    }
                }
                Record::CreateTopic { name, partitions, .. } => {
                    for (index, state) in partitions.iter().enumerate() {
                        story::add(now, format_args!("{name}-{index}: {}", describe(state)));
                    }
                }
                Record::DeleteTopic { id } => {
                    story::add(now, format_args!("the topic is deleted"));
                    self.reached.note(Path::TopicDeleted);
                    self.ledgers.retain(|partition, _| partition.topic != *id);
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
        if self.image.partition(id).is_none() {
            return Ok(());
        }
        let led = replica.leading(None).ok().map(|leading| leading.epoch());
        let (start, end) = (log.start(), log.end());
        if !(start <= high_watermark && high_watermark <= end) {
            self.object(Rule::OffsetsAreOrdered, format!("broker {broker} has {start}, {high_watermark} and {end}"));
            return Ok(());
        }
        let ledger = self.ledgers.entry(id).or_default();
        let Some(unchecked) = ledger.note_holding(broker, acting_as, led, log, high_watermark) else { return Ok(()) };
        let records = stored_in(log, unchecked..high_watermark)?;
        // While a change of the minimum is on its way to the leader, only the lesser of the two is promised.
        let min_isr_in = |image: &Image| image.partition(id).expect("a hosted partition exists").min_isr;
        let min_isr = min_isr_in(seen).min(min_isr_in(&self.image));
        let is_internal = self.is_internal(id);
        self.judge(id, |ledger, _| {
            led.into_iter().try_for_each(|epoch| ledger.check_leader(epoch, broker, acting_as))?;
            let is_older = |record: &&Stored| {
                !is_internal && record.value.is_some_and(|value| u128::from(value) < id.topic.0.as_u128())
            };
            let older = records.iter().find(is_older);
            require(older.is_none(), Rule::DeletedTopicStaysGone, || format!("broker {broker} has {older:?}"))?;
            records.iter().try_for_each(|record| ledger.below_high_watermark(now, broker, led, min_isr, record))
        });
        self.check_electable(id);
        self.check_removals(now, log, unchecked..high_watermark, records)
    }

    /// `found` is what `log` holds in `range`.
    fn check_removals(
        &mut self,
        now: Duration,
        log: &Log,
        mut range: Range<Offset>,
        mut found: Vec<Stored>,
    ) -> Result<(), ReadError> {
        let (id, policy, now) = (log.id(), self.policy(log.id()), wall_at(now));
        let Some(ledger) = self.ledgers.get(&id).filter(|ledger| !ledger.is_beyond_promise()) else { return Ok(()) };
        // Whether a tombstone can be done without depends on all that lies before it.
        let lacks_tombstone = removals::missing(ledger, range.clone(), &found).any(|record| record.value.is_none());
        if lacks_tombstone && range.start > log.start() {
            range.start = log.start();
            found = stored_in(log, range.clone())?;
        }
        let lacks_marker =
            removals::missing(ledger, range.clone(), &found).any(|it| matches!(it.kind, Kind::Marker { .. }));
        self.reached.note_if(lacks_marker, Path::MarkerRemoved);
        self.reached.note_if(lacks_tombstone && !lacks_marker, Path::TombstoneRemoved);
        self.judge(id, |ledger, _| removals::check_gaps(ledger, policy, now, range, &found));

        let allowed = self.starts.entry(id).or_insert(Offset(0));
        if log.start() > *allowed {
            let passed = std::mem::replace(allowed, log.start())..log.start();
            let bytes_left = read_log(log, log.start(), log.end())?.len() as u64;
            self.judge(id, |ledger, _| removals::check_start(ledger, policy, now, passed, bytes_left));
        }
        Ok(())
    }

    /// An offset up to which a client could ask for DeleteRecords.
    pub fn committed_end(&self, id: PartitionId) -> Offset {
        self.ledgers.get(&id).map_or(Offset(0), Ledger::committed_end)
    }

    pub fn deletion_asked(&mut self, id: PartitionId, below: Offset) {
        let allowed = self.starts.entry(id).or_insert(below);
        *allowed = below.max(*allowed);
    }

    /// The log has been rewritten, or is no longer watched. When it is next seen, all of it is checked.
    pub fn distrust(&mut self, broker: NodeId, log: &Log) {
        self.ledgers.get_mut(&log.id()).into_iter().for_each(|ledger| ledger.distrust(broker, log));
    }

    /// The broker is about to delete its log, and so holds nothing from here on.
    pub fn replica_removed(&mut self, broker: NodeId, id: PartitionId) {
        self.judge(id, |ledger, image| {
            ledger.note_removal(broker);
            ledger.check_electable(image, id)
        });
    }

    pub fn disk_harmed(&mut self, broker: NodeId, counts: bool) {
        *self.harmed.entry(broker).or_default() |= counts;
    }

    /// Counts what the broker held when it ended, and holds no longer.
    pub fn recovered(&mut self, now: Duration, broker: NodeId, logs: &[&Log]) {
        let harm = self.harmed.remove(&broker);
        let is_harmed = harm.is_some();
        for id in Vec::from_iter(self.ledgers.keys().copied()) {
            let log = logs.iter().copied().find(|log| log.id() == id);
            let ledger = self.ledgers.get_mut(&id).expect("it was just listed");
            let committed = ledger.committed_end();
            let Some(lost) = ledger.count_losses(now, broker, log, harm == Some(true)) else { continue };
            story::add(now, format_args!("{}: broker {broker} has lost offsets {lost:?}", name(&self.image, id)));
            self.reached.note_if(lost.start < committed.0, Path::CommittedRecordsLost);
            self.judge(id, |_, _| {
                require(is_harmed, Rule::RestartKeepsTheLog, || format!("broker {broker} has lost offsets {lost:?}"))
            });
        }
    }

    /// Whether a loss on this broker counts against the promise, or may yet.
    pub fn has_losses(&self, broker: NodeId) -> bool {
        self.harmed.get(&broker) == Some(&true) || self.ledgers.values().any(|ledger| ledger.has_losses(broker))
    }

    /// Whether some committed record was lost by as many replicas as its minimum ISR.
    fn is_beyond_promise(&self, id: PartitionId) -> bool {
        self.ledgers.get(&id).is_some_and(Ledger::is_beyond_promise)
    }

    /// A follower has gone past these offsets without getting their batches.
    pub fn skipped(&mut self, id: PartitionId, offsets: Range<Offset>) {
        self.ledgers.get_mut(&id).into_iter().for_each(|ledger| ledger.note_skipped(offsets.clone()));
    }

    /// Whether a leader may have lost track of the producer's sequence.
    pub fn may_forget(&self, id: PartitionId, producer: ProducerId) -> bool {
        self.ledgers.get(&id).is_some_and(|ledger| ledger.may_forget(producer))
    }

    pub fn acknowledged(&mut self, id: PartitionId, base: Offset, values: &[Option<u64>]) {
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

    /// A transaction spans partitions, so it is promised nothing once any of them has lost what was committed.
    pub fn promises_transactions(&self) -> bool {
        !self.ledgers.values().any(Ledger::is_beyond_promise)
    }

    fn judge_transactions(&mut self, verdict: Verdict) {
        if let (Err(Objection { rule, detail }), true) = (verdict, self.promises_transactions()) {
            self.object(rule, detail);
        }
    }

    /// A reader of committed records has been sent a transaction's record, and shows it or skips it.
    pub fn read_committed(&mut self, id: PartitionId, record: &Stored, shows: bool) {
        self.reached.note_if(!shows, Path::AbortedSkipped);
        let Some(fate) =
            self.ledgers.get(&id).filter(|_| self.image.partition(id).is_some()).map(|it| it.fate(record.offset))
        else {
            return;
        };
        let detail =
            || format!("{}: a reader shows {record:?}: {shows}, and it has committed: {fate:?}", name(&self.image, id));
        self.judge_transactions(require(fate == Some(shows), Rule::OnlyCommittedIsRead, detail));
    }

    pub fn stable_offset_fetched(&mut self, id: &str, offset: i64) {
        self.reached.note(Path::StableOffsetFetched);
        self.judge_transactions(self.transactions.check_fetched(&self.ledgers, id, offset));
    }

    /// Once the logs are at rest.
    pub fn audit_transactions(&mut self) {
        let judged = if self.promises_transactions() { self.transactions.count() } else { 0 };
        (0..judged).for_each(|_| self.reached.note(Path::TransactionJudged));
        self.judge_transactions(self.transactions.check_atomic(&self.ledgers));
    }

    /// Reads all of each replica's log, once they are at rest. They must be alike even beyond the promise, but for what
    /// one has let go of and another has not yet.
    pub fn audit(&mut self, now: Duration, id: PartitionId, logs: &[&Log]) {
        const SOUND: &str = "no disk fails once it is calm";
        self.reached.note(Path::Partition);
        self.reached.note_if(self.is_beyond_promise(id), Path::BeyondThePromise);
        let from = logs.iter().map(|log| log.start()).max().expect("a partition has a replica");
        let contents: Vec<_> = logs.iter().map(|log| read_log(log, from, log.end()).expect(SOUND)).collect();
        let are_alike = if self.policy(id).tombstone_ms.is_some() {
            let mut seen = BTreeMap::new();
            contents.iter().flat_map(|bytes| parse(bytes)).all(|it| *seen.entry(it.offset).or_insert(it) == it)
        } else {
            contents.iter().all(|other| *other == contents[0])
        };
        self.judge(id, |_, _| require(are_alike, Rule::ReplicasAgree, || "the logs differ in the end".into()));

        for log in logs {
            let found = stored_in(log, log.start()..log.end()).expect(SOUND);
            self.judge(id, |ledger, _| {
                require(log.end() >= ledger.committed_end(), Rule::ReadableIsKept, || {
                    format!("a log ends at {}", log.end())
                })?;
                found.iter().try_for_each(|it| ledger.check_value(Rule::ReadableIsKept, it.offset, it.value))
            });
            self.check_removals(now, log, log.start()..log.end(), found).expect(SOUND);
        }
    }
}

fn name(image: &Image, id: PartitionId) -> String {
    format!("{}-{}", image.topic(id.topic).expect("only a topic that exists is judged").name, id.index)
}

fn describe(state: &metadata::Partition) -> String {
    let digits = |nodes: &Nodes| nodes.iter().map(|node| char::from(b'0' + node.0 as u8)).collect::<String>();
    let [replicas, isr, elr, last_known] = [&state.replicas, &state.isr, &state.elr, &state.last_known].map(digits);
    let (leader, epoch, min) = (state.leader.map_or(-1, |leader| leader.0), state.leader_epoch, state.min_isr);
    let mut text = format!(
        "epoch {epoch}, leader {leader} of [{replicas}], ISR [{isr}] min {min}, ELR [{elr}], known [{last_known}]"
    );
    text.extend(
        state.reassignment.as_ref().map(|it| format!(", +[{}] -[{}]", digits(&it.adding), digits(&it.removing))),
    );
    text.extend((!state.offline.is_empty()).then(|| format!(", offline [{}]", digits(&state.offline))));
    text
}

fn note_change(reached: &mut Reached, before: &metadata::Partition, after: &metadata::Partition, cause: Cause) {
    let has_shrunk = before.isr.iter().any(|member| !after.isr.contains(member));
    reached.note_if(has_shrunk && cause == Cause::LeaderProposed, Path::LaggardDropped);
    reached.note_if(cause == Cause::MinIsrChanged, Path::MinIsrChanged);
    let (was_moving, is_cancel) = (before.reassignment.is_some(), cause == Cause::ReassignmentCancelled);
    let is_removed = |replica: &NodeId| !after.replicas.contains(replica);
    reached
        .note_if(after.reassignment.is_none() && !is_cancel && before.replicas.iter().any(is_removed), Path::MoveEnded);
    reached.note_if(before.leader.as_ref().is_some_and(is_removed), Path::LeaderMovedAway);
    reached.note_if(
        was_moving && cause == Cause::Reassignment && before.target().iter().any(|it| !after.target().contains(it)),
        Path::MoveOverridden,
    );
    reached.note_if(is_cancel, Path::MoveCancelled);
    reached.note_if(is_cancel && after.reassignment.is_some(), Path::CancelWaited);
    reached.note_if(
        was_moving && matches!(cause, Cause::SessionExpired(_) | Cause::ConnectionRefused(_)),
        Path::FencedInMove,
    );
    reached.note_if(
        matches!(cause, Cause::FolderFailed(_)) && after.leader.is_some() && after.leader != before.leader,
        Path::OfflineLeaderReplaced,
    );
    match after.leader.filter(|_| after.leader != before.leader) {
        None => {}
        Some(_) if cause == Cause::BestLog => reached.note(Path::BestLogElection),
        Some(leader) if before.elr.contains(&leader) => reached.note(Path::ElrElection),
        Some(_) if cause == Cause::Preferred => reached.note(Path::PreferredElection),
        Some(_) => reached.note(Path::IsrElection),
    }
}
