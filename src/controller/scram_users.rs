//! Storing and removing SCRAM credentials. Each user succeeds or fails alone.

use serde::{Deserialize, Serialize};

use super::{Draft, Request};
use crate::metadata::Record;
use crate::model::{ErrorCode, Refusal};
use crate::security::sasl::{Decoy, ScramEdit};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AlterScramUsers {
    /// Each an edit, or why the request's fields make none.
    pub edits: Vec<Result<ScramEdit, Refusal>>,
    /// The cluster's from now on, if it has none. A secret cannot come from the draft's generator.
    pub decoy: Decoy,
}

impl Request for AlterScramUsers {
    /// In the order asked.
    type Reply = Vec<Result<(), Refusal>>;

    fn decide(self, draft: &mut Draft) -> Result<Self::Reply, Refusal> {
        let apply = |edit: Result<ScramEdit, Refusal>| {
            let (edit, users) = (edit?, draft.image().scram_users());
            match &edit.credential {
                None if users.get(&edit.user, edit.hash).is_none() => {
                    let message = "Attempt to delete a user credential that does not exist";
                    return Err(Refusal::new(ErrorCode::ResourceNotFound, message));
                }
                Some(first) if users.decoy.is_none() => {
                    draft.push(Record::ScramDecoyChosen(self.decoy.resembling(first)));
                }
                _ => {}
            }
            draft.push(Record::ScramUserEdited(edit));
            Ok(())
        };
        Ok(self.edits.into_iter().map(apply).collect())
    }
}
