//! ListConfigResources: the topics and brokers, and the groups that have settings of their own.

use std::ops::RangeInclusive;

use kafka_protocol::messages::list_config_resources_response::ConfigResource as Listed;
use kafka_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};

use super::{Gate, Handler};
use crate::controller::ConfigResource;
use crate::metadata::{Image, Resource};
use crate::model::ErrorCode;
use crate::security::acl::{self, Operation};

impl Handler for ListConfigResourcesRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    async fn handle(self, gate: Gate<'_>) -> ListConfigResourcesResponse {
        let response = ListConfigResourcesResponse::default();
        let context = match gate.require(Operation::DescribeConfigs, acl::Resource::CLUSTER) {
            Ok(context) => context,
            Err(denied) => return response.with_error_code(denied.code()),
        };
        let kinds = self.resource_types;
        // Version 0 lists only subscriptions to client metrics, of which there are none.
        if context.version == 0 {
            return response;
        }
        if !kinds.iter().copied().all(ConfigResource::is_known_kind) {
            return response.with_error_code(ErrorCode::UnsupportedVersion.code());
        }
        let view = context.shard.view();
        let mut listed = Vec::new();
        for kind in [
            ConfigResource::GROUP,
            ConfigResource::BROKER,
            ConfigResource::TOPIC,
        ] {
            if kinds.is_empty() || kinds.contains(&kind) {
                listed.extend(names(&view.image, kind).into_iter().map(|name| {
                    Listed::default()
                        .with_resource_type(kind)
                        .with_resource_name(name.into())
                }));
            }
        }
        response.with_config_resources(listed)
    }
}

fn names(image: &Image, kind: i8) -> Vec<String> {
    let group = |resource: &Resource| match resource {
        Resource::Group(name) => Some(name.clone()),
        _ => None,
    };
    match kind {
        ConfigResource::GROUP => image.overridden_resources().filter_map(group).collect(),
        ConfigResource::BROKER => image
            .brokers()
            .map(|broker| broker.id.to_string())
            .collect(),
        _ => image.topics().map(|topic| topic.name.to_string()).collect(),
    }
}
