//! DescribeCluster: the cluster's id and its brokers.

use std::ops::RangeInclusive;

use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{BrokerId, DescribeClusterRequest, DescribeClusterResponse};

use super::reachable::Reachable;
use super::{Context, Gate, Handler, Rights};
use crate::model::ErrorCode;
use crate::security::acl::Resource;

const BROKER_ENDPOINTS: i8 = 1;
const CONTROLLER_ENDPOINTS: i8 = 2;

impl Handler for DescribeClusterRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;

    async fn handle(self, gate: Gate<'_>) -> DescribeClusterResponse {
        let (context, rights) = gate.by_item();
        let (code, message) = match self.endpoint_type {
            BROKER_ENDPOINTS => return described(&self, context, &rights),
            CONTROLLER_ENDPOINTS => (
                ErrorCode::MismatchedEndpointType,
                "The request was sent to an endpoint of type BROKER, \
                 but we wanted an endpoint of type CONTROLLER"
                    .to_owned(),
            ),
            other => (
                ErrorCode::UnsupportedEndpointType,
                format!("Unsupported endpoint type {other}"),
            ),
        };
        DescribeClusterResponse::default()
            .with_error_code(code.code())
            .with_error_message(Some(message.into()))
    }
}

fn described(
    request: &DescribeClusterRequest,
    context: &Context,
    rights: &Rights,
) -> DescribeClusterResponse {
    let view = context.shard.view();
    let listed = view.image.brokers();
    let listed = listed.filter(|broker| request.include_fenced_brokers || !broker.is_fenced());
    let brokers = listed.filter_map(|broker| {
        let endpoint = broker.endpoint(&context.client.listener.name)?;
        let described = DescribeClusterBroker::default()
            .with_broker_id(BrokerId(broker.id.0))
            .with_host(endpoint.host.clone().into())
            .with_port(endpoint.port.into())
            .with_rack(broker.rack.clone().map(Into::into));
        Some(described.with_is_fenced(broker.is_fenced()))
    });
    let operations = rights.to_wire(
        Resource::CLUSTER,
        request.include_cluster_authorized_operations,
    );
    DescribeClusterResponse::default()
        .with_cluster_id(view.image.cluster_id.clone().into())
        .with_controller_id(Reachable::new(&view.image, context).controller())
        .with_brokers(brokers.collect())
        .with_cluster_authorized_operations(operations)
}
