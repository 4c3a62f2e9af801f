//! Preferred and unclean elections.

use highwater_common::control::{ElectLeaders, Election};
use highwater_common::metadata::{Cause, Record};

use super::*;

impl Cluster {
    pub(super) fn elect(&mut self, election: Election) -> Result<(), Refusal> {
        let request = ElectLeaders { election, partitions: Some(vec![("t".into(), vec![0])]) };
        self.decider.elect_leaders(self.now, &request).remove(0).partitions.remove(0).1
    }

    /// Broker 3 falls out of the ISR, and then the two that hold the committed log die.
    fn strand(&mut self, id: PartitionId) {
        self.propose(id, &[1, 2]).unwrap();
        self.kill(2);
        self.kill(1);
        assert_eq!(self.lists(id), "[] [1, 2] []");
    }

    fn last_cause(&mut self) -> Cause {
        let last = self.decider.take_records().into_iter().rev().find_map(|record| match record {
            Record::ChangePartition { cause, .. } => Some(cause),
            _ => None,
        });
        last.unwrap()
    }
}

fn with_settings(settings: Settings, topic_says: Option<&str>) -> (Cluster, PartitionId) {
    let mut cluster = Cluster::with(settings, 3);
    let mut topic = cluster.new_topic("t", Layout::Assigned(vec![(0, (1..=3).map(NodeId).collect())]));
    topic.settings.extend(topic_says.map(|value| ("unclean.leader.election.enable".into(), value.into())));
    cluster.submit(&topic).unwrap();
    let id = cluster.partitions("t")[0];
    (cluster, id)
}

#[test]
fn the_preferred_leader_takes_over_only_from_within_the_isr() {
    let (mut cluster, id) = Cluster::with_partition(3);
    assert_eq!(reason(cluster.elect(Election::Preferred)), Reason::ElectionNotNeeded);
    cluster.start(1, true);
    assert_eq!(reason(cluster.elect(Election::Preferred)), Reason::PreferredLeaderNotAvailable);
    cluster.propose(id, &[1, 2, 3]).unwrap();
    let epoch = cluster.state(id).leader_epoch;
    cluster.elect(Election::Preferred).unwrap();
    assert_eq!((cluster.leader(id), cluster.state(id).leader_epoch.0), (Some(1), epoch.0 + 1));
}

#[test]
fn leadership_returns_by_itself_once_an_interval_if_that_is_on() {
    for (interval, leader) in [(Some(Duration::from_secs(10)), 1), (None, 2)] {
        let (mut cluster, id) = with_settings(Settings { leader_rebalance_interval: interval, ..settings() }, None);
        cluster.start(1, true);
        cluster.propose(id, &[1, 2, 3]).unwrap();
        cluster.pass(Duration::from_secs(9), &[1, 2, 3]);
        assert_eq!(cluster.leader(id), Some(2));
        cluster.pass(Duration::from_secs(2), &[1, 2, 3]);
        assert_eq!(cluster.leader(id), Some(leader));
    }
}

#[test]
fn an_unclean_election_happens_only_where_it_is_allowed_and_after_a_wait_for_a_safe_one() {
    for (default, topic_says, elects) in
        [(false, None, false), (false, Some("TRUE"), true), (true, None, true), (true, Some("false"), false)]
    {
        let (mut cluster, id) = with_settings(Settings { unclean_elections: default, ..settings() }, topic_says);
        cluster.strand(id);
        cluster.report(3, id, &[(0, 40)]);
        cluster.pass(SESSION - TICK, &[3]);
        assert_eq!(cluster.leader(id), None);
        cluster.pass(2 * TICK, &[3]);
        assert_eq!((cluster.leader(id), cluster.image().unclean_elections()), (elects.then_some(3), elects.into()));
    }
}

#[test]
fn an_unclean_election_takes_the_best_live_log_names_the_loss_and_trusts_nobody_else_afterwards() {
    let mut cluster = Cluster::of(4);
    cluster.create("t", Layout::Assigned(vec![(0, (1..=4).map(NodeId).collect())])).unwrap();
    let id = cluster.partitions("t")[0];
    assert_eq!(reason(cluster.elect(Election::Unclean)), Reason::ElectionNotNeeded);
    cluster.strand(id);
    cluster.report(3, id, &[(0, 40)]);
    assert_eq!(reason(cluster.elect(Election::Unclean)), Reason::EligibleLeadersNotAvailable, "4 has not reported");
    cluster.report(4, id, &[(0, 70)]);
    cluster.elect(Election::Unclean).unwrap();
    assert_eq!(cluster.last_cause(), Cause::UncleanElection { lost_from: Offset(70) });
    assert_eq!(cluster.lists(id), "[4] [] []");

    // Their logs have diverged from the new leader's, so they are no longer eligible.
    cluster.kill(4);
    cluster.start(1, true);
    assert_eq!(cluster.leader(id), None);
}

#[test]
fn asked_for_an_unclean_election_the_controller_holds_a_safe_one_if_it_can() {
    let (mut cluster, id) = Cluster::with_partition(3);
    cluster.strand(id);
    cluster.kill(3);
    for (broker, end) in [(1, 50), (2, 60)] {
        cluster.start(broker, false);
        assert_eq!(cluster.state(id).leader_epoch.0, 1);
        cluster.report(broker, id, &[(0, end)]);
    }
    cluster.elect(Election::Unclean).unwrap();
    assert_eq!((cluster.leader(id), cluster.last_cause()), (Some(2), Cause::BestLog));
}

#[test]
fn asked_for_all_partitions_only_those_that_need_an_election_are_named() {
    let (mut cluster, id) = Cluster::with_partition(3);
    cluster.create("other", Layout::Assigned(vec![(0, vec![NodeId(2)])])).unwrap();
    cluster.start(1, true);
    cluster.propose(id, &[1, 2, 3]).unwrap();
    let results =
        cluster.decider.elect_leaders(cluster.now, &ElectLeaders { election: Election::Preferred, partitions: None });
    let named: Vec<_> =
        results.iter().filter(|it| !it.partitions.is_empty()).map(|it| (&*it.topic, &it.partitions[..])).collect();
    assert_eq!(named, [("t", &[(0, Ok(()))][..])]);
}
