use super::*;

/// Two members that own two partitions each, at epoch 2.
fn stable_pair(driver: &mut Driver, mut pair: [Consumer; 2]) -> [Consumer; 2] {
    let [a, b] = &mut pair;
    assert_eq!([a.beat(driver), b.beat(driver), a.beat(driver), a.beat(driver), b.beat(driver)], [4, 0, 2, 2, 2]);
    assert_eq!((driver.state(), a.epoch, b.epoch), ("Stable", 2, 2));
    pair
}

fn static_member(id: &str) -> Consumer {
    Consumer::with(id, |hello| hello.instance_id = Some("pod-1".into()))
}

#[test]
fn a_partition_moves_only_once_its_owner_has_let_go() {
    let driver = &mut Driver::new();
    let [mut a, mut b] = ["a", "b"].map(Consumer::new);
    assert_eq!([a.beat(driver), b.beat(driver)], [4, 0]);
    let still_revoking = a.next();
    assert_eq!((a.beat(driver), a.epoch), (2, 1));
    driver.succeeds(still_revoking);
    driver.fail_over();
    assert_eq!((b.beat(driver), driver.state()), (0, "Reconciling"));
    driver.succeeds(commit("a", 1, 9));
    assert_eq!([a.beat(driver), b.beat(driver)], [2, 2]);
    driver.refuses(commit("a", 1, 10), StaleMemberEpoch);
    assert_eq!(driver.state(), "Stable");
}

#[test]
fn only_a_heartbeat_with_news_waits_for_a_write() {
    let driver = &mut Driver::new();
    let mut a = Consumer::new("a");
    let joined = driver.ask(a.next());
    assert_eq!(joined.after, 1);
    a.hear(joined.response);
    driver.succeeds(commit("a", 1, 9));
    assert_eq!((driver.ask(a.next()).after, driver.ask(a.full(1)).after, driver.last_write), (0, 2, 2));
}

#[test]
fn a_member_that_does_not_let_go_or_falls_silent_is_removed() {
    let driver = &mut Driver::new();
    let [mut a, mut b] = ["a", "b"].map(Consumer::new);
    assert_eq!([a.beat(driver), b.beat(driver)], [4, 0]);
    for _ in 0..REBALANCE.as_secs() {
        driver.succeeds(a.next());
        assert_eq!(b.beat(driver), 0);
        driver.pass(SECOND);
    }
    driver.refuses(a.next(), UnknownMemberId);
    assert_eq!(b.beat(driver), 4);
    driver.pass(driver.config.consumer_session_timeout);
    assert_eq!(driver.state(), "Empty");
}

#[test]
fn a_groups_own_session_counts_also_after_a_failover() {
    for fails_over in [false, true] {
        let driver = &mut Driver::new();
        let settings = [("consumer.session.timeout.ms".to_owned(), "60000".to_owned())].into();
        driver.apply(Record::SetGroupSettings { group: group().to_string(), settings });
        stable_pair(driver, ["a", "b"].map(Consumer::new));
        if fails_over {
            driver.fail_over();
        }
        driver.pass(Duration::from_secs(59));
        assert_eq!(driver.state(), "Stable");
        driver.pass(Duration::from_secs(1));
        assert_eq!(driver.state(), "Empty");
    }
}

#[test]
fn a_lost_answer_is_forgiven_and_any_other_epoch_is_fenced() {
    let driver = &mut Driver::new();
    let [mut a, b] = stable_pair(driver, ["a", "b"].map(Consumer::new));
    a.hear(driver.succeeds(a.full(1)));
    assert_eq!(a.epoch, 2);
    driver.refuses(a.full(3), FencedMemberEpoch);
    a.owned.extend(b.owned);
    driver.refuses(a.full(1), FencedMemberEpoch);
    (a.epoch, a.owned) = (0, Vec::new());
    assert_eq!((a.beat(driver), a.epoch), (2, 2));
}

#[test]
fn a_static_member_comes_back_to_its_partitions_without_a_rebalance() {
    let driver = &mut Driver::new();
    let [old, mut b] = stable_pair(driver, [static_member("old"), Consumer::new("b")]);
    let mut new = static_member("new");
    driver.refuses(new.next(), UnreleasedInstanceId);
    driver.succeeds(old.full(-2));
    driver.fail_over();
    assert_eq!([b.beat(driver), new.beat(driver)], [2, 2]);
    driver.fail_over();
    assert_eq!((new.beat(driver), new.epoch, &new.owned), (2, 2, &old.owned));
    driver.refuses(old.full(2), FencedInstanceId);

    driver.succeeds(leave("", Some("pod-1")));
    assert_eq!(b.beat(driver), 4);
}

#[test]
fn assignments_follow_the_topics_across_a_failover_too() {
    let driver = &mut Driver::new();
    let mut a = Consumer::with("a", |hello| hello.subscribed_topic_names.as_mut().unwrap().push(TopicName("u".into())));
    assert_eq!(a.beat(driver), 4);
    driver.create_topic("unrelated", 1);
    driver.fail_over();
    assert_eq!((a.beat(driver), a.epoch), (4, 1));
    driver.create_topic("u", 3);
    driver.fail_over();
    assert_eq!((a.beat(driver), a.epoch), (7, 2));
    driver.delete_topic("t");
    driver.create_topic("t", 2);
    assert_eq!([a.beat(driver), a.beat(driver)], [3, 5]);
    assert_eq!(driver.inspect().unwrap().rebalances.last().unwrap().cause, "the subscribed topics changed");
}

#[test]
fn a_pattern_matches_whole_names_and_later_topics() {
    let driver = &mut Driver::new();
    driver.create_topic("old-logs-1", 1);
    driver.create_topic("logs-1", 2);
    let mut a = Consumer::with("a", |hello| {
        (hello.subscribed_topic_names, hello.subscribed_topic_regex) = (None, Some(r"logs-\w{1,200}|t".into()));
    });
    assert_eq!(a.beat(driver), 6);
    driver.create_topic("logs-2", 3);
    a.beat(driver);
    driver.pass(SECOND);
    assert_eq!(a.beat(driver), 9);
    driver.refuses(delete_offset("logs-2"), GroupSubscribedToTopic);
    driver.succeeds(delete_offset("old-logs-1"));

    a.hello.subscribed_topic_regex = Some("".into());
    a.hear(driver.succeeds(a.full(a.epoch)));
    assert_eq!((a.partitions().count(), a.interval), (9, Duration::from_millis(100)), "it may change again");
    assert_eq!(a.beat(driver), 0);
}

#[test]
fn a_member_that_joins_with_names_and_a_pattern_gets_the_named_topics_first() {
    let driver = &mut Driver::new();
    driver.create_topic("logs-1", 2);
    let mut a = Consumer::with("a", |hello| hello.subscribed_topic_regex = Some("logs-.*".into()));
    assert_eq!((a.beat(driver), a.interval), (4, Duration::from_millis(100)));
    assert_eq!((a.beat(driver), driver.state()), (6, "Stable"));
}

#[test]
fn the_assignor_is_the_one_that_most_members_ask_for() {
    let driver = &mut Driver::new();
    for (id, asked, chosen) in
        [("a", None, "uniform"), ("b", Some("range"), "range"), ("c", Some("uniform"), "uniform")]
    {
        Consumer::with(id, |hello| hello.server_assignor = asked.map(owned)).beat(driver);
        let described = variant!(ConsumerGroupDescribe, driver.succeeds(Request::ConsumerGroupDescribe(group())));
        assert_eq!(described.assignor_name.as_str(), chosen);
    }
}

#[test]
fn bad_heartbeats_get_kafkas_errors_and_change_nothing() {
    let driver = &mut Driver::with(GroupConfig { consumer_max_size: 2, ..GroupConfig::default() });
    type Spoil = fn(&mut ConsumerGroupHeartbeatRequest);
    let cases: [(Spoil, ResponseError); 14] = [
        (|hello| hello.group_id = GroupId::default(), InvalidRequest),
        (|hello| hello.member_id = " ".into(), InvalidRequest),
        (|hello| hello.member_id = owned(&"x".repeat(40_000)), InvalidRequest),
        (|hello| hello.instance_id = Some("".into()), InvalidRequest),
        (|hello| hello.member_epoch = -2, InvalidRequest),
        (|hello| hello.member_epoch = -3, InvalidRequest),
        (|hello| hello.rebalance_timeout_ms = -1, InvalidRequest),
        (|hello| hello.topic_partitions = None, InvalidRequest),
        (|hello| hello.subscribed_topic_names = None, InvalidRequest),
        (|hello| (hello.rebalance_timeout_ms, hello.topic_partitions) = (-1, None), UnknownMemberId),
        (|hello| hello.server_assignor = Some("magic".into()), UnsupportedAssignor),
        (|hello| hello.subscribed_topic_regex = Some("a)|(b".into()), InvalidRegularExpression),
        (|hello| hello.subscribed_topic_regex = Some("(a{999}){999}".into()), InvalidRegularExpression),
        (|hello| hello.member_epoch = 1, GroupIdNotFound),
    ];
    for (spoil, expected) in cases {
        driver.refuses(Request::ConsumerGroupHeartbeat(Consumer::with("a", spoil).hello), expected);
    }
    stable_pair(driver, ["a", "b"].map(Consumer::new));
    driver.refuses(Consumer::new("c").next(), GroupMaxSizeReached);
    driver.refuses(Consumer::new("c").full(-1), UnknownMemberId);
    driver.refuses(commit("", -1, 5), UnknownMemberId);
    let stale = fetch("t").with_member_id(Some("a".into())).with_member_epoch(1);
    driver.refuses(Request::OffsetFetch(stale), StaleMemberEpoch);
    driver.version = 8;
    driver.refuses(commit("a", 2, 5), UnsupportedVersion);
}

#[test]
fn the_first_version_leaves_the_member_id_to_the_coordinator() {
    let driver = &mut Driver::new();
    driver.version = 0;
    let joined = variant!(ConsumerGroupHeartbeat, driver.succeeds(Consumer::new("").next()));
    driver.succeeds(Consumer::new(&joined.member_id.unwrap()).full(1));
}

#[test]
fn only_an_empty_group_changes_protocol_and_it_keeps_its_offsets() {
    let driver = &mut Driver::new();
    let pair = driver.stable_pair();
    driver.succeeds(commit(&pair[0], 2, 42));
    let mut a = Consumer::new("a");
    let refusal = variant!(ConsumerGroupHeartbeat, driver.ask(a.next()).response);
    assert!(refusal.error_message.unwrap().contains("cannot mix protocols"));
    pair.iter().for_each(|member| drop(driver.succeeds(leave(member, None))));

    assert_eq!(a.beat(driver), 4);
    driver.fail_over();
    driver.refuses(Request::JoinGroup(join("")), InconsistentGroupProtocol);
    driver.refuses(Request::DescribeGroups(group()), GroupIdNotFound);
    driver.succeeds(a.full(-1));
    driver.refuses(Request::JoinGroup(join(&pair[0])), UnknownMemberId);

    let pair = driver.stable_pair();
    driver.fail_over();
    driver.succeeds(heartbeat(&pair[0], 2));
    assert_eq!(driver.committed("t"), 42);
}

/// In the driver's own time. With one fixed interval it takes two of them: one to revoke, and one to hand over.
#[test]
fn two_hundred_members_settle_well_within_one_configured_interval() {
    let driver = &mut Driver::new();
    driver.delete_topic("t");
    driver.create_topic("t", 400);
    let start = driver.now.instant;
    let mut members: Vec<_> = (0..200).map(|id| (start + id * SECOND / 200, Consumer::new(&id.to_string()))).collect();
    let mut run_until = |driver: &mut Driver, done: &dyn Fn(&Consumer) -> bool| {
        while !members.iter().all(|(_, member)| done(member)) {
            let (due, member) = members.iter_mut().min_by_key(|(due, _)| *due).unwrap();
            driver.pass(*due - driver.now.instant);
            let before = member.owned.clone();
            member.beat(driver);
            *due += if member.owned == before { member.interval } else { Duration::ZERO };
        }
    };
    run_until(driver, &|member| member.epoch == 200 && member.partitions().count() == 2);
    assert!(driver.now.instant - start < SECOND * 3 / 2);
    run_until(driver, &|member| member.interval == GroupConfig::default().consumer_heartbeat_interval);
    assert_eq!(driver.state(), "Stable");
}
