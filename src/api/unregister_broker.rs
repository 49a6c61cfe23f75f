//! UnregisterBroker: forgets a broker that is gone for good, so that it gets no new replicas.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};

use super::topic_lists::code_and_message;
use super::{Gate, Handler};
use crate::controller::UnregisterBroker;
use crate::model::NodeId;
use crate::security::acl::{Operation, Resource};

impl Handler for UnregisterBrokerRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(self, gate: Gate<'_>) -> UnregisterBrokerResponse {
        let reply = async {
            let context = gate.require(Operation::Alter, Resource::CLUSTER)?;
            let request = UnregisterBroker(NodeId(self.broker_id.0));
            context.shard.ask_controller(request).await
        };
        let (code, message) = code_and_message(reply.await);
        UnregisterBrokerResponse::default()
            .with_error_code(code)
            .with_error_message(message)
    }
}
