//! What one node says of itself. The reports about the cluster are put together from these.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use highwater_common::{InvalidId, PartitionId, TopicId};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{Answer, Path, Query, Routes, routes};
use crate::groups::standings;
use crate::groups::survey as group_survey;
use crate::report::*;
use crate::verify::peer;
use crate::{AdminError, Inspect, history, load, topics};

pub(super) fn all<I: Inspect>() -> Routes<I> {
    routes![
        node::<I>,
        local_replicas::<I>,
        local_readers::<I>,
        local_group::<I>,
        holdings::<I>,
        set_aside::<I>,
        checksum::<I>,
        condition::<I>,
        local_load::<I>,
        local_topic_load::<I>,
        local_standings::<I>,
        local_history::<I>,
        local_group_history::<I>,
    ]
}

/// The node that answers.
#[utoipa::path(get, path = "/api/v1/node", responses((status = 200, description = "The node", body = Node)))]
async fn node<I: Inspect>(State(node): State<Arc<I>>) -> Json<Node> {
    Json(node.node())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Indexes {
    /// The first partition and the last. Without them, all.
    first: Option<i32>,
    last: Option<i32>,
}

/// This node's own replicas of a topic. It asks no other node.
#[utoipa::path(get, path = "/api/v1/node/replicas/{topic_id}", params(("topic_id" = String, Path), Indexes), responses(
    (status = 200, description = "The replicas, if it holds any", body = LocalReplicas),
    (status = 400, description = "That is not an id", body = Problem),
))]
async fn local_replicas<I: Inspect>(
    State(node): State<Arc<I>>,
    Path(id): Path<String>,
    Query(Indexes { first, last }): Query<Indexes>,
) -> Answer<LocalReplicas> {
    Ok(Json(topics::local_replicas(&*node, topic_id(&id)?, first.unwrap_or(0)..=last.unwrap_or(i32::MAX))))
}

fn topic_id(text: &str) -> Result<TopicId, AdminError> {
    text.parse().map_err(|error: InvalidId| AdminError::Invalid(error.to_string()))
}

/// Who has lately fetched from the partitions that this node leads, in topics whose ids are separated by commas.
#[utoipa::path(get, path = "/api/v1/node/readers/{topic_ids}", params(("topic_ids" = String, Path)), responses(
    (status = 200, description = "The readers", body = LocalReaders),
    (status = 400, description = "That is not an id", body = Problem),
    (status = 503, description = "The node has no metadata yet", body = Problem),
))]
async fn local_readers<I: Inspect>(State(node): State<Arc<I>>, Path(ids): Path<String>) -> Answer<LocalReaders> {
    let ids = ids.split(',').map(topic_id).collect::<Result<Vec<_>, _>>()?;
    Ok(Json(group_survey::local_readers(&*node, &ids)?))
}

/// What this node stores of a group that it coordinates. It asks no other node, and so tells no lag.
#[utoipa::path(get, path = "/api/v1/node/groups/{id}", params(("id" = String, Path)), responses(
    (status = 200, description = "The group, if it exists", body = LocalGroup),
    (status = 503, description = "The node is not its coordinator, or not yet", body = Problem),
))]
async fn local_group<I: Inspect>(State(node): State<Arc<I>>, Path(id): Path<String>) -> Answer<LocalGroup> {
    Ok(Json(group_survey::local_group(&*node, &id).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Only {
    /// The name of one topic. Without it, all.
    pub topic: Option<String>,
}

/// What this node's broker is, and the replicas that it really hosts.
#[utoipa::path(get, path = "/api/v1/node/holdings", params(Only), responses(
    (status = 200, description = "Its own account", body = Holdings),
    (status = 503, description = "No broker runs here", body = Problem),
))]
async fn holdings<I: Inspect>(State(node): State<Arc<I>>, Query(only): Query<Only>) -> Answer<Holdings> {
    Ok(Json(peer::holdings(&node, only.topic).await?))
}

/// The folders and files that this node's broker has set aside.
#[utoipa::path(get, path = "/api/v1/node/set-aside", params(Only), responses(
    (status = 200, description = "The paths of the first thousand", body = Vec<String>),
    (status = 503, description = "Its data folder cannot be listed", body = Problem),
))]
async fn set_aside<I: Inspect>(State(node): State<Arc<I>>, Query(only): Query<Only>) -> Answer<Vec<String>> {
    Ok(Json(peer::set_aside(&node, only.topic).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Offsets {
    from: i64,
    until: i64,
}

/// Reads this node's replica of a partition between two offsets, or the first 8 MiB of that.
#[utoipa::path(get, path = "/api/v1/node/checksum/{topic_id}/{partition}",
    params(("topic_id" = String, Path), ("partition" = i32, Path), Offsets), responses(
    (status = 200, description = "The checksum, or where the log is damaged", body = Checksum),
    (status = 400, description = "That is not an id", body = Problem),
    (status = 503, description = "The node does not hold those offsets", body = Problem),
))]
async fn checksum<I: Inspect>(
    State(node): State<Arc<I>>,
    Path((id, index)): Path<(String, i32)>,
    Query(Offsets { from, until }): Query<Offsets>,
) -> Answer<Checksum> {
    Ok(Json(peer::checksum(&node, PartitionId { topic: topic_id(&id)?, index }, from, until).await?))
}

/// This node, its folders, and the damage in its logs.
#[utoipa::path(get, path = "/api/v1/node/condition", responses(
    (status = 200, description = "Its own account", body = Condition),
))]
async fn condition<I: Inspect>(State(node): State<Arc<I>>) -> Json<Condition> {
    Json(node.condition())
}

/// What this node's broker carries.
#[utoipa::path(get, path = "/api/v1/node/load", responses(
    (status = 200, description = "Its latest measurement", body = LocalLoad),
    (status = 503, description = "No broker runs here", body = Problem),
))]
async fn local_load<I: Inspect>(State(node): State<Arc<I>>) -> Answer<LocalLoad> {
    Ok(Json(load::local(&*node)?))
}

/// What this node's broker carries of each topic that has records or traffic.
#[utoipa::path(get, path = "/api/v1/node/load/topics", responses(
    (status = 200, description = "By name", body = std::collections::BTreeMap<String, TopicTraffic>),
    (status = 503, description = "No broker runs here", body = Problem),
))]
async fn local_topic_load<I: Inspect>(State(node): State<Arc<I>>) -> Answer<load::ByTopic> {
    Ok(Json(load::local_by_topic(&*node)?))
}

/// How the groups that this node coordinates fare, as of at most 5 s ago.
#[utoipa::path(get, path = "/api/v1/node/standings", responses(
    (status = 200, description = "A line for each", body = Vec<Standing>),
    (status = 503, description = "No broker runs here", body = Problem),
))]
async fn local_standings<I: Inspect>(State(node): State<Arc<I>>) -> Answer<Vec<Standing>> {
    Ok(Json(standings::local(&*node).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Points {
    /// A whole multiple of the step.
    start_ms: i64,
    points: usize,
}

/// This node's share of the charts.
#[utoipa::path(get, path = "/api/v1/node/history", params(Points), responses(
    (status = 200, description = "Its points", body = History),
))]
async fn local_history<I: Inspect>(State(node): State<Arc<I>>, Query(asked): Query<Points>) -> Json<History> {
    Json(history::local(&*node, asked.start_ms, asked.points))
}

/// The samples that this node has of a group.
#[utoipa::path(get, path = "/api/v1/node/groups/{id}/history", params(("id" = String, Path)), responses(
    (status = 200, description = "The samples, if it has any", body = GroupHistory),
))]
async fn local_group_history<I: Inspect>(State(node): State<Arc<I>>, Path(id): Path<String>) -> Json<GroupHistory> {
    Json(history::local_group(&*node, &id))
}
