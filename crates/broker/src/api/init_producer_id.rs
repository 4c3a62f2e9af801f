//! InitProducerId, for idempotent producers. Each gets a fresh id, also one that asks to bump its epoch.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProducerId};

use super::Call;

pub async fn handle(call: &Call<'_>, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let failed =
        |error: ResponseError| InitProducerIdResponse::default().with_error_code(error.code()).with_producer_epoch(-1);
    let is_half_named = (request.producer_id.0 == -1) != (request.producer_epoch == -1);
    if request.transactional_id.is_some() || is_half_named {
        return failed(ResponseError::InvalidRequest);
    }
    match call.node.producer_ids.next().await {
        Some(id) => InitProducerIdResponse::default().with_producer_id(ProducerId(id.0)),
        None => failed(ResponseError::CoordinatorLoadInProgress),
    }
}
