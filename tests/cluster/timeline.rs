//! The event timeline and the logs, against real nodes.

use std::process::Command;

use highwater_admin::events::{EventFilter, EventPage, EventReport};
use highwater_common::NodeId;
use highwater_common::metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use highwater_drill::launcher::{Child, Shape};
use serde_json::Value;

use crate::scene::{Scene, TOPIC, deadline, until};

/// `highwater cluster events`, asking one node. The words of `line` are separated by spaces.
pub fn events_command(scene: &Scene, node: NodeId, line: &str) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_highwater"));
    command.args(["cluster", "events", "--admin", &scene.node(node).admin.to_string()]).args(line.split(' '));
    command.env("HIGHWATER_LOG_FORMAT", "");
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

async fn page(scene: &Scene, node: NodeId, local: bool) -> Result<EventPage, String> {
    let filter = EventFilter { local: Some(local), limit: Some(1000), ..EventFilter::default() };
    scene.admin_of(node).events(&filter, deadline()).await.map_err(|error| error.to_string())
}

/// Waits for an event whose words hold `words`, and gives the latest.
async fn told(scene: &Scene, node: NodeId, words: &str) -> EventReport {
    until(&format!("node {node} tells of {words:?}"), async || {
        let events = page(scene, node, false).await?.events;
        events.iter().find(|event| event.what.contains(words)).cloned().ok_or(format!("{events:#?}"))
    })
    .await
}

#[tokio::test]
async fn events_are_told_once_with_their_causes_and_outlast_the_quorum_and_every_process() {
    // With snapshots this frequent, no node can learn its history again by replaying the log.
    let settings = [("metadata.log.max.record.bytes.between.snapshots", "1"), ("offsets.topic.num.partitions", "3")];
    let scene = Scene::new(Shape::Split { controllers: 3, brokers: 3 }, 6, &settings).await;
    let (active, [victim, witness, _]) = (scene.active_controller().await, scene.brokers().try_into().unwrap());

    for name in [OFFSETS_TOPIC, TRANSACTIONS_TOPIC] {
        until("the internal topic has its replicas", async || {
            let topic = scene.admin().topic(name, deadline()).await.map_err(|error| error.to_string())?;
            topic.partitions.iter().all(|it| it.isr.len() == 3).then_some(()).ok_or(format!("{topic:?}"))
        })
        .await;
    }

    scene.kill(victim);
    let left = told(&scene, witness, &format!("{victim} left the ISR")).await;
    assert_eq!(left.what, format!("broker {victim} left the ISR of 12 partitions of 3 topics"));
    assert!(left.cause.as_ref().is_some_and(|cause| cause.starts_with(&format!("broker {victim} "))));
    let fenced = told(&scene, witness, &format!("fenced broker {victim}")).await;
    assert_eq!((&fenced.cause, fenced.at_ms, fenced.severity.as_str()), (&left.cause, left.at_ms, "warning"));
    assert!(scene.controllers().iter().any(|id| scene.log(*id).contains(&left.what)));
    assert!(!scene.log(witness).contains(&left.what));

    scene.kill(active);
    let successor = scene.active_controller().await;
    let elected = told(&scene, witness, &format!("controller {successor} became the active controller")).await;
    assert_eq!(elected.cause, Some(format!("controller {active} lost contact with a majority")));
    scene.kill(successor);
    let survivor = scene.controllers().into_iter().find(|id| ![active, successor].contains(id)).unwrap();
    let lost = told(&scene, witness, &format!("controller {survivor} is in no majority")).await;

    let merged: EventPage = serde_json::from_str(&events_command(&scene, witness, "--since 1h --json")).unwrap();
    for event in [&left, &elected, &lost] {
        assert_eq!(merged.events.iter().filter(|it| it.what == event.what).count(), 1, "{merged:#?}");
    }
    let mut dead = [victim, active, successor].map(|id| Some(id.0));
    dead.sort();
    assert_eq!(Vec::from_iter(merged.unreachable.iter().map(|gap| gap.node_id)), dead);
    let text = events_command(&scene, witness, &format!("--topic {TOPIC} --partition 3 --kind isr --severity warning"));
    assert!(text.contains(&format!("broker {victim} left the ISR of partition {TOPIC}-3: broker {victim} ")), "{text}");

    let before = [page(&scene, witness, true).await.unwrap(), page(&scene, survivor, true).await.unwrap()];
    let file = |id| std::fs::read(scene.node(id).data_dir.join("timeline")).unwrap();
    until("the last events are written", async || {
        let is_written = |(id, page): (NodeId, &EventPage)| {
            page.events.iter().all(|event| String::from_utf8_lossy(&file(id)).contains(&event.what))
        };
        [witness, survivor].into_iter().zip(&before).all(is_written).then_some(()).ok_or(())
    })
    .await;
    scene.kill_all();
    for (id, before) in [witness, survivor].into_iter().zip(before) {
        scene.start(id).unwrap();
        let after = until("it answers", async || page(&scene, id, true).await).await;
        assert!(
            before.events.len() > 5 && before.events.iter().all(|event| after.events.contains(event)),
            "{after:#?}"
        );
    }
}

#[tokio::test]
async fn a_healthy_node_warns_of_nothing_and_can_log_in_json() {
    let scene = Scene::stopped(Shape::Combined { nodes: 1 }, &[]);
    let (node, log) = (&scene.nodes()[0], tempfile::NamedTempFile::new().unwrap());
    let mut command = Command::new(env!("CARGO_BIN_EXE_highwater"));
    command.args(["server", "--config"]).arg(&node.config_file).stderr(log.reopen().unwrap());
    command.env("HIGHWATER_LOG_FORMAT", "json").env_remove("HIGHWATER_LOG");
    let _child = Child::spawn(command).unwrap();
    until("it is ready", async || scene.admin().ready(deadline()).await).await;
    scene.create_topic(TOPIC, 1, deadline()).await.unwrap();

    let text = std::fs::read_to_string(&log).unwrap();
    let entries = Vec::from_iter(text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert!(entries.iter().all(|entry| entry["level"] == "INFO" && entry["timestamp"].is_string()), "{text}");
    assert!(
        entries.iter().any(|entry| entry["message"].as_str().unwrap().starts_with("created topic story")),
        "{text}"
    );
}
