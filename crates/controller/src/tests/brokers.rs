//! What the service does for brokers, and how it finds out that one has died.

use std::time::Duration;

use futures_util::future::join_all;
use highwater_common::control::{AllocateProducerIds, AlterIsr, DeleteTopics, Heartbeat, Reason, TopicRef};
use highwater_common::metadata::Image;
use highwater_common::{BrokerEpoch, MetadataOffset};
use highwater_net::{CallError, accept, dial};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::rig::{Broker, Rig};
use super::{PATIENCE, eventually, patiently};

#[tokio::test]
async fn a_broker_replays_the_controllers_image_and_sees_each_answer_in_it() {
    let rig = Rig::new(3).started().await;
    let (broker, mut image) = (Broker::join(&rig, 10).await, Image::default());
    let (id, epoch) = (broker.id, broker.registered.epoch);
    broker.follow(&mut image, broker.create("short-lived").await).await;
    assert!(image.topic_named("short-lived").is_some());

    let delete = DeleteTopics { request: uuid::Uuid::new_v4(), topics: vec![TopicRef::Name("short-lived".into())] };
    let deleted = broker.client.call(&delete, patiently()).await.unwrap();
    broker.follow(&mut image, deleted.visible_at).await;
    assert!(image.is_deleted(deleted.value[0].as_ref().unwrap().id));

    let block = broker.client.call(&AllocateProducerIds { broker: id, epoch }, patiently()).await.unwrap();
    let no_change = broker.client.call(&AlterIsr { broker: id, epoch, proposals: Vec::new() }, patiently()).await;
    broker.follow(&mut image, no_change.unwrap().visible_at).await;
    assert_eq!(image.next_producer_id(), block.0.end);
    assert_eq!(image, rig.settled().await);
    assert_eq!(rig.describe().await.observers.iter().map(|observer| observer.id).collect::<Vec<_>>(), [id]);

    let stale = broker.client.call(&Heartbeat { epoch: BrokerEpoch(0), ..broker.heartbeat() }, patiently()).await;
    assert!(matches!(stale, Err(CallError::Refused(refusal)) if refusal.reason == Reason::StaleBrokerEpoch));
}

#[tokio::test]
async fn requests_that_come_together_share_entries() {
    let rig = Rig::new(1).started().await;
    let broker = Broker::join(&rig, 10).await;
    let (before, disk) = (rig.image(0).offset(), &rig.nodes[0].disk);
    let names: Vec<_> = (0..100).map(|number| format!("topic-{number}")).collect();
    disk.hold_syncs(true);
    let release = async {
        eventually("the first is being written", || disk.held_syncs() == 1).await;
        // It shares their connection, so by its answer they have all arrived.
        broker.beat().await.unwrap();
        disk.hold_syncs(false);
    };
    let (offsets, ()) = tokio::join!(join_all(names.iter().map(|name| broker.create(name))), release);
    assert!(offsets.into_iter().max().unwrap() < MetadataOffset(before.0 + 50));
    assert!(names.iter().all(|name| rig.controller(0).with_image(|image| image.topic_named(name).is_some())));
}

#[tokio::test]
async fn a_broker_whose_listener_closes_just_after_its_connection_is_fenced_without_its_session() {
    let rig = Rig::new(1).started().await;
    let Broker { id, client, listener, port: _port, .. } = Broker::join(&rig, 10).await;
    drop(client);
    accept(&listener).await;
    assert!(rig.image(0).is_unfenced(id));
    drop(listener);
    eventually("it is fenced", || !rig.image(0).is_unfenced(id)).await;
}

#[tokio::test]
async fn a_new_controller_fences_the_broker_that_died_with_the_old_one() {
    let mut rig = Rig::new(3).started().await;
    let survivor = Broker::join(&rig, 10).await;
    let Broker { id, client: _client, listener, port: _port, .. } = Broker::join(&rig, 11).await;
    rig.stop(rig.leader().await).await;
    drop(listener);
    let successor = rig.leader().await;
    eventually("it is fenced", || rig.image(successor).broker(id).is_some_and(|broker| broker.fenced)).await;
    assert!(rig.image(successor).is_unfenced(survivor.id));
}

#[tokio::test]
async fn silence_fences_a_broker_but_the_controllers_own_stall_does_not() {
    let mut rig = Rig::new(1);
    rig.session_timeout = Duration::from_millis(1500);
    let rig = rig.started().await;
    let broker = Broker::join(&rig, 10).await;
    let before = rig.image(0).offset();
    let frozen = rig.freeze(0).await;
    tokio::time::sleep(rig.session_timeout + Duration::from_millis(200)).await;
    drop(frozen);
    tokio::time::sleep(Duration::from_millis(200)).await;
    broker.beat().await.unwrap();
    assert_eq!(rig.image(0).offset(), before);

    eventually("it is fenced", || !rig.image(0).is_unfenced(broker.id)).await;
}

#[tokio::test]
async fn a_kafka_client_at_the_controllers_port_is_closed_and_does_no_harm() {
    let rig = Rig::new(1).started().await;
    let mut stream = dial(&rig.nodes[0].address, PATIENCE).await.unwrap();
    stream.write_all(&[0, 0, 0, 10, 0, 18, 0, 0, 0, 0, 0, 1, 255, 255]).await.unwrap();
    let closed = tokio::time::timeout(PATIENCE, stream.read_to_end(&mut Vec::new())).await.is_ok();
    assert!(closed);
    assert_eq!(rig.leader().await, 0);
}
