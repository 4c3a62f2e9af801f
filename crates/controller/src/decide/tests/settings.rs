use highwater_common::metadata::OFFSETS_TOPIC;

use super::*;

const ALL: Configured = Configured::AllBrokers;
const ONE: Configured = Configured::Broker(NodeId(1));

fn topic(name: &str) -> Configured {
    Configured::Topic(name.into())
}

fn shown(cluster: &Cluster, name: &str) -> String {
    let settings = cluster.image().topic_named(name).unwrap().settings.iter();
    Vec::from_iter(settings.map(|(key, text)| format!("{key}={text}"))).join(" ")
}

#[test]
fn edits_set_delete_append_subtract_and_replace() {
    let (mut cluster, _) = Cluster::with_partition(1);
    for (key, edit, expected) in [
        ("retention.ms", Edit::Set(" 5 ".into()), "retention.ms=5"),
        ("cleanup.policy", Edit::Append("compact, delete".into()), "cleanup.policy=delete,compact retention.ms=5"),
        ("retention.ms", Edit::Delete, "cleanup.policy=delete,compact"),
        ("cleanup.policy", Edit::Subtract("delete,other".into()), "cleanup.policy=compact"),
    ] {
        cluster.edit(topic("t"), &[(key, edit)]).unwrap();
        assert_eq!(shown(&cluster, "t"), expected);
    }
    let edits = vec![("segment.ms".into(), Edit::Set("7".into()))];
    let changes = vec![SettingsChange { of: topic("t"), replace: true, edits }];
    for (validate_only, expected) in [(true, "cleanup.policy=compact"), (false, "segment.ms=7")] {
        let request = AlterSettings { changes: changes.clone(), validate_only };
        assert_eq!(cluster.decider.alter_settings(cluster.now, &request), [Ok(())]);
        assert_eq!(shown(&cluster, "t"), expected);
    }
}

#[test]
fn appending_starts_from_what_is_set_for_all_brokers() {
    let (mut cluster, _) = Cluster::with_partition(1);
    cluster.set(ALL, "log.cleanup.policy", "compact").unwrap();
    cluster.edit(topic("t"), &[("cleanup.policy", Edit::Append("delete".into()))]).unwrap();
    cluster.edit(ONE, &[("log.cleanup.policy", Edit::Append("delete".into()))]).unwrap();
    assert_eq!(shown(&cluster, "t"), "cleanup.policy=compact,delete");
    assert_eq!(cluster.image().broker_settings(Some(NodeId(1)))["log.cleanup.policy"], "compact,delete");
}

#[test]
fn bad_changes_get_kafkas_errors_and_like_needless_ones_write_nothing() {
    let (mut cluster, _) = Cluster::with_partition(1);
    cluster.set(topic("t"), "max.compaction.lag.ms", "10").unwrap();
    cluster.set(ALL, "log.cleaner.max.compaction.lag.ms", "10").unwrap();
    cluster.decider.take_records();
    let long = "0:1,".repeat(10_000);
    for (of, key, text, expected) in [
        (topic("u"), "retention.ms", "1", Reason::UnknownTopicOrPartition),
        (topic("t"), "no.such.key", "1", Reason::InvalidConfig),
        (topic("t"), "retention.ms", "soon", Reason::InvalidConfig),
        (topic("t"), "min.compaction.lag.ms", "11", Reason::InvalidConfig),
        (topic("t"), "leader.replication.throttled.replicas", &long, Reason::InvalidConfig),
        (Configured::Broker(NodeId(9)), "log.roll.ms", "1", Reason::BrokerIdNotRegistered),
        (ONE, "min.insync.replicas", "2", Reason::InvalidConfig),
        (ONE, "unclean.leader.election.enable", "true", Reason::InvalidConfig),
        (ONE, "balance.automatic", "all", Reason::InvalidConfig),
        (ONE, "log.cleaner.min.compaction.lag.ms", "11", Reason::InvalidRequest),
        (ALL, "log.dirs", "/data", Reason::InvalidRequest),
        (ALL, "log.roll.ms", "soon", Reason::InvalidRequest),
    ] {
        assert_eq!(reason(cluster.set(of, key, text)), expected, "{key}");
    }
    let good = ("segment.ms", Edit::Set("1".into()));
    let not_a_list = ("retention.ms", Edit::Append("1".into()));
    assert_eq!(reason(cluster.edit(topic("t"), &[good.clone(), not_a_list])), Reason::InvalidConfig);
    assert_eq!(reason(cluster.edit(topic("t"), &[good.clone(), good])), Reason::InvalidRequest);

    cluster.set(topic("t"), "max.compaction.lag.ms", "10").unwrap();
    cluster.edit(ONE, &[("log.roll.ms", Edit::Delete)]).unwrap();
    assert_eq!(cluster.decider.take_records(), []);
}

#[test]
fn the_offsets_topic_is_compacted_and_stays_so() {
    let mut cluster = Cluster::of(1);
    assert_eq!(
        shown(&cluster, OFFSETS_TOPIC),
        "cleanup.policy=compact compression.type=producer segment.bytes=104857600"
    );
    cluster.set(ALL, "log.cleanup.policy", "compact").unwrap();
    for edit in [Edit::Delete, Edit::Append("delete".into()), Edit::Subtract("compact".into())] {
        assert_eq!(reason(cluster.edit(topic(OFFSETS_TOPIC), &[("cleanup.policy", edit)])), Reason::InvalidConfig);
    }
    cluster.set(topic(OFFSETS_TOPIC), "segment.bytes", "2000000").unwrap();
}

#[test]
fn a_lower_minimum_applies_at_once_and_ends_the_eligibility_that_the_higher_gave() {
    for of in [ALL, topic("t")] {
        let (mut cluster, id) = Cluster::with_partition(3);
        cluster.start_with(3, true, |broker| broker.min_isr = Some(2));
        cluster.kill(2);
        assert_eq!(cluster.lists(id), "[1] [2] []");
        cluster.set(of.clone(), "min.insync.replicas", "1").unwrap();
        assert_eq!((cluster.state(id).min_isr, cluster.lists(id)), (1, "[1] [] []".into()));
        cluster.edit(of, &[("min.insync.replicas", Edit::Delete)]).unwrap();
        assert_eq!((cluster.state(id).min_isr, cluster.lists(id)), (2, "[1] [] []".into()));
    }
}

#[test]
fn allowing_unclean_elections_gives_a_waiting_partition_a_leader_at_once() {
    for of in [ALL, topic("t")] {
        let (mut cluster, id) = Cluster::with_partition(3);
        (1..=3).for_each(|broker| cluster.kill(broker));
        cluster.start(1, true);
        cluster.report(1, id, &[(0, 5)]);
        cluster.pass(SESSION * 2, &[1]);
        assert_eq!(cluster.leader(id), None);
        cluster.set(of, "unclean.leader.election.enable", "TRUE").unwrap();
        assert_eq!(cluster.leader(id), Some(1));
    }
}
