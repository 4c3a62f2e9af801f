//! Groups.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;

use super::{Answer, Path, Routes, routes};
use crate::Inspect;
use crate::groups::survey as group_survey;
use crate::report::*;

pub(super) fn all<I: Inspect>() -> Routes<I> {
    routes![groups::<I>, group::<I>]
}

/// Every group.
#[utoipa::path(get, path = "/api/v1/groups", responses(
    (status = 200, description = "The groups, with the brokers that could not be asked", body = Groups),
    (status = 503, description = "No broker answers", body = Problem),
))]
async fn groups<I: Inspect>(State(node): State<Arc<I>>) -> Answer<Groups> {
    Ok(Json(group_survey::groups(&*node).await?))
}

/// One group, by its percent-encoded id: its members, its commits, how far behind they are, and its rebalances.
#[utoipa::path(get, path = "/api/v1/groups/{id}", params(("id" = String, Path)), responses(
    (status = 200, description = "The group, with the brokers that could not be asked", body = Group),
    (status = 404, description = "There is no such group", body = Problem),
    (status = 503, description = "Its coordinator does not answer", body = Problem),
))]
async fn group<I: Inspect>(State(node): State<Arc<I>>, Path(id): Path<String>) -> Answer<Group> {
    Ok(Json(group_survey::group(&*node, &id).await?))
}
