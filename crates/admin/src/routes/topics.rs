//! Topics.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;

use super::{Answer, Path, Routes, routes};
use crate::report::*;
use crate::{AdminError, Inspect, survey};

pub(super) fn all<I: Inspect>() -> Routes<I> {
    routes![topics::<I>, topic::<I>]
}

/// Every topic.
#[utoipa::path(get, path = "/api/v1/topics", responses(
    (status = 200, description = "The topics", body = Topics),
    (status = 503, description = "The node has no metadata yet", body = Problem),
))]
async fn topics<I: Inspect>(State(node): State<Arc<I>>) -> Answer<Topics> {
    Ok(Json(survey::topics(&*node)?))
}

/// One topic, with the state of each replica as its broker reports it.
#[utoipa::path(get, path = "/api/v1/topics/{name}", params(("name" = String, Path)), responses(
    (status = 200, description = "The topic, with the brokers that could not be asked", body = Topic),
    (status = 404, description = "There is no such topic", body = Problem),
    (status = 503, description = "The node has no metadata yet", body = Problem),
))]
async fn topic<I: Inspect>(State(node): State<Arc<I>>, Path(name): Path<String>) -> Answer<Topic> {
    let topic = survey::topic(&*node, &name).await?;
    Ok(Json(topic.ok_or_else(|| AdminError::NotFound(format!("there is no topic {name:?}")))?))
}
