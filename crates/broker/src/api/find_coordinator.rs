//! FindCoordinator: a group or a transactional id belongs to the leader of its partition of an internal topic.

use highwater_common::metadata::{Image, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;

use super::Call;
use super::translate::{Failure, Reachable, text};
use crate::shards::home;

const FIRST_BATCHED_VERSION: i16 = 4;
const GROUP: i8 = 0;
pub const TRANSACTION: i8 = 1;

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

fn find<'i>(call: &Call<'_>, image: &'i Image, key_type: i8, key: &str) -> Result<Reachable<'i>, Failure> {
    let topic = match key_type {
        GROUP => OFFSETS_TOPIC,
        TRANSACTION => TRANSACTIONS_TOPIC,
        _ => return Err(Failure::invalid("Highwater does not support share groups")),
    };
    let leader = home(image, topic, key).and_then(|(_, partition)| partition.leader);
    let unavailable =
        || Failure(ResponseError::CoordinatorNotAvailable, format!("its partition of {topic} has no leader"));
    leader.and_then(|leader| call.reachable(image, leader)).ok_or_else(unavailable)
}
