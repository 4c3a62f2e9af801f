//! Disk work and clean-up that no request waits for.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use highwater_common::{Offset, Timestamp};
use highwater_log::Fault;
use tokio::task::block_in_place;

use crate::hosted::Chore;
use crate::node::Node;

const EXPIRY_INTERVAL: Duration = Duration::from_mins(1);

/// Syncs and indexes segments after they roll.
pub async fn upkeep(node: Arc<Node>) {
    loop {
        node.chores.wanted(Chore::Upkeep).await;
        for hosted in node.chores.take(Chore::Upkeep) {
            let Some(job) = hosted.change(|partition| partition.log.upkeep()) else { continue };
            match block_in_place(|| job.run()) {
                Ok(done) => hosted.change(|partition| partition.log.finish_upkeep(done)),
                Err(fault) => drop(node.disk_failed(&fault)),
            }
            // Here the task can be stopped.
            tokio::task::yield_now().await;
        }
    }
}

/// Saves the high watermarks, so that a leader that restarts below the minimum ISR can still serve what was committed.
pub async fn checkpoint(node: Arc<Node>) {
    loop {
        tokio::time::sleep(node.config.checkpoint_interval).await;
        if node.chores.high_watermarks_moved.swap(false, Ordering::Relaxed)
            && let Err(fault) = block_in_place(|| save_high_watermarks(&node))
        {
            node.disk_failed(&fault);
        }
    }
}

pub fn save_high_watermarks(node: &Node) -> Result<(), Fault> {
    let Some(dir) = node.dir.get() else { return Ok(()) };
    let marks = node.all_hosted().into_iter().map(|hosted| (hosted.id, hosted.look(|it| it.replica.high_watermark())));
    dir.save_high_watermarks(&marks.filter(|(_, mark)| *mark > Offset(0)).collect::<Vec<_>>())
}

/// Drops what has gone unused: producers' state, idle logs' files, and fetch sessions.
pub async fn expire(node: Arc<Node>) {
    loop {
        tokio::time::sleep(EXPIRY_INTERVAL.min(node.config.producer_id_expiration)).await;
        block_in_place(|| {
            let wall = Timestamp::now();
            node.all_hosted().iter().for_each(|hosted| hosted.change(|partition| partition.log.expire(wall)));
            node.fetch_sessions.expire(Instant::now());
        });
    }
}
