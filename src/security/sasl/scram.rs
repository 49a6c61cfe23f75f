//! SCRAM by RFC 5802 and 7677, without channel binding. Like Kafka, it takes names and
//! passwords as they are, with no SASLprep.

use std::fmt;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::{digest, hmac, pbkdf2};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

/// What Kafka allows a credential.
pub const ITERATIONS: RangeInclusive<u32> = 4096..=16_384;

/// The numbers are those of the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ScramHash {
    Sha256 = 1,
    Sha512 = 2,
}

impl ScramHash {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    pub fn numbered(number: i8) -> Option<Self> {
        Self::ALL.into_iter().find(|hash| *hash as i8 == number)
    }

    fn algorithm(self) -> hmac::Algorithm {
        match self {
            Self::Sha256 => hmac::HMAC_SHA256,
            Self::Sha512 => hmac::HMAC_SHA512,
        }
    }

    pub(super) fn sign(self, key: &[u8], message: &[u8]) -> Vec<u8> {
        let tag = hmac::sign(&hmac::Key::new(self.algorithm(), key), message);
        tag.as_ref().to_vec()
    }

    pub(super) fn digest(self, bytes: &[u8]) -> Vec<u8> {
        let digest = digest::digest(self.algorithm().digest_algorithm(), bytes);
        digest.as_ref().to_vec()
    }

    /// The slow step, which a server that is given the result never takes.
    pub fn salt_password(self, password: &str, salt: &[u8], iterations: u32) -> Vec<u8> {
        let algorithm = match self {
            Self::Sha256 => pbkdf2::PBKDF2_HMAC_SHA256,
            Self::Sha512 => pbkdf2::PBKDF2_HMAC_SHA512,
        };
        let iterations = NonZeroU32::new(iterations).expect("the iterations were checked");
        let mut salted = vec![0; self.algorithm().digest_algorithm().output_len()];
        pbkdf2::derive(
            algorithm,
            iterations,
            salt,
            password.as_bytes(),
            &mut salted,
        );
        salted
    }
}

/// What a server keeps of a password. It does not suffice to log in.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Credential {
    pub iterations: u32,
    pub(super) salt: Vec<u8>,
    pub(super) stored_key: Vec<u8>,
    pub(super) server_key: Vec<u8>,
}

impl Credential {
    pub fn new(hash: ScramHash, salted_password: &[u8], salt: &[u8], iterations: u32) -> Self {
        Self {
            iterations,
            salt: salt.to_vec(),
            stored_key: hash.digest(&client_key(hash, salted_password)),
            server_key: hash.sign(salted_password, b"Server Key"),
        }
    }

    pub(super) fn fits(&self, hash: ScramHash, password: &str) -> bool {
        let salted = hash.salt_password(password, &self.salt, self.iterations);
        let given = Self::new(hash, &salted, &self.salt, self.iterations);
        given.stored_key.ct_eq(&self.stored_key).into()
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Credential").finish_non_exhaustive()
    }
}

/// A server between its two messages.
pub struct Challenge {
    pub user: String,
    hash: ScramHash,
    credential: Credential,
    /// The two ways in which the client's last message may begin.
    openings: [String; 2],
    /// The first message of each end.
    transcript: String,
}

impl Challenge {
    /// Answers a client's first message, unless it is malformed or asks for what is not offered.
    pub fn new(
        hash: ScramHash,
        message: &str,
        own_nonce: &str,
        credential_of: impl FnOnce(&str) -> Credential,
    ) -> Option<(Self, String)> {
        let mut parts = message.splitn(3, ',');
        let (binding, acting_as, bare) = (parts.next()?, parts.next()?, parts.next()?);
        let mut attributes = bare.split(',');
        let name = attributes.next()?.strip_prefix("n=")?;
        let client_nonce = attributes.next()?.strip_prefix("r=")?;
        if !matches!(binding, "n" | "y")
            || !(acting_as.is_empty() || acting_as.strip_prefix("a=") == Some(name))
            || attributes.any(|extension| extension.eq_ignore_ascii_case("tokenauth=true"))
        {
            return None;
        }
        let user = name.replace("=2C", ",").replace("=3D", "=");
        let credential = credential_of(&user);
        let nonce = format!("{client_nonce}{own_nonce}");
        let salt = STANDARD.encode(&credential.salt);
        let answer = format!("r={nonce},s={salt},i={}", credential.iterations);
        let header = STANDARD.encode(format!("{binding},{acting_as},"));
        let challenge = Self {
            user,
            hash,
            credential,
            // Older librdkafka puts its nonce in front once more.
            openings: ["", client_nonce].map(|again| format!("c={header},r={again}{nonce},")),
            transcript: format!("{bare},{answer}"),
        };
        Some((challenge, answer))
    }

    /// Answers a client's last message, if that proves the password.
    pub fn verify(&self, message: &str) -> Option<String> {
        let (signed, proof) = message.rsplit_once(",p=")?;
        (self.openings.iter()).find(|opening| message.starts_with(*opening))?;
        let transcript = format!("{},{signed}", self.transcript);
        let signature = (self.hash).sign(&self.credential.stored_key, transcript.as_bytes());
        let proof = STANDARD.decode(proof).ok()?;
        let stored_key = self.hash.digest(&xor(&proof, &signature));
        let is_proven = stored_key.ct_eq(&self.credential.stored_key).into();
        (proof.len() == signature.len() && is_proven)
            .then(|| verifier(self.hash, &self.credential, &transcript))
    }
}

/// A client between its two messages.
pub struct Claim {
    hash: ScramHash,
    nonce: String,
    bare: String,
}

/// A client's last message, and the only answer that a server with the credential gives.
pub struct Proof {
    pub message: String,
    pub verifier: String,
}

impl Claim {
    /// With the first message.
    pub fn new(hash: ScramHash, user: &str, nonce: String) -> (Self, String) {
        let name = user.replace('=', "=3D").replace(',', "=2C");
        let bare = format!("n={name},r={nonce}");
        let message = format!("n,,{bare}");
        (Self { hash, nonce, bare }, message)
    }

    /// Answers the server's first message, unless it is malformed or weakens the proof.
    pub fn prove(&self, challenge: &str, password: &str) -> Option<Proof> {
        let mut attributes = challenge.split(',');
        let nonce = attributes.next()?.strip_prefix("r=")?;
        let salt = STANDARD
            .decode(attributes.next()?.strip_prefix("s=")?)
            .ok()?;
        let iterations = attributes.next()?.strip_prefix("i=")?.parse().ok()?;
        if !nonce.starts_with(&self.nonce) || !ITERATIONS.contains(&iterations) {
            return None;
        }
        let salted = self.hash.salt_password(password, &salt, iterations);
        let credential = Credential::new(self.hash, &salted, &salt, iterations);
        let signed = format!("c={},r={nonce}", STANDARD.encode("n,,"));
        let transcript = format!("{},{challenge},{signed}", self.bare);
        let signature = self
            .hash
            .sign(&credential.stored_key, transcript.as_bytes());
        let proof = STANDARD.encode(xor(&client_key(self.hash, &salted), &signature));
        Some(Proof {
            message: format!("{signed},p={proof}"),
            verifier: verifier(self.hash, &credential, &transcript),
        })
    }
}

pub fn random_nonce() -> String {
    STANDARD.encode(&super::random_bytes()[..24])
}

fn client_key(hash: ScramHash, salted_password: &[u8]) -> Vec<u8> {
    hash.sign(salted_password, b"Client Key")
}

fn verifier(hash: ScramHash, credential: &Credential, transcript: &str) -> String {
    let signature = hash.sign(&credential.server_key, transcript.as_bytes());
    format!("v={}", STANDARD.encode(signature))
}

fn xor(one: &[u8], other: &[u8]) -> Vec<u8> {
    one.iter()
        .zip(other)
        .map(|(one, other)| one ^ other)
        .collect()
}
