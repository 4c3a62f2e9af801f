//! The cluster as a whole: its nodes, its quorum, and the checks on it.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use highwater_common::NodeId;
use serde::Deserialize;
use utoipa::IntoParams;

use super::node::Only;
use super::{Answer, Path, Query, Routes, routes};
use crate::report::*;
use crate::{AdminError, Inspect, health, survey, verify};

pub(super) fn all<I: Inspect>() -> Routes<I> {
    routes![cluster::<I>, cluster_health::<I>, can_stop::<I>, verification::<I>, quorum::<I>]
}

/// A verdict on each plane, from asking every node. Any node answers, whichever plane is down.
#[utoipa::path(get, path = "/api/v1/cluster/health", responses(
    (status = 200, description = "The verdicts, good or bad", body = ClusterHealth),
))]
async fn cluster_health<I: Inspect>(State(node): State<Arc<I>>) -> Json<ClusterHealth> {
    Json(health::health(&*node).await)
}

/// Whether stopping a node now would take a partition below its min ISR, or the quorum below a majority.
#[utoipa::path(get, path = "/api/v1/cluster/can-stop/{node_id}", params(("node_id" = i32, Path)), responses(
    (status = 200, description = "Yes or no, and why", body = CanStop),
    (status = 404, description = "There is no such node", body = Problem),
    (status = 503, description = "The answering node has no metadata yet", body = Problem),
))]
async fn can_stop<I: Inspect>(State(node): State<Arc<I>>, Path(id): Path<i32>) -> Answer<CanStop> {
    let answer = health::can_stop(&*node, NodeId(id)).await?;
    Ok(Json(answer.ok_or_else(|| AdminError::NotFound(format!("the cluster has no node {id}")))?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Resume {
    /// The `next` of the step before. Without it, the first step.
    from: Option<String>,
}

/// One step of comparing the metadata, the brokers, the logs and the groups' offsets. Ask again while `next` is set.
#[utoipa::path(get, path = "/api/v1/cluster/verify", params(Only, Resume), responses(
    (status = 200, description = "What this step found", body = Verification),
    (status = 400, description = "That is no step's `next`", body = Problem),
    (status = 404, description = "There is no such topic", body = Problem),
    (status = 503, description = "The node has no metadata yet, or is busy verifying", body = Problem),
))]
async fn verification<I: Inspect>(
    State(node): State<Arc<I>>,
    Query(Only { topic }): Query<Only>,
    Query(Resume { from }): Query<Resume>,
) -> Answer<Verification> {
    let from = from.as_deref().map(str::parse).transpose();
    let from = from.map_err(|why: &str| AdminError::Invalid(why.into()))?;
    Ok(Json(verify::step(&node, topic.as_deref(), from).await?))
}

/// The controllers and brokers, and how many partitions are in trouble. It answers while the quorum is down.
#[utoipa::path(get, path = "/api/v1/cluster", responses(
    (status = 200, description = "The cluster", body = Cluster),
    (status = 503, description = "The node has no metadata yet", body = Problem),
))]
async fn cluster<I: Inspect>(State(node): State<Arc<I>>) -> Answer<Cluster> {
    Ok(Json(survey::cluster(&*node).await?))
}

/// The metadata quorum, as the active controller sees it.
#[utoipa::path(get, path = "/api/v1/quorum", responses(
    (status = 200, description = "The quorum", body = Quorum),
    (status = 503, description = "No controller is active, with what each one said", body = Problem),
))]
async fn quorum<I: Inspect>(State(node): State<Arc<I>>) -> Answer<Quorum> {
    Ok(Json(survey::quorum(&*node).await?))
}
