use highwater_common::control::{CreatePartitions, DeleteTopics, MAX_PARTITIONS_IN_TOPIC, MorePartitions, TopicRef};
use highwater_common::metadata::{OFFSETS_TOPIC, Record, TRANSACTIONS_TOPIC, is_internal_topic};

use super::*;

const DEFAULTS: Layout = Layout::Placed { partitions: None, replication_factor: None };

fn assigned(partitions: &[(i32, &[i32])]) -> Layout {
    Layout::Assigned(
        partitions.iter().map(|(index, ids)| (*index, ids.iter().copied().map(NodeId).collect())).collect(),
    )
}

/// The least and the most times that a key occurs, among `expected` distinct keys.
fn spread<K: Ord>(keys: impl Iterator<Item = K>, expected: usize) -> (usize, usize) {
    let mut counts = BTreeMap::<K, usize>::new();
    keys.for_each(|key| *counts.entry(key).or_default() += 1);
    assert_eq!(counts.len(), expected);
    (*counts.values().min().unwrap(), *counts.values().max().unwrap())
}

fn user_partitions(cluster: &Cluster) -> impl Iterator<Item = &Partition> {
    cluster.image().topics().filter(|topic| !is_internal_topic(&topic.name)).flat_map(|topic| &topic.partitions)
}

#[test]
fn bad_topics_get_kafkas_errors_and_change_nothing() {
    let mut cluster = Cluster::of(3);
    cluster.create("a.b", DEFAULTS).unwrap();
    cluster.kill(3);
    cluster.decider.take_records();
    for (name, layout, expected) in [
        ("a b", DEFAULTS, Reason::InvalidTopic),
        ("a_b", DEFAULTS, Reason::InvalidTopic),
        ("a.b", DEFAULTS, Reason::TopicAlreadyExists),
        (OFFSETS_TOPIC, DEFAULTS, Reason::TopicAlreadyExists),
        (TRANSACTIONS_TOPIC, DEFAULTS, Reason::TopicAlreadyExists),
        ("__cluster_metadata", DEFAULTS, Reason::InvalidRequest),
        ("t", placed(0, 1), Reason::InvalidPartitions),
        ("t", placed(i32::MAX, 1), Reason::PolicyViolation),
        ("t", placed(1, 0), Reason::InvalidReplicationFactor),
        ("t", placed(1, 4), Reason::InvalidReplicationFactor),
        ("t", assigned(&[]), Reason::InvalidPartitions),
        ("t", assigned(&[(0, &[])]), Reason::InvalidReplicaAssignment),
        ("t", assigned(&[(1, &[1])]), Reason::InvalidReplicaAssignment),
        ("t", assigned(&[(0, &[1]), (0, &[2])]), Reason::InvalidReplicaAssignment),
        ("t", assigned(&[(0, &[1]), (1, &[1, 2])]), Reason::InvalidReplicaAssignment),
        ("t", assigned(&[(0, &[1, 1])]), Reason::InvalidReplicaAssignment),
        ("t", assigned(&[(0, &[1, 9])]), Reason::InvalidReplicaAssignment),
        ("t", assigned(&[(0, &[3])]), Reason::InvalidReplicaAssignment),
    ] {
        assert_eq!(reason(cluster.create(name, layout.clone())), expected, "{name} {layout:?}");
    }
    let mut topic = cluster.new_topic("t", DEFAULTS);
    topic.settings.insert("segment.bytes".into(), "tiny".into());
    assert_eq!(reason(cluster.submit(&topic)), Reason::InvalidConfig);

    let topics = ["twice", "once", "twice"].map(|name| cluster.new_topic(name, DEFAULTS)).into();
    let answers = cluster.decider.create_topics(&CreateTopics { topics, validate_only: true });
    let reasons: Vec<_> = answers.into_iter().map(|answer| answer.err().map(|refusal| refusal.reason)).collect();
    assert_eq!(reasons, [Some(Reason::InvalidRequest), None, Some(Reason::InvalidRequest)]);
    assert_eq!(cluster.decider.take_records(), []);
}

#[test]
fn the_largest_topic_is_allowed_and_a_request_is_capped() {
    let mut cluster = Cluster::of(1);
    let largest = placed(MAX_PARTITIONS_IN_TOPIC as i32, 1);
    let topics = ["a", "b", "c"].map(|name| cluster.new_topic(name, largest.clone())).into();
    let mut answers = cluster.decider.create_topics(&CreateTopics { topics, validate_only: true });
    assert_eq!(reason(answers.remove(2)), Reason::PolicyViolation);
    assert_eq!(answers.remove(1).unwrap().partitions, 100_000);
}

#[test]
fn repeated_requests_succeed_again_and_never_touch_a_namesake() {
    let mut cluster = Cluster::of(1);
    let first = cluster.new_topic("a.b", DEFAULTS);
    assert_eq!(cluster.submit(&first).unwrap(), cluster.submit(&first).unwrap());

    let delete = DeleteTopics { request: cluster.mint(), topics: vec![TopicRef::Name("a.b".into())] };
    let deleted = cluster.decider.delete_topics(&delete);
    assert_eq!(deleted[0].as_ref().unwrap().id, first.id);
    assert_eq!(reason(cluster.submit(&first)), Reason::UnknownTopicId);

    cluster.create("a.b", DEFAULTS).unwrap();
    assert_eq!(cluster.decider.delete_topics(&delete), deleted);
    assert!(cluster.image().topic_named("a.b").is_some());
}

#[test]
fn bad_deletions_change_nothing() {
    let (mut cluster, t) = Cluster::with_partition(1);
    cluster.decider.take_records();
    let name = |name: &str| TopicRef::Name(name.into());
    let topics =
        vec![name("t"), TopicRef::Id(t.topic), name(OFFSETS_TOPIC), name("u"), TopicRef::Id(TopicId(Uuid::max()))];
    let answers = cluster.decider.delete_topics(&DeleteTopics { request: Uuid::nil(), topics });
    let reasons: Vec<_> = answers.into_iter().map(reason).collect();
    assert_eq!(reasons[..3], [Reason::InvalidRequest; 3]);
    assert_eq!(reasons[3..], [Reason::UnknownTopicOrPartition, Reason::UnknownTopicId]);
    assert_eq!(cluster.decider.take_records(), []);
}

#[test]
fn the_default_factor_follows_the_size_of_the_cluster() {
    for (brokers, factor, min_isr) in [(1, 1, 1), (2, 2, 1), (3, 3, 2), (5, 3, 2)] {
        let created = Cluster::of(brokers).create("t", DEFAULTS).unwrap();
        assert_eq!((created.replication_factor, created.min_isr), (factor, min_isr));
    }
    let mut cluster = Cluster::with(Settings { voter_count: 3, ..settings() }, 2);
    assert_eq!(reason(cluster.create("t", DEFAULTS)), Reason::AwaitingBrokers);
    cluster.start(3, false);
    assert_eq!(cluster.create("t", DEFAULTS).unwrap().replication_factor, 3);
}

#[test]
fn one_large_topic_and_many_small_ones_spread_alike() {
    for (topics, partitions) in [(1, 300), (300, 1), (100, 3)] {
        let mut cluster = Cluster::of(6);
        for topic in 0..topics {
            cluster.create(&format!("t{topic}"), placed(partitions, 3)).unwrap();
        }
        let all = cluster.image().topics().flat_map(|topic| &topic.partitions);
        let (least, most) = spread(all.map(|partition| partition.leader), 6);
        // The first broker leads both internal partitions, and a large topic is spread evenly by itself.
        assert!(most - least <= if topics == 1 { 2 } else { 1 }, "{least} to {most} leaders");
        let (least, most) = spread(user_partitions(&cluster).flat_map(|partition| &partition.replicas), 6);
        assert!(most - least <= 4, "{least} to {most} replicas");

        cluster.kill(2);
        let (least, most) = spread(user_partitions(&cluster).map(|partition| partition.leader), 5);
        assert!(most - least <= 5, "{least} to {most} leaders after a loss");
    }
}

#[test]
fn replicas_spread_over_racks() {
    let mut cluster = Cluster::of(0);
    for broker in 1..=7 {
        cluster.start_with(broker, false, |registration| registration.rack = Some((broker % 3).to_string()));
    }
    cluster.create("t", placed(70, 3)).unwrap();
    for partition in user_partitions(&cluster) {
        spread(partition.replicas.iter().map(|replica| replica.0 % 3), 3);
    }
}

#[test]
fn a_fenced_broker_is_used_only_when_needed_and_starts_outside_the_isr() {
    let mut cluster = Cluster::of(3);
    cluster.kill(1);
    cluster.create("two", placed(6, 2)).unwrap();
    assert!(user_partitions(&cluster).all(|partition| !partition.replicas.contains(&NodeId(1))));
    cluster.create("three", placed(6, 3)).unwrap();
    for id in cluster.partitions("three") {
        assert_eq!((cluster.state(id).replicas[2], cluster.state(id).isr.len()), (NodeId(1), 2));
    }
}

fn more(cluster: &mut Cluster, topic: &str, count: i32, assignments: Option<&[&[i32]]>) -> CreatePartitions {
    let assignments = assignments.map(|lists| lists.iter().map(|list| nodes(list)).collect());
    let topics = vec![MorePartitions { topic: topic.into(), count, assignments }];
    CreatePartitions { request: cluster.mint(), topics, validate_only: false }
}

fn grow(cluster: &mut Cluster, topic: &str, count: i32, assignments: Option<&[&[i32]]>) -> Result<(), Refusal> {
    let request = more(cluster, topic, count, assignments);
    cluster.decider.create_partitions(&request).remove(0)
}

#[test]
fn bad_further_partitions_get_kafkas_errors_and_change_nothing() {
    let mut cluster = Cluster::of(4);
    cluster.create("t", placed(2, 2)).unwrap();
    cluster.kill(3);
    cluster.kill(4);
    cluster.decider.take_records();
    for (topic, count, expected) in [
        ("u", 3, Reason::UnknownTopicOrPartition),
        (OFFSETS_TOPIC, 3, Reason::InvalidRequest),
        ("t", 2, Reason::InvalidPartitions),
        ("t", i32::MIN, Reason::InvalidPartitions),
        ("t", MAX_PARTITIONS_IN_TOPIC as i32 + 1, Reason::PolicyViolation),
    ] {
        assert_eq!(reason(grow(&mut cluster, topic, count, None)), expected, "{topic} {count}");
    }
    let bad: [&[&[i32]]; 6] = [&[], &[&[1, 2], &[1, 2]], &[&[1]], &[&[1, 1]], &[&[1, 9]], &[&[3, 4]]];
    for lists in bad {
        assert_eq!(reason(grow(&mut cluster, "t", 3, Some(lists))), Reason::InvalidReplicaAssignment, "{lists:?}");
    }
    let mut request = CreatePartitions { validate_only: true, ..more(&mut cluster, "t", 3, None) };
    assert_eq!(cluster.decider.create_partitions(&request), [Ok(())]);
    request.topics.push(request.topics[0].clone());
    assert_eq!(reason(cluster.decider.create_partitions(&request).remove(1)), Reason::InvalidRequest);
    assert_eq!(cluster.decider.take_records(), []);

    let request = more(&mut cluster, "t", 3, Some(&[&[3, 1]]));
    for _repeat in 0..2 {
        assert_eq!(cluster.decider.create_partitions(&request), [Ok(())]);
    }
    let added = cluster.partitions("t")[2];
    assert_eq!((cluster.replicas(added), cluster.leader(added)), (vec![3, 1], Some(1)));
}

#[test]
fn further_partitions_even_out_their_topic() {
    let mut cluster = Cluster::of(4);
    cluster.create("t", assigned(&[(0, &[1, 2]), (1, &[1, 2]), (2, &[2, 1])])).unwrap();
    cluster.create("heavy", assigned(&[(0, &[4]), (1, &[4]), (2, &[4]), (3, &[4])])).unwrap();
    (4..=8).for_each(|count| grow(&mut cluster, "t", count, None).unwrap());
    assert_eq!(spread(cluster.partitions("t").into_iter().map(|id| cluster.leader(id)), 4), (2, 2));
}

#[test]
fn nothing_new_goes_to_a_cordoned_broker() {
    let mut cluster = growing_cluster(2);
    let request = cluster.registration(3, false);
    cluster.register(&request).unwrap();
    cluster.decider.emit(Record::CordonBroker { broker: NodeId(3), cordoned: true });
    cluster.beat(3, true, Vec::new());

    assert_eq!(cluster.create("t", DEFAULTS).unwrap().replication_factor, 2);
    grow(&mut cluster, "t", 9, None).unwrap();
    assert_eq!(reason(cluster.create("u", placed(1, 3))), Reason::InvalidReplicationFactor);
    assert_eq!(reason(cluster.create("u", assigned(&[(0, &[3])]))), Reason::InvalidReplicaAssignment);
    assert_eq!(reason(cluster.reassign(cluster.partitions("t")[0], Some(&[1, 3]))), Reason::InvalidReplicaAssignment);
    assert_eq!(cluster.image().replica_count_on(NodeId(3)), 0);
}

#[test]
fn the_offsets_topic_grows_once_a_move_is_out_of_the_way() {
    let mut cluster = Cluster::with(Settings { offsets_topic: InternalTopic::new(1, 2), ..settings() }, 1);
    let id = cluster.partitions(OFFSETS_TOPIC)[0];
    let request = cluster.registration(2, false);
    cluster.register(&request).unwrap();
    cluster.reassign(id, Some(&[2])).unwrap();
    cluster.pass(TICK, &[1, 2]);
    assert_eq!(ids(&cluster.state(id).target()), [2]);

    cluster.propose(id, &[1, 2]).unwrap();
    cluster.pass(TICK, &[1, 2]);
    assert_eq!(ids(&cluster.state(id).target()), [2, 1]);
}

fn growing_cluster(brokers: i32) -> Cluster {
    Cluster::with(Settings { offsets_topic: InternalTopic::new(50, 3), ..settings() }, brokers)
}

#[test]
fn the_offsets_topic_spreads_as_brokers_start_one_by_one() {
    for catch_up_between in [true, false] {
        let mut cluster = growing_cluster(1);
        let offsets = cluster.partitions(OFFSETS_TOPIC);
        for broker in 2..=3 {
            cluster.start(broker, false);
            assert_eq!(cluster.image().reassigning().count(), 50);
            assert!(offsets.iter().all(|id| cluster.state(*id).min_isr == 1));
            if catch_up_between || broker == 3 {
                offsets.iter().for_each(|id| cluster.propose(*id, &Vec::from_iter(1..=broker)).unwrap());
            }
        }
        cluster.start(4, false);
        assert_eq!(cluster.image().reassigning().count(), 0);
        assert!(offsets.iter().all(|id| cluster.state(*id).min_isr == 2));
        assert_eq!(spread(offsets.iter().map(|id| cluster.leader(*id)), 3), (16, 17));
    }
}

#[test]
fn a_move_waits_for_every_added_replica_and_for_no_other() {
    let mut cluster = growing_cluster(3);
    let id = cluster.partitions(OFFSETS_TOPIC)[0];
    cluster.propose(id, &[1, 2]).unwrap();
    assert!(cluster.state(id).reassignment.is_some());

    let mut cluster = growing_cluster(2);
    let id = cluster.partitions(OFFSETS_TOPIC)[0];
    cluster.propose(id, &[1, 2]).unwrap();
    cluster.kill(2);
    cluster.start(3, false);
    cluster.propose(id, &[1, 3]).unwrap();
    assert_eq!((&cluster.state(id).reassignment, cluster.state(id).replicas.len()), (&None, 3));
}
