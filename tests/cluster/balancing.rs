//! Plans on real processes, under load, as an operator starts them.

use std::cell::Cell;
use std::fs;
use std::process::Output;

use highwater_admin::balance::{Departure, PlanProgress, PlanState};
use highwater_client::{NewTopic, ProducerOptions};
use highwater_common::{NodeId, Timestamp};
use highwater_drill::launcher::Shape;
use highwater_drill::ledger::{Load, LoadOptions};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::scene::{PATIENCE, Scene, deadline, until};

const SETTINGS: &[(&str, &str)] =
    &[("offsets.topic.num.partitions", "1"), ("load.window.ms", "1500"), ("balance.cool.down.ms", "0")];
/// The brokers are 2, 3 and 4.
const ONE_CONTROLLER: Shape = Shape::Split { controllers: 1, brokers: 3 };

/// Runs a command, which must exit with `code`. Gives its standard output, and then its standard error.
async fn run(scene: &Scene, line: &str, code: i32) -> (String, String) {
    let admin = Vec::from_iter(scene.nodes().iter().map(|node| node.admin.to_string())).join(",");
    let mut command = Command::new(env!("CARGO_BIN_EXE_highwater"));
    command.args(line.split_whitespace()).args(["--timeout", "60s", "--admin", &admin]).kill_on_drop(true);
    let ended = tokio::time::timeout(2 * PATIENCE, command.output()).await.expect("the command ends");
    let Output { status, stdout, stderr } = ended.unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    println!("$ highwater {line}\n{stderr}{stdout}");
    assert_eq!(status.code(), Some(code));
    (stdout, stderr)
}

async fn json_of(scene: &Scene, line: &str) -> Value {
    serde_json::from_str(&run(scene, &format!("{line} --json"), 0).await.0).unwrap()
}

async fn start(shape: Shape, nodes: i32) -> Scene {
    let scene = Scene::stopped(shape, SETTINGS);
    (1..=nodes).for_each(|node| scene.start(NodeId(node)).unwrap());
    for node in 1..=nodes {
        scene.wait_ready(NodeId(node)).await.unwrap();
    }
    // A plan refuses to move a partition that is being given its replicas.
    for name in ["__consumer_offsets", "__transaction_state"] {
        until("the internal topic has grown", async || {
            let topic = scene.admin().topic(name, deadline()).await.map_err(|it| it.to_string())?;
            if topic.partitions[0].isr.len() == 3 { Ok(()) } else { Err(format!("{topic:?}")) }
        })
        .await;
    }
    scene
}

async fn create(scene: &Scene, name: &str, assignments: impl IntoIterator<Item = Vec<i32>>) {
    let assignments = assignments.into_iter().map(|ids| ids.into_iter().map(NodeId).collect()).collect();
    // A test's disk has no room for a week of its load.
    let configs = vec![("retention.ms".into(), "600000".into())];
    let topic = NewTopic { name: name.into(), partitions: None, replication_factor: None, assignments, configs };
    scene.client().create_topic(&topic, deadline()).await.unwrap();
}

async fn load(scene: &Scene, topic: &str, kilobytes_per_second: u32) -> Load {
    let producer = ProducerOptions { delivery_timeout: PATIENCE, ..Default::default() };
    let options =
        LoadOptions { records_per_second: kilobytes_per_second, record_bytes: 1000, max_records: 200_000, producer };
    let load = Load::start(scene.bootstrap(), topic, options).await.unwrap();
    assert!(load.makes_progress(PATIENCE).await);
    load
}

async fn assert_nothing_lost(scene: &Scene, load: Load) {
    assert!(load.makes_progress(PATIENCE).await);
    let findings = load.stop().await.verify(scene.bootstrap(), deadline()).await.unwrap();
    assert!(findings.passed(), "{findings}");
}

async fn plan_until(scene: &Scene, what: &str, holds: impl Fn(&PlanProgress) -> bool) -> PlanProgress {
    until(what, async || match scene.admin().plan_progress(deadline()).await {
        Ok(Some(plan)) if holds(&plan) => Ok(plan),
        other => Err(other),
    })
    .await
}

/// Waits until the partitions of `topic` are all measured to be written alike.
async fn until_measured(scene: &Scene, topic: &str) {
    until("the load is measured", async || {
        let snapshot = scene.admin().load_snapshot(deadline()).await.map_err(|error| error.to_string())?;
        let rates = snapshot.partitions.iter().filter(|it| it.topic == topic).map(|it| it.produce_bytes_per_sec);
        let (least, most) = (rates.clone().min().unwrap_or(0), rates.max().unwrap_or(0));
        let is_calm = snapshot.brokers.iter().all(|it| it.busy.max(it.disk_busy) < 0.7);
        if least > 15_000 && most < least + least / 10 && is_calm { Ok(()) } else { Err(format!("{snapshot:?}")) }
    })
    .await;
}

#[tokio::test]
async fn skewed_traffic_is_evened_out_by_apply_and_then_by_automatic_mode() {
    let scene = start(ONE_CONTROLLER, 4).await;
    create(&scene, "hot", vec![vec![2, 3, 4]; 3]).await;
    create(&scene, "cold", (0..6).map(|index| if index < 3 { vec![3, 4, 2] } else { vec![4, 2, 3] })).await;
    let load = load(&scene, "hot", 150).await;
    until_measured(&scene, "hot").await;

    let (status, _) = run(&scene, "balance status", 0).await;
    assert!(["not balanced", "HOTTEST", "hot-2", "would change no leader"].iter().all(|it| status.contains(it)));
    let (snapshot, saved) = (tempfile::NamedTempFile::new().unwrap(), tempfile::NamedTempFile::new().unwrap());
    fs::write(&snapshot, run(&scene, "balance snapshot", 0).await.0).unwrap();
    let plan = json_of(&scene, &format!("balance plan --leaders-only --snapshot {}", snapshot.path().display())).await;
    assert_eq!((&plan["version"], &plan["leader_moves"], &plan["bytes_to_copy"]), (&json!(1), &json!(2), &json!(0)));
    fs::write(&saved, plan.to_string()).unwrap();
    let apply = format!("balance apply --plan {}", saved.path().display());
    let (applied, _) = run(&scene, &apply, 0).await;
    assert!(["2 of 2 moves done", "PREDICTED", "MEASURED", "PRODUCE P99"].iter().all(|it| applied.contains(it)));
    let is_even = |plan: &PlanProgress| {
        let ratios = || plan.brokers.iter().map(|it| it.measured.outbound_ratio.unwrap_or(0.0));
        plan.settled && ratios().all(|ratio| (0.85..=1.15).contains(&ratio))
    };
    let first = plan_until(&scene, "the brokers measure even outbound load", is_even).await;
    assert!(first.before.produce_p99_micros.is_some() && first.window_ms == 1500);

    let back = Vec::from_iter((0..3).map(|index| json!({"topic": "hot", "partition": index, "replicas": [2, 4, 3]})));
    let kafkas = tempfile::NamedTempFile::new().unwrap();
    fs::write(&kafkas, json!({"version": 1, "partitions": back}).to_string()).unwrap();
    run(&scene, &format!("balance apply --no-measure --plan {}", kafkas.path().display()), 0).await;
    assert!(run(&scene, &apply, 1).await.1.contains("the plan is stale"));
    assert_eq!(json_of(&scene, "balance automatic leaders").await["mode"], "leaders");
    plan_until(&scene, "the controller has evened it out", |plan| plan.purpose == "automatic" && is_even(plan)).await;
    until("automatic mode only watches", async || {
        let automatic = scene.admin().balance(deadline()).await.map(|status| status.automatic.state);
        if automatic.as_ref().is_ok_and(|state| state.starts_with("it watches")) { Ok(()) } else { Err(automatic) }
    })
    .await;
    assert_nothing_lost(&scene, load).await;
}

#[tokio::test]
async fn a_new_broker_is_filled_across_the_loss_of_the_controller_and_another_is_decommissioned() {
    let scene = start(Shape::Split { controllers: 3, brokers: 4 }, 6).await;
    let (old, new) = (NodeId(4), NodeId(7));
    create(&scene, "t", (0..8).map(|index| Vec::from_iter((0..3).map(|nth| 4 + (index + nth) % 3)))).await;
    let load = load(&scene, "t", 160).await;
    let refused = run(&scene, "cluster decommission 4", 1).await.1;
    assert!(refused.contains("needs 3 replicas, and there would be 2 brokers"));
    scene.start(new).unwrap();
    scene.wait_ready(new).await.unwrap();
    until_measured(&scene, "t").await;

    run(&scene, "balance plan", 0).await;
    let active = scene.active_controller().await;
    let started = json_of(&scene, "balance apply --detach --concurrency 1 --throttle 2MB").await;
    scene.kill(active);
    let killed = Timestamp::now();
    let most_running = Cell::new(0);
    let filled = plan_until(&scene, "the plan has ended", |plan| {
        most_running.set(most_running.get().max(plan.counts.running));
        plan.state != PlanState::Running
    })
    .await;
    assert_eq!(
        (filled.state, filled.counts.skipped, &json!(filled.id)),
        (PlanState::Finished, 0, &started["plan"]["id"])
    );
    assert!(filled.ended_at_ms.unwrap() > killed.0 && most_running.get() <= 1);
    let held = scene.admin().decommissioning(new, deadline()).await.unwrap().replicas;
    assert!((5..=7).contains(&held), "a quarter of 24 is not {held}");

    until_measured(&scene, "t").await;
    assert!(run(&scene, "cluster decommission 4", 0).await.0.contains("Broker 4 is empty, and it is safe to stop it"));
    scene.terminate(old).await.unwrap();
    assert_nothing_lost(&scene, load).await;
    until("the broker is unregistered", async || {
        let state = scene.admin().decommissioning(old, deadline()).await.map(|it| it.state);
        if state == Ok(Departure::Gone) { Ok(()) } else { Err(state) }
    })
    .await;
    run(&scene, "cluster verify", 0).await;
}

#[tokio::test]
async fn a_move_that_is_slower_than_its_producer_says_so_and_can_be_cancelled() {
    let scene = start(ONE_CONTROLLER, 4).await;
    create(&scene, "t", [vec![2]]).await;
    let load = load(&scene, "t", 200).await;
    until("there is more than a fetch to copy", async || if load.acknowledged() > 300 { Ok(()) } else { Err(()) })
        .await;
    let replicas =
        async || scene.admin_of(NodeId(1)).topic("t", deadline()).await.unwrap().partitions[0].replicas.len();
    let alter = async |flags: &str| {
        until("no broker is saturated", async || {
            let brokers = scene.admin().balance(deadline()).await.unwrap().survey.brokers;
            if brokers.iter().all(|it| it.busy.max(it.disk_busy) < 0.7) { Ok(()) } else { Err(brokers) }
        })
        .await;
        run(&scene, &format!("topic alter t --yes --growth-days 0 --replication-factor {flags}"), 0).await.0
    };

    assert!(alter("2 --throttle 20kB --validate-only").await.contains("would never catch up"));
    alter("2 --throttle 20kB --detach").await;
    let is_losing = |plan: &PlanProgress| plan.counts.not_gaining == 1 && plan.seconds_left.is_none();
    plan_until(&scene, "the move is not gaining", is_losing).await;
    assert!(run(&scene, "balance status", 0).await.0.contains("not gaining: broker"));
    assert!(run(&scene, "balance apply", 1).await.1.contains("another plan is running"));
    assert_eq!(replicas().await, 2);

    assert!(run(&scene, "balance cancel", 0).await.0.contains("was cancelled"));
    assert!(run(&scene, "balance cancel", 1).await.1.contains("no plan is running"));
    assert_eq!(replicas().await, 1);
    for factor in [3, 2] {
        alter(&format!("{factor} --throttle none")).await;
        assert_eq!(replicas().await, factor);
    }
    assert_nothing_lost(&scene, load).await;
}
