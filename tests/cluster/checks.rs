//! `cluster health`, `can-stop`, `elect` and `verify`, and the runbooks of `docs/recovery.md` that are made of them.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Duration;

use highwater_client::{Acks, Commits, Outcome};
use highwater_common::{NodeId, Offset};
use highwater_drill::launcher::Shape;
use highwater_wire::batch;
use serde_json::{Value, json};
use tempfile::tempdir;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::runbook;
use crate::scene::{COMBINED, PATIENCE, SPLIT, Scene, TOPIC, deadline, until};

const ONE_CONTROLLER: Shape = Shape::Split { controllers: 1, brokers: 3 };
const FEW_OFFSETS: (&str, &str) = ("offsets.topic.num.partitions", "3");

struct Ended {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Ended {
    #[track_caller]
    fn says(self, code: i32, words: &[&str]) -> Self {
        let printed = format!("{}{}", self.stdout, self.stderr);
        assert_eq!(self.code, Some(code), "{printed}");
        assert!(words.iter().all(|word| printed.contains(word)), "{words:?} in {printed}");
        self
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

fn admins(scene: &Scene, nodes: impl IntoIterator<Item = NodeId>) -> String {
    Vec::from_iter(nodes.into_iter().map(|id| scene.node(id).admin.to_string())).join(",")
}

/// Starts a command that asks one node.
fn start(scene: &Scene, witness: NodeId, line: &str) -> JoinHandle<Ended> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_highwater"));
    command.args(line.split_whitespace()).args(["--admin", &admins(scene, [witness])]).stdin(Stdio::null());
    spawn_blocking(move || {
        let output = command.output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ended { code: output.status.code(), stdout, stderr }
    })
}

async fn run(scene: &Scene, witness: NodeId, line: &str) -> Ended {
    start(scene, witness, line).await.unwrap()
}

/// Runs a runbook about `node` and the first partition, as the supervisor that it calls.
async fn follow(scene: &Scene, heading: &'static str, node: NodeId) -> String {
    let desk = tempdir().unwrap();
    let (service, request) = (desk.path().join("service"), desk.path().join("service.request"));
    fs::write(&service, "echo $1 $2 >$0.new; mv $0.new $0.request; while [ -e $0.request ]; do sleep 0.02; done")
        .unwrap();
    let all = || scene.nodes().iter().map(|node| node.id);
    let variables = [
        ("ADMIN", admins(scene, all())),
        ("SERVICE", format!("sh {}", service.display())),
        ("NODE", node.to_string()),
        ("NODES", Vec::from_iter(all().map(|id| id.to_string())).join(" ")),
        ("CONFIG", scene.node(node).config_file.display().to_string()),
        ("DATA", scene.node(node).data_dir.display().to_string()),
        ("CLUSTER_ID", scene.id().to_string()),
        ("TOPIC", TOPIC.into()),
        ("PARTITION", "0".into()),
    ];
    let script = spawn_blocking(move || {
        runbook::run("recovery.md", heading, &variables.each_ref().map(|(name, value)| (*name, value.as_str())))
    });
    while !script.is_finished() {
        if let Some((verb, id)) = fs::read_to_string(&request).unwrap_or_default().split_once(' ') {
            let id = NodeId(id.trim().parse().unwrap());
            match verb {
                "stop" => scene.terminate(id).await.unwrap(),
                _ => scene.start(id).unwrap(),
            }
            fs::remove_file(&request).unwrap();
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    script.await.unwrap()
}

async fn commit_records(scene: &Scene, through: NodeId, values: &[&str]) {
    for value in values {
        let outcome = scene.send(through, Acks::All, value, PATIENCE).await;
        assert!(matches!(outcome, Outcome::Acknowledged { .. }), "{outcome:?}");
    }
}

#[tokio::test]
async fn the_data_plane_is_judged_by_asking_the_brokers_while_the_quorum_fails() {
    let scene = Scene::new(SPLIT, 3, &[FEW_OFFSETS]).await;
    let ([first, second, third], leader) = ([1, 2, 3].map(NodeId), scene.settle().await);
    let follower = scene.besides(leader)[0];
    let healthy = ["Control plane: healthy", "3 of 3 voters reachable; can lose 1 more", "Data plane: healthy"];
    run(&scene, third, "cluster health --wait --timeout 1m").await.says(0, &healthy);
    run(&scene, leader, "cluster can-stop 1 --wait").await.says(0, &["Node 1 can stop"]);
    run(&scene, leader, "cluster can-stop 9 --wait").await.says(1, &["no node 9"]);

    scene.kill(first);
    scene.active_controller().await;
    let (health, needed) =
        tokio::join!(run(&scene, leader, "cluster health"), run(&scene, third, "cluster can-stop 2"));
    health.says(1, &["Control plane: degraded", "can lose 0 more", "controller 1 does not answer", healthy[2]]);
    needed.says(1, &["1 of 3 voters alive and caught up, and needs 2"]);

    scene.kill(second);
    let can_stop = format!("cluster can-stop {follower}");
    let (health, needed) = tokio::join!(run(&scene, leader, "cluster health"), run(&scene, third, &can_stop));
    health.says(1, &["Control plane: down", "controller 2 does not answer", healthy[2]]);
    needed.says(1, &["no ISR can change without the quorum: story-0, story-1, story-2"]);

    scene.kill(follower);
    let (text, json) = tokio::join!(run(&scene, leader, "cluster health"), run(&scene, third, "cluster health --json"));
    let (offline, stalled) = (format!("leader {follower} does not serve"), format!("until broker {follower} leaves"));
    text.says(1, &["Data plane: down", "not fenced yet", &offline, &stalled]);
    let counts = json!({"total": 9, "offline": 3, "under_replicated": 9, "under_min_isr": 0});
    assert_eq!(json.says(1, &[]).json()["data_plane"]["partitions"], counts);

    let waiting = start(&scene, leader, "cluster health --wait --timeout 1m");
    scene.start_all().unwrap();
    waiting.await.unwrap().says(0, &healthy);
}

#[tokio::test]
async fn a_broker_can_stop_only_while_every_partition_can_spare_it() {
    let scene = Scene::new(ONE_CONTROLLER, 1, &[]).await;
    let [controller, a, b, c] = [1, 2, 3, 4].map(NodeId);
    let run = async |line: &str| run(&scene, controller, line).await;
    run("cluster can-stop 1 --wait --timeout 1h").await.says(1, &["a quorum of 1 can never spare a voter"]);
    run("cluster can-stop 2 --wait").await.says(0, &["Node 2 can stop"]);

    scene.kill(c);
    scene.partition_until(controller, "the ISR has shrunk", |it| it.isr.len() == 2).await;
    let degraded =
        ["Control plane: healthy", "Data plane: degraded", "broker 4 is fenced", "under-replicated: story-0"];
    run("cluster health").await.says(1, &degraded);
    let below = "would have 1 in sync, below the min ISR of 2: story-0";
    run("cluster can-stop 2 --wait --timeout 2s").await.says(1, &["Waiting: ", "cannot stop now", below]);

    scene.kill(b);
    scene.partition_until(controller, "the ISR has shrunk again", |it| it.isr.len() == 1).await;
    run("cluster health").await.says(1, &["Data plane: down", "under min ISR, so nothing commits: story-0"]);
    run("cluster can-stop 2").await.says(1, &["would go offline: story-0"]);

    let waiting = start(&scene, controller, &format!("cluster can-stop {a} --wait --timeout 1m"));
    scene.start_all().unwrap();
    waiting.await.unwrap().says(0, &["Node 2 can stop"]);

    run("topic create lone --partitions 3 --replication-factor 1").await.says(0, &[]);
    run("topic create strict --config min.insync.replicas=3").await.says(0, &[]);
    let never = ["waiting will not help", "its one replica: lone-", "as min ISR is all 3: strict-0"];
    run("cluster can-stop 2 --wait --timeout 1h").await.says(1, &never);
}

#[tokio::test]
async fn a_rolling_restart_loses_nothing_and_ends_with_the_preferred_leaders() {
    let scene = Scene::new(COMBINED, 3, &[]).await;
    let load = scene.load().await;
    let printed = follow(&scene, "Restart every node", NodeId(1)).await;
    assert!(printed.contains("elected"), "{printed}");
    run(&scene, NodeId(3), "cluster elect preferred --topic story").await.says(0, &["No partition needs an election"]);
    run(&scene, NodeId(3), "cluster elect preferred --topic story --partition 3").await.says(1, &["no partition 3"]);
    scene.assert_intact(&load.stop().await).await;
}

#[tokio::test]
async fn verify_raises_no_alarm_under_load_and_a_broker_without_its_disk_is_replaced() {
    let scene = Scene::new(ONE_CONTROLLER, 3, &[]).await;
    let (load, [controller, witness, lost]) = (scene.load().await, [1, 2, 4].map(NodeId));
    for round in 0..4 {
        let creating = start(&scene, witness, &format!("topic create other{round} --partitions 4"));
        let asked = [controller, witness][round % 2];
        let report = run(&scene, asked, "cluster verify --json").await.says(0, &[]).json();
        assert!(report["log_bytes"].as_u64() > Some(0) && report["next"].is_null());
        creating.await.unwrap().says(0, &[]);
    }

    scene.kill(lost);
    fs::remove_dir_all(&scene.node(lost).data_dir).unwrap();
    run(&scene, witness, "cluster verify").await.says(0, &["part that could be compared", "Could not ask node 4"]);
    run(&scene, witness, "cluster verify --topic missing").await.says(1, &["no topic"]);
    let printed = follow(&scene, "Replace a broker whose disk was lost", lost).await;
    assert!(printed.contains("No disagreement."), "{printed}");
    scene.assert_intact(&load.stop().await).await;
}

#[tokio::test]
async fn verify_finds_each_planted_fault_and_a_damaged_replica_is_replaced() {
    // The scrub would repair the damage before `verify` saw it.
    let scene = Scene::new(ONE_CONTROLLER, 1, &[FEW_OFFSETS, ("log.scrub.bytes.per.second", "0")]).await;
    let leader = scene.settle().await;
    let follower = scene.besides(leader)[0];
    commit_records(&scene, leader, &["a", "b", "c", "d", "e", "f", "g"]).await;
    let commit = async |offset| {
        let commits = Commits::from([((TOPIC.to_owned(), 0), Offset(offset))]);
        scene.client_of(leader).commit("readers", &commits, deadline()).await.unwrap();
    };
    // Flips a bit in the follower's value at an offset, and gives what `verify` then finds.
    let flip = async |offset: usize, mends_crc: bool| {
        scene.terminate(follower).await.unwrap();
        let (path, mut bytes) = (scene.segments(follower, 0).remove(0), scene.stored(follower, 0));
        let position: usize = batch::batches(&bytes).take(offset).map(|batch| batch.unwrap().bytes.len()).sum();
        let size = batch::batches(&bytes[position..]).next().unwrap().unwrap().bytes.len();
        let (head, records) = bytes[position..][..size].split_at_mut(batch::HEADER_BYTES);
        records[6] ^= 1;
        if mends_crc {
            let mut header = batch::BatchHeader::parse(head).unwrap();
            header.seal(records);
            head.copy_from_slice(&header.to_bytes());
        }
        fs::write(path, bytes).unwrap();
        scene.start(follower).unwrap();
        scene.settle().await;
        let report = run(&scene, leader, "cluster verify --json").await.says(1, &["disagree"]).json();
        let brief = |it: &Value| json!([it["kind"], it["node_ids"][0], it["topic"], it["offset"]]);
        Vec::from_iter(report["disagreements"].as_array().unwrap().iter().map(brief))
    };

    // A batch that is sound in itself shows only beside another replica's.
    commit(7).await;
    assert_eq!(flip(5, true).await, [json!(["log", follower.0, TOPIC, 5])]);
    commit(8).await;
    let found = flip(3, false).await;
    assert_eq!(found, [json!(["commit", leader.0, TOPIC, 8]), json!(["damage", follower.0, TOPIC, 3])]);
    commit(7).await;
    // The broker may have repaired the damage by now, and then the other fault comes first.
    run(&scene, follower, "cluster verify").await.says(1, &["1 disagreement", "1 group", "story-0: ", "offset "]);

    let admin = scene.admin_of(leader);
    let resumed = admin.verify(Some(TOPIC), Some("story:0:4"), deadline()).await.unwrap();
    assert_eq!(Vec::from_iter(resumed.disagreements.iter().map(|it| it.offset)), [Some(5)]);

    let printed = follow(&scene, "Replace a damaged replica", follower).await;
    assert!(printed.contains("No disagreement.") && printed.contains("has set aside"), "{printed}");
    scene.assert_replicas_identical().await;
}

#[tokio::test]
async fn an_unclean_election_shows_the_loss_and_needs_consent() {
    let scene = Scene::new(ONE_CONTROLLER, 1, &[]).await;
    let [controller, a, b, stale] = [1, 2, 3, 4].map(NodeId);
    let run = async |line: &str| run(&scene, controller, line).await;
    commit_records(&scene, a, &["kept"]).await;
    run("cluster elect unclean").await.says(0, &["No partition needs an election"]);
    scene.terminate(stale).await.unwrap();
    commit_records(&scene, a, &["lost"]).await;
    [a, b].into_iter().for_each(|broker| scene.kill(broker));
    scene.partition_until(controller, "it is offline", |it| it.leader_id.is_none()).await;
    run("cluster health").await.says(1, &["Control plane: healthy", "Data plane: down", "no broker is serving"]);

    scene.start(stale).unwrap();
    scene.wait_ready(stale).await.unwrap();
    run("cluster health").await.says(1, &["Data plane: down", "offline, waiting for any one of brokers"]);
    run("cluster elect preferred --topic story").await.says(1, &["is not in the ISR", "1 election failed"]);
    run("cluster elect unclean --topic story").await.says(1, &["4:1", "offsets from 1 on", "nothing was elected"]);
    run("topic describe story").await.says(0, &["has no leader"]);

    follow(&scene, "Bring back a partition whose last replicas are gone", stale).await;
    scene.start_all().unwrap();
    run("cluster health --wait --timeout 1m").await.says(0, &["1 unclean election so far"]);
    run("cluster verify").await.says(0, &["No disagreement."]);
    until("only the kept record is left", async || {
        let readable = scene.readable(stale).await;
        if readable == ["kept"] { Ok(()) } else { Err(readable) }
    })
    .await;
}
