//! The HTTP routes, their description, and the limits on a connection. No route changes anything.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use highwater_common::{InvalidId, NodeId, PartitionId, TopicId};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use serde::Deserialize;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use utoipa::{IntoParams, OpenApi};

use crate::groups::survey as group_survey;
use crate::report::*;
use crate::verify::{self, peer};
use crate::{AdminError, Inspect, health, survey};

/// Further connections wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 256;
const MAX_REQUEST_HEAD_BYTES: usize = 32 << 10;
const REQUEST_HEAD_TIMEOUT: Duration = Duration::from_secs(5);
/// A connection carries one request, so this bounds a reader that stalls too.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);

/// Answers on `listener` until the future is dropped.
pub async fn serve<I: Inspect>(listener: TcpListener, node: Arc<I>) {
    let (router, slots) = (router(node), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(REQUEST_HEAD_TIMEOUT)
        .max_buf_size(MAX_REQUEST_HEAD_BYTES)
        .keep_alive(false);
    loop {
        let slot = slots.clone().acquire_owned().await.expect("the semaphore stays open");
        let (stream, peer) = highwater_net::accept(&listener).await;
        let connection = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()));
        tokio::spawn(async move {
            if let Ok(Err(error)) = tokio::time::timeout(CONNECTION_TIMEOUT, connection).await {
                tracing::debug!("the admin connection from {peer} failed: {error}");
            }
            drop(slot);
        });
    }
}

fn router<I: Inspect>(inspected: Arc<I>) -> Router {
    Router::new()
        .route("/health/live", get(live))
        .route("/health/ready", get(ready::<I>))
        .route("/health/in-sync", get(in_sync::<I>))
        .route("/api/v1/node", get(node::<I>))
        .route("/api/v1/node/replicas/{topic_id}", get(local_replicas::<I>))
        .route("/api/v1/node/readers/{topic_ids}", get(local_readers::<I>))
        .route("/api/v1/node/groups/{id}", get(local_group::<I>))
        .route("/api/v1/node/holdings", get(holdings::<I>))
        .route("/api/v1/node/set-aside", get(set_aside::<I>))
        .route("/api/v1/node/checksum/{topic_id}/{partition}", get(checksum::<I>))
        .route("/api/v1/cluster", get(cluster::<I>))
        .route("/api/v1/cluster/health", get(cluster_health::<I>))
        .route("/api/v1/cluster/can-stop/{node_id}", get(can_stop::<I>))
        .route("/api/v1/cluster/verify", get(verification::<I>))
        .route("/api/v1/quorum", get(quorum::<I>))
        .route("/api/v1/topics", get(topics::<I>))
        .route("/api/v1/topics/{name}", get(topic::<I>))
        .route("/api/v1/groups", get(groups::<I>))
        .route("/api/v1/groups/{id}", get(group::<I>))
        .route("/api/v1/openapi.json", get(async || Json(Description::openapi())))
        .fallback(async || problem(StatusCode::NOT_FOUND, "no such route; /api/v1/openapi.json lists them".into()))
        .with_state(inspected)
}

#[derive(OpenApi)]
#[openapi(
    info(title = "Highwater", description = "The HTTP API on every node's admin listener."),
    paths(
        live,
        ready,
        in_sync,
        node,
        local_replicas,
        local_readers,
        local_group,
        holdings,
        set_aside,
        checksum,
        cluster,
        cluster_health,
        can_stop,
        verification,
        quorum,
        topics,
        topic,
        groups,
        group
    )
)]
struct Description;

type Answer<T> = Result<Json<T>, (StatusCode, Json<Problem>)>;

fn problem(status: StatusCode, error: String) -> (StatusCode, Json<Problem>) {
    (status, Json(Problem { error }))
}

fn available<T>(report: Result<T, String>) -> Answer<T> {
    report.map(Json).map_err(|why| problem(StatusCode::SERVICE_UNAVAILABLE, why))
}

fn found<T>(report: Result<T, AdminError>) -> Answer<T> {
    report.map(Json).map_err(|error| match error {
        AdminError::NotFound(why) => problem(StatusCode::NOT_FOUND, why),
        error => problem(StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
    })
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

/// The node that answers.
#[utoipa::path(get, path = "/api/v1/node", responses((status = 200, description = "The node", body = Node)))]
async fn node<I: Inspect>(State(node): State<Arc<I>>) -> Json<Node> {
    Json(node.node())
}

/// This node's own replicas of a topic. It asks no other node.
#[utoipa::path(get, path = "/api/v1/node/replicas/{topic_id}", params(("topic_id" = String, Path)), responses(
    (status = 200, description = "The replicas, if it holds any", body = LocalReplicas),
    (status = 400, description = "That is not an id", body = Problem),
))]
async fn local_replicas<I: Inspect>(State(node): State<Arc<I>>, Path(id): Path<String>) -> Answer<LocalReplicas> {
    Ok(Json(survey::local_replicas(&*node, topic_id(&id)?)))
}

fn topic_id(text: &str) -> Result<TopicId, (StatusCode, Json<Problem>)> {
    text.parse().map_err(|error: InvalidId| problem(StatusCode::BAD_REQUEST, error.to_string()))
}

/// Who has lately fetched from the partitions that this node leads, in topics whose ids are separated by commas.
#[utoipa::path(get, path = "/api/v1/node/readers/{topic_ids}", params(("topic_ids" = String, Path)), responses(
    (status = 200, description = "The readers", body = LocalReaders),
    (status = 400, description = "That is not an id", body = Problem),
    (status = 503, description = "The node has no metadata yet", body = Problem),
))]
async fn local_readers<I: Inspect>(State(node): State<Arc<I>>, Path(ids): Path<String>) -> Answer<LocalReaders> {
    let ids = ids.split(',').map(topic_id).collect::<Result<Vec<_>, _>>()?;
    available(group_survey::local_readers(&*node, &ids))
}

/// What this node stores of a group that it coordinates. It asks no other node, and so tells no lag.
#[utoipa::path(get, path = "/api/v1/node/groups/{id}", params(("id" = String, Path)), responses(
    (status = 200, description = "The group, if it exists", body = LocalGroup),
    (status = 503, description = "The node is not its coordinator, or not yet", body = Problem),
))]
async fn local_group<I: Inspect>(State(node): State<Arc<I>>, Path(id): Path<String>) -> Answer<LocalGroup> {
    available(group_survey::local_group(&*node, &id).await)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Only {
    /// The name of one topic. Without it, all.
    topic: Option<String>,
}

/// What this node's broker is, and the replicas that it really hosts.
#[utoipa::path(get, path = "/api/v1/node/holdings", params(Only), responses(
    (status = 200, description = "Its own account", body = Holdings),
    (status = 503, description = "No broker runs here", body = Problem),
))]
async fn holdings<I: Inspect>(State(node): State<Arc<I>>, Query(only): Query<Only>) -> Answer<Holdings> {
    available(peer::holdings(&node, only.topic).await)
}

/// The folders and files that this node's broker has set aside.
#[utoipa::path(get, path = "/api/v1/node/set-aside", params(Only), responses(
    (status = 200, description = "The paths of the first thousand", body = Vec<String>),
    (status = 503, description = "Its data folder cannot be listed", body = Problem),
))]
async fn set_aside<I: Inspect>(State(node): State<Arc<I>>, Query(only): Query<Only>) -> Answer<Vec<String>> {
    available(peer::set_aside(&node, only.topic).await)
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
    available(peer::checksum(&node, PartitionId { topic: topic_id(&id)?, index }, from, until).await)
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
    let Json(answer) = available(health::can_stop(&*node, NodeId(id)).await)?;
    answer.map(Json).ok_or_else(|| problem(StatusCode::NOT_FOUND, format!("the cluster has no node {id}")))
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
    let from = from.map_err(|why: &str| problem(StatusCode::BAD_REQUEST, why.into()))?;
    found(verify::step(&node, topic.as_deref(), from).await)
}

/// The controllers and brokers, and how many partitions are in trouble. It answers while the quorum is down.
#[utoipa::path(get, path = "/api/v1/cluster", responses(
    (status = 200, description = "The cluster", body = Cluster),
    (status = 503, description = "The node has no metadata yet", body = Problem),
))]
async fn cluster<I: Inspect>(State(node): State<Arc<I>>) -> Answer<Cluster> {
    available(survey::cluster(&*node).await)
}

/// The metadata quorum, as the active controller sees it.
#[utoipa::path(get, path = "/api/v1/quorum", responses(
    (status = 200, description = "The quorum", body = Quorum),
    (status = 503, description = "No controller is active, with what each one said", body = Problem),
))]
async fn quorum<I: Inspect>(State(node): State<Arc<I>>) -> Answer<Quorum> {
    available(survey::quorum(&*node).await)
}

/// Every topic.
#[utoipa::path(get, path = "/api/v1/topics", responses(
    (status = 200, description = "The topics", body = Topics),
    (status = 503, description = "The node has no metadata yet", body = Problem),
))]
async fn topics<I: Inspect>(State(node): State<Arc<I>>) -> Answer<Topics> {
    available(survey::topics(&*node))
}

/// One topic, with the state of each replica as its broker reports it.
#[utoipa::path(get, path = "/api/v1/topics/{name}", params(("name" = String, Path)), responses(
    (status = 200, description = "The topic, with the brokers that could not be asked", body = Topic),
    (status = 404, description = "There is no such topic", body = Problem),
    (status = 503, description = "The node has no metadata yet", body = Problem),
))]
async fn topic<I: Inspect>(State(node): State<Arc<I>>, Path(name): Path<String>) -> Answer<Topic> {
    let Json(topic) = available(survey::topic(&*node, &name).await)?;
    topic.map(Json).ok_or_else(|| problem(StatusCode::NOT_FOUND, format!("there is no topic {name:?}")))
}

/// Every group.
#[utoipa::path(get, path = "/api/v1/groups", responses(
    (status = 200, description = "The groups, with the brokers that could not be asked", body = Groups),
    (status = 503, description = "No broker answers", body = Problem),
))]
async fn groups<I: Inspect>(State(node): State<Arc<I>>) -> Answer<Groups> {
    available(group_survey::groups(&*node).await)
}

/// One group, by its percent-encoded id: its members, its commits, how far behind they are, and its rebalances.
#[utoipa::path(get, path = "/api/v1/groups/{id}", params(("id" = String, Path)), responses(
    (status = 200, description = "The group, with the brokers that could not be asked", body = Group),
    (status = 404, description = "There is no such group", body = Problem),
    (status = 503, description = "Its coordinator does not answer", body = Problem),
))]
async fn group<I: Inspect>(State(node): State<Arc<I>>, Path(id): Path<String>) -> Answer<Group> {
    found(group_survey::group(&*node, &id).await)
}
