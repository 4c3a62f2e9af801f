//! The last hour of a few figures, for charts. Each node samples its own, in memory, and a request adds them up.
//!
//! Samples are taken at whole multiples of the step by the wall clock, so that those of different nodes line up.

mod ring;

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::time::Duration;

use highwater_common::{NodeId, Timestamp};

pub(crate) use self::ring::Ring;
use self::ring::{POINTS, SERIES, STEP_MS};
use crate::groups::{standings, survey};
use crate::report::{GroupHistory, GroupSample, History, Standing};
use crate::{AdminError, Inspect, client, peers};

pub(crate) const SPAN_MS: i64 = POINTS as i64 * STEP_MS;
/// Lag takes requests to the leaders, so it is sampled less often.
const GROUP_STEP_MS: i64 = 3 * STEP_MS;
/// Of those that a node coordinates.
const MAX_GROUPS: usize = 500;
/// By then every node has taken a sample that is due.
const SETTLE_MS: i64 = 500;

#[derive(Default)]
pub(crate) struct GroupRings {
    /// The sum of the lags that were known at the last sample.
    lag: Option<i64>,
    samples: BTreeMap<String, VecDeque<GroupSample>>,
}

impl GroupRings {
    /// A group that has gone, or has moved to another coordinator, is forgotten.
    fn record(&mut self, at_ms: i64, standings: Vec<Standing>) {
        let is_whole = standings.iter().all(|it| it.lag.is_some() || it.committed_at_ms.is_none());
        self.lag = is_whole.then(|| standings.iter().filter_map(|it| it.lag).fold(0, i64::saturating_add));
        let mut before = std::mem::take(&mut self.samples);
        let (kept, new): (Vec<_>, Vec<_>) = standings.into_iter().partition(|it| before.contains_key(&it.group_id));
        for Standing { group_id, lag, committed, committed_at_ms, members, .. } in
            kept.into_iter().chain(new).take(MAX_GROUPS)
        {
            let mut ring = before.remove(&group_id).unwrap_or_default();
            if ring.len() as i64 == SPAN_MS / GROUP_STEP_MS {
                ring.pop_front();
            }
            ring.push_back(GroupSample { at_ms, lag, committed, committed_at_ms, members });
            self.samples.insert(group_id, ring);
        }
    }
}

/// Sleeps until the next whole multiple of `step_ms`, and gives that time.
async fn next(step_ms: i64) -> i64 {
    let now = Timestamp::now().0;
    // A timer that fires a moment early must not take the same sample twice.
    let due = ((now + SETTLE_MS) / step_ms + 1) * step_ms;
    tokio::time::sleep(Duration::from_millis((due - now) as u64)).await;
    due
}

pub(crate) async fn sample(node: &impl Inspect) -> Infallible {
    let memory = node.memory();
    let figures = async {
        loop {
            let at_ms = next(STEP_MS).await;
            let (totals, lag) = (node.totals(), memory.group_history.lock().lag);
            memory.history.lock().record(at_ms, Timestamp::now().0, &totals, lag);
        }
    };
    let groups = async {
        loop {
            let at_ms = next(GROUP_STEP_MS).await;
            match standings::local(node).await {
                Ok(standings) => memory.group_history.lock().record(at_ms, standings),
                Err(_) => memory.group_history.lock().lag = None,
            }
            // The controllers' admin listeners must be known before the quorum fails.
            peers::nodes(node).await;
        }
    };
    tokio::select! {
        never = figures => never,
        never = groups => never,
    }
}

pub(crate) fn local(node: &impl Inspect, start_ms: i64, points: usize) -> History {
    let series = node.memory().history.lock().read(start_ms, points.min(POINTS));
    History { start_ms, step_ms: STEP_MS, series, unreachable: Vec::new() }
}

pub(crate) async fn of_cluster(node: &impl Inspect, last_ms: i64, only: Option<NodeId>) -> Result<History, AdminError> {
    let mut asked = peers::nodes(node).await;
    asked.retain(|peer| only.is_none_or(|only| only == peer.id));
    if let Some(id) = only.filter(|_| asked.is_empty()) {
        return Err(AdminError::NotFound(format!("the cluster has no node {id}")));
    }
    let points = (last_ms / STEP_MS).max(1);
    let (start_ms, points) = (((Timestamp::now().0 - SETTLE_MS) / STEP_MS - points + 1) * STEP_MS, points as usize);
    let path = format!("/api/v1/node/history?start_ms={start_ms}&points={points}");
    let (answers, unreachable) = peers::ask(node, &asked, &path, async { Ok(local(node, start_ms, points)) }).await;
    let series = SERIES.iter().map(|series| {
        let of_nodes = || answers.iter().filter_map(|(_, history)| history.series.get(series.name));
        let point = |at| of_nodes().filter_map(|points| *points.get(at)?).reduce(series.merge);
        (series.name.to_owned(), (0..points).map(point).collect())
    });
    Ok(History { start_ms, step_ms: STEP_MS, series: series.collect(), unreachable })
}

pub(crate) fn local_group(node: &impl Inspect, id: &str) -> GroupHistory {
    GroupHistory {
        samples: node.memory().group_history.lock().samples.get(id).into_iter().flatten().copied().collect(),
    }
}

pub(crate) async fn of_group(node: &impl Inspect, id: &str) -> Result<GroupHistory, AdminError> {
    let coordinator = [peers::broker(node, survey::coordinator_of(node, id)?)];
    let path = format!("/api/v1/node/groups/{}/history", client::segment(id)?);
    let (mut answers, gaps) = peers::ask(node, &coordinator, &path, async { Ok(local_group(node, id)) }).await;
    let why =
        || format!("its coordinator does not answer: {}", String::from_iter(gaps.into_iter().map(|it| it.reason)));
    Ok(answers.pop().ok_or_else(why)?.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn groups(ids: impl Iterator<Item = usize>) -> Vec<Standing> {
        ids.map(|id| Standing { group_id: format!("{id:04}"), lag: Some(2), ..Standing::default() }).collect()
    }

    #[test]
    fn groups_and_their_samples_are_bounded_and_the_sum_covers_all() {
        let mut rings = GroupRings::default();
        (0..300).for_each(|at| rings.record(at, groups(999..1000)));
        rings.record(300, groups(0..1000));
        assert_eq!((rings.samples.len(), rings.samples["0999"].len(), rings.lag), (MAX_GROUPS, 240, Some(2000)));
        rings.record(301, groups(0..1));
        assert_eq!(rings.samples.len(), 1);
    }
}
