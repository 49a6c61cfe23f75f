//! DescribeUserScramCredentials: who has a stored credential, and with how many iterations.

use std::ops::RangeInclusive;

use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::{
    DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::topic_lists::split_repeats;
use super::{Gate, Handler};
use crate::model::ErrorCode;
use crate::security::acl::{Operation, Resource};
use crate::security::sasl::{ScramHash, ScramUsers};

impl Handler for DescribeUserScramCredentialsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(self, gate: Gate<'_>) -> DescribeUserScramCredentialsResponse {
        let response = DescribeUserScramCredentialsResponse::default();
        let asked = Vec::from_iter(self.users.into_iter().flatten().map(|user| user.name));
        let view = match gate.require(Operation::Describe, Resource::CLUSTER) {
            Ok(context) => context.shard.view(),
            Err(denied) => {
                let refuse = |_| failure(StrBytes::new(), denied.into(), "");
                return response
                    .with_error_code(denied.code())
                    .with_results(asked.into_iter().map(refuse).collect());
            }
        };
        let users = view.image.scram_users();
        let (single, repeated) = match asked.is_empty() {
            true => (
                users.names().map(|it| it.to_string().into()).collect(),
                Vec::new(),
            ),
            false => split_repeats(asked, StrBytes::clone),
        };
        let twice = "A user cannot be described twice in one request";
        let repeated =
            (repeated.into_iter()).map(|it| failure(it, ErrorCode::DuplicateResource, twice));
        let single = single.into_iter().map(|user| describe(users, user));
        response.with_results(single.chain(repeated).collect())
    }
}

fn describe(users: &ScramUsers, user: StrBytes) -> DescribeUserScramCredentialsResult {
    let info = |hash| {
        let info = CredentialInfo::default().with_mechanism(hash as i8);
        Some(info.with_iterations(users.get(&user, hash)?.iterations as i32))
    };
    let infos = Vec::from_iter(ScramHash::ALL.into_iter().filter_map(info));
    if infos.is_empty() {
        let message = "Attempt to describe a user credential that does not exist";
        return failure(user, ErrorCode::ResourceNotFound, message);
    }
    DescribeUserScramCredentialsResult::default()
        .with_user(user)
        .with_credential_infos(infos)
}

fn failure(
    user: StrBytes,
    code: ErrorCode,
    message: &'static str,
) -> DescribeUserScramCredentialsResult {
    DescribeUserScramCredentialsResult::default()
        .with_user(user)
        .with_error_code(code.code())
        .with_error_message(Some(message.into()))
}
