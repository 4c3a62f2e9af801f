//! A controlled shutdown: gives this broker's partitions to others while it can still tell its clients where they went.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use highwater_common::control::Heartbeat;
use tokio::time::{sleep, timeout_at};
use tracing::warn;

use crate::node::Node;

/// How long followers are given to fetch the last records.
const DRAIN: Duration = Duration::from_millis(100);
/// How long the controller is given. It outlasts an election, and is what a stop takes while the quorum is down.
const HANDOVER: Duration = Duration::from_secs(3);
/// How long clients are then answered with the new leaders, which is quicker for them than a closed connection.
const LINGER: Duration = Duration::from_millis(50);

/// Takes no more records, and waits until those taken are committed. So the handover leaves no write in doubt, and
/// loses none that was acknowledged with `acks=1`.
pub async fn drain(node: &Node) {
    node.draining.store(true, Ordering::SeqCst);
    let (deadline, mut waiting) = (Instant::now() + DRAIN, node.all_hosted());
    loop {
        waiting.retain(|hosted| {
            hosted.look(|it| it.replica.admit_write(true).is_ok() && it.replica.high_watermark() < it.log.end())
        });
        if waiting.is_empty() || Instant::now() >= deadline {
            return;
        }
        sleep(Duration::from_millis(1)).await;
    }
}

/// Has the controller fence this broker. Its heartbeats must have ended, or the next would unfence it again.
pub async fn hand_over(node: &Node) {
    let Some(epoch) = *node.acting_as.lock() else { return };
    let deadline = Instant::now() + HANDOVER;
    let farewell = Heartbeat { broker: node.id, epoch, serving: false, logs: Vec::new(), offline: Vec::new() };
    if let Err(error) = node.controller.lane().call(&farewell, deadline).await {
        return warn!("stopping without handing over the partitions: {error}");
    }
    let mut applied = node.applied.subscribe();
    while node.image.read().is_unfenced(node.id) && timeout_at(deadline.into(), applied.changed()).await.is_ok() {}
    if node.image.read().brokers().any(|broker| !broker.fenced) {
        sleep(LINGER).await;
    }
}
