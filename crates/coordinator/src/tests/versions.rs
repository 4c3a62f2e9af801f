use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;

use super::*;
use crate::split_offset_fetch;

/// One of every request.
pub(super) fn every_request(member: &str, generation: i32) -> [Request; 12] {
    [
        Request::JoinGroup(join(member)),
        sync(member, generation, &[(member, consumer_bytes(Some(&[0])))]),
        heartbeat(member, generation),
        commit(member, generation, generation.into()),
        Request::OffsetFetch(fetch("t")),
        delete_offset("t"),
        Request::ListGroups(ListGroupsRequest::default()),
        Request::DescribeGroups(group()),
        Request::ConsumerGroupDescribe(group()),
        Consumer::new(member).full(generation),
        Request::DeleteGroups(group()),
        leave(member, None),
    ]
}

/// The driver encodes every reply.
#[test]
fn every_request_is_answered_at_every_version_in_every_kind_of_group() {
    let set_ups: [fn(&mut Driver) -> StrBytes; 3] = [
        |_| "m".into(),
        |driver| variant!(JoinGroup, driver.succeeds(join_static("", "pod-1"))).member_id,
        |driver| {
            Consumer::with("m", |hello| hello.instance_id = Some("pod-1".into())).beat(driver);
            "m".into()
        },
    ];
    for version in 0..=9 {
        for (set_up, successes) in set_ups.into_iter().zip([2, 8, 5]) {
            let mut driver = Driver::new();
            let member = set_up(&mut driver);
            driver.version = version;
            let errors = every_request(&member, 1).map(|request| driver.error(request));
            assert!(errors.iter().filter(|error| error.is_none()).count() >= successes, "v{version}: {errors:?}");
        }
    }
}

#[test]
fn every_request_can_be_failed_at_every_version() {
    for request in every_request("m", 1) {
        for version in served(&request) {
            let fail = |error| request.failure(version).response(error);
            assert_eq!(error(&fail(NotCoordinator)), Some(NotCoordinator));
            assert_eq!(error(&fail(RequestTimedOut)), Some(CoordinatorNotAvailable));
            let loading = (api_of(&request) != ApiKey::Heartbeat).then_some(CoordinatorLoadInProgress);
            assert_eq!(error(&fail(CoordinatorLoadInProgress)), loading);
            // Whatever the version leaves out, the error is not among it.
            assert_ne!(encode(fail(NotCoordinator), version), encode(fail(InvalidGroupId), version));
        }
    }
}

#[test]
fn an_old_offset_fetch_is_split_and_merged_like_a_new_one() {
    let mut driver = Driver::new();
    driver.succeeds(commit("", -1, 5));
    let topic = OffsetFetchRequestTopic::default().with_name(TopicName("t".into())).with_partition_indexes(vec![0]);
    let old = OffsetFetchRequest::default().with_group_id(group()).with_topics(Some(vec![topic]));
    assert_eq!(split_offset_fetch(old, 7), [fetch("t")]);
    let answer = variant!(OffsetFetch, driver.succeeds(Request::OffsetFetch(fetch("t"))));
    assert_eq!(merge_offset_fetch(vec![answer], 7).topics[0].partitions[0].committed_offset, 5);
}
