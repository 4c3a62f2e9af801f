//! The settings of a topic, of a broker and of all brokers, each with where its value comes from.

use std::sync::Arc;
use std::time::Instant;

use axum::Json;
use axum::extract::State;
use highwater_client::{ConfigEntry, ConfigResource, ConfigSource};
use highwater_common::NodeId;
use highwater_common::authorize::{Operation, Resource};

use super::topics::existing;
use super::{Answer, Body, Path, Routes, decided, routes};
use crate::access::Caller;
use crate::report::*;
use crate::survey::PATIENCE;
use crate::{AdminError, Inspect, peers};

pub(super) fn all<I: Inspect>() -> Routes<I> {
    routes![topic_settings::<I>, change_topic_settings::<I>, broker_settings::<I>, change_broker_settings::<I>]
}

fn topic(node: &impl Inspect, name: String) -> Result<ConfigResource, AdminError> {
    existing(node, &name).map(|_| ConfigResource::Topic(name))
}

fn broker(node: &impl Inspect, id: &str) -> Result<ConfigResource, AdminError> {
    match id.parse().map(NodeId) {
        _ if id == "default" => Ok(ConfigResource::AllBrokers),
        Ok(id) if node.with_image(|image| image.broker(id).is_some())? => Ok(ConfigResource::Broker(id)),
        Ok(id) => Err(AdminError::NotFound(format!("the cluster has no broker {id}"))),
        Err(_) => Err(AdminError::Invalid(format!("{id:?} is neither a broker's id nor `default`"))),
    }
}

fn setting(ConfigEntry { name, value, source, is_read_only, doc, inherited }: ConfigEntry) -> Setting {
    let source = match source {
        ConfigSource::Topic => SettingSource::Topic,
        ConfigSource::DynamicBroker => SettingSource::Broker,
        ConfigSource::DynamicDefault => SettingSource::AllBrokers,
        ConfigSource::Static => SettingSource::File,
        ConfigSource::Default => SettingSource::Default,
    };
    Setting { name, value, source, inherited, read_only: is_read_only, doc }
}

async fn show(node: &impl Inspect, of: &ConfigResource) -> Answer<Settings> {
    let entries = peers::kafka(node)?.configs(of, Instant::now() + PATIENCE * 2).await?;
    Ok(Json(Settings { settings: entries.into_iter().map(setting).collect() }))
}

/// AlterConfigs implies DescribeConfigs unless that is denied, and then the answer has no settings.
async fn change(node: &impl Inspect, caller: &Caller, of: &ConfigResource, asked: ChangeSettings) -> Answer<Settings> {
    let ChangeSettings { set, delete, dry_run } = asked;
    let edits = set.into_iter().map(|(key, value)| (key, Some(value))).chain(delete.into_iter().map(|key| (key, None)));
    let edits = &Vec::from_iter(edits);
    if edits.is_empty() {
        return Err(AdminError::Invalid("expected something to `set` or to `delete`".into()).into());
    }
    // The broker that takes the change has applied it when it answers, so it is the one to ask.
    let entries = decided(node, |kafka, deadline| async move {
        kafka.alter_configs(of, edits, dry_run, deadline).await?;
        kafka.configs(of, deadline).await
    });
    let on = if let ConfigResource::Topic(name) = of { Resource::Topic(name) } else { Resource::Cluster };
    let may_read = caller.require(node, Operation::DescribeConfigs, on).is_ok();
    Ok(Json(Settings { settings: entries.await?.into_iter().filter(|_| may_read).map(setting).collect() }))
}

/// Every setting of a topic.
#[utoipa::path(get, path = "/api/v1/topics/{name}/settings", params(("name" = String, Path)), responses(
    (status = 200, description = "The settings", body = Settings),
    (status = 404, description = "There is no such topic", body = Problem),
    (status = 503, description = "No broker answers", body = Problem),
))]
async fn topic_settings<I: Inspect>(State(node): State<Arc<I>>, Path(name): Path<String>) -> Answer<Settings> {
    show(&*node, &topic(&*node, name)?).await
}

/// Changes some settings of a topic.
#[utoipa::path(patch, path = "/api/v1/topics/{name}/settings", params(("name" = String, Path)),
    request_body = ChangeSettings, responses(
    (status = 200, description = "The settings as they are now", body = Settings),
    (status = 404, description = "There is no such topic", body = Problem),
))]
async fn change_topic_settings<I: Inspect>(
    State(node): State<Arc<I>>,
    Path(name): Path<String>,
    caller: Caller,
    Body(asked): Body<ChangeSettings>,
) -> Answer<Settings> {
    change(&*node, &caller, &topic(&*node, name)?, asked).await
}

/// Every setting of a broker. With the id `default`, those that have been changed for all brokers.
#[utoipa::path(get, path = "/api/v1/brokers/{id}/settings", params(("id" = String, Path)), responses(
    (status = 200, description = "The settings", body = Settings),
    (status = 404, description = "There is no such broker", body = Problem),
    (status = 503, description = "The broker does not answer", body = Problem),
))]
async fn broker_settings<I: Inspect>(State(node): State<Arc<I>>, Path(id): Path<String>) -> Answer<Settings> {
    show(&*node, &broker(&*node, &id)?).await
}

/// Changes some settings of a running broker or, with the id `default`, of all.
#[utoipa::path(patch, path = "/api/v1/brokers/{id}/settings", params(("id" = String, Path)),
    request_body = ChangeSettings, responses(
    (status = 200, description = "The settings as they are now", body = Settings),
    (status = 404, description = "There is no such broker", body = Problem),
))]
async fn change_broker_settings<I: Inspect>(
    State(node): State<Arc<I>>,
    Path(id): Path<String>,
    caller: Caller,
    Body(asked): Body<ChangeSettings>,
) -> Answer<Settings> {
    change(&*node, &caller, &broker(&*node, &id)?, asked).await
}
