//! Transactions: which are open, since when, and in which partitions.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::State;
use highwater_common::authorize::Resource;
use serde::Deserialize;
use utoipa::IntoParams;

use super::{Answer, Query, Routes, routes};
use crate::access::Caller;
use crate::paging::Page;
use crate::report::{Problem, Transactions};
use crate::{Inspect, peers};

const TIMEOUT: Duration = Duration::from_secs(6);

pub(super) fn all<I: Inspect>() -> Routes<I> {
    routes![transactions::<I>]
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct TransactionFilter {
    /// A part of the transactional id, in any letter case.
    filter: Option<String>,
    /// Also the ids that have no open transaction.
    all: Option<bool>,
}

/// The open transactions that the caller may describe, with the topics that they may.
#[utoipa::path(get, path = "/api/v1/transactions", params(TransactionFilter, Page), responses(
    (status = 200, description = "The transactions, with the brokers that could not be asked", body = Transactions),
    (status = 503, description = "No broker answers", body = Problem),
))]
async fn transactions<I: Inspect>(
    State(node): State<Arc<I>>,
    caller: Caller,
    Query(TransactionFilter { filter, all }): Query<TransactionFilter>,
    Query(page): Query<Page>,
) -> Answer<Transactions> {
    let (kafka, deadline) = (peers::kafka(&*node)?, Instant::now() + TIMEOUT);
    let mut found = crate::transactions::list(&kafka, all == Some(true), filter.as_deref(), deadline).await?;
    caller.narrow(&*node, &mut found.transactions, |it| Resource::TransactionalId(&it.transactional_id));
    for transaction in &mut found.transactions {
        let mut topics = Vec::from_iter(std::mem::take(&mut transaction.partitions));
        caller.narrow(&*node, &mut topics, |(name, _)| Resource::Topic(name));
        transaction.partitions = topics.into_iter().collect();
    }
    Ok(Json(Transactions { total: found.transactions.len(), transactions: page.cut(found.transactions), ..found }))
}
