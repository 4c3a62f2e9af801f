//! A broker stays within its means, whatever well-formed work it is given.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Instant;

use highwater_client::{Consumer, ConsumerOptions, Message, Producer, ProducerOptions};
use highwater_common::Offset;
use highwater_drill::launcher::{LocalCluster, Plan, Shape};
use tempfile::TempDir;

use crate::scene::{PATIENCE, TOPIC, deadline};

#[tokio::test]
async fn more_partitions_than_open_files_are_written_replicated_and_read_in_one_fetch() {
    const PARTITIONS: i32 = 600;
    let folder = TempDir::new().unwrap();
    let limited = folder.path().join("limited");
    // Written by a child, since a file that this process has open for writing cannot be run.
    let script = format!("#!/bin/sh\nulimit -n 256\nexec '{}' \"$@\"\n", env!("CARGO_BIN_EXE_highwater"));
    let mut write = std::process::Command::new("sh");
    assert!(write.args(["-c", "printf %s \"$1\" > \"$2\"", "sh", &script]).arg(&limited).status().unwrap().success());
    fs::set_permissions(&limited, fs::Permissions::from_mode(0o755)).unwrap();
    let plan = Plan::new(limited, folder.path().join("cluster"), Shape::Split { controllers: 1, brokers: 2 });
    let cluster = LocalCluster::launch(plan.with("num.partitions", PARTITIONS)).await.unwrap();

    let client = highwater_client::Cluster::new(cluster.bootstrap(), "story");
    let options = ProducerOptions { create_topic: true, delivery_timeout: PATIENCE, ..Default::default() };
    let producer = Producer::open(&client, TOPIC, options).await.unwrap();
    for partition in 0..PARTITIONS {
        let message = Message { partition: Some(partition), value: Some(b"record"), ..Default::default() };
        drop(producer.send(message).await.unwrap());
    }
    assert_eq!(producer.flush().await.acknowledged, PARTITIONS as u64);

    let mut consumer = Consumer::open(&client, TOPIC, ConsumerOptions::default()).await.unwrap();
    (0..PARTITIONS).for_each(|partition| consumer.assign(partition, Offset(0)).unwrap());
    let (mut read, deadline) = (0, deadline());
    while read < PARTITIONS as usize && Instant::now() < deadline {
        read += consumer.poll(deadline).await.unwrap().len();
    }
    assert_eq!((read, cluster.exited()), (PARTITIONS as usize, vec![]));
}
