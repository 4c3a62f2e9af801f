//! Groups and their offsets through the loss of a coordinator, and of the controllers.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use highwater_client::{Acks, Cluster};
use highwater_common::NodeId;
use highwater_common::metadata::OFFSETS_TOPIC;
use highwater_drill::launcher::Shape;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use crate::scene::{PATIENCE, SPLIT, Scene, TOPIC, deadline, until};

const GROUP: &str = "readers";
const NO_DELAY: (&str, &str) = ("group.initial.rebalance.delay.ms", "0");

/// A member's id and generation.
#[derive(Clone)]
struct Member(StrBytes, i32);

fn name<T: From<StrBytes>>(text: &'static str) -> T {
    StrBytes::from_static_str(text).into()
}

/// Forms a classic group of one.
async fn join(client: &Cluster) -> Member {
    let mut request = JoinGroupRequest::default()
        .with_group_id(name(GROUP))
        .with_session_timeout_ms(600_000)
        .with_rebalance_timeout_ms(60_000)
        .with_protocol_type(name("story"))
        .with_protocols(vec![JoinGroupRequestProtocol::default().with_name(name("all"))]);
    request.member_id = client.call_coordinator(GROUP, &request, deadline()).await.unwrap().member_id;
    let joined = client.call_coordinator(GROUP, &request, deadline()).await.unwrap();
    assert_eq!((joined.error_code, &joined.leader), (0, &request.member_id));

    let all =
        SyncGroupRequestAssignment::default().with_member_id(joined.member_id.clone()).with_assignment("0".into());
    let sync = SyncGroupRequest::default()
        .with_group_id(name(GROUP))
        .with_generation_id(joined.generation_id)
        .with_member_id(joined.member_id.clone())
        .with_protocol_type(Some(name("story")))
        .with_protocol_name(Some(name("all")))
        .with_assignments(vec![all]);
    let synced = client.call_coordinator(GROUP, &sync, deadline()).await.unwrap();
    assert_eq!((synced.error_code, &synced.assignment[..]), (0, &b"0"[..]));
    Member(joined.member_id, joined.generation_id)
}

fn commit_request(Member(id, generation): Member, offset: i64) -> OffsetCommitRequest {
    let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
    OffsetCommitRequest::default()
        .with_group_id(name(GROUP))
        .with_member_id(id)
        .with_generation_id_or_member_epoch(generation)
        .with_topics(vec![OffsetCommitRequestTopic::default().with_name(name(TOPIC)).with_partitions(vec![partition])])
}

async fn commit(client: &Cluster, member: &Member, offset: i64) {
    let response = client.call_coordinator(GROUP, &commit_request(member.clone(), offset), deadline()).await.unwrap();
    assert_eq!(response.topics[0].partitions[0].error_code, 0, "the member and its generation are still known");
}

async fn committed(client: &Cluster) -> i64 {
    let all = OffsetFetchRequestGroup::default().with_group_id(name(GROUP)).with_topics(None);
    let request = OffsetFetchRequest::default().with_groups(vec![all]);
    client.call_coordinator(GROUP, &request, deadline()).await.unwrap().groups[0].topics[0].partitions[0]
        .committed_offset
}

async fn coordinator(client: &Cluster) -> NodeId {
    let request = FindCoordinatorRequest::default().with_coordinator_keys(vec![name(GROUP)]);
    until("the group has a coordinator", async || {
        let found = client.call_any(&request, deadline()).await.unwrap().coordinators.remove(0);
        if found.error_code == 0 { Ok(NodeId(found.node_id.0)) } else { Err(found) }
    })
    .await
}

#[tokio::test]
async fn no_acknowledged_commit_is_lost_or_goes_backwards_when_the_coordinator_is_killed() {
    let scene = Scene::new(SPLIT, 1, &[NO_DELAY]).await;
    let (client, acknowledged) = (scene.client(), Arc::new(AtomicI64::new(0)));
    let member = join(&client).await;
    let committing = async {
        for offset in 1..1_000_000 {
            commit(&client, &member, offset).await;
            acknowledged.store(offset, Ordering::SeqCst);
        }
    };
    let latest = || acknowledged.load(Ordering::SeqCst);
    let killing = async {
        let mut last_read = 0;
        for _ in 0..5 {
            let before = latest();
            until("commits flow", async || if latest() > before + 20 { Ok(()) } else { Err(latest()) }).await;
            let victim = coordinator(&client).await;
            scene.kill(victim);
            let floor = latest().max(last_read);
            last_read = committed(&scene.client()).await;
            assert!(last_read >= floor, "{floor} was acknowledged or read, and the new coordinator has {last_read}");
            scene.start(victim).unwrap();
            scene.settle().await;
        }
    };
    tokio::select! {
        () = committing => panic!("the commits ran out first"),
        () = killing => {}
    }

    // Here nothing is committed after the crash, so only the log can have the answer.
    let last = latest() + 10;
    commit(&client, &member, last).await;
    scene.kill(coordinator(&client).await);
    assert_eq!(committed(&client).await, last);
    scene.kill_all();
    scene.start_all().unwrap();
    scene.wait_all_ready().await.unwrap();
    assert_eq!(committed(&client).await, last);
}

#[tokio::test]
async fn with_the_controllers_down_a_new_group_forms_consumes_and_commits() {
    let scene = Scene::new(SPLIT, 1, &[NO_DELAY]).await;
    let leader = scene.settle().await;
    scene.controllers().into_iter().for_each(|controller| scene.kill(controller));

    scene.send(leader, Acks::All, "record", PATIENCE).await;
    let client = scene.client();
    let member = join(&client).await;
    assert_eq!(scene.readable(leader).await, ["record"]);
    commit(&client, &member, 1).await;
    assert_eq!(committed(&client).await, 1);
}

#[tokio::test]
async fn below_the_minimum_isr_commits_are_refused_and_the_last_one_stays_readable() {
    let scene = Scene::new(Shape::Split { controllers: 1, brokers: 3 }, 1, &[NO_DELAY]).await;
    let client = scene.client();
    let member = join(&client).await;
    commit(&client, &member, 1).await;
    let survivor = coordinator(&client).await;
    scene.besides(survivor).into_iter().for_each(|broker| scene.kill(broker));
    scene.partition_until(survivor, "it is alone", |it| it.isr.len() == 1).await;

    // Metadata is answered only once the broker acts on what it knows.
    client.call_node(survivor, &MetadataRequest::default(), deadline()).await.unwrap();
    let refused = client.call_node(survivor, &commit_request(member.clone(), 2), deadline()).await.unwrap();
    assert_eq!(refused.topics[0].partitions[0].error_code, ResponseError::CoordinatorNotAvailable.code());
    assert_eq!(committed(&client).await, 1);
    scene.start_all().unwrap();
    commit(&client, &member, 3).await;
}

#[tokio::test]
async fn offsets_gain_replicas_as_brokers_join_one_by_one() {
    let scene = Scene::stopped(Shape::Split { controllers: 1, brokers: 3 }, &[NO_DELAY]);
    let [first, later @ ..] = &scene.brokers()[..] else { panic!("there are brokers") };
    scene.controllers().into_iter().chain([*first]).for_each(|node| scene.start(node).unwrap());
    scene.wait_ready(*first).await.unwrap();
    scene.create_topic(TOPIC, 1, deadline()).await.unwrap();
    let client = scene.client();
    commit(&client, &join(&client).await, 42).await;

    for (&broker, replicas) in later.iter().zip(2..) {
        scene.start(broker).unwrap();
        until("every partition of the offsets has one more replica", async || {
            let partitions = client.topic(OFFSETS_TOPIC, deadline()).await.unwrap().partitions;
            partitions.into_iter().find(|it| it.isr.len() != replicas).map_or(Ok(()), Err)
        })
        .await;
    }
    let partitions = client.topic(OFFSETS_TOPIC, deadline()).await.unwrap().partitions;
    for broker in scene.brokers() {
        assert!(partitions.iter().filter(|it| it.leader == Some(broker)).count() >= 10, "coordinators are spread");
    }
    scene.kill(*first);
    assert_eq!(committed(&client).await, 42);
}
