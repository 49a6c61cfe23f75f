//! AlterConfigs: replaces all the overrides of topics, brokers and groups.

use std::ops::RangeInclusive;

use kafka_protocol::messages::alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{AlterConfigsRequest, AlterConfigsResponse};
use kafka_protocol::protocol::StrBytes;

use super::{Context, Handler};
use crate::config::Edit;
use crate::controller::{AlterConfigs, Alteration, ConfigResource};

impl Handler for AlterConfigsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;

    async fn handle(self, context: &Context) -> AlterConfigsResponse {
        let request = AlterConfigs {
            receiver: context.shard.view().config.node_id,
            alterations: self.resources.iter().map(alteration).collect(),
            replace: true,
            validate_only: self.validate_only,
        };
        let errors = alter(context, request).await;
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

/// Asks the controller, and gives the error code and message of each alteration.
pub(super) async fn alter(
    context: &Context,
    request: AlterConfigs,
) -> Vec<(i16, Option<StrBytes>)> {
    let count = request.alterations.len();
    let reply = context.shard.ask_controller(request).await;
    let outcomes = reply.unwrap_or_else(|refusal| vec![Err(refusal); count]);
    let errors = outcomes.into_iter().map(|outcome| match outcome {
        Ok(()) => (0, None),
        Err(refusal) => (refusal.code.code(), Some(refusal.message.into())),
    });
    errors.collect()
}
