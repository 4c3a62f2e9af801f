//! FindCoordinator: a group belongs to the leader of its partition of the offsets topic.

use highwater_common::metadata::{Image, OFFSETS_TOPIC};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;

use super::Call;
use super::translate::{Failure, Reachable, text};

const FIRST_BATCHED_VERSION: i16 = 4;
const GROUP: i8 = 0;

pub fn handle(call: &Call<'_>, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
    let image = call.node.image.read();
    let answer = |key: StrBytes| {
        let coordinator = match find(call, &image, request.key_type, &key) {
            Ok(Reachable { id, address, .. }) => {
                let coordinator = Coordinator::default().with_node_id(BrokerId(id.0));
                coordinator.with_host(text(&address.host)).with_port(address.port.into())
            }
            Err(Failure(error, message)) => {
                let nobody = Coordinator::default().with_node_id(BrokerId(-1)).with_port(-1);
                nobody.with_error_code(error.code()).with_error_message(Some(text(message)))
            }
        };
        coordinator.with_key(key)
    };
    let response = FindCoordinatorResponse::default();
    if call.head.version >= FIRST_BATCHED_VERSION {
        return response.with_coordinators(request.coordinator_keys.into_iter().map(answer).collect());
    }
    let Coordinator { node_id, host, port, error_code, error_message, .. } = answer(request.key);
    response
        .with_node_id(node_id)
        .with_host(host)
        .with_port(port)
        .with_error_code(error_code)
        .with_error_message(error_message)
}

fn find<'i>(call: &Call<'_>, image: &'i Image, key_type: i8, group: &str) -> Result<Reachable<'i>, Failure> {
    if key_type != GROUP {
        return Err(Failure::invalid("Highwater supports neither transactions nor share groups"));
    }
    let leader = image.topic_named(OFFSETS_TOPIC).and_then(|topic| {
        topic.partition(highwater_coordinator::partition_for(group, topic.partitions.len() as i32))?.leader
    });
    let unavailable = || Failure(ResponseError::CoordinatorNotAvailable, "the group's partition has no leader".into());
    leader.and_then(|leader| call.reachable(image, leader)).ok_or_else(unavailable)
}
