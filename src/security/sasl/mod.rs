//! SASL logins by PLAIN and SCRAM: Kafka's frames in, Kafka's frames out, for either end.
//!
//! A wrong password and an unknown user take the same steps and get the same answers.

mod account;
mod jaas;
mod login;
mod realm;
mod scram;
#[cfg(test)]
mod tests;
mod users;

use kafka_protocol::protocol::Encodable;
use ring::rand::SystemRandom;

pub use account::{Account, Introduction, Progress};
pub use login::{ApiVersions, Door, Login, LoginError, Outcome, Session, Step, StoredUsers};
pub use realm::{Proof, Realm};
pub use scram::{Credential, ITERATIONS, ScramHash};
pub use users::{Decoy, ScramEdit, ScramUsers};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mechanism {
    Plain,
    Scram(ScramHash),
}

impl Mechanism {
    const ALL: [Self; 3] = [
        Self::Plain,
        Self::Scram(ScramHash::Sha256),
        Self::Scram(ScramHash::Sha512),
    ];

    /// For a message that names the choices.
    pub const CHOICES: &str = "PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512";

    pub fn named(name: &str) -> Option<Self> {
        (Self::ALL.into_iter()).find(|mechanism| mechanism.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram(ScramHash::Sha256) => "SCRAM-SHA-256",
            Self::Scram(ScramHash::Sha512) => "SCRAM-SHA-512",
        }
    }
}

/// A frame's contents, without its length.
fn encode(header: (&impl Encodable, i16), body: (&impl Encodable, i16)) -> Vec<u8> {
    let mut contents = Vec::new();
    let encoded = (header.0.encode(&mut contents, header.1))
        .and_then(|()| body.0.encode(&mut contents, body.1));
    encoded.expect("a login's messages fit their versions");
    contents
}

pub fn random_bytes() -> [u8; 32] {
    let random = ring::rand::generate(&SystemRandom::new());
    random.expect("the kernel has random numbers").expose()
}
