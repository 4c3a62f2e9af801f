//! Transactions as an operator meets them, and the limits on what a broker coordinates.

use std::time::Duration;

use highwater_admin::report::{Holdup, Progress, Transactions};
use highwater_client::{Commits, Error, Transactor};
use highwater_common::{Offset, Timestamp};
use highwater_drill::launcher::Shape;
use kafka_protocol::ResponseError;

use crate::group_commands::{describe, refused, run};
use crate::scene::{Scene, TOPIC, deadline, until};

const ALONE: Shape = Shape::Combined { nodes: 1 };
const FEW_SHARDS: (&str, &str) = ("offsets.topic.num.partitions", "3");

async fn open(scene: &Scene, id: &str) -> Result<Transactor, Error> {
    Transactor::open(&scene.client(), id, Duration::from_mins(10), deadline()).await
}

/// The record claims to be a minute old.
async fn send(transactor: &mut Transactor, partition: i32, value: &str) -> Result<Offset, Error> {
    transactor.send((TOPIC, partition), &[value], Timestamp(Timestamp::now().0 - 60_000), deadline()).await
}

fn at(offset: i64) -> Commits {
    [((TOPIC.to_owned(), 0), Offset(offset))].into()
}

#[tokio::test]
async fn lag_passes_over_markers_and_names_the_transaction_that_holds_a_group_up() {
    let scene = Scene::new(ALONE, 1, &[FEW_SHARDS]).await;
    let mut payments = open(&scene, "payments").await.unwrap();
    for (value, commits) in [("kept", true), ("dropped", false)] {
        send(&mut payments, 0, value).await.unwrap();
        payments.end(commits, deadline()).await.unwrap();
    }
    scene.client().commit("billing", &at(1), deadline()).await.unwrap();
    until("only markers and an aborted record are unread", async || {
        let group = describe(&scene, "billing");
        let seen = (group.partitions[0].log_end_offset, group.lag, group.status);
        (seen == (Some(4), Some(0), Progress::CaughtUp)).then_some(()).ok_or(seen)
    })
    .await;

    send(&mut payments, 0, "open").await.unwrap();
    scene.client().commit("billing", &at(1), deadline()).await.unwrap();
    let group = describe(&scene, "billing");
    let Some(Holdup { offset: 4, transactional_id: Some(id), .. }) = &group.partitions[0].held_by else {
        panic!("{group:?}")
    };
    assert_eq!((group.status, group.lag, id.as_str()), (Progress::HeldUp, Some(1), "payments"));
    assert!(
        run(&scene, "group describe billing")
            .contains("story-0 is held up at offset 4 by the open transaction of \"payments\"")
    );
    until("the group is among the problems", async || {
        let problems: serde_json::Value = scene.admin().get("/api/v1/problems", deadline()).await.unwrap();
        problems.to_string().contains("consumer-held-up").then_some(()).ok_or(problems)
    })
    .await;
    // A group that has committed past the stable offset does not wait for it.
    send(&mut payments, 0, "open too").await.unwrap();
    scene.client().commit("audit", &at(5), deadline()).await.unwrap();
    assert_eq!(describe(&scene, "audit").partitions[0].held_by, None);

    assert_eq!(run(&scene, "topic consume story --read-committed"), "kept\n");
    assert_eq!(run(&scene, "topic consume story"), "kept\ndropped\nopen\nopen too\n");
}

#[tokio::test]
async fn an_operator_finds_and_aborts_an_open_transaction() {
    let scene = Scene::new(ALONE, 2, &[FEW_SHARDS]).await;
    let (mut stuck, _idle) = (open(&scene, "stuck\x1b[2J").await.unwrap(), open(&scene, "idle").await.unwrap());
    for partition in 0..2 {
        send(&mut stuck, partition, "open").await.unwrap();
    }
    let listed = run(&scene, "transaction list");
    assert!(
        listed.contains("stuck\\u{1b}[2J ") && listed.contains("story:0-1") && !listed.contains("idle"),
        "{listed}"
    );
    let all: Transactions = scene.admin().get("/api/v1/transactions?all=true&offset=1", deadline()).await.unwrap();
    assert_eq!((all.total, all.transactions[0].state.as_str()), (2, "Empty"));

    refused(&scene, "transaction describe absent", "", "does not exist");
    refused(&scene, "transaction abort idle --yes", "", "its state is Empty");
    refused(&scene, "transaction abort stuck\x1b[2J", "no\n", "nothing was aborted");
    assert!(run(&scene, "transaction describe stuck\x1b[2J").contains("Ongoing"));
    run(&scene, "transaction abort stuck\x1b[2J --yes");
    assert_eq!(stuck.end(true, deadline()).await.unwrap_err().code(), Some(ResponseError::ProducerFenced));
    assert_eq!(run(&scene, "topic consume story --read-committed"), "");
    assert_eq!(run(&scene, "transaction list").lines().count(), 1);
}

#[tokio::test]
async fn each_limit_refuses_what_is_new_and_leaves_the_rest_working() {
    let limits = [
        FEW_SHARDS,
        ("max.groups.per.broker", "4"),
        ("max.transactional.ids.per.broker", "11"),
        ("max.producers.per.partition", "10"),
        ("max.partitions.per.transaction", "2"),
    ];
    let (scene, refusal) = (Scene::new(ALONE, 3, &limits).await, Some(ResponseError::PolicyViolation));
    let client = scene.client();
    for nth in 0..4 {
        client.commit(&nth.to_string(), &at(0), deadline()).await.unwrap();
    }
    assert_eq!(client.commit("4", &at(0), deadline()).await.unwrap_err().code(), refusal);
    client.commit("0", &at(0), deadline()).await.unwrap();
    client.delete_group("1", deadline()).await.unwrap();
    client.commit("4", &at(0), deadline()).await.unwrap();

    let mut all = Vec::new();
    for nth in 0..11 {
        all.push(open(&scene, &nth.to_string()).await.unwrap());
    }
    assert_eq!(open(&scene, "11").await.unwrap_err().code(), refusal);
    for transactor in &mut all[..10] {
        send(transactor, 0, "a").await.unwrap();
    }
    let crowded = send(&mut all[10], 0, "a").await.unwrap_err();
    assert!(crowded.code() == refusal && crowded.to_string().contains("max.producers.per.partition"), "{crowded}");
    send(&mut all[0], 1, "a").await.unwrap();
    let wide = send(&mut all[0], 2, "a").await.unwrap_err();
    assert!(wide.code() == refusal && wide.to_string().contains("max.partitions.per.transaction"), "{wide}");
    let mut again = open(&scene, "0").await.unwrap();
    send(&mut again, 0, "a").await.unwrap();
}
