//! The HTTP routes, their description, and the limits on a connection. No route changes anything.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use highwater_common::{InvalidId, TopicId};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use utoipa::OpenApi;

use crate::groups::survey as group_survey;
use crate::report::*;
use crate::{AdminError, Inspect, survey};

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
        .route("/api/v1/cluster", get(cluster::<I>))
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
        cluster,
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
    group_survey::group(&*node, &id).await.map(Json).map_err(|error| match error {
        AdminError::NotFound(why) => problem(StatusCode::NOT_FOUND, why),
        error => problem(StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
    })
}
