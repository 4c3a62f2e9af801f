//! The cluster as a whole: its nodes, their load, and the checks on it.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use highwater_common::NodeId;
use serde::Deserialize;
use utoipa::IntoParams;

use super::extract::within;
use super::node::Only;
use super::{Answer, Path, Query, Routes, routes};
use crate::access::Caller;
use crate::report::*;
use crate::{AdminError, Inspect, doctor, health, history, load, survey, verify};

pub(super) fn all<I: Inspect>() -> Routes<I> {
    routes![
        cluster::<I>,
        cluster_health::<I>,
        can_stop::<I>,
        verification::<I>,
        problems::<I>,
        diagnosis::<I>,
        brokers::<I>,
        cluster_history::<I>
    ]
}

/// A verdict on each plane, from asking every node. Any node answers, whichever plane is down.
#[utoipa::path(get, path = "/api/v1/cluster/health", responses(
    (status = 200, description = "The verdicts, good or bad", body = ClusterHealth),
))]
async fn cluster_health<I: Inspect>(State(node): State<Arc<I>>, caller: Caller) -> Json<ClusterHealth> {
    Json(health::health(&*node, &caller).await)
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

/// Whether the control plane, the data plane or a consumer is in trouble, with each problem's evidence and remedy.
#[utoipa::path(get, path = "/api/v1/problems", responses(
    (status = 200, description = "The verdicts and the problems, good or bad", body = Problems),
))]
async fn problems<I: Inspect>(State(node): State<Arc<I>>, caller: Caller) -> Json<Problems> {
    Json(health::problems(&*node, &caller).await)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Dial {
    /// False leaves out the brokers' listeners, for a caller that dials them from where it is.
    listeners: Option<bool>,
}

/// What will go wrong as the cluster is set up, each with its fix. Addresses are dialled from the node that answers.
#[utoipa::path(get, path = "/api/v1/cluster/doctor", params(Dial), responses(
    (status = 200, description = "The findings, if any", body = Diagnosis),
    (status = 503, description = "The node has no metadata yet", body = Problem),
))]
async fn diagnosis<I: Inspect>(State(node): State<Arc<I>>, Query(dial): Query<Dial>) -> Answer<Diagnosis> {
    Ok(Json(doctor::examine(&*node, dial.listeners != Some(false)).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Top {
    /// How many of the hottest and of the largest partitions, up to 100; 10 by default.
    top: Option<usize>,
}

/// Each broker's leader count beside its real load, and the heaviest partitions. It answers while the quorum is down.
#[utoipa::path(get, path = "/api/v1/brokers", params(Top), responses(
    (status = 200, description = "The brokers, with those that could not be asked", body = Brokers),
    (status = 503, description = "The node has no metadata yet", body = Problem),
))]
async fn brokers<I: Inspect>(
    State(node): State<Arc<I>>,
    caller: Caller,
    Query(Top { top }): Query<Top>,
) -> Answer<Brokers> {
    Ok(Json(load::brokers(&*node, &caller, within("top", top.unwrap_or(10), 0..=load::MAX_TOP)?).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Span {
    /// How far back, up to an hour; 15 minutes by default.
    last_ms: Option<i64>,
    /// Only this node's share.
    node: Option<i32>,
}

/// Throughput, latency, partitions in trouble, metadata commits and lag over time, a point every 5 s.
#[utoipa::path(get, path = "/api/v1/history", params(Span), responses(
    (status = 200, description = "The series, with the nodes whose share is missing", body = History),
    (status = 404, description = "There is no such node", body = Problem),
))]
async fn cluster_history<I: Inspect>(State(node): State<Arc<I>>, Query(span): Query<Span>) -> Answer<History> {
    let last_ms = within("last_ms", span.last_ms.unwrap_or(history::SPAN_MS / 4), 1..=history::SPAN_MS)?;
    Ok(Json(history::of_cluster(&*node, last_ms, span.node.map(NodeId)).await?))
}
