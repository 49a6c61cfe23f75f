//! Lists, sets and deletes SCRAM credentials. A password is salted here, and never sent.

use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest,
};
use serde::{Serialize, Serializer};

use super::connection::wire;
use super::error::check;
use super::{Admin, AdminError, Result};
use crate::security::sasl::{ITERATIONS, Mechanism, ScramHash, random_bytes};

/// What a user has for one mechanism.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct UserCredential {
    pub user: String,
    #[serde(rename = "mechanism", serialize_with = "as_mechanism")]
    pub hash: ScramHash,
    pub iterations: u32,
}

fn as_mechanism<S: Serializer>(hash: &ScramHash, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(Mechanism::Scram(*hash).name())
}

impl Admin {
    /// In the order of their users.
    pub async fn credentials(&self) -> Result<Vec<UserCredential>> {
        let request = DescribeUserScramCredentialsRequest::default().with_users(None);
        let response = self.persist(|| self.ask_any(&request)).await?;
        let action = || "list users".to_owned();
        check(response.error_code, &response.error_message, action)?;
        let mut credentials = Vec::new();
        for result in &response.results {
            credentials.extend(result.credential_infos.iter().filter_map(|it| {
                Some(UserCredential {
                    user: result.user.to_string(),
                    hash: ScramHash::numbered(it.mechanism)?,
                    iterations: it.iterations.try_into().ok()?,
                })
            }));
        }
        credentials.sort();
        Ok(credentials)
    }

    pub async fn set_credential(&self, credential: &UserCredential, password: &str) -> Result<()> {
        let (hash, iterations) = (credential.hash, credential.iterations);
        if !ITERATIONS.contains(&iterations) {
            let (least, most) = ITERATIONS.into_inner();
            let problem = format!("the iterations must be from {least} to {most}");
            return Err(AdminError::Invalid(problem));
        }
        let salt = random_bytes();
        let upsertion = ScramCredentialUpsertion::default()
            .with_name(wire(&credential.user))
            .with_mechanism(hash as i8)
            .with_iterations(iterations as i32)
            .with_salted_password(hash.salt_password(password, &salt, iterations).into())
            .with_salt(salt.to_vec().into());
        let request = AlterUserScramCredentialsRequest::default().with_upsertions(vec![upsertion]);
        self.alter_user(&request).await
    }

    pub async fn delete_credential(&self, credential: &UserCredential) -> Result<()> {
        let deletion = ScramCredentialDeletion::default()
            .with_name(wire(&credential.user))
            .with_mechanism(credential.hash as i8);
        let request = AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion]);
        self.alter_user(&request).await
    }

    /// Kafka takes one change to a user in a request.
    async fn alter_user(&self, request: &AlterUserScramCredentialsRequest) -> Result<()> {
        for result in self.ask_change(request).await?.results {
            let action = || format!("change the user {:?}", result.user.as_str());
            check(result.error_code, &result.error_message, action)?;
        }
        Ok(())
    }
}
