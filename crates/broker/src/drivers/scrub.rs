//! Reads one folder's logs back, slowly and for ever, so that damage is repaired while other replicas still have the records.

use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_common::{Offset, Timestamp};
use rand::seq::SliceRandom;
use tokio::task::block_in_place;

use crate::folders::Folder;
use crate::hosted::Hosted;
use crate::node::{Node, Phase};

const STEP_BYTES: usize = 1 << 20;
/// Before each round it rests for as long as this would take to read, so that a small folder is mostly left alone.
const REST_BYTES: u64 = 1 << 30;
/// What opening a log counts as, however small it is.
const MIN_STEP_BYTES: u64 = 64 << 10;
const NEVER: Duration = Duration::from_hours(100 * 365 * 24);

pub async fn run(node: Arc<Node>, folder: Arc<Folder>) {
    node.reached(Phase::Ready).await;
    while !folder.has_failed() {
        pay(&node, Instant::now(), REST_BYTES).await;
        // In a fixed order, a broker that restarts more often than a round takes would never reach the last.
        let mut logs = node.hosted_in(&folder);
        logs.shuffle(&mut rand::rng());
        for hosted in logs {
            scrub(&node, &hosted).await;
        }
    }
}

async fn scrub(node: &Node, hosted: &Hosted) {
    // What is appended meanwhile waits for the next round, or a busy log would never let go.
    let (mut next, end) = (Offset(0), hosted.look(|partition| partition.log.end()));
    while next < end && !hosted.folder.has_failed() {
        let Some(job) = hosted.look(|it| it.log.plan_scrub(next.max(it.log.start()), STEP_BYTES)) else { return };
        let started = Instant::now();
        let scrubbed = match block_in_place(|| job.run(Timestamp::now())) {
            Ok(scrubbed) => scrubbed,
            Err(error) => {
                node.read_failed(error);
                return;
            }
        };
        if scrubbed.damage.is_some() {
            node.troubles.damage_found.notify_one();
        }
        node.meters.scrubbed_bytes.add(scrubbed.bytes);
        next = scrubbed.next;
        pay(node, started, scrubbed.bytes.max(MIN_STEP_BYTES)).await;
    }
}

async fn pay(node: &Node, from: Instant, bytes: u64) {
    let length = |rate: u64| Duration::try_from_secs_f64(bytes as f64 / rate as f64).map_or(NEVER, |it| it.min(NEVER));
    node.pause(from, |live| length(live.scrub_bytes_per_second)).await;
}
