//! Going on from stale metadata, after a forced recovery.

use highwater_common::control::{AllocateProducerIds, Election};
use highwater_common::metadata::{EPOCH_MARGIN, PRODUCER_ID_MARGIN};

use super::*;

/// Brokers 1 to 3, and a partition on the first two.
fn recovered() -> (Cluster, PartitionId, BrokerEpoch) {
    let mut cluster = Cluster::with(Settings { unclean_elections: true, ..settings() }, 3);
    cluster.create("t", Layout::Assigned(vec![(0, vec![NodeId(1), NodeId(2)])])).unwrap();
    let (id, epoch) = (cluster.partitions("t")[0], cluster.epoch(1));
    let image = cluster.image().clone().recovered().unwrap();
    cluster.decider = Decider::new(image, Settings { unclean_elections: true, ..settings() }, 7, cluster.now);
    (cluster, id, epoch)
}

fn come_back(cluster: &mut Cluster, broker: i32, id: PartitionId, epochs: &[(i32, i64)]) {
    let holdings = if epochs.is_empty() { vec![] } else { vec![id] };
    let request = Register { holdings, ..cluster.registration(broker, false) };
    cluster.register(&request).unwrap();
    cluster.report(broker, id, epochs);
}

#[test]
fn the_best_log_among_all_holders_leads_once_every_broker_has_reported() {
    let (mut cluster, id, _) = recovered();
    come_back(&mut cluster, 1, id, &[(0, 90)]);
    come_back(&mut cluster, 2, id, &[(0, 50), (1, 60)]);
    cluster.pass(3 * SESSION, &[1, 2]);
    assert_eq!(cluster.leader(id), None, "broker 3 may have been given the partition since");

    come_back(&mut cluster, 3, id, &[(0, 50), (1, 60), (4, 70)]);
    cluster.pass(2 * SESSION, &[1, 2, 3]);
    assert_eq!((cluster.leader(id), ids(&cluster.state(id).replicas)), (Some(3), vec![1, 2, 3]));
    assert!(cluster.state(id).leader_epoch.0 > EPOCH_MARGIN && !cluster.state(id).recovering);
    assert_eq!(cluster.image().unclean_elections(), 0);
}

#[test]
fn a_broker_that_holds_nothing_of_a_partition_does_not_become_its_replica_and_may_be_the_last_to_return() {
    let (mut cluster, id, _) = recovered();
    come_back(&mut cluster, 1, id, &[(0, 40)]);
    come_back(&mut cluster, 2, id, &[(0, 50)]);
    come_back(&mut cluster, 3, id, &[]);
    cluster.pass(2 * SESSION, &[1, 2, 3]);
    assert_eq!((cluster.leader(id), ids(&cluster.state(id).replicas)), (Some(2), vec![1, 2]));
}

#[test]
fn a_broker_that_the_metadata_never_knew_is_given_a_moment_to_bring_its_log() {
    let (mut cluster, id, _) = recovered();
    (1..=3).for_each(|broker| come_back(&mut cluster, broker, id, &[]));
    cluster.pass(SESSION / 2, &[1, 2, 3]);
    come_back(&mut cluster, 4, id, &[(3, 50)]);
    cluster.pass(2 * SESSION, &[1, 2, 3, 4]);
    assert_eq!(cluster.leader(id), Some(4));
}

/// Broker 1 holds 25 records of epoch 1, of which it knows 20 to be committed.
fn recovered_with_second_log(second: &[(i32, i64)]) -> (Cluster, PartitionId) {
    let (mut cluster, id, _) = recovered();
    come_back(&mut cluster, 1, id, &[(1, 25)]);
    let committed = Some(EpochEnd { epoch: LeaderEpoch(1), end: Offset(20) });
    cluster.beat(1, true, vec![LogReport { committed, ..cluster.log_report(id, &[(1, 25)]) }]);
    come_back(&mut cluster, 2, id, second);
    (cluster, id)
}

#[test]
fn a_later_epoch_loses_if_it_has_parted_from_what_is_committed() {
    for (second, winner) in [(&[(1, 10), (2, 11)][..], 1), (&[(2, 5)], 1), (&[(1, 20), (2, 21)], 2), (&[(2, 21)], 2)] {
        let (mut cluster, id) = recovered_with_second_log(second);
        come_back(&mut cluster, 3, id, &[]);
        cluster.pass(2 * SESSION, &[1, 2, 3]);
        assert_eq!(cluster.leader(id), Some(winner), "{second:?}");

        let (mut hurried, id) = recovered_with_second_log(second);
        hurried.elect(Election::Unclean).unwrap();
        assert_eq!(hurried.leader(id), Some(winner), "{second:?}");
    }
}

#[test]
fn a_log_that_has_parted_does_not_win_the_next_election_either() {
    let parted = [(1, 10), (2, 11)];
    let (mut cluster, id) = recovered_with_second_log(&parted);
    cluster.set(Configured::Topic("t".into()), "min.insync.replicas", "2").unwrap();
    come_back(&mut cluster, 3, id, &[]);
    cluster.pass(2 * SESSION, &[1, 2, 3]);
    come_back(&mut cluster, 1, id, &[(1, 25)]);
    cluster.report(2, id, &parted);
    assert_eq!(cluster.leader(id), Some(1));
}

#[test]
fn an_operator_can_give_up_on_a_broker_that_never_returns() {
    let (mut cluster, id, _) = recovered();
    come_back(&mut cluster, 1, id, &[(0, 40)]);
    come_back(&mut cluster, 2, id, &[(0, 50)]);
    cluster.elect(Election::Unclean).unwrap();
    assert_eq!((cluster.leader(id), cluster.image().unclean_elections()), (Some(2), 1));
}

#[test]
fn no_number_that_the_lost_controllers_may_have_handed_out_is_used_again() {
    let (mut cluster, id, old_epoch) = recovered();
    let stale = AllocateProducerIds { broker: NodeId(1), epoch: old_epoch };
    assert_eq!(reason(cluster.decider.allocate_producer_ids(&stale)), Reason::StaleBrokerEpoch);
    come_back(&mut cluster, 1, id, &[]);
    assert!(cluster.epoch(1).0 > EPOCH_MARGIN.into());
    let fresh = AllocateProducerIds { broker: NodeId(1), epoch: cluster.epoch(1) };
    assert!(cluster.decider.allocate_producer_ids(&fresh).unwrap().0.start.0 >= PRODUCER_ID_MARGIN);
}
