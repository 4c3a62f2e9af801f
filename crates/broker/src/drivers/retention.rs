//! Moves logs' starts as retention asks, and removes the segments that a start has passed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_common::Timestamp;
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
            politely(node.all_hosted()).for_each(|hosted| hosted.change(|partition| partition.enforce_retention(wall)));
        });
    }
}

pub async fn trim(node: Arc<Node>) {
    loop {
        node.chores.wanted(Chore::Trim).await;
        let mut has_failed = false;
        for hosted in node.chores.take(Chore::Trim) {
            has_failed |= block_in_place(|| trim_once(&hosted)).map_err(|fault| node.disk_failed(&fault)).is_err();
            node.fetchers.restate(&hosted);
            // Here the task can be stopped.
            tokio::task::yield_now().await;
        }
        if has_failed {
            tokio::time::sleep(PAUSE_AFTER_FAULT).await;
        }
    }
}

fn trim_once(hosted: &Arc<Hosted>) -> Result<(), Fault> {
    let Some(job) = hosted.change(|partition| partition.log.plan_trim()) else { return Ok(()) };
    let trimmed = job.run();
    hosted.settle_files();
    trimmed
}
