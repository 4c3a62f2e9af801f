//! Looks after one data folder: its room, its ballast, new damage, and how much of it a crash would leave to scan.

use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_common::events::Severity;
use highwater_log::BALLAST_BYTES;
use tokio::task::block_in_place;

use crate::folders::{Folder, Writer};
use crate::node::{Node, Phase};

const INTERVAL: Duration = Duration::from_secs(1);
/// A disk that hovers at its reserve is reported once: it counts as having room again only after this long.
const SETTLING: Duration = Duration::from_secs(5);

pub fn measure(node: &Node, folder: &Folder, has_ballast: bool) {
    match folder.working().map(|dir| dir.space()) {
        Some(Ok(space)) => folder.note_space(space, node.live().reserve_bytes, has_ballast),
        Some(Err(fault)) => node.folder_failed(folder, &fault),
        None => {}
    }
}

/// Says whether the ballast is in place.
fn tend(node: &Node, folder: &Arc<Folder>) -> bool {
    let Some(dir) = folder.working() else { return false };
    if dir.take_news_of_damage() {
        node.troubles.damage_found.notify_one();
    }
    if dir.is_over_budget() {
        // Any change has a log ask for the upkeep that it needs.
        node.hosted_in(folder).iter().for_each(|hosted| hosted.change(|_| ()));
    }
    let kept = dir.fault().map_or_else(|| dir.keep_ballast(BALLAST_BYTES), |fault| Err(fault.clone()));
    kept.map_err(|fault| node.disk_failed(&fault)).unwrap_or(false)
}

pub async fn watch(node: Arc<Node>, folder: Arc<Folder>) {
    node.reached(Phase::Fenced).await;
    let mut last_full: Option<Instant> = None;
    while !folder.has_failed() {
        block_in_place(|| measure(&node, &folder, tend(&node, &folder)));
        if !folder.has_room_for(Writer::Producer) {
            if last_full.replace(Instant::now()).is_none() {
                node.report(Severity::Error, None, "produce is refused".into(), Some(folder.lack_of_room()));
            }
            node.retention_due.notify_one();
        } else if last_full.take_if(|last| last.elapsed() >= SETTLING).is_some() {
            node.report(Severity::Info, None, format!("the disk of {} has room again", folder.path.display()), None);
        }
        let _ = tokio::time::timeout(INTERVAL, folder.measure_now.notified()).await;
    }
}
