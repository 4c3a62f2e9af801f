//! The voters change, move and hand over under running brokers, by the commands that the docs print.

use std::fs;
use std::process::{Command, Output, Stdio};

use highwater_common::{Address, NodeId};
use highwater_drill::launcher::Shape;
use highwater_net::Bound;
use serde_json::Value;

use crate::runbook;
use crate::scene::{PATIENCE, SPLIT, Scene, TOPIC, deadline, until};

pub fn quorum(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_highwater")).arg("quorum").args(arguments).stdin(Stdio::null()).output().unwrap()
}

/// What a `quorum` command that must fail says.
pub fn refusal(arguments: &[&str]) -> String {
    let output = quorum(arguments);
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

/// Runs a section of the page for one node.
pub fn follow(scene: &Scene, heading: &str, id: NodeId, more: &[(&str, &str)]) -> String {
    let (node, brokers) = (scene.node(id), Vec::from_iter(scene.bootstrap().iter().map(Address::to_string)));
    let variables = [
        ("NODE", id.to_string()),
        ("ADDRESS", node.controller.as_ref().map(Address::to_string).unwrap_or_default()),
        ("CONFIG", node.config_file.display().to_string()),
        ("METADATA_DIR", node.data_dir.display().to_string()),
        ("CLUSTER_ID", scene.id().to_string()),
        ("BROKERS", brokers.join(",")),
    ];
    let variables = variables.iter().map(|(name, value)| (*name, value.as_str())).chain(more.iter().copied());
    runbook::run("quorum.md", heading, &Vec::from_iter(variables))
}

pub async fn says(scene: &Scene, id: NodeId, words: &str) {
    until(&format!("node {id} says {words:?}"), async || scene.log(id).contains(words).then_some(()).ok_or(())).await;
}

/// Starts a blank controller, and makes it a voter.
pub async fn add(scene: &Scene, id: NodeId) {
    scene.start(id).unwrap();
    until("it listens", async || highwater_net::dial(scene.node(id).controller.as_ref().unwrap(), PATIENCE).await)
        .await;
    assert!(follow(scene, "Add a voter", id, &[]).contains("is now a voter"));
}

pub fn wipe(scene: &Scene, id: NodeId) {
    scene.kill(id);
    fs::remove_dir_all(&scene.node(id).data_dir).unwrap();
}

fn voter_list<'a>(addresses: impl Iterator<Item = &'a Address>) -> String {
    Vec::from_iter((1..).zip(addresses).map(|(id, address)| format!("{id}@{address}"))).join(",")
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wiped_controller_is_replaced_under_load_and_a_stopping_one_hands_over() {
    let scene = Scene::new(SPLIT, 3, &[]).await;
    let (load, wiped) = (scene.load().await, scene.active_controller().await);
    wipe(&scene, wiped);
    follow(&scene, "A controller's disk is lost", wiped, &[]);
    add(&scene, wiped).await;

    // The two that are left need the new voter for their majority.
    let active = scene.active_controller().await;
    scene.terminate(active).await.unwrap();
    assert!(scene.log(active).contains("handed the leadership over"));
    scene.create_topic("after", 1, deadline()).await.unwrap();
    let (needed, admin) = (scene.active_controller().await.to_string(), scene.node(wiped).admin.to_string());
    assert!(refusal(&["remove", &needed, "--admin", &admin]).contains("no majority"));
    assert!(refusal(&["remove", "77", "--admin", &admin]).contains("is not a voter"));
    let ledger = load.stop().await;
    assert_eq!(ledger.first_error, None);
    scene.assert_intact(&ledger).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn running_brokers_follow_a_quorum_that_moves_wholly_to_new_nodes() {
    let scene = Scene::stopped(Shape::Split { controllers: 6, brokers: 2 }, &[]);
    let (controllers, brokers) = (scene.controllers(), scene.brokers());
    let (old, new) = controllers.split_at(3);
    let listed = voter_list(old.iter().filter_map(|id| scene.node(*id).controller.as_ref()));
    for id in old.iter().chain(&brokers) {
        follow(&scene, "Rename by the voter list", *id, &[("VOTERS", &listed)]);
        scene.start(*id).unwrap();
    }
    for id in &brokers {
        scene.wait_ready(*id).await.unwrap();
    }
    let topic = highwater_client::NewTopic {
        name: TOPIC.into(),
        partitions: Some(1),
        replication_factor: Some(2),
        assignments: Vec::new(),
        configs: Vec::new(),
    };
    scene.client().create_topic(&topic, deadline()).await.unwrap();
    let load = scene.load().await;
    for (old, new) in old.iter().zip(new) {
        add(&scene, *new).await;
        follow(&scene, "Remove a voter", *old, &[]);
        scene.kill(*old);
    }
    let topic = highwater_client::NewTopic { name: "after".into(), ..topic };
    scene.client().create_topic(&topic, deadline()).await.unwrap();
    let added = quorum(&["add", "4", "--json", "--admin", &scene.node(new[1]).admin.to_string()]);
    let added: Value = serde_json::from_slice(&added.stdout).unwrap();
    assert_eq!((&added["changed"], &added["voters"]), (&false.into(), &[4, 5, 6].into()));
    scene.assert_intact(&load.stop().await).await;

    new.iter().for_each(|id| scene.kill(*id));
    let described = scene.admin_of(brokers[0]).cluster(deadline()).await.unwrap();
    assert_eq!(Vec::from_iter(described.controllers.iter().map(|it| it.node_id)), [4, 5, 6]);
}

#[tokio::test(flavor = "multi_thread")]
async fn two_or_three_reformatted_controllers_cannot_pass_for_the_old_cluster() {
    let scene = Scene::new(SPLIT, 1, &[]).await;
    let ledger = scene.load().await.stop().await;
    let (controllers, broker) = (scene.controllers(), scene.brokers()[0]);
    let reformat = |ids: &[NodeId]| {
        ids.iter().for_each(|id| wipe(&scene, *id));
        ids.iter().for_each(|id| scene.format(*id).and_then(|()| scene.start(*id)).unwrap());
    };
    reformat(&controllers[1..]);
    for id in &controllers[1..] {
        says(&scene, *id, "waits to be added").await;
        assert!(scene.admin_of(*id).ready(deadline()).await.is_err());
    }

    reformat(&controllers[..1]);
    scene.wait_ready(controllers[0]).await.unwrap();
    let findings = ledger.verify(scene.bootstrap(), deadline()).await.unwrap();
    assert!(findings.passed(), "{findings}");
    let stored = scene.stored(broker, 0);
    scene.kill(broker);
    scene.start(broker).unwrap();
    says(&scene, broker, "cannot register: the controllers are not this node's").await;
    assert!(!stored.is_empty() && scene.stored(broker, 0) == stored);
    assert!(scene.admin_of(controllers[0]).cluster(deadline()).await.unwrap().brokers.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_quorum_whose_every_address_has_changed_is_found_by_the_voter_list_or_by_overrides() {
    let scene = Scene::new(SPLIT, 1, &[]).await;
    scene.kill_all();
    let ports = [(); 3].map(|()| Bound::new(&"127.0.0.1:0".parse().unwrap()).unwrap());
    let moved = ports.each_ref().map(|port| Address { host: "127.0.0.1".into(), port: port.port() });
    let mut overrides = Vec::new();
    for (id, new) in scene.controllers().into_iter().zip(&moved) {
        let (file, old) = (&scene.node(id).config_file, scene.node(id).controller.as_ref().unwrap());
        fs::write(file, fs::read_to_string(file).unwrap().replace(&format!("//{old}"), &format!("//{new}"))).unwrap();
        follow(&scene, "Rename by the voter list", id, &[("VOTERS", &voter_list(moved.iter()))]);
        overrides.push(format!("{old}={new}"));
    }
    for id in scene.brokers() {
        follow(&scene, "Rename by overrides", id, &[("OVERRIDES", &overrides.join(","))]);
    }
    scene.start_all().unwrap();
    scene.settle().await;
    scene.create_topic("after", 1, deadline()).await.unwrap();
}
