//! DescribeCluster: the cluster's id and its brokers.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{BrokerId, DescribeClusterRequest, DescribeClusterResponse};

use super::Call;
use super::translate::text;

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

pub fn handle(call: &Call<'_>, request: DescribeClusterRequest) -> DescribeClusterResponse {
    let response = DescribeClusterResponse::default();
    if request.endpoint_type != BROKERS {
        let error = match request.endpoint_type {
            CONTROLLERS => ResponseError::MismatchedEndpointType,
            _ => ResponseError::UnsupportedEndpointType,
        };
        let message = text("this is a broker's listener, and describes brokers only");
        return response.with_error_code(error.code()).with_error_message(Some(message));
    }
    let image = call.node.image.read();
    let brokers =
        image.brokers().filter(|broker| request.include_fenced_brokers || !broker.fenced).filter_map(|broker| {
            let address = broker.registration.address(&call.caller.listener)?;
            let described = DescribeClusterBroker::default()
                .with_broker_id(BrokerId(broker.registration.id.0))
                .with_host(text(&address.host))
                .with_port(address.port.into())
                .with_rack(broker.registration.rack.as_ref().map(text));
            Some(described.with_is_fenced(broker.fenced))
        });
    let operations = call.cluster_operations(request.include_cluster_authorized_operations);
    response
        .with_cluster_id(text(call.node.cluster))
        .with_controller_id(call.controller_id(&image))
        .with_brokers(brokers.collect())
        .with_cluster_authorized_operations(operations)
}
