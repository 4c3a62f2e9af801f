//! Which cluster a broker belongs to, and how clients find it.

use std::fs;

use highwater_client::{Acks, Cluster, Outcome};
use highwater_common::Address;
use highwater_drill::launcher::Shape;
use highwater_net::Bound;

use crate::scene::{PATIENCE, Scene, TOPIC, deadline, until};

#[tokio::test]
async fn a_reformatted_controller_cannot_pass_for_the_old_cluster() {
    let scene = Scene::new(Shape::Split { controllers: 1, brokers: 1 }, 1, &[]).await;
    let (controller, broker) = (scene.controllers()[0], scene.brokers()[0]);
    scene.send(broker, Acks::All, "kept", PATIENCE).await;
    scene.kill(controller);
    fs::remove_dir_all(&scene.node(controller).data_dir).unwrap();
    scene.format(controller).unwrap();
    scene.start(controller).unwrap();
    scene.wait_ready(controller).await.unwrap();
    assert!(matches!(scene.send(broker, Acks::All, "still served", PATIENCE).await, Outcome::Acknowledged(_)));

    let stored = scene.stored(broker, 0);
    scene.terminate(broker).await.unwrap();
    scene.start(broker).unwrap();
    let (_, status) = until("the broker gives up", async || scene.exited().pop().ok_or(())).await;
    assert_eq!(status.code(), Some(1));
    assert!(scene.log(broker).contains("the controllers are not this node's"));
    assert_eq!(scene.stored(broker, 0), stored);
}

#[tokio::test]
async fn a_folder_that_the_metadata_cannot_explain_is_set_aside_and_reported() {
    let (ours, theirs) = (
        Scene::new(Shape::Combined { nodes: 1 }, 1, &[]).await,
        Scene::new(Shape::Combined { nodes: 1 }, 1, &[]).await,
    );
    let node = ours.brokers()[0];
    theirs.send(node, Acks::All, "from another cluster", PATIENCE).await;
    let foreign = theirs.stored(node, 0);
    ours.stop().await.unwrap();
    theirs.stop().await.unwrap();
    let folder = format!("{TOPIC}-0");
    fs::rename(theirs.node(node).data_dir.join(&folder), ours.node(node).data_dir.join(&folder)).unwrap();

    ours.start(node).unwrap();
    ours.settle().await;
    assert_eq!(ours.readable(node).await, [""; 0]);
    let log = ours.log(node);
    let (_, aside) = log.lines().find_map(|line| line.split_once("its folder is now ")).expect("it is reported");
    assert_eq!(fs::read(format!("{aside}/00000000000000000000.log")).unwrap(), foreign);
}

#[tokio::test]
async fn a_client_is_told_the_advertised_addresses_of_the_listener_it_came_through() {
    let scene = Scene::stopped(Shape::Split { controllers: 1, brokers: 1 }, &[]);
    let broker = scene.node(scene.brokers()[0]);
    let inside = broker.broker.clone().unwrap();
    let reserved = Bound::new(&Address { port: 0, ..inside.clone() }).unwrap();
    let outside = Address { port: reserved.port(), ..inside.clone() };
    let advertised = Address { host: "localhost".into(), ..outside.clone() };
    let lines = format!(
        "listeners=INSIDE://{inside},outside://{outside}\n\
         advertised.listeners=INSIDE://{inside},OUTSIDE://{advertised}\n\
         listener.security.protocol.map=CONTROLLER:PLAINTEXT,INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT\n\
         inter.broker.listener.name=INSIDE\n"
    );
    let file = fs::read_to_string(&broker.config_file).unwrap();
    let others = file.lines().filter(|line| !lines.lines().any(|new| new.split('=').next() == line.split('=').next()));
    fs::write(&broker.config_file, others.chain(lines.lines()).collect::<Vec<_>>().join("\n")).unwrap();
    scene.start_all().unwrap();
    scene.wait_all_ready().await.unwrap();

    for (dialled, told) in [(&inside, &inside), (&outside, &advertised)] {
        let metadata = Cluster::new([dialled.clone()], "story").metadata(None, deadline()).await.unwrap();
        assert_eq!(metadata.brokers[0].address, *told);
    }
}
