//! AlterConfigs, which replaces all of a resource's settings, and IncrementalAlterConfigs, which edits some.
//!
//! The controller checks the values and decides; the reply waits until this broker acts on them.

use std::collections::BTreeMap;

use highwater_common::NodeId;
use highwater_common::config::THREAD_KEYS;
use highwater_common::control::{AlterSettings, Configured, Edit, SettingsChange};
use highwater_common::metadata::check_topic_name;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse,
    alter_configs_response, incremental_alter_configs_response,
};
use kafka_protocol::protocol::StrBytes;
use tracing::{info, warn};

use super::describe_configs::{BROKER, GROUP, TOPIC, has_no_settings};
use super::translate::{Failure, control_deadline, outcome, repeated};
use super::{Call, Caller};

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

/// One resource of either request.
struct Asked<'a> {
    kind: i8,
    name: &'a str,
    /// Keys, operations and values.
    edits: Vec<(&'a str, i8, Option<&'a str>)>,
}

pub async fn replace(call: &Call<'_>, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let asked = request.resources.iter().map(|it| {
        let edits = it.configs.iter().map(|config| (config.name.as_str(), SET, config.value.as_deref()));
        Asked { kind: it.resource_type, name: &it.resource_name, edits: edits.collect() }
    });
    let outcomes = alter(call, asked.collect(), true, request.validate_only).await;
    let responses = request.resources.into_iter().zip(outcomes).map(|(resource, (code, message))| {
        alter_configs_response::AlterConfigsResourceResponse::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
            .with_error_code(code)
            .with_error_message(message)
    });
    AlterConfigsResponse::default().with_responses(responses.collect())
}

pub async fn edit(call: &Call<'_>, request: IncrementalAlterConfigsRequest) -> IncrementalAlterConfigsResponse {
    let asked = request.resources.iter().map(|it| {
        let edits = it.configs.iter().map(|it| (it.name.as_str(), it.config_operation, it.value.as_deref()));
        Asked { kind: it.resource_type, name: &it.resource_name, edits: edits.collect() }
    });
    let outcomes = alter(call, asked.collect(), false, request.validate_only).await;
    let responses = request.resources.into_iter().zip(outcomes).map(|(resource, (code, message))| {
        incremental_alter_configs_response::AlterConfigsResourceResponse::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
            .with_error_code(code)
            .with_error_message(message)
    });
    IncrementalAlterConfigsResponse::default().with_responses(responses.collect())
}

async fn alter(
    call: &Call<'_>,
    resources: Vec<Asked<'_>>,
    replace: bool,
    validate_only: bool,
) -> Vec<(i16, Option<StrBytes>)> {
    let twice = repeated(resources.iter().map(|it| (it.kind, it.name)));
    let checked = resources.iter().map(|it| match twice.contains(&(it.kind, it.name)) {
        true => Err(Failure::invalid("the request names it twice")),
        false => change(it, replace).and_then(|change| check_bounds(call, &change).map(|()| change)),
    });
    let ask = |changes| AlterSettings { changes, validate_only };
    let results = call.decide_each(checked.collect(), ask, control_deadline(0)).await;
    for (resource, _) in resources.iter().zip(&results).filter(|(_, result)| result.is_ok() && !validate_only) {
        let Caller { principal, peer, .. } = call.caller;
        let keys: Vec<_> = resource.edits.iter().map(|(key, ..)| key).collect();
        let of = match (resource.kind, resource.name) {
            (TOPIC, name) => format!("topic {name}"),
            (GROUP, id) => format!("group {id:?}"),
            (_, "") => "all brokers".to_owned(),
            (_, id) => format!("broker {id}"),
        };
        info!("{principal} at {peer} changed the settings {keys:?} of {of}");
        for (key, ..) in
            resource.edits.iter().filter(|(key, operation, _)| *operation == SET && THREAD_KEYS.contains(key))
        {
            warn!("{key} has no effect: Highwater has a thread for each core");
        }
    }
    results.into_iter().map(outcome).collect()
}

fn change(asked: &Asked<'_>, replace: bool) -> Result<SettingsChange, Failure> {
    let of = match (asked.kind, asked.name) {
        (TOPIC, "") => return Err(Failure::invalid("the request names no topic")),
        (TOPIC, name) => {
            check_topic_name(name).map_err(|why| Failure(ResponseError::InvalidTopicException, why))?;
            Configured::Topic(name.to_owned())
        }
        (BROKER, "") => Configured::AllBrokers,
        (BROKER, id) => {
            let not_an_id = || Failure::invalid(format!("{id:?} is not a broker's id"));
            Configured::Broker(id.parse().ok().filter(|id| *id >= 0).map(NodeId).ok_or_else(not_an_id)?)
        }
        (GROUP, "") => return Err(Failure::invalid("the request names no group")),
        (GROUP, id) => Configured::Group(id.to_owned()),
        (other, _) => return Err(has_no_settings(other)),
    };
    if let Some(key) = repeated(asked.edits.iter().map(|(key, ..)| key)).iter().min() {
        return Err(Failure::invalid(format!("the request names the setting {key:?} twice")));
    }
    let edits = asked.edits.iter().map(|&(key, operation, value)| {
        let value = || value.map(str::to_owned).ok_or_else(|| Failure::invalid(format!("{key:?} is given no value")));
        let edit = match operation {
            SET => Edit::Set(value()?),
            DELETE => Edit::Delete,
            APPEND => Edit::Append(value()?),
            SUBTRACT => Edit::Subtract(value()?),
            other => return Err(Failure::invalid(format!("operation {other} is not set, delete, append or subtract"))),
        };
        Ok((key.to_owned(), edit))
    });
    Ok(SettingsChange { of, replace, edits: edits.collect::<Result<_, _>>()? })
}

/// What a group may be given is a setting of brokers, which the controller does not know.
fn check_bounds(call: &Call<'_>, change: &SettingsChange) -> Result<(), Failure> {
    let Configured::Group(id) = &change.of else { return Ok(()) };
    let mut own = if change.replace { BTreeMap::new() } else { call.node.image.read().group_settings(id).clone() };
    for (key, edit) in &change.edits {
        match edit {
            Edit::Set(text) => own.insert(key.clone(), text.clone()),
            _ => own.remove(key),
        };
    }
    call.node.config.groups.check_own(&own).map_err(|why| Failure(ResponseError::InvalidConfig, why))
}
