//! `topic alter`, settings that change while brokers run, moves, and a topic that is deleted and made again.

use std::fs;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::{Command, Output};

use highwater_client::{Acks, ConfigResource, ConfigSource, NewTopic, Outcome};
use highwater_common::NodeId;
use highwater_common::control::Election;
use highwater_drill::launcher::Shape;
use kafka_protocol::ResponseError;
use serde_json::{Value, json};

use crate::scene::{PATIENCE, Scene, TOPIC, deadline, until};

const ALONE: Shape = Shape::Combined { nodes: 1 };
const ONE_CONTROLLER: Shape = Shape::Split { controllers: 1, brokers: 3 };
const FEW_OFFSETS: (&str, &str) = ("offsets.topic.num.partitions", "1");

/// Runs `highwater topic VERB TOPIC FLAGS`, which must exit with `code` and print all of `words`. Gives its output.
#[track_caller]
fn topic(scene: &Scene, verb: &str, flags: &str, input: &str, code: i32, words: &[&str]) -> String {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input.as_bytes()).and_then(|()| stdin.rewind()).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_highwater"));
    command.args(["topic", verb, TOPIC, "--timeout", "60s"]).args(flags.split_whitespace());
    let Output { status, stdout, stderr } =
        command.arg("--bootstrap-server").arg(scene.bootstrap()[0].to_string()).stdin(stdin).output().unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    let printed = format!("{stderr}{stdout}");
    assert_eq!(status.code(), Some(code), "{printed}");
    assert!(words.iter().all(|word| printed.contains(word)), "{words:?} in {printed}");
    stdout
}

#[track_caller]
fn json_of(scene: &Scene, verb: &str, flags: &str) -> Value {
    serde_json::from_str(&topic(scene, verb, &format!("{flags} --json"), "", 0, &[])).unwrap()
}

async fn setting(scene: &Scene, through: NodeId, name: &str) -> (String, ConfigSource) {
    let entries = scene.client_of(through).topic_configs(TOPIC, deadline()).await.unwrap();
    let entry = entries.into_iter().find(|entry| entry.name == name).unwrap();
    (entry.value.unwrap(), entry.source)
}

async fn write(scene: &Scene, through: NodeId, value: &str) {
    let outcome = scene.send(through, Acks::All, value, PATIENCE).await;
    assert!(matches!(outcome, Outcome::Acknowledged(_)), "{outcome:?}");
}

#[tokio::test]
async fn alter_asks_before_what_can_lose_data_and_only_then() {
    let scene = Scene::new(ALONE, 1, &[FEW_OFFSETS, ("log.retention.hours", "2")]).await;
    let alter = |flags, input, code, words: &[&str]| topic(&scene, "alter", flags, input, code, words);
    let retention = async || setting(&scene, scene.brokers()[0], "retention.ms").await;
    topic(&scene, "produce", "", "a\nb\nc\n", 0, &[]);

    alter("--config retention.ms=-1", "", 0, &["Changed topic story", "retention.ms: 7200000 -> -1"]);
    let shorter = ["older than 1 millisecond", "up to 3 records"];
    alter("--config retention.ms=1", "n\n", 1, &[shorter[0], shorter[1], "nothing was changed"]);
    alter("--config retention.ms=1", "", 1, &["--yes goes on without asking"]);
    alter("--config retention.ms=1 --validate-only", "", 0, &[shorter[1], "were not made"]);
    alter("--config retention.bytes=1 --validate-only", "", 0, &["beyond 1 byte in a partition", "Now that is up to"]);
    assert_eq!(retention().await, ("-1".into(), ConfigSource::Topic));

    alter("--delete-config retention.ms", "y\n", 0, &["older than 2 hours", "Now that is nothing"]);
    assert_eq!(retention().await, ("7200000".into(), ConfigSource::Static));
    let listed = topic(&scene, "describe", "--settings", "", 0, &[]);
    assert!(listed.lines().any(|line| line.split_whitespace().eq(["retention.ms", "7200000", "file"])), "{listed}");

    alter("--partitions 3", "n\n", 1, &["keys map to different partitions"]);
    let grown = json_of(&scene, "alter", "--partitions 3 --yes");
    assert_eq!((&grown["old_partition_count"], &grown["partition_count"]), (&json!(1), &json!(3)));
    alter("--partitions 3", "", 0, &["already so"]);
    topic(&scene, "produce", "--partition 2", "d\n", 0, &[]);
}

#[tokio::test]
async fn alter_makes_no_change_if_any_of_them_is_bad() {
    let scene = Scene::new(ALONE, 2, &[FEW_OFFSETS]).await;
    let longest = format!("--config retention.ms=x{}", "é".repeat(i16::MAX as usize / 2));
    for (flags, code, words) in [
        (longest.as_str(), 1, "expected a whole number"),
        ("--config retention.ms=soon", 1, "expected a whole number"),
        ("--config retension.ms=1", 1, "the nearest is retention.ms"),
        ("--delete-config retension.ms", 1, "no setting \"retension.ms\""),
        ("--delete-config segment.ms", 2, "named twice"),
        ("--partitions 1", 1, "cannot be removed"),
        ("--partitions 2000000000", 1, "PolicyViolation"),
        ("--delete-records-before 0:1", 1, "ends at offset 0"),
        ("--delete-records-before 2:end", 1, "has no partition 2"),
        ("--delete-records-before all:end,0:0", 2, "named twice"),
        ("--delete-records-before 0:end --config cleanup.policy=compact", 1, "lacks delete"),
    ] {
        topic(&scene, "alter", &format!("--yes --config segment.ms=5000 {flags}"), "", code, &[words]);
    }
    topic(&scene, "alter", "", "", 2, &["--partitions"]);
    assert_eq!(json_of(&scene, "describe", "")["configs"], json!({ "segment.bytes": "1048576" }));
}

#[tokio::test]
async fn alter_deletes_the_records_that_it_counted() {
    let scene = Scene::new(ALONE, 2, &[FEW_OFFSETS]).await;
    topic(&scene, "produce", "--partition 0", "a\nb\nc\n", 0, &[]);
    topic(&scene, "produce", "--partition 1", "d\n", 0, &[]);
    topic(&scene, "alter", "--delete-records-before all:end", "no\n", 1, &["deletes 4 records", "in 2 partitions"]);
    topic(&scene, "alter", "--delete-records-before 0:2,1:end", "y\n", 0, &["start of partition 0: 0 -> 2"]);
    assert_eq!(topic(&scene, "consume", "", "", 0, &[]), "c\n");
}

#[tokio::test]
async fn changed_settings_outlive_a_restart_and_reach_a_broker_that_was_away() {
    let scene = Scene::new(ONE_CONTROLLER, 1, &[FEW_OFFSETS, ("message.max.bytes", "9000")]).await;
    let leader = scene.settle().await;
    let (away, other) = (scene.besides(leader)[0], scene.besides(leader)[1]);
    let limit = async |of, bytes: Option<&str>| {
        let change = [("message.max.bytes".to_owned(), bytes.map(str::to_owned))];
        scene.client_of(leader).alter_configs(&of, &change, false, deadline()).await.unwrap();
    };
    let takes = async |bytes| {
        let outcome = scene.send(leader, Acks::All, &"x".repeat(bytes), PATIENCE).await;
        matches!(outcome, Outcome::Acknowledged(_))
    };
    topic(&scene, "alter", "--replication-factor 1", "n\n", 1, &["1 replica instead of 3", "nothing was changed"]);
    scene.terminate(away).await.unwrap();

    // The broker that answers acts on the change by then.
    limit(ConfigResource::AllBrokers, Some("3000")).await;
    assert_eq!((takes(2500).await, takes(3500).await), (true, false));
    limit(ConfigResource::Broker(leader), Some("2000")).await;
    assert_eq!((takes(1500).await, takes(2500).await), (true, false));

    scene.kill_all();
    scene.start_all().unwrap();
    scene.wait_all_ready().await.unwrap();
    let shared = ("3000".to_owned(), ConfigSource::DynamicDefault);
    assert_eq!(setting(&scene, leader, "max.message.bytes").await, ("2000".into(), ConfigSource::DynamicBroker));
    assert_eq!(setting(&scene, away, "max.message.bytes").await, shared);
    assert_eq!(setting(&scene, other, "max.message.bytes").await, shared);

    limit(ConfigResource::Broker(leader), None).await;
    limit(ConfigResource::AllBrokers, None).await;
    assert_eq!(setting(&scene, leader, "max.message.bytes").await, ("9000".into(), ConfigSource::Static));
}

#[tokio::test]
async fn a_move_is_described_while_it_runs_and_the_broker_that_it_empties_can_be_unregistered() {
    let scene = Scene::stopped(ONE_CONTROLLER, &[FEW_OFFSETS, ("offsets.topic.replication.factor", "1")]);
    let ([first, second, third], client) = (scene.brokers().try_into().unwrap(), scene.client());
    // The offsets topic goes to the broker that starts first.
    [scene.controllers()[0], first].into_iter().for_each(|node| scene.start(node).unwrap());
    scene.wait_ready(first).await.unwrap();
    scene.start_all().unwrap();
    scene.wait_all_ready().await.unwrap();
    let placed = NewTopic { name: TOPIC.into(), assignments: vec![vec![third]], ..NewTopic::default() };
    client.create_topic(&placed, deadline()).await.unwrap();
    write(&scene, first, "moved").await;

    // A move to a broker that is down stays under way.
    scene.terminate(second).await.unwrap();
    let outcomes = client.reassign(&[(TOPIC.into(), 0, Some(vec![second]))], deadline()).await.unwrap();
    assert!(outcomes[&(TOPIC.to_owned(), 0)].is_ok(), "{outcomes:?}");
    let [listed] = client.reassignments(deadline()).await.unwrap().try_into().unwrap();
    assert_eq!((listed.adding, listed.removing), (vec![second], vec![third]));
    let note = format!("Partition 0 is being copied to broker {second}, and will leave broker {third}.");
    topic(&scene, "describe", "", "", 0, &[&note]);

    scene.start(second).unwrap();
    scene.partition_until(first, "it has moved", |it| it.replicas.len() == 1 && it.leader_id == Some(second.0)).await;
    assert_eq!(scene.readable(first).await, ["moved"]);
    let folders = client.log_dirs(second, deadline()).await.unwrap();
    assert_eq!(folders[0].replicas, [(TOPIC.to_owned(), 0, scene.stored(second, 0).len() as u64)]);
    scene.terminate(third).await.unwrap();
    client.unregister_broker(third, deadline()).await.unwrap();
    let again = client.unregister_broker(third, deadline()).await.unwrap_err();
    assert_eq!(again.code(), Some(ResponseError::BrokerIdNotRegistered));
}

/// Whether any file under `folder` holds `text`.
fn holds(folder: &Path, text: &str) -> bool {
    fs::read_dir(folder).into_iter().flatten().flatten().any(|entry| match fs::read(entry.path()) {
        Ok(bytes) => bytes.windows(text.len()).any(|window| window == text.as_bytes()),
        Err(_) => holds(&entry.path(), text),
    })
}

#[tokio::test]
async fn a_topic_made_again_shows_no_old_record_even_on_a_broker_that_was_away() {
    const OLD: &str = "of the topic that was deleted";
    // With a snapshot after every change, the broker that returns may never read the deletion itself.
    let settings = [FEW_OFFSETS, ("metadata.log.max.record.bytes.between.snapshots", "1")];
    let scene = Scene::new(ONE_CONTROLLER, 1, &settings).await;
    for is_killed in [true, false] {
        let away = scene.settle().await;
        let others = scene.besides(away);
        for _ in 0..3 {
            write(&scene, away, OLD).await;
        }
        assert!(holds(&scene.node(away).data_dir, OLD));
        if is_killed {
            scene.kill(away)
        } else {
            scene.pause(away)
        }
        scene.partition_until(others[0], "another leads", |it| it.leader_id.is_some_and(|id| id != away.0)).await;

        // The new log is shorter and in the same leader epoch, so only the topic's id tells the two apart.
        let client = scene.client_of(others[0]);
        client.delete_topic(TOPIC, deadline()).await.unwrap();
        let assignments = vec![vec![away, others[0], others[1]]];
        client
            .create_topic(&NewTopic { name: TOPIC.into(), assignments, ..NewTopic::default() }, deadline())
            .await
            .unwrap();
        write(&scene, others[0], "new").await;

        if is_killed {
            scene.start(away).unwrap()
        } else {
            scene.resume(away)
        }
        scene.partition_until(others[0], "it is back in sync", |it| it.isr.contains(&away.0)).await;
        client.elect_leaders(Election::Preferred, Some(vec![(TOPIC.into(), 0)]), deadline()).await.unwrap();
        scene.partition_until(away, "it leads", |it| it.leader_id == Some(away.0)).await;
        assert_eq!(scene.readable(away).await, ["new"]);
        for broker in scene.brokers() {
            let is_gone = async || if holds(&scene.node(broker).data_dir, OLD) { Err(broker) } else { Ok(()) };
            until("the old records are gone from the disk", is_gone).await;
        }
    }
}
