use highwater_common::control::{AllocateProducerIds, PRODUCER_ID_BLOCK};

use super::*;

#[test]
fn a_repeated_registration_gets_the_same_epoch_and_writes_nothing() {
    let mut cluster = Cluster::of(0);
    let request = cluster.registration(1, false);
    let epoch = cluster.register(&request).unwrap();
    assert!(!cluster.image().is_unfenced(NodeId(1)));
    cluster.decider.take_records();
    assert_eq!(cluster.register(&request), Ok(epoch));
    assert_eq!(cluster.decider.take_records(), []);
}

#[test]
fn another_disk_is_a_duplicate_until_the_session_ends_and_is_never_clean() {
    let (mut cluster, t) = Cluster::with_partition(1);
    let mut request = cluster.registration(1, true);
    request.registration.directories = vec![DirectoryId(Uuid::max())];
    assert_eq!(reason(cluster.register(&request)), Reason::DuplicateBrokerRegistration);
    cluster.pass(SESSION, &[]);
    cluster.register(&request).unwrap();
    assert_eq!(cluster.lists(t), "[] [] [1]");
}

#[test]
fn a_stop_is_clean_only_under_the_epoch_last_registered() {
    let (mut cluster, t) = Cluster::with_partition(1);
    let (first, second) = (cluster.registration(1, true), cluster.registration(1, true));
    cluster.register(&first).unwrap();
    assert_eq!((cluster.leader(t), cluster.lists(t).as_str()), (None, "[] [1] []"));
    cluster.register(&second).unwrap();
    assert_eq!(cluster.lists(t), "[] [] [1]");
}

#[test]
fn a_live_broker_recovers_from_a_delayed_registration_of_its_predecessor() {
    let (mut cluster, t) = Cluster::with_partition(3);
    let (delayed, live) = (cluster.registration(1, true), cluster.registration(1, false));
    let epoch = cluster.register(&live).unwrap();
    cluster.register(&delayed).unwrap();
    let heartbeat = Heartbeat { broker: NodeId(1), epoch, serving: true, logs: vec![], offline: Vec::new() };
    assert_eq!(reason(cluster.decider.heartbeat(cluster.now, &heartbeat)), Reason::StaleBrokerEpoch);
    assert!(cluster.register(&live).unwrap() > epoch);
    cluster.beat(1, true, vec![]);
    cluster.propose(t, &[1, 2, 3]).unwrap();
}

#[test]
fn silence_fences_after_the_session_timeout_and_an_idle_cluster_writes_nothing() {
    let (mut cluster, t) = Cluster::with_partition(3);
    cluster.decider.take_records();
    cluster.pass(SESSION - TICK, &[2, 3]);
    assert_eq!(cluster.decider.take_records(), []);
    cluster.pass(TICK, &[2, 3]);
    assert_eq!((cluster.leader(t), cluster.lists(t).as_str()), (Some(2), "[2, 3] [] []"));
}

#[test]
fn a_stalled_or_new_controller_counts_sessions_afresh() {
    let mut cluster = Cluster::of(1);
    cluster.now += SESSION * 2;
    cluster.pass(SESSION, &[]);
    assert!(cluster.image().is_unfenced(NodeId(1)));
    cluster.decider = Decider::new(cluster.image().clone(), settings(), 8, cluster.now);
    cluster.pass(SESSION - TICK, &[]);
    assert_eq!(cluster.decider.take_records(), []);
    cluster.pass(TICK, &[]);
    assert!(!cluster.image().is_unfenced(NodeId(1)));
}

#[test]
fn a_refusal_fences_only_the_registration_that_was_dialled() {
    let mut cluster = Cluster::of(1);
    let old = cluster.epoch(1);
    cluster.start(1, true);
    cluster.decider.connection_refused(NodeId(1), old);
    assert!(cluster.image().is_unfenced(NodeId(1)));
    cluster.kill(1);
    assert!(!cluster.image().is_unfenced(NodeId(1)));
}

#[test]
fn a_broker_that_cannot_serve_gives_up_its_partitions() {
    let (mut cluster, t) = Cluster::with_partition(2);
    cluster.beat(1, false, vec![]);
    assert_eq!((cluster.leader(t), cluster.lists(t).as_str()), (Some(2), "[2] [] []"));
}

#[test]
fn blocks_of_producer_ids_never_overlap() {
    let mut cluster = Cluster::of(1);
    let mut request = AllocateProducerIds { broker: NodeId(1), epoch: cluster.epoch(1) };
    let [first, second] = [(); 2].map(|()| cluster.decider.allocate_producer_ids(&request).unwrap().0);
    assert_eq!((first.end, second.end.0), (second.start, 2 * PRODUCER_ID_BLOCK));
    request.epoch.0 += 1;
    assert_eq!(reason(cluster.decider.allocate_producer_ids(&request)), Reason::StaleBrokerEpoch);
}

#[test]
fn a_broker_below_the_clusters_feature_level_cannot_register_and_a_newer_one_does_not_raise_it() {
    let mut cluster = Cluster::of(1);
    cluster.start_with(1, true, |registration| registration.feature_level += 1);
    assert_eq!((cluster.image().feature_level(), cluster.image().check_feature_level()), (FEATURE_LEVEL, Ok(())));

    let mut raised = cluster.image().clone();
    raised.apply(&highwater_common::metadata::Record::SetFeatureLevel { level: FEATURE_LEVEL + 1 });
    assert!(raised.check_feature_level().unwrap_err().contains("run a newer Highwater"));
    cluster.decider = Decider::new(raised, settings(), 7, cluster.now);
    let old = cluster.registration(2, false);
    assert_eq!(reason(cluster.register(&old)), Reason::UnsupportedVersion);
}
