//! AlterUserScramCredentials. By the answer, the changes hold for every login to this broker.
//!
//! A salted password is as good as the password, so only what is derived from it leaves this node.

use std::ops::RangeInclusive;
use std::sync::Arc;

use indexmap::IndexMap;
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::outcomes::{code_and_message, invalid, outcomes_by_key};
use super::{Gate, Handler};
use crate::controller::AlterScramUsers;
use crate::model::{ErrorCode, Refusal};
use crate::runtime;
use crate::security::acl::{Operation, Resource};
use crate::security::sasl::{Credential, Decoy, ITERATIONS, ScramEdit, ScramHash};

/// Keeps one request from holding up the controller for long.
const USERS_PER_REQUEST_MAX: usize = 10_000;

/// Of a name and of a salt. Both must fit the frames of a login.
const FIELD_SIZE_MAX: usize = 1024;

impl Handler for AlterUserScramCredentialsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(self, gate: Gate<'_>) -> AlterUserScramCredentialsResponse {
        // For each user, the mechanism and, unless it is a deletion, the new credential.
        let deletions = self
            .deletions
            .iter()
            .map(|it| (&it.name, it.mechanism, None));
        let upsertions = self
            .upsertions
            .iter()
            .map(|it| (&it.name, it.mechanism, Some(it)));
        let mut by_user = IndexMap::<&StrBytes, Vec<_>>::new();
        for (user, mechanism, upsertion) in deletions.chain(upsertions) {
            by_user
                .entry(user)
                .or_default()
                .push((mechanism, upsertion));
        }
        let reply = async {
            let context = gate.require(Operation::Alter, Resource::CLUSTER)?;
            if by_user.len() > USERS_PER_REQUEST_MAX {
                let message = format!("A request may alter at most {USERS_PER_REQUEST_MAX} users");
                return Err(invalid(message));
            }
            let mut edits = Vec::new();
            for (user, asked) in &by_user {
                edits.push(match asked[..] {
                    [(mechanism, upsertion)] => edit(user, mechanism, upsertion),
                    _ => Err(Refusal::new(
                        ErrorCode::DuplicateResource,
                        "A user credential cannot be altered twice in the same request",
                    )),
                });
                runtime::yield_if_needed().await;
            }
            let decoy = Decoy::random();
            (context
                .shard
                .ask_controller(AlterScramUsers { edits, decoy }))
            .await
        };
        let users = by_user.keys().map(|&user| user.clone()).collect();
        let results = outcomes_by_key(users, reply.await).map(|(user, outcome)| {
            let (code, message) = code_and_message(outcome);
            AlterUserScramCredentialsResult::default()
                .with_user(user)
                .with_error_code(code)
                .with_error_message(message)
        });
        AlterUserScramCredentialsResponse::default().with_results(results.collect())
    }
}

fn edit(
    user: &str,
    mechanism: i8,
    upsertion: Option<&ScramCredentialUpsertion>,
) -> Result<ScramEdit, Refusal> {
    let unacceptable = |message: String| Refusal::new(ErrorCode::UnacceptableCredential, message);
    if !(1..=FIELD_SIZE_MAX).contains(&user.len()) {
        return Err(unacceptable(format!(
            "A user's name must have 1 to {FIELD_SIZE_MAX} bytes"
        )));
    }
    let hash = ScramHash::numbered(mechanism).ok_or_else(|| {
        Refusal::new(
            ErrorCode::UnsupportedSaslMechanism,
            "Unknown SCRAM mechanism",
        )
    })?;
    let credential = upsertion.map(|it| {
        let iterations = u32::try_from(it.iterations).unwrap_or_default();
        if !ITERATIONS.contains(&iterations) {
            let (fewest, most) = ITERATIONS.into_inner();
            return Err(unacceptable(format!(
                "The iterations must be from {fewest} to {most}"
            )));
        }
        if it.salt.len() > FIELD_SIZE_MAX || it.salted_password.is_empty() {
            let demand = format!("a salted password, and a salt of at most {FIELD_SIZE_MAX} bytes");
            return Err(unacceptable(format!("A credential needs {demand}")));
        }
        Ok(Arc::new(Credential::new(
            hash,
            &it.salted_password,
            &it.salt,
            iterations,
        )))
    });
    Ok(ScramEdit {
        user: user.into(),
        hash,
        credential: credential.transpose()?,
    })
}
