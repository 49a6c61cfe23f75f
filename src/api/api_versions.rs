//! ApiVersions: the requests and versions that this broker serves, and its features.

use std::ops::RangeInclusive;

use bytes::Bytes;
use futures::FutureExt;
use kafka_protocol::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};
use kafka_protocol::protocol::Decodable;

use super::APIS;
use super::dispatch::{Answer, Api, Call, Closing};
use crate::metrics::Stage;
use crate::model::ErrorCode;
use crate::producer::TransactionVersion;
use crate::shard::View;

const VERSIONS: RangeInclusive<i16> = 0..=5;

/// From this version on, a client can read a feature whose lowest level is 0.
const LEVEL_ZERO_FROM: i16 = 4;

const TRANSACTION_VERSION: &str = "transaction.version";

pub const API: Api = Api {
    key: ApiKey::ApiVersions as i16,
    versions: VERSIONS,
    start: |call| answer(call).boxed_local(),
};

async fn answer(mut call: Call) -> Result<Answer, Closing> {
    let (version, view) = (call.context.version, call.context.shard.view());
    let decode = || call.decode().map(|(request, _open_to_all)| request);
    let (version, response) = respond(version, decode, &view)?;
    call.context.version = version;
    call.timeline.end(Stage::Handle);
    call.respond(&response)
}

/// The answer for a client that has yet to log in, with its version.
pub fn during_login(
    version: i16,
    mut body: Bytes,
    view: &View,
) -> Option<(i16, ApiVersionsResponse)> {
    respond(
        version,
        || ApiVersionsRequest::decode(&mut body, version),
        view,
    )
    .ok()
}

fn respond<E>(
    version: i16,
    decode: impl FnOnce() -> Result<ApiVersionsRequest, E>,
    view: &View,
) -> Result<(i16, ApiVersionsResponse), E> {
    let response = ApiVersionsResponse::default();
    if !VERSIONS.contains(&version) {
        // Every client can read version 0, and asks again within the range that it names.
        let response = response.with_error_code(ErrorCode::UnsupportedVersion.code());
        return Ok((0, response.with_api_keys(vec![describe(&API)])));
    }
    let response = match check(&decode()?, version, view) {
        Ok(()) => offer(version),
        Err(code) => response.with_error_code(code.code()),
    };
    Ok((version, response))
}

/// The features never change, so their epoch is always the first.
fn offer(version: i16) -> ApiVersionsResponse {
    let level = TransactionVersion::V2.level();
    let supported = SupportedFeatureKey::default()
        .with_name(TRANSACTION_VERSION.into())
        .with_max_version(level);
    let finalized = FinalizedFeatureKey::default()
        .with_name(TRANSACTION_VERSION.into())
        .with_min_version_level(level)
        .with_max_version_level(level);
    ApiVersionsResponse::default()
        .with_api_keys(APIS.iter().map(describe).collect())
        .with_supported_features(Vec::from_iter(
            (version >= LEVEL_ZERO_FROM).then_some(supported),
        ))
        .with_finalized_features_epoch(0)
        .with_finalized_features(vec![finalized])
}

fn describe(api: &Api) -> ApiVersion {
    ApiVersion::default()
        .with_api_key(api.key)
        .with_min_version(*api.versions.start())
        .with_max_version(*api.versions.end())
}

fn check(request: &ApiVersionsRequest, version: i16, view: &View) -> Result<(), ErrorCode> {
    if version >= 3
        && !(is_word(&request.client_software_name) && is_word(&request.client_software_version))
    {
        return Err(ErrorCode::InvalidRequest);
    }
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
