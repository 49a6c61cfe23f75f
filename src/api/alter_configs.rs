//! AlterConfigs: replaces all the overrides of topics, brokers and groups.

use std::ops::RangeInclusive;

use kafka_protocol::messages::alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{AlterConfigsRequest, AlterConfigsResponse};
use kafka_protocol::protocol::StrBytes;

use super::gate::Sieve;
use super::outcomes::code_and_message;
use super::reload::Reload;
use super::{Gate, Handler};
use crate::config::Edit;
use crate::controller::{AlterConfigs, Alteration, ConfigResource};
use crate::security::acl::{Operation, Resource};

impl Handler for AlterConfigsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;

    async fn handle(self, gate: Gate<'_>) -> AlterConfigsResponse {
        let alterations = self.resources.iter().map(alteration).collect();
        let errors = alter(gate, alterations, Unnamed::Dropped, self.validate_only).await;
        let responses = self
            .resources
            .into_iter()
            .zip(errors)
            .map(|(asked, (code, message))| {
                AlterConfigsResourceResponse::default()
                    .with_resource_type(asked.resource_type)
                    .with_resource_name(asked.resource_name)
                    .with_error_code(code)
                    .with_error_message(message)
            });
        AlterConfigsResponse::default().with_responses(responses.collect())
    }
}

fn alteration(asked: &AlterConfigsResource) -> Alteration {
    let edit = |it: &AlterableConfig| Edit::from_wire(&it.name, Edit::SET, it.value.as_deref());
    Alteration {
        resource: ConfigResource::new(asked.resource_type, &asked.resource_name),
        edits: asked.configs.iter().map(edit).collect(),
    }
}

/// What ACLs call something that has settings.
pub(super) fn protected(kind: i8, name: &str) -> Resource<'_> {
    match kind {
        ConfigResource::TOPIC => Resource::topic(name),
        ConfigResource::GROUP => Resource::group(name),
        _ => Resource::CLUSTER,
    }
}

/// What becomes of the overrides that an alteration does not name.
#[derive(PartialEq)]
pub(super) enum Unnamed {
    Dropped,
    Kept,
}

/// Asks the controller for the alterations that are allowed, and gives the error code and
/// message of each.
pub(super) async fn alter(
    gate: Gate<'_>,
    mut alterations: Vec<Alteration>,
    unnamed: Unnamed,
    validate_only: bool,
) -> Vec<(i16, Option<StrBytes>)> {
    let (context, rights) = gate.by_item();
    let sieve = Sieve::retain(&mut alterations, |Alteration { resource, .. }| {
        let resource = protected(resource.kind, &resource.name);
        rights.check(Operation::AlterConfigs, resource)
    });
    let mut request = AlterConfigs {
        receiver: context.shard.view().config.node_id,
        alterations,
        replace: unnamed == Unnamed::Dropped,
        validate_only,
    };
    let reload = Reload::prepare(&context.shard, &mut request).await;
    let reply = context.shard.ask_controller(request).await;
    reload.finish(&context.shard).await;
    sieve.merge_reply(reply).map(code_and_message).collect()
}
