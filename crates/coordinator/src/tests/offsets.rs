use highwater_common::Offset;

use super::*;
use crate::limits::{MAX_STRING_BYTES, TICK_GROUPS};

const RETENTION: Duration = Duration::from_secs(600);
const CHECK: Duration = Duration::from_secs(20);

fn short_lived() -> Driver {
    let config = Driver::new().config;
    Driver::with(GroupConfig { offsets_retention: RETENTION, offsets_retention_check_interval: CHECK, ..config })
}

fn commit_for(group: &str) -> Request {
    Request::OffsetCommit(commit_request("", -1, "t", 1).with_group_id(GroupId(owned(group))))
}

#[test]
fn a_fetch_gives_back_what_was_committed_and_never_null_metadata() {
    let mut driver = Driver::new();
    let fetched = |driver: &mut Driver, request| {
        let topics = variant!(OffsetFetch, driver.succeeds(Request::OffsetFetch(request))).topics;
        let partition = topics[0].partitions[0].clone();
        (partition.committed_offset, partition.committed_leader_epoch, partition.metadata.unwrap().to_string())
    };
    assert_eq!(fetched(&mut driver, fetch("t")), (-1, -1, "".into()));
    for metadata in [None, Some("note")] {
        let mut request = commit_request("", -1, "t", 5);
        let partition = &mut request.topics[0].partitions[0];
        (partition.committed_leader_epoch, partition.committed_metadata) = (3, metadata.map(owned));
        driver.succeeds(Request::OffsetCommit(request));
        driver.fail_over();
        assert_eq!(fetched(&mut driver, fetch("t").with_topics(None)), (5, 3, metadata.unwrap_or("").into()));
    }
    let mut repeated = fetch("t");
    repeated.topics.as_mut().unwrap()[0].partition_indexes = vec![0; 100];
    assert_eq!(variant!(OffsetFetch, driver.succeeds(Request::OffsetFetch(repeated))).topics[0].partitions.len(), 1);
}

#[test]
fn each_partition_of_a_commit_gets_its_own_answer() {
    let mut driver = Driver::new();
    let mut request = commit_request("", -1, "t", 5);
    let good = request.topics[0].partitions[0].clone();
    let wordy = good.clone().with_partition_index(1).with_committed_metadata(Some(owned(&"x".repeat(4097))));
    request.topics[0].partitions.extend([wordy, good.with_partition_index(4)]);
    let response = variant!(OffsetCommit, driver.ask(Request::OffsetCommit(request)).response);
    let codes: Vec<_> = response.topics[0].partitions.iter().map(|partition| partition.error_code).collect();
    assert_eq!(codes, [0, OffsetMetadataTooLarge.code(), UnknownTopicOrPartition.code()]);
    assert_eq!(driver.log.len(), 1);
}

#[test]
fn a_refused_commit_creates_no_group() {
    let mut driver = Driver::new();
    driver.refuses(Request::OffsetCommit(commit_request("", -1, "unknown", 5)), UnknownTopicOrPartition);
    driver.refuses(commit("m", 1, 5), GroupIdNotFound);
    driver.version = 8;
    driver.refuses(commit("m", 1, 5), IllegalGeneration);

    // Every key repeats the group's id, so a small request could otherwise write gigabytes.
    let mut request = commit_request("", -1, "t", 5).with_group_id(GroupId(owned(&"g".repeat(MAX_STRING_BYTES))));
    request.topics[0].partitions.resize(2_000, OffsetCommitRequestPartition::default());
    driver.refuses(Request::OffsetCommit(request), InvalidCommitOffsetSize);
    assert_eq!(driver.shard.next_deadline(), None);
}

#[test]
fn a_reply_waits_for_its_own_groups_last_write() {
    let mut driver = Driver::new();
    assert_eq!([driver.ask(commit_for("g")).after, driver.ask(commit_for("other")).after], [1, 2]);
    assert_eq!(driver.ask(Request::OffsetFetch(fetch("t"))).after, 1);
    assert_eq!(driver.ask(Request::DeleteGroups(group())).after, 3);
    assert_eq!(driver.ask(Request::OffsetFetch(fetch("t"))).after, 3);
    driver.fail_over();
    assert_eq!(Vec::from_iter(driver.shard.group_ids()), ["other"]);
    driver.refuses(Request::DeleteGroups(group()), GroupIdNotFound);
}

#[test]
fn offsets_in_use_cannot_be_deleted() {
    let mut driver = Driver::new();
    driver.refuses(delete_offset("t"), GroupIdNotFound);
    driver.create_topic("u", 1);
    let [member, _] = driver.stable_pair();
    driver.succeeds(Request::OffsetCommit(commit_request(&member, 2, "u", 5)));
    driver.refuses(delete_offset("t"), GroupSubscribedToTopic);
    driver.refuses(delete_offset("unknown"), UnknownTopicOrPartition);
    driver.succeeds(delete_offset("u"));
    driver.fail_over();
    assert_eq!(driver.committed("u"), -1);
}

#[test]
fn offsets_outlive_the_last_member_by_the_retention_under_either_protocol() {
    for classic in [true, false] {
        let mut driver = short_lived();
        driver.succeeds(commit("", -1, 5));
        let pair = classic.then(|| driver.stable_pair());
        let mut consumer = Consumer::new("a");
        for _ in 0..RETENTION.as_secs() {
            match &pair {
                Some(pair) => pair.iter().for_each(|member| drop(driver.succeeds(heartbeat(member, 2)))),
                None => assert_eq!(consumer.beat(&mut driver), 4),
            }
            driver.pass(2 * SECOND);
        }
        while driver.state() != "Empty" {
            driver.pass(SECOND);
        }
        driver.fail_over();
        driver.pass(RETENTION - 2 * SECOND);
        assert_eq!(driver.committed("t"), 5);
        driver.pass(2 * CHECK);
        driver.fail_over();
        assert_eq!((driver.committed("t"), driver.state()), (-1, "Dead"));
    }
}

#[test]
fn offsets_do_not_expire_during_a_rebalance() {
    let mut driver = short_lived();
    driver.succeeds(commit("", -1, 5));
    driver.pass(RETENTION - SECOND);
    let slow = join("").with_group_instance_id(Some("pod-1".into())).with_session_timeout_ms(600_000);
    driver.succeeds(Request::JoinGroup(slow));
    driver.pass(2 * CHECK);
    assert_eq!((driver.committed("t"), driver.state()), (5, "CompletingRebalance"));
}

#[test]
fn an_old_clients_own_retention_applies_after_a_failover() {
    let mut driver = short_lived();
    driver.version = 2;
    driver.succeeds(Request::OffsetCommit(commit_request("", -1, "t", 5).with_retention_time_ms(30_000)));
    driver.fail_over();
    driver.pass(CHECK);
    assert_eq!(driver.committed("t"), 5);
    driver.pass(CHECK);
    assert_eq!(driver.committed("t"), -1);
}

#[test]
fn a_new_topic_does_not_inherit_its_namesakes_offsets() {
    let mut driver = short_lived();
    driver.succeeds(commit("", -1, 5));
    driver.fail_over();
    driver.delete_topic("t");
    driver.create_topic("t", 1);
    assert_eq!(driver.committed("t"), -1);
    driver.pass(CHECK);
    assert_eq!(driver.state(), "Dead");
}

#[test]
fn a_sweep_of_many_groups_is_spread_over_ticks() {
    let mut driver = short_lived();
    (0..=TICK_GROUPS).for_each(|group| drop(driver.succeeds(commit_for(&group.to_string()))));
    let before = driver.last_write;
    driver.pass(RETENTION);
    assert_eq!((driver.shard.group_ids().count(), driver.last_write - before), (0, 2));
}

#[test]
fn the_sample_for_a_rate_is_from_the_last_minute_and_a_rewind_drops_it() {
    let mut driver = Driver::new();
    for second in 0..200 {
        driver.succeeds(commit("", -1, second * 10));
        let offset = driver.inspect().unwrap().offsets.remove(0);
        let span = offset.earlier.map_or(0, |earlier| (offset.committed.at.0 - earlier.at.0) / 1000);
        assert!((second.min(30)..60).contains(&span), "{span} s after {second} s");
        assert_eq!(offset.earlier.map(|earlier| earlier.offset), (second > 0).then_some(Offset((second - span) * 10)));
        driver.pass(SECOND);
    }
    driver.succeeds(commit("", -1, 0));
    assert_eq!(driver.inspect().unwrap().offsets[0].earlier, None);
}

#[test]
fn groups_are_listed_by_state_and_type_in_any_letter_case() {
    let mut driver = Driver::new();
    driver.succeeds(commit_for("idle"));
    Consumer::new("a").beat(&mut driver);
    for (states, types, expected) in [
        (&[][..], &[][..], &["g consumer Stable consumer", "idle  Empty classic"][..]),
        (&["EMPTY", "Dead"], &[], &["idle  Empty classic"]),
        (&[], &["Consumer"], &["g consumer Stable consumer"]),
        (&["stable"], &["classic"], &[]),
    ] {
        let [states, types] = [states, types].map(|names| names.iter().map(|name| owned(name)).collect());
        let request = ListGroupsRequest::default().with_states_filter(states).with_types_filter(types);
        let groups = variant!(ListGroups, driver.succeeds(Request::ListGroups(request))).groups.into_iter();
        let lines = groups.map(|g| format!("{} {} {} {}", g.group_id.0, g.protocol_type, g.group_state, g.group_type));
        assert_eq!(Vec::from_iter(lines), expected);
    }
}
