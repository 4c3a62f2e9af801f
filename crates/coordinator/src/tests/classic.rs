use super::*;
use crate::limits::{MAX_ASSIGNMENT_BYTES, MAX_MEMBERSHIP_BYTES};

#[test]
fn the_first_rebalance_waits_for_a_pause_in_the_arrivals() {
    let mut driver = Driver::with(GroupConfig::default());
    let first = driver.join_anew();
    driver.pass(2 * SECOND);
    let second = driver.join_anew();
    driver.pass(2 * SECOND);
    assert!(driver.waits(first));
    driver.pass(SECOND);
    let (leader, follower) = (driver.joined(first), driver.joined(second));
    assert_eq!((leader.generation_id, leader.members.len(), follower.members.len()), (1, 2, 0));
    assert_eq!(follower.leader, leader.member_id);
}

#[test]
fn endless_arrivals_do_not_put_off_the_first_rebalance_for_ever() {
    let mut driver = Driver::with(GroupConfig::default());
    let first = driver.join_anew();
    for _ in 0..REBALANCE.as_secs() / 2 {
        driver.join_anew();
        driver.pass(2 * SECOND);
    }
    assert_eq!(driver.joined(first).members.len(), 31);
}

#[test]
fn followers_wait_for_the_leader_and_get_its_bytes_once_they_are_stored() {
    let mut driver = Driver::new();
    let [leader, follower] = driver.joined_pair();
    let waiting = driver.send(sync(&follower, 2, &[]));
    assert!(driver.waits(waiting));
    let omitted = driver.ask(sync(&leader, 2, &[(&follower, "opaque".into()), ("stranger", "x".into())]));
    let relayed = driver.reply(waiting);
    assert_eq!((omitted.after, relayed.after), (1, 1));
    assert_eq!(variant!(SyncGroup, omitted.response).assignment, "");
    assert_eq!(variant!(SyncGroup, relayed.response).assignment, "opaque");
    assert_eq!(driver.ask(heartbeat(&follower, 2)).after, 0);
}

#[test]
fn a_member_that_sends_heartbeats_but_never_syncs_is_removed() {
    for (shirker, other) in [(0, 1), (1, 0)] {
        let mut driver = Driver::new();
        let pair = driver.joined_pair();
        let synced = driver.send(sync(&pair[other], 2, &[]));
        for _ in 0..REBALANCE.as_secs() {
            pair.iter().for_each(|member| drop(driver.succeeds(heartbeat(member, 2))));
            driver.pass(SECOND);
        }
        assert_eq!(error(&driver.reply(synced).response), (shirker == 0).then_some(RebalanceInProgress));
        driver.refuses(heartbeat(&pair[shirker], 2), UnknownMemberId);
        let rejoined = variant!(JoinGroup, driver.succeeds(Request::JoinGroup(join(&pair[other]))));
        assert_eq!((rejoined.generation_id, &rejoined.leader), (3, &pair[other]));
    }
}

#[test]
fn a_member_that_sends_heartbeats_but_never_joins_again_is_removed() {
    let mut driver = Driver::new();
    let [leader, follower] = driver.stable_pair();
    let waiting = driver.send(Request::JoinGroup(join(&leader)));
    for _ in 0..REBALANCE.as_secs() {
        assert_eq!(driver.error(heartbeat(&follower, 2)), Some(RebalanceInProgress));
        driver.pass(SECOND);
    }
    assert_eq!(driver.joined(waiting).members.len(), 1);
}

#[test]
fn silence_removes_a_member_and_the_cause_is_kept() {
    let mut driver = Driver::new();
    let [leader, follower] = driver.stable_pair();
    driver.pass(SESSION - SECOND);
    driver.succeeds(commit(&follower, 2, 1));
    driver.pass(3 * SECOND);
    driver.succeeds(Request::JoinGroup(join(&follower)));
    driver.succeeds(sync(&follower, 3, &[(&follower, consumer_bytes(Some(&[0, 3])))]));

    let insight = driver.inspect().unwrap();
    let last = insight.rebalances.last().unwrap();
    assert_eq!(last.cause, format!("member {leader} stopped sending heartbeats"));
    assert_eq!((last.duration, last.finished), (2 * SECOND, true));
    assert_eq!(insight.members[0].assigned, [("t".into(), vec![0, 3])]);
    assert_eq!(insight.members[0].host, "127.0.0.1");
}

#[test]
fn only_ten_rebalances_are_kept_and_their_causes_are_safe_to_print() {
    let mut driver = Driver::new();
    let ticket = driver.join_anew();
    let member = driver.joined(ticket).member_id;
    for generation in 1..=12 {
        driver.succeeds(sync(&member, generation, &[]));
        driver.succeeds(Request::JoinGroup(join(&member).with_reason(Some("\x1b[2J".into()))));
    }
    let rebalances = driver.inspect().unwrap().rebalances;
    assert_eq!((rebalances.len(), rebalances[9].finished), (10, false));
    assert!(rebalances[9].cause.ends_with(r#"asked for a rebalance: "\u{1b}[2J""#));
}

#[test]
fn an_id_that_is_never_used_holds_up_a_rebalance_for_one_session() {
    let mut driver = Driver::new();
    let [leader, follower] = driver.stable_pair();
    assert_eq!(driver.error(Request::JoinGroup(join(""))), Some(MemberIdRequired));
    driver.succeeds(heartbeat(&leader, 2));
    let waiting = [leader, follower].map(|member| driver.send(Request::JoinGroup(join(&member))));
    assert!(driver.waits(waiting[0]));
    driver.pass(SESSION);
    assert_eq!(driver.joined(waiting[0]).members.len(), 2);
}

#[test]
fn a_follower_that_joins_again_rebalances_only_if_its_metadata_changed() {
    let mut driver = Driver::new();
    let [_, follower] = driver.stable_pair();
    assert_eq!(variant!(JoinGroup, driver.succeeds(Request::JoinGroup(join(&follower)))).generation_id, 2);
    assert_eq!(driver.state(), "Stable");

    // As a cooperative member does once it has given up partitions.
    let mut request = join(&follower);
    request.protocols[0].metadata = consumer_bytes(Some(&[1]));
    let superseded = driver.send(Request::JoinGroup(request.clone()));
    assert_eq!(driver.state(), "PreparingRebalance");
    driver.send(Request::JoinGroup(request));
    assert_eq!(error(&driver.reply(superseded).response), Some(RebalanceInProgress));
}

#[test]
fn members_vote_among_the_protocols_that_all_speak_whatever_their_type() {
    let mut driver = Driver::with(GroupConfig::default());
    driver.version = 3;
    let tickets = [&["own", "a", "b"][..], &["b", "a", "b"], &["b", "a"]].map(|names| {
        driver.send(Request::JoinGroup(join("").with_protocol_type("connect".into()).with_protocols(protocols(names))))
    });
    driver.pass(3 * SECOND);
    assert_eq!(driver.joined(tickets[0]).protocol_name.as_deref(), Some("b"));
    driver.refuses(delete_offset("t"), NonEmptyGroup);
}

#[test]
fn bad_requests_get_kafkas_errors_and_change_nothing() {
    let mut driver = Driver::with(GroupConfig { max_size: 2, ..Driver::new().config });
    for request in [Request::JoinGroup(join("m")), sync("m", 1, &[]), heartbeat("m", 1), leave("m", None)] {
        driver.refuses(request, UnknownMemberId);
    }
    driver.refuses(Request::JoinGroup(join("").with_protocols(vec![])), InconsistentGroupProtocol);
    let huge = JoinGroupRequestProtocol::default().with_metadata(vec![0; MAX_MEMBERSHIP_BYTES].into());
    driver.refuses(Request::JoinGroup(join("").with_protocols(vec![huge])), GroupMaxSizeReached);

    let [leader, _] = driver.stable_pair();
    let long = owned(&"x".repeat(40_000));
    for (request, expected) in [
        (join("").with_group_id(GroupId::default()), InvalidGroupId),
        (join("").with_group_id(GroupId(long.clone())), InvalidGroupId),
        (join("").with_group_instance_id(Some(long)), InvalidRequest),
        (join("").with_session_timeout_ms(5_999), InvalidSessionTimeout),
        (join("").with_session_timeout_ms(i32::MAX), InvalidSessionTimeout),
        (join("").with_protocol_type("connect".into()), InconsistentGroupProtocol),
        (join("").with_protocols(protocols(&["sticky"])), InconsistentGroupProtocol),
        (join(""), GroupMaxSizeReached),
        (join("stranger"), UnknownMemberId),
    ] {
        driver.refuses(Request::JoinGroup(request), expected);
    }
    for request in [sync(&leader, 1, &[]), heartbeat(&leader, 3), commit(&leader, 1, 5)] {
        driver.refuses(request, IllegalGeneration);
    }
    let Request::SyncGroup(request) = sync(&leader, 2, &[]) else { panic!() };
    driver.refuses(Request::SyncGroup(request.with_protocol_name(Some("sticky".into()))), InconsistentGroupProtocol);
    driver.refuses(commit("", -1, 5), UnknownMemberId);
    driver.refuses(Request::DeleteGroups(group()), NonEmptyGroup);
}

#[test]
fn assignments_too_large_to_store_fail_the_generation() {
    let mut driver = Driver::new();
    let [leader, follower] = driver.joined_pair();
    let waiting = driver.send(sync(&follower, 2, &[]));
    let huge = Bytes::from(vec![0; MAX_ASSIGNMENT_BYTES + 1]);
    assert_eq!(driver.error(sync(&leader, 2, &[(&leader, huge)])), Some(UnknownServerError));
    assert_eq!(error(&driver.reply(waiting).response), Some(UnknownServerError));
    assert_eq!((driver.state(), driver.log.len()), ("PreparingRebalance", 0));
}

#[test]
fn a_member_commits_until_the_next_generation_begins() {
    let mut driver = Driver::new();
    let [leader, follower] = driver.stable_pair();
    driver.succeeds(leave(&leader, None));
    driver.succeeds(commit(&follower, 2, 7));
    driver.succeeds(Request::JoinGroup(join(&follower)));
    driver.refuses(commit(&follower, 3, 8), RebalanceInProgress);
    assert_eq!(driver.committed("t"), 7);
}

#[test]
fn a_restarted_static_leader_keeps_its_assignment_and_fences_its_old_self() {
    for version in [5, 9] {
        let mut driver = Driver::new();
        driver.version = version;
        let old = variant!(JoinGroup, driver.succeeds(join_static("", "pod-1"))).member_id;
        driver.succeeds(sync(&old, 1, &[(&old, "kept".into())]));

        let new = variant!(JoinGroup, driver.succeeds(join_static("", "pod-1")));
        let told_that_it_leads = (new.leader == new.member_id, new.skip_assignment, !new.members.is_empty());
        assert_eq!(told_that_it_leads, (version == 9, version == 9, version == 9));
        driver.fail_over();
        assert_eq!(variant!(SyncGroup, driver.succeeds(sync(&new.member_id, 1, &[]))).assignment, "kept");
        driver.refuses(join_static(&old, "pod-1"), FencedInstanceId);

        driver.succeeds(leave("", Some("pod-1")));
        assert_eq!(driver.state(), "Empty");
    }
}

#[test]
fn a_static_member_joins_a_group_whose_leader_is_too_old_to_know_of_them() {
    let mut driver = Driver::new();
    driver.version = 0;
    let [leader, follower] = driver.stable_pair();
    driver.version = 9;
    let fenced = driver.send(join_static("", "pod-1"));
    let waiting = driver.send(join_static("", "pod-1"));
    assert_eq!(error(&driver.reply(fenced).response), Some(FencedInstanceId));
    driver.version = 0;
    driver.send(Request::JoinGroup(join(&follower)));
    assert_eq!(variant!(JoinGroup, driver.succeeds(Request::JoinGroup(join(&leader)))).members.len(), 3);
    assert_eq!(driver.joined(waiting).generation_id, 3);
}

#[test]
fn an_absent_static_member_keeps_its_place_until_its_session_ends() {
    let mut driver = Driver::new();
    let patient = join("").with_group_instance_id(Some("pod-1".into())).with_session_timeout_ms(600_000);
    let absent = variant!(JoinGroup, driver.succeeds(Request::JoinGroup(patient))).member_id;
    driver.succeeds(sync(&absent, 1, &[]));
    let waiting = driver.join_anew();
    driver.pass(REBALANCE);
    let joined = driver.joined(waiting);
    assert_eq!((joined.members.len(), &joined.leader), (2, &joined.member_id));
    driver.pass(600 * SECOND);
    assert!(driver.inspect().is_none_or(|group| group.members.is_empty()));
}

#[test]
fn a_failover_starts_no_rebalance_and_sessions_count_afresh() {
    let mut driver = Driver::new();
    let [leader, _] = driver.stable_pair();
    let described = driver.succeeds(Request::DescribeGroups(group()));
    driver.pass(SESSION - SECOND);
    driver.fail_over();
    driver.pass(SESSION - SECOND);
    assert_eq!(driver.succeeds(Request::DescribeGroups(group())), described);
    driver.succeeds(heartbeat(&leader, 2));
    driver.pass(SECOND);
    assert_eq!(driver.error(heartbeat(&leader, 2)), Some(RebalanceInProgress));
}
