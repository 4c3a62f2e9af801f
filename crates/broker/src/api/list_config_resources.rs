//! ListConfigResources: the topics, the live brokers, and the groups that have settings of their own.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};

use super::Call;
use super::describe_configs::{BROKER, GROUP, TOPIC};
use super::translate::text;

/// Loggers, and subscriptions to clients' metrics, have settings in Kafka.
const WITHOUT_SETTINGS: [i8; 2] = [8, 16];

pub fn handle(call: &Call<'_>, request: ListConfigResourcesRequest) -> ListConfigResourcesResponse {
    let (kinds, response) = (&request.resource_types, ListConfigResourcesResponse::default());
    // Version 0 lists subscriptions to clients' metrics alone.
    if call.head.version == 0 {
        return response;
    }
    if !kinds.iter().all(|kind| [TOPIC, BROKER, GROUP].contains(kind) || WITHOUT_SETTINGS.contains(kind)) {
        return response.with_error_code(ResponseError::UnsupportedVersion.code());
    }
    let is_asked = |kind| kinds.is_empty() || kinds.contains(&kind);
    let resource = |kind, name| ConfigResource::default().with_resource_type(kind).with_resource_name(name);
    let (image, mut resources) = (call.node.image.read(), Vec::new());
    if is_asked(BROKER) {
        let live = image.brokers().filter_map(|broker| call.reachable(&image, broker.registration.id));
        resources.extend(live.map(|broker| resource(BROKER, text(broker.id))));
    }
    if is_asked(TOPIC) {
        resources.extend(image.topics().map(|topic| resource(TOPIC, text(&topic.name))));
    }
    if is_asked(GROUP) {
        resources.extend(image.configured_groups().map(|group| resource(GROUP, text(group))));
    }
    response.with_config_resources(resources)
}
