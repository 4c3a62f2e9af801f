//! Moves logs' starts as retention asks, and removes the segments that a start has passed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_common::{PartitionId, Timestamp};
use highwater_log::Fault;
use tokio::task::block_in_place;

use crate::hosted::{Chore, Hosted};
use crate::node::Node;
use crate::progress::politely;

const PAUSE_AFTER_FAULT: Duration = Duration::from_secs(1);

pub async fn enforce(node: Arc<Node>) {
    loop {
        tokio::select! {
            () = node.pause(Instant::now(), |live| live.retention_check_interval) => {}
            () = node.retention_due.notified() => {}
        }
        block_in_place(|| {
            let wall = Timestamp::now();
            // A follower has nothing to do here, and may hold its lock for the disk.
            let led = {
                let image = node.image.read();
                let leads = |&id: &PartitionId| image.partition(id).is_some_and(|it| it.leader == Some(node.id));
                Vec::from_iter(image.hosted_on(node.id).filter(leads))
            };
            for hosted in politely(led).filter_map(|id| node.hosted(id)) {
                hosted.change(|partition| partition.enforce_retention(wall));
            }
        });
    }
}

/// One of several workers. A trim waits for the device some ten times, so on a busy one, trims that take turns free less
/// than producers write.
pub async fn trim(node: Arc<Node>) {
    loop {
        let hosted = node.chores.next_turn(Chore::Trim).await;
        let trimmed = loop {
            let step = block_in_place(|| trim_once(&hosted));
            node.fetchers.restate(&hosted);
            // Here the task can be stopped.
            tokio::task::yield_now().await;
            if !matches!(step, Ok(true)) {
                break step;
            }
        };
        match trimmed {
            Ok(_) => hosted.end_turn(Chore::Trim),
            Err(fault) => {
                node.disk_failed(&fault);
                tokio::spawn(async move {
                    tokio::time::sleep(PAUSE_AFTER_FAULT).await;
                    hosted.end_turn(Chore::Trim);
                });
            }
        }
    }
}

/// Says whether more segments were due than one step removes.
fn trim_once(hosted: &Arc<Hosted>) -> Result<bool, Fault> {
    let Some(job) = hosted.change(|partition| partition.log.plan_trim()) else { return Ok(false) };
    let is_full = job.is_full();
    let trimmed = job.run();
    hosted.settle_files();
    trimmed.map(|()| is_full)
}
