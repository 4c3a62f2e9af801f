//! Elections of partitions' leaders.

use std::sync::Arc;
use std::time::Instant;

use axum::Json;
use axum::extract::State;
use futures_util::future::join_all;

use super::topics::existing;
use super::{Answer, Body, CHANGE_TIMEOUT, Routes, routes};
use crate::operate::elections::Ballot;
use crate::paging::Page;
use crate::report::*;
use crate::topics::{PartitionFilter, TopicFilter};
use crate::{AdminError, Inspect, peers, survey, topics};

const TOPICS_AT_ONCE: usize = 32;

pub(super) fn all<I: Inspect>() -> Routes<I> {
    routes![elect::<I>]
}

/// Elects partitions' leaders. Each election that fails has its own `error`.
#[utoipa::path(post, path = "/api/v1/cluster/elections", request_body = Elect, responses(
    (status = 200, description = "What came of each, or which would be held", body = Elections),
    (status = 404, description = "There is no such topic or partition", body = Problem),
))]
async fn elect<I: Inspect>(State(node): State<Arc<I>>, Body(asked): Body<Elect>) -> Answer<Elections> {
    let (node, is_unclean, deadline) = (&*node, asked.kind == ElectionKind::Unclean, Instant::now() + CHANGE_TIMEOUT);
    if is_unclean && !asked.dry_run && !asked.accept_data_loss {
        let why =
            "an unclean election can lose acknowledged records: see which with `dry_run`, then set `accept_data_loss`";
        return Err(AdminError::Invalid(why.into()).into());
    }
    asked.topic.as_ref().map(|name| existing(node, name)).transpose()?;
    if !asked.dry_run {
        survey::require_quorum(node).await?;
    }
    let kafka = peers::kafka(node)?;
    let mut ballot = Ballot::open(&kafka, &asked, deadline).await?;
    if is_unclean {
        let (brokers, all) = (node.with_image(survey::brokers_of)?, PartitionFilter::default());
        let names = ballot.at_stake(topics::list(node, None, &TopicFilter::default(), Page::default()).await?);
        for names in names.chunks(TOPICS_AT_ONCE) {
            if Instant::now() + CHANGE_TIMEOUT / 2 > deadline {
                return Err("too many topics are offline to weigh them in time; name one".to_owned().into());
            }
            let reports = Vec::from_iter(names.iter().map(|name| topics::describe(node, name, &all, Page::default())));
            join_all(reports).await.iter().flatten().for_each(|topic| ballot.weigh(topic, &brokers));
        }
    }
    if asked.dry_run {
        return Ok(Json(ballot.rehearse(deadline).await?));
    }
    let held = ballot.hold(deadline).await?;
    survey::catch_up(node).await;
    Ok(Json(held))
}
