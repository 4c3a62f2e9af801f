//! Compacts the logs that are due, the most urgent first and one at a time, so that one key map bounds its memory.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use highwater_common::Timestamp;
use highwater_common::events::Severity;
use highwater_log::{Compaction, CompactionStep, RewriteError};
use tokio::sync::oneshot;
use tokio::task::block_in_place;

use crate::core::Throttle;
use crate::folders::Writer;
use crate::hosted::{Chore, Hosted};
use crate::node::{Node, Phase};
use crate::progress::politely;

const STEP_BYTES: u64 = 1 << 20;
const MIN_BACKOFF: Duration = Duration::from_millis(10);
/// How long a partition is left alone after its compaction has failed.
const RETRY_AFTER: Duration = Duration::from_secs(30);
/// Requests go first when the cores are busy, and the cleaner still gets about a tenth of one.
#[cfg(target_os = "linux")]
const NICENESS: i32 = 10;

pub async fn run(node: Arc<Node>) {
    node.reached(Phase::Fenced).await;
    loop {
        let mut has_advanced = false;
        for hosted in block_in_place(|| due(&node)) {
            let before = hosted.look(|partition| partition.holding());
            compact(&node, &hosted).await;
            has_advanced |= hosted.look(|partition| partition.holding()) != before;
            node.fetchers.restate(&hosted);
        }
        if !has_advanced {
            node.pause(Instant::now(), |live| live.cleaner_backoff.max(MIN_BACKOFF)).await;
        }
    }
}

fn due(node: &Node) -> Vec<Arc<Hosted>> {
    let (wall, mut failures) = (Timestamp::now(), node.troubles.uncleanable.lock().clone());
    let mut due = Vec::new();
    let listed = politely(node.chores.take(Chore::Compact)).filter_map(|listed| node.hosted(listed.id));
    for hosted in listed.filter(|it| it.config().compacts && !it.folder.has_failed()) {
        // The change lists it again.
        let urgency = hosted.change(|partition| {
            let limits = partition.compaction_limits(wall)?;
            partition.log.roll_for_compaction(wall);
            partition.log.compaction_due(limits)
        });
        let Some(urgency) = urgency else { continue };
        let is_resting = failures.remove(&hosted.id).is_some_and(|(at, _)| at.elapsed() < RETRY_AFTER);
        if !is_resting && hosted.folder.has_room_for(Writer::Background) {
            due.push((urgency, hosted));
        }
    }
    // What is no longer due no longer fails.
    node.troubles.uncleanable.lock().retain(|id, _| !failures.contains_key(id));
    due.sort_by_key(|(urgency, _)| Reverse(*urgency));
    due.into_iter().map(|(_, hosted)| hosted).collect()
}

/// Dropping this ends the pass at its next step.
async fn compact(node: &Arc<Node>, hosted: &Arc<Hosted>) {
    let map_bytes = node.live().cleaner_map_bytes;
    let job =
        hosted.change(|it| it.log.plan_compaction(it.compaction_limits(Timestamp::now())?, map_bytes, rand::random()));
    let Some(job) = job else { return };
    hosted.rewritten_until.store(hosted.look(|partition| partition.rewritable_until()).0, Ordering::SeqCst);
    let ((sender, outcome), started) = (oneshot::channel(), Instant::now());
    let pass = Pass { node: node.clone(), hosted: hosted.clone(), job };
    let spawned = thread::Builder::new().name("cleaner".into()).spawn(move || {
        // Only Linux gives each thread a priority of its own.
        #[cfg(target_os = "linux")]
        rustix::process::nice(NICENESS).ok();
        let hosted = pass.hosted.clone();
        let result = pass.run(|| sender.is_closed());
        hosted.settle_files();
        sender.send(result).ok();
    });
    let result = match spawned {
        Ok(_) => outcome.await.unwrap_or_else(|_| Err("its thread ended".into())),
        Err(error) => Err(format!("cannot start a thread: {error}")),
    };
    node.meters.compaction_micros.add(started.elapsed().as_micros() as u64);
    match result {
        Ok(()) => {
            hosted.rewritten_until.store(0, Ordering::SeqCst);
            node.meters.compactions.add(1);
            node.troubles.uncleanable.lock().remove(&hosted.id);
        }
        Err(why) => {
            if node.troubles.uncleanable.lock().insert(hosted.id, (Instant::now(), why.clone())).is_none() {
                let what = format!("{}-{} cannot be compacted", hosted.topic, hosted.id.index);
                node.report(Severity::Warning, Some(hosted), what, Some(why));
            }
        }
    }
}

struct Pass {
    node: Arc<Node>,
    hosted: Arc<Hosted>,
    job: Compaction,
}

impl Pass {
    fn run(mut self, is_cancelled: impl Fn() -> bool) -> Result<(), String> {
        let (node, hosted, mut throttle) = (&self.node, &self.hosted, Throttle::default());
        while !is_cancelled() {
            let rate = node.live().cleaner_bytes_per_second;
            if let Some(until) = rate.and_then(|rate| throttle.holds_until(Instant::now(), rate)) {
                thread::sleep(until.saturating_duration_since(Instant::now()));
                continue;
            }
            if !hosted.folder.has_room_for(Writer::Background) {
                return Err("the disk has no room for the compacted copy".into());
            }
            let before = self.job.stats();
            let step = self.job.step(STEP_BYTES);
            let after = self.job.stats();
            let (read, written) = (after.read_bytes - before.read_bytes, after.written_bytes - before.written_bytes);
            node.meters.compaction_read_bytes.add(read);
            hosted.folder.note_written(written as usize);
            rate.into_iter().for_each(|rate| throttle.spend(Instant::now(), rate, (read + written) as usize));
            match step {
                Ok(CompactionStep::Working) => {}
                Ok(CompactionStep::Swapped) => hosted.settle_files(),
                Ok(CompactionStep::Done) => break,
                Err(error) => {
                    match &error {
                        RewriteError::Stale => break,
                        RewriteError::Damaged(_) => node.troubles.damage_found.notify_one(),
                        RewriteError::Fault(fault) => drop(node.disk_failed(fault)),
                        RewriteError::Refused(_) => {}
                    }
                    return Err(error.to_string());
                }
            }
        }
        Ok(())
    }
}
