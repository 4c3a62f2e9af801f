//! Topics: listing, describing, creating, growing and deleting them.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use highwater_client::{CreatedTopic, NewTopic};
use highwater_common::TopicId;
use highwater_common::authorize::{Operation, Resource};
use highwater_common::metadata::{check_topic_name, is_internal_topic};
use serde::Deserialize;
use utoipa::IntoParams;

use super::extract::within;
use super::{Answer, Body, Failure, Path, Query, Routes, decided, routes};
use crate::access::Caller;
use crate::paging::Page;
use crate::report::*;
use crate::topics::{PartitionFilter, TopicFilter, no_such_topic};
use crate::{AdminError, Inspect};

pub(super) fn all<I: Inspect>() -> Routes<I> {
    routes![topics::<I>, topic::<I>, create_topic::<I>, grow_topic::<I>, delete_topic::<I>]
}

/// The topic's id, and how many partitions it has.
pub(super) fn existing(node: &impl Inspect, name: &str) -> Result<(TopicId, i32), AdminError> {
    let found = node.with_image(|image| image.topic_named(name).map(|it| (it.id, it.partitions.len() as i32)))?;
    found.ok_or_else(|| no_such_topic(name))
}

pub(super) fn writable(node: &impl Inspect, name: &str) -> Result<(TopicId, i32), AdminError> {
    match is_internal_topic(name) {
        true => Err(AdminError::Invalid(format!("{name} is internal: only the cluster itself changes it"))),
        false => existing(node, name),
    }
}

/// The topics that the caller may describe.
#[utoipa::path(get, path = "/api/v1/topics", params(TopicFilter, Page), responses(
    (status = 200, description = "The topics", body = Topics),
    (status = 503, description = "The node has no metadata yet", body = Problem),
))]
async fn topics<I: Inspect>(
    State(node): State<Arc<I>>,
    caller: Caller,
    Query(filter): Query<TopicFilter>,
    Query(page): Query<Page>,
) -> Answer<Topics> {
    Ok(Json(crate::topics::list(&*node, Some(&caller), &filter, page).await?))
}

/// One topic, with the state of each replica as its broker reports it. `configs` needs DescribeConfigs.
#[utoipa::path(get, path = "/api/v1/topics/{name}", params(("name" = String, Path), PartitionFilter, Page), responses(
    (status = 200, description = "The topic, with the brokers that could not be asked", body = Topic),
    (status = 404, description = "There is no such topic", body = Problem),
    (status = 503, description = "The node has no metadata yet", body = Problem),
))]
async fn topic<I: Inspect>(
    State(node): State<Arc<I>>,
    caller: Caller,
    Path(name): Path<String>,
    Query(filter): Query<PartitionFilter>,
    Query(page): Query<Page>,
) -> Answer<Topic> {
    let mut topic = crate::topics::describe(&*node, &name, &filter, page).await?;
    if caller.require(&*node, Operation::DescribeConfigs, Resource::Topic(&name)).is_err() {
        topic.configs.clear();
    }
    Ok(Json(topic))
}

/// Creates a topic.
#[utoipa::path(post, path = "/api/v1/topics", request_body = CreateTopic, responses(
    (status = 201, description = "It is created", body = TopicCreated),
    (status = 409, description = "The name is taken", body = Problem),
    (status = 429, description = "The caller is over a quota", body = Problem),
))]
async fn create_topic<I: Inspect>(
    State(node): State<Arc<I>>,
    caller: Caller,
    Body(CreateTopic { name, partitions, replication_factor, configs }): Body<CreateTopic>,
) -> Result<(StatusCode, Json<TopicCreated>), Failure> {
    check_topic_name(&name).map_err(AdminError::Invalid)?;
    let partitions = partitions.map(|count| within("partitions", count, 1..=i32::MAX as u32)).transpose()?;
    let factor = replication_factor.map(|it| within("replication_factor", it, 1..=i16::MAX as u16)).transpose()?;
    if existing(&*node, &name).is_err() {
        caller.charge_partitions(&*node, partitions).await?;
    }
    let topic = NewTopic {
        name,
        partitions: partitions.map(|count| count as i32),
        replication_factor: factor.map(|factor| factor as i16),
        configs: configs.into_iter().collect(),
        ..NewTopic::default()
    };
    let new = &topic;
    let CreatedTopic { id, partitions: partition_count, replication_factor } =
        decided(&*node, |kafka, deadline| async move { kafka.create_topic(new, deadline).await }).await?;
    let (name, topic_id) = (topic.name, id.to_string());
    Ok((StatusCode::CREATED, Json(TopicCreated { name, topic_id, partition_count, replication_factor, created: true })))
}

/// Adds partitions to a topic.
#[utoipa::path(post, path = "/api/v1/topics/{name}/partitions", params(("name" = String, Path)),
    request_body = GrowTopic, responses(
    (status = 200, description = "They are added", body = TopicGrown),
    (status = 404, description = "There is no such topic", body = Problem),
    (status = 409, description = "The topic cannot grow just now", body = Problem),
    (status = 429, description = "The caller is over a quota", body = Problem),
))]
async fn grow_topic<I: Inspect>(
    State(node): State<Arc<I>>,
    Path(name): Path<String>,
    caller: Caller,
    Body(GrowTopic { count }): Body<GrowTopic>,
) -> Answer<TopicGrown> {
    let (topic, (_, before)) = (&name, writable(&*node, &name)?);
    if count > before {
        caller.charge_partitions(&*node, Some(count.abs_diff(before))).await?;
    }
    decided(&*node, |kafka, deadline| async move { kafka.create_partitions(topic, count, false, deadline).await })
        .await?;
    Ok(Json(TopicGrown { name, partition_count: count }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Expected {
    /// Refuses if the name is no longer this topic's.
    topic_id: Option<String>,
}

/// Deletes a topic with all its records, for good.
#[utoipa::path(delete, path = "/api/v1/topics/{name}", params(("name" = String, Path), Expected), responses(
    (status = 200, description = "It is deleted", body = TopicDeleted),
    (status = 404, description = "There is no such topic", body = Problem),
    (status = 409, description = "Another topic has taken the name, or deletion is switched off", body = Problem),
    (status = 429, description = "The caller is over a quota", body = Problem),
))]
async fn delete_topic<I: Inspect>(
    State(node): State<Arc<I>>,
    Path(name): Path<String>,
    caller: Caller,
    Query(Expected { topic_id }): Query<Expected>,
) -> Answer<TopicDeleted> {
    let (topic, (id, count)) = (&name, writable(&*node, &name)?);
    if topic_id.is_some_and(|expected| expected != id.to_string()) {
        return Err(
            AdminError::Conflict(format!("another topic has taken the name {name}; nothing was deleted")).into()
        );
    }
    caller.charge_partitions(&*node, Some(count.unsigned_abs())).await?;
    decided(&*node, |kafka, deadline| async move { kafka.delete_topic(topic, deadline).await }).await?;
    Ok(Json(TopicDeleted { name, deleted: true }))
}
