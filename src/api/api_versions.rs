//! ApiVersions: the requests and versions that this broker serves.

use std::ops::RangeInclusive;

use futures::FutureExt;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};

use super::dispatch::{Answer, Api, Call, Closing};
use super::{APIS, Context};
use crate::metrics::Stage;
use crate::model::ErrorCode;

const VERSIONS: RangeInclusive<i16> = 0..=5;

pub const API: Api = Api {
    key: ApiKey::ApiVersions as i16,
    versions: VERSIONS,
    start: |call| answer(call).boxed_local(),
};

async fn answer(mut call: Call) -> Result<Answer, Closing> {
    let response = if VERSIONS.contains(&call.context.version) {
        let (request, _open_to_all) = call.decode()?;
        match check(&request, &call.context) {
            Ok(()) => {
                ApiVersionsResponse::default().with_api_keys(APIS.iter().map(describe).collect())
            }
            Err(code) => ApiVersionsResponse::default().with_error_code(code.code()),
        }
    } else {
        // Every client can read version 0, and asks again within the range that it names.
        call.context.version = 0;
        ApiVersionsResponse::default()
            .with_error_code(ErrorCode::UnsupportedVersion.code())
            .with_api_keys(vec![describe(&API)])
    };
    call.timeline.end(Stage::Handle);
    call.respond(&response)
}

fn describe(api: &Api) -> ApiVersion {
    ApiVersion::default()
        .with_api_key(api.key)
        .with_min_version(*api.versions.start())
        .with_max_version(*api.versions.end())
}

fn check(request: &ApiVersionsRequest, context: &Context) -> Result<(), ErrorCode> {
    if context.version >= 3
        && !(is_word(&request.client_software_name) && is_word(&request.client_software_version))
    {
        return Err(ErrorCode::InvalidRequest);
    }
    let view = context.shard.view();
    match (request.cluster_id.as_deref(), request.node_id) {
        (None, -1) => Ok(()),
        (None, _) | (_, -1) => Err(ErrorCode::InvalidRequest),
        (Some(cluster), node)
            if cluster == view.image.cluster_id && node == view.config.node_id.0 =>
        {
            Ok(())
        }
        _ => Err(ErrorCode::RebootstrapRequired),
    }
}

/// Letters and digits, with dots and hyphens only between them.
fn is_word(text: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric();
    text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text
            .chars()
            .all(|letter| is_plain(letter) || ".-".contains(letter))
}
