//! The SCRAM credentials that the metadata holds, and what is shown for a user who has none.

use std::fmt;
use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::{Credential, ITERATIONS, ScramHash};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ScramUsers {
    credentials: OrdMap<Arc<str>, ByHash>,
    /// Chosen with the first credential, and kept.
    pub decoy: Option<Decoy>,
}

type ByHash = [Option<Arc<Credential>>; ScramHash::ALL.len()];

/// Sets or, without a credential, removes one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScramEdit {
    pub user: Arc<str>,
    pub hash: ScramHash,
    pub credential: Option<Arc<Credential>>,
}

impl ScramUsers {
    pub fn get(&self, user: &str, hash: ScramHash) -> Option<&Arc<Credential>> {
        self.credentials.get(user)?[place(hash)].as_ref()
    }

    /// Those who have a credential, in order.
    pub fn names(&self) -> impl Iterator<Item = &Arc<str>> {
        self.credentials.keys()
    }

    pub fn apply(&mut self, edit: &ScramEdit) {
        let mut own = self.credentials.remove(&edit.user).unwrap_or_default();
        own[place(edit.hash)].clone_from(&edit.credential);
        if own.iter().any(Option::is_some) {
            self.credentials.insert(edit.user.clone(), own);
        }
    }

    /// The edits that make these credentials out of none.
    pub fn to_edits(&self) -> impl Iterator<Item = ScramEdit> {
        self.credentials.iter().flat_map(|(user, own)| {
            ScramHash::ALL.into_iter().filter_map(|hash| {
                Some(ScramEdit {
                    user: user.clone(),
                    hash,
                    credential: Some(own[place(hash)].clone()?),
                })
            })
        })
    }
}

fn place(hash: ScramHash) -> usize {
    hash as usize - 1
}

/// Makes up a credential for any name. SCRAM shows a salt and an iteration count before the
/// password is proven, so these must look real, and be the same on every node and every day.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Decoy {
    key: [u8; 32],
    iterations: u32,
}

impl Decoy {
    pub fn random() -> Self {
        Self {
            key: super::random_bytes(),
            iterations: *ITERATIONS.start(),
        }
    }

    pub fn resembling(&self, real: &Credential) -> Self {
        Self {
            key: self.key,
            iterations: real.iterations,
        }
    }

    /// No password fits it.
    pub(super) fn credential(&self, user: &str, hash: ScramHash) -> Credential {
        let secret = hash.sign(&self.key, user.as_bytes());
        let salt = as_java_salt(&ScramHash::Sha256.sign(&secret, b"Salt"));
        Credential::new(hash, &secret, salt.as_bytes(), self.iterations)
    }
}

impl fmt::Debug for Decoy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Decoy").finish_non_exhaustive()
    }
}

/// Kafka's tools salt with a number of 130 bits, written in base 36.
fn as_java_salt(random: &[u8]) -> String {
    let mut number = random[..17].to_vec();
    number[0] &= 0b11;
    let mut digits = Vec::new();
    while number.iter().any(|&byte| byte != 0) {
        let mut remainder = 0;
        for byte in &mut number {
            let value = remainder << 8 | u32::from(*byte);
            (*byte, remainder) = ((value / 36) as u8, value % 36);
        }
        digits.extend(char::from_digit(remainder, 36));
    }
    digits.into_iter().rev().collect()
}
