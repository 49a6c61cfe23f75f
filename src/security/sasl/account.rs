//! The dialing end of a login: whose password it has, and the requests by which it proves that.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use kafka_protocol::messages::{
    RequestHeader, ResponseHeader, SaslAuthenticateRequest, SaslAuthenticateResponse,
    SaslHandshakeRequest, SaslHandshakeResponse,
};
use kafka_protocol::protocol::{Decodable, HeaderVersion, Request};
use subtle::ConstantTimeEq;

use super::scram::{self, Claim};
use super::{Mechanism, jaas};
use crate::security::{Properties, ReadFile, SetupError};

/// Of both requests. Every Kafka since 2.2 has it.
const VERSION: i16 = 1;

const MALFORMED: &str = "its answer to the login is malformed";

pub struct Account {
    mechanism: Mechanism,
    user: String,
    password: String,
    client_id: String,
}

impl Account {
    pub fn new(properties: &Properties, read: ReadFile) -> Result<Self, SetupError> {
        let mechanism = properties.get("sasl.mechanism").and_then(Mechanism::named);
        let mechanism =
            mechanism.ok_or_else(|| format!("sasl.mechanism must be {}", Mechanism::CHOICES))?;
        let mut modules = jaas::modules(properties, mechanism, read)?;
        modules.sort_by_key(|module| !module.is_for(mechanism));
        let login = modules.into_iter().find_map(|mut module| {
            (module.options.remove("username")).zip(module.options.remove("password"))
        });
        let (user, password) = login.ok_or_else(|| {
            let name = mechanism.name();
            format!("a login by {name} needs a username and a password in its sasl.jaas.config")
        })?;
        let client_id = properties.get("client.id").unwrap_or("corelog");
        Ok(Self::with_password(mechanism, &user, &password, client_id))
    }

    pub fn with_password(
        mechanism: Mechanism,
        user: &str,
        password: &str,
        client_id: &str,
    ) -> Self {
        Self {
            mechanism,
            user: user.to_owned(),
            password: password.to_owned(),
            client_id: client_id.to_owned(),
        }
    }

    /// The value of an HTTP `Authorization` header.
    pub fn to_basic(&self) -> String {
        let Self { user, password, .. } = self;
        format!("Basic {}", STANDARD.encode(format!("{user}:{password}")))
    }
}

/// One login of an account.
pub struct Introduction {
    account: Arc<Account>,
    /// That of the last request.
    correlation_id: i32,
    awaited: Awaited,
}

enum Awaited {
    Handshake,
    Challenge(Claim),
    /// The last token, by which a SCRAM server proves that it knows the user.
    Verdict(String),
}

#[derive(Debug, PartialEq)]
pub enum Progress {
    /// A frame to send, without its length. Its answer is to be received.
    Send(Vec<u8>),
    /// After `lifetime`, if there is one, the server takes no more requests.
    Admitted { lifetime: Option<Duration> },
}

impl Introduction {
    /// Its requests count on from `correlation_id`.
    pub fn start(account: Arc<Account>, correlation_id: i32) -> (Self, Progress) {
        let name = account.mechanism.name();
        let mut introduction = Self {
            account,
            correlation_id: correlation_id.wrapping_sub(1),
            awaited: Awaited::Handshake,
        };
        let first = introduction.send(&SaslHandshakeRequest::default().with_mechanism(name.into()));
        (introduction, first)
    }

    /// Takes the answer to the frame that was last sent. An error says why the login failed.
    pub fn receive(&mut self, frame: Bytes) -> Result<Progress, String> {
        let Account { user, password, .. } = &*self.account;
        let (token, awaited) = match &self.awaited {
            Awaited::Handshake => match self.agreed(frame)? {
                Mechanism::Plain => (
                    format!("\0{user}\0{password}"),
                    Awaited::Verdict(String::new()),
                ),
                Mechanism::Scram(hash) => {
                    let (claim, token) = Claim::new(hash, user, scram::random_nonce());
                    (token, Awaited::Challenge(claim))
                }
            },
            Awaited::Challenge(claim) => {
                let challenge = self.accepted(frame)?.auth_bytes;
                let proof = claim.prove(&String::from_utf8_lossy(&challenge), password);
                let proof = proof.ok_or(MALFORMED)?;
                (proof.message, Awaited::Verdict(proof.verifier))
            }
            Awaited::Verdict(expected) => {
                let response = self.accepted(frame)?;
                if response.auth_bytes[..].ct_ne(expected.as_bytes()).into() {
                    return Err(format!("it cannot prove that it knows the user {user:?}"));
                }
                let lifetime = u64::try_from(response.session_lifetime_ms).ok();
                let lifetime = lifetime.filter(|&it| it > 0).map(Duration::from_millis);
                return Ok(Progress::Admitted { lifetime });
            }
        };
        self.awaited = awaited;
        Ok(self.send(&SaslAuthenticateRequest::default().with_auth_bytes(token.into())))
    }

    fn agreed(&self, frame: Bytes) -> Result<Mechanism, String> {
        let response: SaslHandshakeResponse = self.decode(frame)?;
        let (wanted, offered) = (self.account.mechanism, response.mechanisms);
        match response.error_code {
            0 => Ok(wanted),
            _ => Err(format!("it offers no {}, only {offered:?}", wanted.name())),
        }
    }

    fn accepted(&self, frame: Bytes) -> Result<SaslAuthenticateResponse, String> {
        let response: SaslAuthenticateResponse = self.decode(frame)?;
        if response.error_code == 0 {
            return Ok(response);
        }
        let (user, cause) = (
            &self.account.user,
            response.error_message.unwrap_or_default(),
        );
        Err(format!(
            "it refused the user {user:?}: {:?}",
            cause.as_str()
        ))
    }

    fn send<R: Request>(&mut self, request: &R) -> Progress {
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(VERSION)
            .with_correlation_id(self.correlation_id)
            .with_client_id(Some(self.account.client_id.clone().into()));
        Progress::Send(super::encode(
            (&header, R::header_version(VERSION)),
            (request, VERSION),
        ))
    }

    fn decode<R: Decodable + HeaderVersion>(&self, mut frame: Bytes) -> Result<R, &'static str> {
        let header = ResponseHeader::decode(&mut frame, R::header_version(VERSION)).ok();
        let header = header.filter(|header| header.correlation_id == self.correlation_id);
        (header.and_then(|_| R::decode(&mut frame, VERSION).ok())).ok_or(MALFORMED)
    }
}
