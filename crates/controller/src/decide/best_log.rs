//! The election of last resort: when no replica is known to be safe, the best reported log wins.
//!
//! The last known replicas all held the committed log once, and can only have lost a tail of it. So the best of them
//! holds all that any of them does, and the election waits for every one, however long that takes. Other replicas may
//! hold a divergent tail under a higher epoch. They win only with proof that their log continues that best one, and are
//! waited for no longer than a session timeout.
//!
//! After a forced recovery, nobody knows which replicas were in sync, and all count as last known. Then a log is passed
//! over that has parted from what another knows to be committed.
//!
//! A replica whose folder has failed cannot win. If it is a last known one that had not reported, the election waits
//! for its broker to come back with the folder.
//!
//! Anything less is an unclean election: the best log among the replicas that are alive.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::time::Instant;

use highwater_common::control::{Heartbeat, MAX_EPOCHS_IN_REPORT, MAX_LOG_REPORTS, Reason, Refusal};
use highwater_common::metadata::{Cause, Image, Nodes, Partition, Record};
use highwater_common::{BrokerEpoch, EpochEnd, NodeId, Offset, PartitionId, TopicId};

use super::Decider;
use super::partition::Event;
use super::settings::UNCLEAN_ELECTIONS;

/// The reports so far, for partitions without a leader. A ballot lasts for one leaderless epoch.
#[derive(Default)]
pub(super) struct Ballots {
    open: BTreeMap<PartitionId, Ballot>,
    /// An entry may outlive its ballot.
    deadlines: BTreeSet<(Instant, PartitionId)>,
}

#[derive(Default)]
struct Ballot {
    reports: BTreeMap<NodeId, Report>,
    /// Until when the other replicas are waited for. Set once all the last known ones have reported.
    deadline: Option<Instant>,
    /// Until when a topic that allows unclean elections waits for a safe one.
    patience: Option<Instant>,
}

struct Report {
    broker_epoch: BrokerEpoch,
    epochs: Vec<EpochEnd>,
    committed: Option<EpochEnd>,
}

impl Report {
    /// Orders logs by last epoch, then by length. Two logs that end alike are the same log.
    fn end(&self) -> Option<EpochEnd> {
        self.epochs.last().copied()
    }

    /// Whether this log holds all of the log that ends at `other`.
    fn contains(&self, other: Option<EpochEnd>) -> bool {
        other.is_none_or(|other| self.epochs.iter().any(|own| own.epoch == other.epoch && own.end >= other.end))
    }

    /// Whether it provably has a record of a later epoch below the end of `other`.
    fn parts_from(&self, other: EpochEnd) -> bool {
        let (earlier, later) = self.epochs.split_at(self.epochs.partition_point(|own| own.epoch <= other.epoch));
        later.first().is_some_and(|later| earlier.last().map_or(later.end <= other.end, |own| own.end < other.end))
    }
}

impl Ballots {
    /// Drops the ballots that `record` settles. `image` is the one before it.
    pub(super) fn follow(&mut self, image: &Image, record: &Record) {
        match record {
            Record::ChangePartition { id, state, .. }
                if image.partition(*id).is_some_and(|before| before.leader_epoch != state.leader_epoch) =>
            {
                self.open.remove(id);
            }
            Record::DeleteTopic { id } => {
                for (partition, _) in image.topic(*id).into_iter().flat_map(|topic| topic.indexed_partitions()) {
                    self.open.remove(&partition);
                }
            }
            _ => {}
        }
    }
}

impl Ballot {
    /// What `replica` has reported since it last registered.
    fn report(&self, image: &Image, replica: NodeId) -> Option<&Report> {
        let epoch = image.broker(replica)?.epoch;
        self.reports.get(&replica).filter(|report| report.broker_epoch == epoch)
    }

    /// After a forced recovery: those whose logs have parted from the furthest that any replica knows to be committed.
    fn astray(&self, image: &Image, partition: &Partition) -> Nodes {
        let replicas = partition.replicas.iter().filter(|_| partition.recovering);
        let reports = replicas.filter_map(|&replica| Some((replica, self.report(image, replica)?)));
        let committed = reports.clone().filter_map(|(_, report)| report.committed).max();
        reports.filter(|(_, report)| committed.is_some_and(|it| report.parts_from(it))).map(|(id, _)| id).collect()
    }

    /// The replicas that hold the best last known log, with where theirs ends. `None` while a report is missing, or a
    /// replica that is known to be safe is awaited.
    fn candidates(&self, image: &Image, partition: &Partition) -> Option<Vec<(NodeId, Option<EpochEnd>)>> {
        // After a forced recovery, any broker that has not come back may hold more than all the others.
        if !partition.awaits_log_reports() || (partition.recovering && image.awaited_brokers().next().is_some()) {
            return None;
        }
        let (astray, mut best) = (self.astray(image, partition), None);
        for replica in partition.last_known.iter().filter(|replica| !astray.contains(replica)) {
            best = best.max(self.report(image, *replica)?.end());
        }
        let sound = readable(partition).filter(|replica| !astray.contains(replica));
        let reports = sound.filter_map(|replica| Some((replica, self.report(image, replica)?)));
        Some(reports.filter(|(_, report)| report.contains(best)).map(|(id, report)| (id, report.end())).collect())
    }
}

/// The replicas that are not in a failed folder.
fn readable(partition: &Partition) -> impl DoubleEndedIterator<Item = NodeId> {
    partition.replicas.iter().copied().filter(|replica| !partition.offline.contains(replica))
}

impl Decider {
    pub(super) fn take_log_reports(&mut self, now: Instant, heartbeat: &Heartbeat) {
        for log in heartbeat.logs.iter().take(MAX_LOG_REPORTS) {
            let awaited = self.image.partition(log.partition).is_some_and(|partition| {
                partition.leader.is_none()
                    && partition.leader_epoch == log.leader_epoch
                    && readable(partition).any(|replica| replica == heartbeat.broker)
            });
            if awaited {
                let epochs = log.epochs[log.epochs.len().saturating_sub(MAX_EPOCHS_IN_REPORT)..].to_vec();
                let report = Report { broker_epoch: heartbeat.epoch, epochs, committed: log.committed };
                self.ballots.open.entry(log.partition).or_default().reports.insert(heartbeat.broker, report);
                self.count_ballot(now, log.partition);
            }
        }
    }

    pub(super) fn close_overdue_ballots(&mut self, now: Instant) {
        while let Some(&(deadline, partition)) = self.ballots.deadlines.first()
            && deadline <= now
        {
            self.ballots.deadlines.pop_first();
            self.count_ballot(now, partition);
        }
    }

    /// Counts the ballots of one topic, or of all.
    pub(super) fn count_ballots(&mut self, now: Instant, topic: Option<TopicId>) {
        let from = topic.map_or(Bound::Unbounded, |topic| Bound::Included(PartitionId { topic, index: 0 }));
        let open = self.ballots.open.range((from, Bound::Unbounded)).map(|(id, _)| *id);
        let open: Vec<_> = open.take_while(|id| topic.is_none_or(|topic| topic == id.topic)).collect();
        open.into_iter().for_each(|id| self.count_ballot(now, id));
    }

    /// Elects by best log, if the partition has a ballot and it is ready.
    pub(super) fn count_ballot(&mut self, now: Instant, id: PartitionId) {
        self.elect_best(now, id, false);
        let Self { image, ballots, settings, .. } = self;
        let Some(ballot) = ballots.open.get_mut(&id) else { return };
        let topic = image.topic(id.topic).expect("a ballot ends with its topic");
        let set = topic.settings.get(UNCLEAN_ELECTIONS).or_else(|| image.broker_settings(None).get(UNCLEAN_ELECTIONS));
        let is_allowed = set.map_or(settings.unclean_elections, |text| text.eq_ignore_ascii_case("true"));
        // After a crash everywhere, the first broker back is rarely the only one.
        let patience = *ballot.patience.get_or_insert(now + settings.session_timeout);
        // After a forced recovery the brokers are on their way, and giving up on them is the operator's decision.
        if is_allowed && !topic.partitions[id.index as usize].recovering {
            if now < patience {
                ballots.deadlines.insert((patience, id));
            } else {
                let _ = self.elect_any(now, id);
            }
        }
    }

    /// Gives a leaderless partition a leader now: safely if that can be done, and otherwise uncleanly.
    pub(super) fn elect_any(&mut self, now: Instant, id: PartitionId) -> Result<(), Refusal> {
        if let Some(leader) = self.image.partition(id).and_then(|partition| partition.leader) {
            return Err(Refusal::new(Reason::ElectionNotNeeded, format!("broker {leader} leads already")));
        }
        self.elect_best(now, id, true);
        let (image, ballot) = (&self.image, self.ballots.open.get(&id));
        let partition = image.partition(id).expect("the caller has checked");
        if partition.leader.is_some() {
            return Ok(());
        }
        let unavailable = |why: String| Refusal::new(Reason::EligibleLeadersNotAvailable, why);
        let (astray, mut best) = (ballot.map(|ballot| ballot.astray(image, partition)).unwrap_or_default(), None);
        for replica in readable(partition).rev().filter(|&replica| image.is_unfenced(replica)) {
            let report = ballot.and_then(|ballot| ballot.report(image, replica));
            let end =
                report.ok_or_else(|| unavailable(format!("broker {replica} has not reported its log yet")))?.end();
            let rank = (!astray.contains(&replica), end);
            best = best.filter(|&(_, best)| best > rank).or(Some((replica, rank)));
        }
        let (winner, (_, end)) = best.ok_or_else(|| unavailable("no replica is alive".into()))?;
        let lost_from = end.map_or(Offset(0), |end| end.end);
        self.change(id, Event::Unclean(winner), Cause::UncleanElection { lost_from });
        Ok(())
    }

    /// With `hurry`, replicas outside the last known ones are not waited for.
    fn elect_best(&mut self, now: Instant, id: PartitionId, hurry: bool) {
        let Self { image, ballots, settings, .. } = self;
        let Some(ballot) = ballots.open.get_mut(&id) else { return };
        let partition = image.partition(id).expect("a ballot ends with its topic");
        let Some(candidates) = ballot.candidates(image, partition) else {
            ballot.deadline = None;
            return;
        };
        let deadline = *ballot.deadline.get_or_insert(now + settings.session_timeout);

        // Of equals `max_by_key` takes the last, and replica order asks for the first.
        let unfenced = candidates.iter().rev().filter(|(replica, _)| image.is_unfenced(*replica));
        let winner = unfenced.max_by_key(|(_, end)| *end).copied();
        let all_reported = readable(partition).all(|replica| ballot.report(image, replica).is_some());
        // After a forced recovery, a broker that the metadata never knew may be about to register.
        let unbeatable =
            |end| all_reported && !partition.recovering && candidates.iter().all(|(_, other)| *other <= end);
        match winner {
            Some((winner, end)) if hurry || now >= deadline || unbeatable(end) => {
                let equals: Nodes = candidates.iter().filter(|other| other.1 == end).map(|other| other.0).collect();
                let astray = ballot.astray(image, partition);
                self.change(id, Event::BestLog { winner, equals, astray }, Cause::BestLog);
            }
            _ => ballots.deadlines.extend((now < deadline).then_some((deadline, id))),
        }
    }
}
