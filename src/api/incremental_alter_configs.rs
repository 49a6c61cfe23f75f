//! IncrementalAlterConfigs: edits single settings of topics, brokers and groups.

use std::ops::RangeInclusive;

use kafka_protocol::messages::incremental_alter_configs_request::AlterConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};

use super::alter_configs::{Unnamed, alter};
use super::{Gate, Handler};
use crate::config::Edit;
use crate::controller::{Alteration, ConfigResource};

impl Handler for IncrementalAlterConfigsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    async fn handle(self, gate: Gate<'_>) -> IncrementalAlterConfigsResponse {
        let alterations = self.resources.iter().map(alteration).collect();
        let errors = alter(gate, alterations, Unnamed::Kept, self.validate_only).await;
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
        IncrementalAlterConfigsResponse::default().with_responses(responses.collect())
    }
}

fn alteration(asked: &AlterConfigsResource) -> Alteration {
    let configs = asked.configs.iter();
    let edits =
        configs.map(|it| Edit::from_wire(&it.name, it.config_operation, it.value.as_deref()));
    Alteration {
        resource: ConfigResource::new(asked.resource_type, &asked.resource_name),
        edits: edits.collect(),
    }
}
