//! UnregisterBroker: has the controller forget a broker that has left for good.

use highwater_common::NodeId;
use highwater_common::control::UnregisterBroker;
use kafka_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};
use tracing::info;

use super::translate::{control_deadline, outcome};
use super::{Call, Caller};

pub async fn handle(call: &Call<'_>, request: UnregisterBrokerRequest) -> UnregisterBrokerResponse {
    let broker = NodeId(request.broker_id.0);
    let result = call.decide(&UnregisterBroker { broker }, control_deadline(0)).await;
    if result.is_ok() {
        let Caller { principal, peer, .. } = call.caller;
        info!("{principal} at {peer} unregistered broker {broker}");
    }
    let (code, message) = outcome(result);
    UnregisterBrokerResponse::default().with_error_code(code).with_error_message(message)
}
