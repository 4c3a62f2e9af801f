//! The metadata quorum and its voters.

use std::sync::Arc;
use std::time::Instant;

use axum::Json;
use axum::extract::State;
use highwater_common::NodeId;
use highwater_common::control::AddVoter;

use super::extract::within;
use super::{Answer, Body, CHANGE_TIMEOUT, Path, Routes, routes};
use crate::operate::voters;
use crate::report::*;
use crate::{AdminError, Inspect, survey};

pub(super) fn all<I: Inspect>() -> Routes<I> {
    routes![quorum::<I>, add_voter::<I>, remove_voter::<I>]
}

/// The metadata quorum, as the active controller sees it.
#[utoipa::path(get, path = "/api/v1/quorum", responses(
    (status = 200, description = "The quorum", body = Quorum),
    (status = 503, description = "No controller is active, and why", body = Problem),
))]
async fn quorum<I: Inspect>(State(node): State<Arc<I>>) -> Answer<Quorum> {
    Ok(Json(survey::quorum(&*node).await?))
}

/// Makes a running controller a voter, once it has caught up. It is safe to repeat.
#[utoipa::path(post, path = "/api/v1/quorum/voters", request_body = NewVoter, responses(
    (status = 200, description = "It is a voter", body = VotersChanged),
    (status = 409, description = "Why it cannot be one", body = Problem),
))]
async fn add_voter<I: Inspect>(
    State(node): State<Arc<I>>,
    Body(NewVoter { node_id, address }): Body<NewVoter>,
) -> Answer<VotersChanged> {
    let address = address.map(|text| text.parse().map_err(|_| format!("`address` is {text:?}; expected HOST:PORT")));
    let address = address.transpose().map_err(AdminError::Invalid)?;
    let request = AddVoter { node: NodeId(within("node_id", node_id, 0..=i32::MAX)?), address };
    let (before, client) = (survey::require_quorum(&*node).await?, node.controller()?);
    Ok(Json(voters::add(&client, &before, &request, |_, _| {}, Instant::now() + CHANGE_TIMEOUT).await?))
}

/// Removes a voter. The active controller hands over first.
#[utoipa::path(delete, path = "/api/v1/quorum/voters/{node_id}", params(("node_id" = i32, Path)), responses(
    (status = 200, description = "It is removed, and can be stopped", body = VotersChanged),
    (status = 404, description = "It is not a voter", body = Problem),
    (status = 409, description = "Why the quorum cannot spare it", body = Problem),
))]
async fn remove_voter<I: Inspect>(State(node): State<Arc<I>>, Path(id): Path<i32>) -> Answer<VotersChanged> {
    let (before, client) = (survey::require_quorum(&*node).await?, node.controller()?);
    Ok(Json(voters::remove(&client, &before, NodeId(id), Instant::now() + CHANGE_TIMEOUT).await?))
}
