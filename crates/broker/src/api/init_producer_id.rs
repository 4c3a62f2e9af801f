//! InitProducerId. A producer without a transactional id gets a fresh id, also one that asks to bump its epoch.

use highwater_common::ProducerId;
use highwater_coordinator::Producer;
use highwater_coordinator::transactions::Request;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::Call;

pub async fn handle(call: &Call<'_>, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let response = InitProducerIdResponse::default();
    match init(call, request).await {
        Ok(producer) => response.with_producer_id(producer.id.0.into()).with_producer_epoch(producer.epoch),
        Err(error) => response.with_error_code(error.code()).with_producer_epoch(-1),
    }
}

async fn init(call: &Call<'_>, request: InitProducerIdRequest) -> Result<Producer, ResponseError> {
    let held = match (request.producer_id.0, request.producer_epoch) {
        (-1, -1) => None,
        (-1, _) | (_, -1) => return Err(ResponseError::InvalidRequest),
        (id, epoch) => Some(Producer { id: ProducerId(id), epoch }),
    };
    let Some(id) = request.transactional_id else {
        let id = call.node.producer_ids.next().await.ok_or(ResponseError::CoordinatorLoadInProgress)?;
        return Ok(Producer { id, epoch: 0 });
    };
    call.next_producer(&id, Request::Init { timeout_ms: request.transaction_timeout_ms, held }).await
}
