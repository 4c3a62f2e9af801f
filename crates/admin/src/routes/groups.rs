//! Groups: their members, commits and lag, and resetting and deleting them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use axum::Json;
use axum::extract::State;
use highwater_client as client;
use highwater_common::authorize::{Operation, Resource};
use highwater_common::metadata::OFFSETS_TOPIC;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::extract::within;
use super::{Answer, Body, CHANGE_TIMEOUT, Path, Query, Routes, routes};
use crate::access::Caller;
use crate::groups::{no_such_group, standings, survey};
use crate::paging::{Page, matches};
use crate::report::*;
use crate::{AdminError, Inspect, history, operate, peers};

pub(super) fn all<I: Inspect>() -> Routes<I> {
    routes![groups::<I>, group::<I>, group_history::<I>, reset_group::<I>, delete_group::<I>]
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct GroupFilter {
    /// A part of the id, in any letter case.
    filter: Option<String>,
    /// Such as `Stable` or `Empty`.
    state: Option<String>,
    /// Only those that read this topic, or have a commit in it.
    topic: Option<String>,
    /// Adds each group's lag, status and topics, which are at most 5 s old.
    lag: Option<bool>,
    #[param(inline)]
    sort: Option<GroupOrder>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum GroupOrder {
    Id,
    Members,
    Lag,
}

/// The groups that the caller may describe. One that reads a topic which they may not has no lag.
#[utoipa::path(get, path = "/api/v1/groups", params(GroupFilter, Page), responses(
    (status = 200, description = "The groups, with the brokers that could not be asked", body = Groups),
    (status = 503, description = "No broker answers", body = Problem),
))]
async fn groups<I: Inspect>(
    State(node): State<Arc<I>>,
    caller: Caller,
    Query(GroupFilter { filter, state, topic, lag, sort }): Query<GroupFilter>,
    Query(page): Query<Page>,
) -> Answer<Groups> {
    let needs_lag = lag == Some(true) || topic.is_some() || sort == Some(GroupOrder::Lag);
    let measured = async { if needs_lag { standings::seen_by(&*node, &caller).await } else { Default::default() } };
    let (listed, (measured, gaps)) = tokio::join!(survey::groups(&*node), measured);
    let (mut listed, mut measured) =
        (listed?, BTreeMap::from_iter(measured.into_iter().map(|it| (it.group_id.clone(), it))));
    caller.narrow(&*node, &mut listed.groups, |group| Resource::Group(&group.group_id));
    listed.unreachable.extend(gaps);
    Unreachable::once_each(&mut listed.unreachable);
    for group in &mut listed.groups {
        if let Some(Standing { lag, lag_seconds, status, topics, .. }) = measured.remove(&group.group_id) {
            (group.lag, group.lag_seconds, group.status, group.topics) = (lag, lag_seconds, Some(status), Some(topics));
        }
    }
    listed.groups.retain(|it| {
        matches(filter.as_deref(), &it.group_id)
            && state.as_ref().is_none_or(|state| state.eq_ignore_ascii_case(&it.state))
            && topic.as_ref().is_none_or(|topic| it.topics.iter().flatten().any(|read| read == topic))
    });
    match sort {
        None | Some(GroupOrder::Id) => {}
        Some(GroupOrder::Members) => listed.groups.sort_by_key(|it| it.member_count),
        Some(GroupOrder::Lag) => listed.groups.sort_by_key(|it| it.lag),
    }
    Ok(Json(Groups { total: listed.groups.len(), groups: page.cut(listed.groups), ..listed }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Named {
    /// The group's id, in place of a `-` in the path. URLs fold away the ids `.` and `..`.
    #[serde(rename = "id")]
    given: Option<String>,
}

impl Named {
    pub fn or(self, in_path: String) -> Result<String, AdminError> {
        let id = self.given.filter(|_| in_path == "-").unwrap_or(in_path);
        within("the length of a group's id", id.len(), 0..=i16::MAX as usize).map(|_| id)
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct RowFilter {
    /// Only this topic's partitions. The group's totals still cover all.
    topic: Option<String>,
    #[param(inline)]
    sort: Option<RowOrder>,
}

#[derive(PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum RowOrder {
    Partition,
    Lag,
}

/// One group, by its percent-encoded id: its members, its commits, how far behind they are, and its rebalances.
#[utoipa::path(get, path = "/api/v1/groups/{id}", params(("id" = String, Path), Named, RowFilter, Page), responses(
    (status = 200, description = "The group, with the brokers that could not be asked", body = Group),
    (status = 404, description = "There is no such group", body = Problem),
    (status = 503, description = "Its coordinator does not answer", body = Problem),
))]
async fn group<I: Inspect>(
    State(node): State<Arc<I>>,
    Path(id): Path<String>,
    Query(named): Query<Named>,
    caller: Caller,
    Query(RowFilter { topic, sort }): Query<RowFilter>,
    Query(page): Query<Page>,
) -> Answer<Group> {
    let mut group = survey::group(&*node, Some(&caller), &named.or(id)?).await?;
    group.partitions.retain(|row| topic.as_ref().is_none_or(|topic| *topic == row.topic));
    for holdup in group.partitions.iter_mut().filter_map(|row| row.held_by.as_mut()) {
        let mut id = Vec::from_iter(holdup.transactional_id.take());
        caller.narrow(&*node, &mut id, |id| Resource::TransactionalId(id));
        holdup.transactional_id = id.pop();
    }
    if sort == Some(RowOrder::Lag) {
        group.partitions.sort_by_key(|row| row.lag);
    }
    Ok(Json(Group { total: group.partitions.len(), partitions: page.cut(group.partitions), ..group }))
}

/// A group's lag and commits over the last hour, every 15 s.
#[utoipa::path(get, path = "/api/v1/groups/{id}/history", params(("id" = String, Path), Named), responses(
    (status = 200, description = "The samples, if there are any", body = GroupHistory),
    (status = 404, description = "The cluster has no groups yet", body = Problem),
    (status = 503, description = "Its coordinator does not answer", body = Problem),
))]
async fn group_history<I: Inspect>(
    State(node): State<Arc<I>>,
    Path(id): Path<String>,
    Query(named): Query<Named>,
    caller: Caller,
) -> Answer<GroupHistory> {
    let id = named.or(id)?;
    let mut history = history::of_group(&*node, &id).await?;
    // A sample is a sum over all the group's topics.
    if !caller.ask(&*node, Caller::sees_all)? {
        let (standings, _) = standings::seen_by(&*node, &caller).await;
        if !standings.iter().any(|it| it.group_id == id && it.lag.is_some()) {
            history.samples.iter_mut().for_each(|sample| (sample.lag, sample.committed) = (None, 0));
        }
    }
    Ok(Json(history))
}

/// A client for a change to a group, which fails at once if the group has no coordinator.
fn coordinated(node: &impl Inspect, id: &str) -> Result<client::Cluster, AdminError> {
    if node.with_image(|image| image.topic_named(OFFSETS_TOPIC).is_some())? {
        survey::coordinator_of(node, id)?;
    }
    Ok(peers::kafka(node)?)
}

/// Moves the committed offsets of a group without members. It also needs Read on each of their topics.
#[utoipa::path(post, path = "/api/v1/groups/{id}/reset", params(("id" = String, Path), Named),
    request_body = ResetOffsets, responses(
    (status = 200, description = "What has moved, or would", body = OffsetsReset),
    (status = 404, description = "There is no such group, topic or partition", body = Problem),
    (status = 409, description = "The group has members", body = Problem),
))]
async fn reset_group<I: Inspect>(
    State(node): State<Arc<I>>,
    Path(id): Path<String>,
    Query(named): Query<Named>,
    caller: Caller,
    Body(asked): Body<ResetOffsets>,
) -> Answer<OffsetsReset> {
    let (id, deadline) = (named.or(id)?, Instant::now() + CHANGE_TIMEOUT);
    asked.topics.iter().try_for_each(|it| caller.require(&*node, Operation::Read, Resource::Topic(&it.topic)))?;
    let kafka = coordinated(&*node, &id)?;
    // The caller has not named these topics, so no refusal may.
    let admit =
        |topic: &str| match caller.ask(&*node, |caller, it| caller.may(it, Operation::Read, Resource::Topic(topic)))? {
            true => Ok(()),
            false => Err(caller.lacks("Read on one of the group's topics; name those to reset")),
        };
    let (mut plan, _) =
        operate::groups::plan_reset_of(&kafka, &id, &asked, admit, deadline - CHANGE_TIMEOUT / 2).await?;
    if !asked.dry_run {
        operate::groups::apply_reset(&kafka, &mut plan, deadline).await?;
    }
    Ok(Json(plan))
}

/// Deletes a group without members and its committed offsets, for good.
#[utoipa::path(delete, path = "/api/v1/groups/{id}", params(("id" = String, Path), Named), responses(
    (status = 200, description = "It is deleted", body = GroupDeleted),
    (status = 404, description = "There is no such group", body = Problem),
    (status = 409, description = "The group has members", body = Problem),
))]
async fn delete_group<I: Inspect>(
    State(node): State<Arc<I>>,
    Path(id): Path<String>,
    Query(named): Query<Named>,
) -> Answer<GroupDeleted> {
    let (id, deadline) = (named.or(id)?, Instant::now() + CHANGE_TIMEOUT);
    let kafka = coordinated(&*node, &id)?;
    let commits = operate::groups::idle_commits(&kafka, &id, deadline).await?.ok_or_else(|| no_such_group(&id))?;
    Ok(Json(operate::groups::delete(&kafka, &id, &commits, deadline).await?))
}
