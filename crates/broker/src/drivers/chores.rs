//! Disk work and clean-up that no request waits for.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use highwater_common::{Offset, Timestamp};
use tokio::task::block_in_place;

use crate::hosted::Chore;
use crate::node::Node;
use crate::progress::politely;

const EXPIRY_INTERVAL: Duration = Duration::from_mins(1);

/// Syncs and indexes segments after they roll.
pub async fn upkeep(node: Arc<Node>) {
    loop {
        node.chores.wanted(Chore::Upkeep).await;
        for hosted in node.chores.take(Chore::Upkeep) {
            let Some(job) = hosted.change(|partition| partition.log.upkeep()) else { continue };
            match block_in_place(|| job.run()) {
                Ok(done) => hosted.change(|partition| {
                    partition.log.finish_upkeep(done);
                    partition.note_synced();
                }),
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
        if node.chores.owes_high_watermarks.swap(false, Ordering::Relaxed) || node.chores.is_wanted(Chore::SaveMark) {
            block_in_place(|| save_high_watermarks(&node));
        }
    }
}

pub fn save_high_watermarks(node: &Node) {
    let marks = &mut *node.chores.high_watermarks.lock();
    for id in politely(node.chores.take(Chore::SaveMark)).map(|changed| changed.id) {
        // Another replica may have its id by now.
        let current = node.hosted(id).and_then(|hosted| {
            let place = node.folders.iter().position(|folder| Arc::ptr_eq(folder, &hosted.folder))?;
            Some((place, hosted.look(|it| it.replica.high_watermark())))
        });
        match current.filter(|(_, mark)| *mark > Offset(0)) {
            Some(current) => marks.insert(id, current),
            None => marks.remove(&id),
        };
    }
    for (place, dir) in node.folders.iter().enumerate().filter_map(|(place, folder)| Some((place, folder.working()?))) {
        let here = politely(marks.iter()).filter(|(_, (of, _))| *of == place).map(|(id, (_, mark))| (*id, *mark));
        if let Err(fault) = dir.save_high_watermarks(&Vec::from_iter(here)) {
            node.chores.owes_high_watermarks.store(true, Ordering::Relaxed);
            node.disk_failed(&fault);
        }
    }
}

/// Drops what has gone unused: producers' state, idle logs' files, and fetch sessions.
pub async fn expire(node: Arc<Node>) {
    loop {
        tokio::time::sleep(EXPIRY_INTERVAL.min(node.config.producer_id_expiration)).await;
        block_in_place(|| {
            let wall = Timestamp::now();
            politely(node.all_hosted()).for_each(|hosted| hosted.change(|partition| partition.log.expire(wall)));
            node.fetch_sessions.expire(Instant::now());
        });
    }
}
