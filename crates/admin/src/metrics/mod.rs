//! `/metrics`: what a node's roles measure, and the lag of the groups that it coordinates, as Prometheus text.

mod groups;
pub(crate) mod lags;
mod series;

use std::sync::Arc;
use std::time::Instant;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use highwater_coordinator::GroupFigures;
use prometheus::proto::MetricFamily;

pub(crate) use self::lags::Lags;
pub use self::series::Series;
use crate::Inspect;
use crate::events::Events;
use crate::routes::{Failure, Routes, routes};

/// What a node has seen and counted. Nothing here waits for a data disk or for another node.
pub trait Measure {
    fn events(&self) -> &Events;

    /// All series of the roles and of the process. It may block for a moment.
    fn metrics(&self) -> Vec<MetricFamily>;

    /// The roles' series, without those for each partition, topic or client.
    fn totals(&self) -> Vec<MetricFamily>;

    /// The groups that this node coordinates, by id, and how many more there are. `None` without a broker.
    fn group_figures(&self, deadline: Instant) -> impl Future<Output = Option<(Vec<GroupFigures>, usize)>> + Send;

    /// `metrics.max.partitions`, as it is now.
    fn max_partition_series(&self) -> usize;
}

pub(crate) fn routes<I: Inspect>() -> Routes<I> {
    routes![metrics::<I>]
}

/// This node's metrics. It answers within two seconds, and leaves out the lag that other nodes have not told by then.
#[utoipa::path(get, path = "/metrics", responses(
    (status = 200, description = "Prometheus text", body = String, content_type = "text/plain"),
))]
async fn metrics<I: Inspect>(State(node): State<Arc<I>>) -> Result<impl IntoResponse, Failure> {
    let measured = lags::measure(&*node).await;
    let text = tokio::task::spawn_blocking(move || {
        let mut families = node.metrics();
        families.extend(measured.iter().flat_map(|measured| groups::families(measured, node.max_partition_series())));
        series::text(families)
    });
    let text = text.await.map_err(|error| error.to_string())?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}
