//! How every group fares, in a line each. A coordinator judges its own groups, from the measurement that its metrics use.
//!
//! It does not ask who fetches, so a group that is `not-committing` stands as `stuck`.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_common::Offset;
use highwater_common::authorize::Resource;

use super::Unread;
use super::progress::{self, WINDOW_MS, per_second};
use super::survey::from_insight;
use crate::access::Caller;
use crate::metrics::lags::{self, Measured};
use crate::report::{Group, GroupPartition, Progress, Standing, Unreachable};
use crate::survey::PATIENCE;
use crate::{Inspect, peers};

const FRESH_FOR: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Standings {
    last: Option<(Instant, Vec<Standing>)>,
    /// A few over the last minute, oldest first, to tell how fast the logs grow.
    earlier: VecDeque<Arc<Measured>>,
}

async fn of_cluster(node: &impl Inspect) -> (Vec<Standing>, Vec<Unreachable>) {
    // A fenced broker coordinates nothing.
    let mut serving = peers::brokers(node);
    node.with_image(|image| serving.retain(|peer| image.is_unfenced(peer.id))).ok();
    let (answers, gaps) = peers::ask_within(node, &serving, "/api/v1/node/standings", local(node), PATIENCE * 2).await;
    (answers.into_iter().flat_map(|(_, standings)| standings).collect(), gaps)
}

/// Those that the caller may describe. Of a group that reads a topic which they may not, the sums are not told.
pub(crate) async fn seen_by(node: &impl Inspect, caller: &Caller) -> (Vec<Standing>, Vec<Unreachable>) {
    let (mut standings, gaps) = of_cluster(node).await;
    caller.narrow(node, &mut standings, |it| Resource::Group(&it.group_id));
    for it in &mut standings {
        let all = it.topics.len();
        caller.narrow(node, &mut it.topics, |topic| Resource::Topic(topic));
        if it.topics.len() < all {
            (it.lag, it.lag_seconds, it.status, it.expired) = (None, None, Progress::Unknown, 0);
        }
    }
    (standings, gaps)
}

pub(crate) async fn local(node: &impl Inspect) -> Result<Vec<Standing>, String> {
    let mut kept = node.memory().standings.lock().await;
    if let Some((_, standings)) = kept.last.as_ref().filter(|(at, _)| at.elapsed() < FRESH_FOR) {
        return Ok(standings.clone());
    }
    let measured = lags::measure(node).await.ok_or("no broker runs on this node")?;
    kept.earlier.retain(|it| (0..=WINDOW_MS).contains(&(measured.at.0 - it.at.0)));
    let (deadline, mut standings) = (Instant::now() + PATIENCE, Vec::new());
    for id in measured.groups.iter().map(|group| &group.id) {
        let insight = tokio::time::timeout_at(deadline.into(), node.group(id)).await;
        // It may have been deleted, or have moved to another coordinator.
        let Ok(Some(insight)) = insight.map_err(|_| "its coordinator did not answer in time")? else { continue };
        let mut group = from_insight(id, insight);
        let earlier = kept.earlier.front().map(|it| &**it);
        group.partitions.iter_mut().for_each(|row| fill(row, &measured, earlier));
        progress::judge(&mut group);
        standings.push(standing(group));
    }
    if kept.earlier.back().is_none_or(|last| measured.at.0 - last.at.0 >= WINDOW_MS / 5) {
        kept.earlier.push_back(measured);
    }
    kept.last = Some((Instant::now(), standings.clone()));
    Ok(standings)
}

fn fill(row: &mut GroupPartition, measured: &Measured, earlier: Option<&Measured>) {
    let Some(log) = measured.log(&row.topic, row.partition) else { return };
    row.set_bounds(log.start.0, log.end.0);
    row.produce_rate = earlier.and_then(|earlier| {
        let then = earlier.log(&row.topic, row.partition).filter(|then| then.topic == log.topic)?;
        Some(per_second((log.end.0 - then.end.0).max(0) as f64, measured.at.0 - earlier.at.0))
    });
    let Some(from) = row.current_offset.map(|committed| log.start.max(Offset(committed))) else { return };
    // A commit that has come since the measurement is held to the time of the one before it.
    match log.unread.range(..=from).next_back() {
        _ if from >= log.end => row.lag_seconds = Some(0.0),
        Some((&earlier, unread)) => {
            let (skipped, held_at) =
                ((unread.skipped - (from - earlier)).max(0), unread.held_at.filter(|&at| from <= at));
            row.set_unread(&Unread { skipped, held_at, ..*unread }, measured.at.0);
        }
        None => {}
    }
}

fn standing(group: Group) -> Standing {
    let rows = || group.partitions.iter();
    let mut topics = Vec::from_iter(rows().map(|row| &row.topic));
    topics.dedup();
    Standing {
        members: group.members.len(),
        status: group.status,
        lag: group.lag,
        lag_seconds: group.lag_seconds,
        expired: rows().filter_map(|row| row.expired).fold(0, i64::saturating_add),
        committed: rows().filter_map(|row| row.current_offset).fold(0, i64::saturating_add),
        committed_at_ms: rows().filter_map(|row| row.committed_at_ms).max(),
        topics: topics.into_iter().cloned().collect(),
        group_id: group.group_id,
    }
}
