//! The route of the timeline, and its client.

use std::sync::Arc;
use std::time::Instant;

use axum::Json;
use axum::extract::State;
use highwater_common::Timestamp;

use super::{EventFilter, EventPage};
use crate::report::Problem;
use crate::routes::{Answer, Query, Routes, routes};
use crate::{AdminClient, AdminError, Inspect, peers};

pub(crate) fn routes<I: Inspect>() -> Routes<I> {
    routes![events::<I>]
}

fn path(filter: &EventFilter) -> String {
    format!("/api/v1/events?{}", filter.query())
}

/// What has happened, newest first, from every node that answers. It needs no quorum.
#[utoipa::path(get, path = "/api/v1/events", params(EventFilter), responses(
    (status = 200, description = "A page of events, with the nodes that could not be asked", body = EventPage),
    (status = 400, description = "The filter is not valid", body = Problem),
))]
async fn events<I: Inspect>(State(node): State<Arc<I>>, Query(filter): Query<EventFilter>) -> Answer<EventPage> {
    let is_local = filter.local == Some(true);
    let wanted = filter.check(Timestamp::now()).map_err(AdminError::Invalid)?;
    if is_local {
        return Ok(Json(wanted.page(node.events())));
    }
    let (nodes, own) = (peers::nodes(&*node).await, async { Ok(wanted.page(node.events())) });
    let (pages, unreachable) = peers::ask(&*node, &nodes, &path(&wanted.for_peers()), own).await;
    Ok(Json(wanted.merge(pages.into_iter().map(|(_, page)| page), unreachable)))
}

impl AdminClient {
    pub async fn events(&self, filter: &EventFilter, deadline: Instant) -> Result<EventPage, AdminError> {
        self.get(&path(filter), deadline).await
    }
}
