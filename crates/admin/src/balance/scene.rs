//! One look at the cluster's load, with metadata that is at least as new.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use highwater_balancer::Snapshot;
use highwater_common::control::{ClusterLoad, DescribeLoad};
use highwater_common::load::Health;
use highwater_net::Call;
use tokio::sync::Semaphore;

use super::Automatic;
use crate::groups::survey as groups;
use crate::survey::require_quorum;
use crate::{AdminError, Inspect};

const PATIENCE: Duration = Duration::from_secs(4);
/// Brokers report every five seconds by default, so a new controller has heard from all within this.
const REPORT_PATIENCE: Duration = Duration::from_secs(6);
const LAG_PATIENCE: Duration = Duration::from_secs(2);
const LAG_LIFETIME: Duration = Duration::from_secs(10);
/// A snapshot of a large cluster takes memory and a core, so further ones wait.
static WEIGHING: Semaphore = Semaphore::const_new(2);

/// The consumers' lag, and when it was measured.
pub(crate) type LastLag = parking_lot::Mutex<Option<(Instant, Option<u64>)>>;

pub(super) struct Scene<I> {
    pub node: Arc<I>,
    pub load: ClusterLoad,
}

pub(super) async fn change<C: Call>(node: &impl Inspect, call: C) -> Result<C::Reply, AdminError> {
    require_quorum(node).await?;
    Ok(node.controller()?.call(&call, Instant::now() + PATIENCE).await?)
}

impl<I: Inspect> Scene<I> {
    pub async fn of(node: &Arc<I>) -> Result<Self, AdminError> {
        let deadline = Instant::now() + PATIENCE;
        let load = node.controller()?.call(&DescribeLoad, deadline).await;
        let load = load.map_err(|why| format!("the active controller holds the load, and cannot be asked: {why}"))?;
        while node.with_image(|image| image.offset() < load.committed)? {
            if Instant::now() > deadline {
                return Err(AdminError::Unavailable("this node's metadata is behind the controller's".into()));
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Ok(Self { node: node.clone(), load })
    }

    /// A failure here must not pass for "nothing was changed".
    pub async fn after_a_change(node: &Arc<I>) -> Result<Self, AdminError> {
        Self::of(node).await.map_err(|why| AdminError::Uncertain(format!("the change was made, but then {why}")))
    }

    /// Waits for every serving broker's report. Without one, the partitions that it leads would look idle.
    pub async fn measured(node: &Arc<I>) -> Result<Self, AdminError> {
        let deadline = Instant::now() + REPORT_PATIENCE;
        loop {
            let scene = Self::of(node).await?;
            let has_reported = |id| scene.load.reports.iter().any(|it| it.0 == id && it.2.disk_capacity_bytes > 0);
            let silent = node.with_image(|image| {
                image.brokers().filter(|it| !it.fenced).map(|it| it.registration.id).find(|id| !has_reported(*id))
            });
            match silent? {
                None => return Ok(scene),
                Some(id) if Instant::now() > deadline => {
                    return Err(format!("broker {id} has not reported its load yet").into());
                }
                Some(_) => tokio::time::sleep(Duration::from_millis(200)).await,
            }
        }
    }

    /// Takes a snapshot and works on it, on a thread of its own.
    pub async fn weigh<T: Send + 'static>(
        &self,
        work: impl FnOnce(Snapshot) -> T + Send + 'static,
    ) -> Result<T, AdminError> {
        let turn = tokio::time::timeout(PATIENCE, WEIGHING.acquire()).await;
        let turn = turn.map_err(|_| "this node is busy making other plans".to_owned())?;
        let (node, reports) = (self.node.clone(), self.load.reports.clone());
        let worked = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            node.with_image(|image| Snapshot::of(image, reports.iter().map(|(id, _, load)| (*id, &**load)))).map(work)
        });
        Ok(worked.await.map_err(|error| error.to_string())??)
    }

    pub fn window_ms(&self) -> u64 {
        self.load.reports.iter().map(|(_, _, load)| load.window_ms).max().unwrap_or(0)
    }

    pub fn automatic(&self) -> Automatic {
        Automatic { mode: self.load.automatic.clone(), state: self.load.automatic_state.clone() }
    }

    /// How clients fare now.
    pub async fn health(&self) -> Health {
        let consumer_lag = tokio::time::timeout(LAG_PATIENCE, lag(&*self.node)).await.ok().flatten();
        Health { produce_p99_micros: self.produce_p99_micros(), consumer_lag }
    }

    /// The same, for what is polled.
    pub async fn recent_health(&self) -> Health {
        let last = *self.node.memory().last_lag.lock();
        if let Some((_, consumer_lag)) = last.filter(|(at, _)| at.elapsed() < LAG_LIFETIME) {
            return Health { produce_p99_micros: self.produce_p99_micros(), consumer_lag };
        }
        let health = self.health().await;
        *self.node.memory().last_lag.lock() = Some((Instant::now(), health.consumer_lag));
        health
    }

    fn produce_p99_micros(&self) -> Option<u64> {
        self.load.reports.iter().filter_map(|(_, _, load)| load.produce_p99_micros).max()
    }
}

/// `None` unless there are groups and each one's lag is known: a partial sum would pass for an improvement.
async fn lag(node: &impl Inspect) -> Option<u64> {
    let listed =
        groups::groups(node).await.ok().filter(|it| it.unreachable.is_empty() && it.offline_partitions == 0)?;
    let ids = Vec::from_iter(listed.groups.into_iter().map(|group| group.group_id));
    let lags = stream::iter(ids).map(|id| async move { groups::group(node, None, &id).await.ok()?.lag });
    let lags: Vec<_> = lags.buffer_unordered(2).collect().await;
    lags.into_iter().map(|lag| u64::try_from(lag?).ok()).reduce(|a, b| Some(a? + b?))?
}
