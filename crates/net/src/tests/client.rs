//! How the client finds a controller, and what it makes of the answers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use highwater_common::config::Voter;
use highwater_common::control::{AllocateProducerIds, ProducerIdBlock, Reason, Refusal};
use highwater_common::metadata::Commit;
use highwater_common::{Address, BrokerEpoch, DirectoryId, MetadataOffset, NodeId, ProducerId, QuorumId, Timestamp};

use super::{cluster, listen, patiently, reserve};
use crate::protocol::{Affiliation, Declined, FetchMetadata, Fetched, Request, Response};
use crate::{CallError, ControllerClient, MetadataFollower, accept, serve};

/// A stand-in for a controller, and the count of its connections.
fn stand_in<F>(
    answer: impl Fn(Affiliation, Request) -> F + Clone + Send + Sync + 'static,
) -> (Address, Arc<AtomicUsize>)
where
    F: Future<Output = Response> + Send + 'static,
{
    let (listener, address) = listen();
    let connections = Arc::new(AtomicUsize::new(0));
    let count = connections.clone();
    tokio::spawn(async move {
        loop {
            let (stream, answer) = (accept(&listener).await.0, answer.clone());
            count.fetch_add(1, SeqCst);
            tokio::spawn(serve(stream.into(), crate::MAX_FRAME_BYTES, move |greeting, request| {
                answer(*greeting, request)
            }));
        }
    });
    (address, connections)
}

/// Takes as many milliseconds as the request's broker epoch, and gives that back as the block's start.
fn active() -> (Address, Arc<AtomicUsize>) {
    stand_in(async |_, request| {
        let Request::AllocateProducerIds(AllocateProducerIds { epoch, .. }) = request else { panic!("{request:?}") };
        tokio::time::sleep(Duration::from_millis(epoch.0 as u64)).await;
        Response::to::<AllocateProducerIds>(&Ok(ProducerIdBlock(ProducerId(epoch.0)..ProducerId(i64::MAX))))
    })
}

fn declining(why: Declined) -> Address {
    stand_in(move |_, _| std::future::ready(Response::declined(why.clone()))).0
}

fn client_of(addresses: &[Address]) -> ControllerClient {
    let voters = (1..).zip(addresses).map(|(id, address)| Voter { id: NodeId(id), address: address.clone() });
    ControllerClient::new(voters.collect(), cluster(), None)
}

async fn ask(client: &ControllerClient, delay_ms: i64, deadline: Instant) -> Result<i64, CallError> {
    let request = AllocateProducerIds { broker: NodeId(9), epoch: BrokerEpoch(delay_ms) };
    client.call(&request, deadline).await.map(|block| block.0.start.0)
}

#[tokio::test]
async fn rotation_passes_a_dead_controller_and_a_hint_leads_even_to_an_unlisted_one() {
    let (_dead, refusing) = reserve();
    let follower = declining(Declined::NotActive { leader: Some((NodeId(7), active().0)), why: String::new() });
    let client = client_of(&[refusing, follower]);
    assert_eq!(client.active_controller(), None);
    assert_eq!(ask(&client, 0, patiently()).await, Ok(0));
    assert_eq!(client.lane().active_controller(), Some(NodeId(7)));
}

#[tokio::test]
async fn a_silent_controller_is_left_even_by_calls_too_short_to_notice() {
    let (_never_accepting, silent) = listen();
    let client = client_of(&[silent, active().0]);
    let deadline = patiently();
    while ask(&client, 0, Instant::now() + Duration::from_millis(100)).await.is_err() {
        assert!(Instant::now() < deadline);
    }
    assert_eq!(client.active_controller(), Some(NodeId(2)));
}

#[tokio::test]
async fn a_slow_answer_is_not_silence_and_holds_up_no_other_call() {
    let (address, connections) = active();
    let client = client_of(&[address]);
    let slow = tokio::spawn({
        let client = client.clone();
        async move { ask(&client, 1500, patiently()).await }
    });
    tokio::task::yield_now().await;
    assert_eq!(ask(&client, 1, patiently()).await, Ok(1));
    assert!(!slow.is_finished());
    assert_eq!(slow.await.unwrap(), Ok(1500));
    assert_eq!(connections.load(SeqCst), 1);

    assert_eq!(ask(&client.lane(), 2, patiently()).await, Ok(2));
    assert_eq!(connections.load(SeqCst), 2);
}

#[tokio::test]
async fn more_calls_than_a_connection_carries_wait_their_turn() {
    let client = client_of(&[active().0]);
    let mut calls = tokio::task::JoinSet::new();
    for call in 0..1000 {
        let client = client.clone();
        calls.spawn(async move { assert_eq!(ask(&client, call % 20, patiently()).await, Ok(call % 20)) });
    }
    calls.join_all().await;
}

#[tokio::test]
async fn a_refusal_is_final() {
    let refusal = Refusal::new(Reason::StaleBrokerEpoch, "stale");
    let client = client_of(&[declining(Declined::Refused(refusal.clone())), active().0]);
    assert_eq!(ask(&client, 0, patiently()).await, Err(CallError::Refused(refusal)));
}

#[tokio::test]
async fn the_deadline_error_names_the_controller() {
    let (_dead, refusing) = reserve();
    let outcome = ask(&client_of(std::slice::from_ref(&refusing)), 0, Instant::now() + Duration::from_millis(50)).await;
    assert!(
        matches!(outcome, Err(CallError::Unavailable(why)) if why.contains(&format!("controller 1 at {refusing}")))
    );
}

#[tokio::test]
async fn stray_controllers_are_passed_over_and_are_an_error_when_they_are_most_and_no_other_answers() {
    let theirs = Affiliation { cluster: highwater_common::ClusterId::random(), quorum: None };
    let stray = || declining(Declined::Foreign(theirs));
    assert_eq!(ask(&client_of(&[stray(), stray(), active().0]), 0, patiently()).await, Ok(0));

    let (_dead, refusing) = reserve();
    let Err(CallError::Foreign(why)) = ask(&client_of(&[stray(), stray(), refusing]), 0, patiently()).await else {
        panic!("two of three are foreign");
    };
    assert!(why.contains(&theirs.cluster.to_string()) && why.contains(&cluster().to_string()), "{why}");
}

#[tokio::test]
async fn a_reply_that_no_frame_holds_becomes_a_refusal() {
    let (address, _) = stand_in(async |_, _| Response(vec![0; crate::MAX_FRAME_BYTES + 1]));
    let outcome = ask(&client_of(&[address]), 0, patiently()).await;
    assert!(matches!(outcome, Err(CallError::Refused(Refusal { reason: Reason::PolicyViolation, .. }))));
}

#[tokio::test]
async fn a_pin_reaches_a_lane_that_is_already_connected() {
    let (address, _) = stand_in(async |greeting, _| {
        Response::declined(Declined::Refused(Refusal::new(Reason::InvalidRequest, format!("{:?}", greeting.quorum))))
    });
    let (client, quorum) = (client_of(&[address]), QuorumId::random());
    let lane = client.lane();
    assert_eq!(ask(&lane, 0, patiently()).await.unwrap_err().to_string(), "None");
    client.pin(quorum);
    assert_eq!(ask(&lane, 0, patiently()).await.unwrap_err().to_string(), format!("Some({quorum})"));
}

#[tokio::test]
async fn a_follower_never_goes_backwards() {
    let (address, _) = stand_in(async |_, _| {
        let commits = vec![Commit { offset: MetadataOffset(5), at: Timestamp(0), records: Vec::new() }];
        Response::to::<FetchMetadata>(&Ok(Fetched::Commits { commits, through: MetadataOffset(6), voters: Vec::new() }))
    });
    let mut follower = MetadataFollower::new(client_of(&[address]), NodeId(9), DirectoryId::random());
    assert!(follower.next(MetadataOffset(4)).await.is_ok());
    assert!(matches!(follower.next(MetadataOffset(5)).await, Err(CallError::Unavailable(_))));
}

#[tokio::test]
async fn voters_that_a_follower_hears_of_are_asked_when_the_configured_one_no_longer_serves() {
    let successor = Voter { id: NodeId(7), address: active().0 };
    let voters = vec![(successor.id, successor.address.clone())];
    let (address, _) = stand_in(move |_, request| {
        let fetched = Fetched::Commits { commits: Vec::new(), through: MetadataOffset(1), voters: voters.clone() };
        std::future::ready(match request {
            Request::FetchMetadata(_) => Response::to::<FetchMetadata>(&Ok(fetched)),
            _ => Response::declined(Declined::NotActive { leader: None, why: "removed".into() }),
        })
    });
    let client = client_of(&[address]);
    MetadataFollower::new(client.clone(), NodeId(9), DirectoryId::random()).next(MetadataOffset(0)).await.unwrap();
    assert_eq!(client.voters(), [successor]);
    assert_eq!(ask(&client, 0, patiently()).await, Ok(0));
}
