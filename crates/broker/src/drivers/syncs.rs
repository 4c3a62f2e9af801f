//! Syncs the logs that `flush.messages` and `flush.ms` make due. What is appended during one sync shares the next.

use std::sync::Arc;
use std::time::Duration;

use highwater_common::Timestamp;
use highwater_log::{Fault, FlushDone};
use tokio::sync::Semaphore;

use crate::hosted::{Chore, Hosted};
use crate::node::Node;

/// A file system commits the syncs of many threads together.
const MAX_AT_ONCE: usize = 32;
/// How late a sync that is due by time can start.
const MAX_SLEEP_MS: i64 = 100;

pub async fn run(node: Arc<Node>) {
    let turns = Arc::new(Semaphore::new(MAX_AT_ONCE));
    let at_once = async {
        loop {
            node.chores.wanted(Chore::SyncNow).await;
            for hosted in node.chores.take(Chore::SyncNow) {
                let (node, turn) = (node.clone(), turns.clone().acquire_owned().await);
                let Some(job) = hosted.change(|partition| partition.log.plan_flush()) else { continue };
                tokio::task::spawn_blocking(move || {
                    finish(&node, &hosted, node.progress.track(false, || job.run()));
                    drop(turn);
                });
            }
        }
    };
    let in_time = async {
        loop {
            node.chores.wanted(Chore::SyncLater).await;
            // Any change lists a partition again, under whichever chore now fits.
            let waiting = node.chores.take(Chore::SyncLater).into_iter();
            let first = waiting.filter_map(|hosted| hosted.change(|partition| partition.log.flush_due_at())).min();
            let left_ms = first.map_or(0, |due| due.0.saturating_sub(Timestamp::now().0));
            tokio::time::sleep(Duration::from_millis(left_ms.clamp(1, MAX_SLEEP_MS) as u64)).await;
        }
    };
    tokio::join!(at_once, in_time);
}

fn finish(node: &Node, hosted: &Arc<Hosted>, synced: Result<FlushDone, Fault>) {
    match synced {
        Ok(done) => hosted.change(|partition| {
            partition.log.finish_flush(done);
            partition.note_synced();
        }),
        Err(fault) => drop(node.disk_failed(&fault)),
    }
}
