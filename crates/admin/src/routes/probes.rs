//! The routes that orchestrators poll. They ask no other node.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;

use super::{Routes, routes};
use crate::Inspect;
use crate::report::Health;

pub(super) fn all<I: Inspect>() -> Routes<I> {
    routes![live, ready::<I>, in_sync::<I>]
}

fn verdict(health: Health) -> (StatusCode, Json<Health>) {
    (if health.ok { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(health))
}

/// Whether the process runs, which it does during recovery too.
#[utoipa::path(get, path = "/health/live", responses((status = 200, description = "It runs", body = Health)))]
async fn live() -> (StatusCode, Json<Health>) {
    verdict(Ok(()).into())
}

/// Whether a controller is in a quorum with a leader, and a broker has been unfenced and can serve.
#[utoipa::path(get, path = "/health/ready", responses(
    (status = 200, description = "It is ready", body = Health),
    (status = 503, description = "Why not", body = Health),
))]
async fn ready<I: Inspect>(State(node): State<Arc<I>>) -> (StatusCode, Json<Health>) {
    verdict(node.node().ready)
}

/// Whether the node has caught up and is back in all its ISRs: what a rolling restart waits for.
#[utoipa::path(get, path = "/health/in-sync", responses(
    (status = 200, description = "It is in sync", body = Health),
    (status = 503, description = "Why not", body = Health),
))]
async fn in_sync<I: Inspect>(State(node): State<Arc<I>>) -> (StatusCode, Json<Health>) {
    verdict(node.node().in_sync)
}
