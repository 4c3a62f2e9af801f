//! The route of the timeline, and its client.

use std::sync::Arc;
use std::time::Instant;

use axum::Json;
use axum::extract::State;
use highwater_common::Timestamp;

use super::query::Wanted;
use super::{EventFilter, EventPage, sight};
use crate::access::Caller;
use crate::report::Problem;
use crate::routes::{Answer, Query, Routes, routes};
use crate::{AdminClient, AdminError, Inspect, peers};

/// For the events that a caller may see. After so many, a page ends short, with a `next`.
const MAX_PAGES_SEARCHED: usize = 3;

pub(crate) fn routes<I: Inspect>() -> Routes<I> {
    routes![events::<I>]
}

fn path(filter: &EventFilter) -> String {
    format!("/api/v1/events?{}", filter.query())
}

/// What has happened to all that the caller may describe, newest first, from every node that answers. It needs no quorum.
#[utoipa::path(get, path = "/api/v1/events", params(EventFilter), responses(
    (status = 200, description = "A page of events, with the nodes that could not be asked", body = EventPage),
    (status = 400, description = "The filter is not valid", body = Problem),
))]
async fn events<I: Inspect>(
    State(node): State<Arc<I>>,
    caller: Caller,
    Query(filter): Query<EventFilter>,
) -> Answer<EventPage> {
    let (node, is_local, before) = (&*node, filter.local == Some(true), filter.before.clone());
    let wanted = filter.check(Timestamp::now()).map_err(AdminError::Invalid)?;
    if caller.ask(node, Caller::is_node)? {
        return Ok(Json(gather(node, &wanted, is_local).await));
    }
    let mut page = EventPage { next: before, ..EventPage::default() };
    for _ in 0..MAX_PAGES_SEARCHED {
        let mut more = gather(node, &wanted.widened(page.next.take()), is_local).await;
        node.with_image(|image| sight::narrow(&caller, image, &mut more.events))?;
        page = EventPage { events: [page.events, more.events].concat(), ..more };
        if wanted.cut(&mut page) || page.next.is_none() {
            break;
        }
    }
    Ok(Json(page))
}

async fn gather(node: &impl Inspect, wanted: &Wanted, is_local: bool) -> EventPage {
    if is_local {
        return wanted.page(node.events());
    }
    let (nodes, own) = (peers::nodes(node).await, async { Ok(wanted.page(node.events())) });
    let (pages, unreachable) = peers::ask(node, &nodes, &path(&wanted.for_peers()), own).await;
    wanted.merge(pages.into_iter().map(|(_, page)| page), unreachable)
}

impl AdminClient {
    pub async fn events(&self, filter: &EventFilter, deadline: Instant) -> Result<EventPage, AdminError> {
        self.get(&path(filter), deadline).await
    }
}
