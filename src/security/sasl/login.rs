//! The accepting end of a login: ApiVersions, a SaslHandshake, and then the mechanism's tokens.
//!
//! After a handshake of version 1 each token is in a SaslAuthenticate. After one of version 0,
//! it is a frame by itself. Any other request ends the connection.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::{
    ApiKey, ApiVersionsResponse, RequestHeader, ResponseHeader, SaslAuthenticateRequest,
    SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};

use super::scram::{self, Challenge};
use super::{Mechanism, Realm, ScramUsers};
use crate::model::ErrorCode;
use crate::security::Principal;

/// Answers the body of an ApiVersions of some version, with the version that the answer has.
pub type ApiVersions<'a> = &'a (dyn Fn(i16, Bytes) -> Option<(i16, ApiVersionsResponse)> + Sync);

/// Gives the metadata's credentials as they are at that moment.
pub type StoredUsers<'a> = &'a (dyn Fn() -> ScramUsers + Sync);

/// What a login is judged by.
pub struct Door<'a> {
    pub realm: &'a Realm,
    pub stored_users: StoredUsers<'a>,
    pub api_versions: ApiVersions<'a>,
}

/// What a login has established.
#[derive(Clone, Debug, PartialEq)]
pub struct Session {
    pub principal: Principal,
    mechanism: Mechanism,
    /// After this long, the client must have logged in again.
    pub lifetime: Option<Duration>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum LoginError {
    #[error("it sent version {version} of request {key} before it had logged in")]
    Premature { key: i16, version: i16 },
    #[error("its login is malformed")]
    Malformed,
    #[error("it asked for a SASL mechanism that sasl.enabled.mechanisms does not name")]
    Mechanism,
    #[error("it gave a wrong name or password by {}", .0.name())]
    Credentials(Mechanism),
    #[error("it logged in again as another user or by another mechanism")]
    Changed,
}

pub struct Step {
    /// A frame to send, without its length.
    pub answer: Option<Vec<u8>>,
    pub outcome: Outcome,
}

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Unfinished,
    Admitted(Session),
    /// The connection is to be closed.
    Refused(LoginError),
}

#[derive(Default)]
pub struct Login {
    /// Once the handshake is done.
    exchange: Option<Exchange>,
    /// What a second login on a connection must establish again.
    earlier: Option<Session>,
}

struct Exchange {
    mechanism: Mechanism,
    lifetime: Duration,
    has_bare_tokens: bool,
    challenge: Option<Challenge>,
}

impl Login {
    pub const HANDSHAKE_VERSIONS: RangeInclusive<i16> = 0..=1;
    pub const AUTHENTICATE_VERSIONS: RangeInclusive<i16> = 0..=2;

    pub fn renewing(session: Session) -> Self {
        Self {
            exchange: None,
            earlier: Some(session),
        }
    }

    /// Takes the next frame. There is none after an outcome other than `Unfinished`.
    pub fn receive(&mut self, frame: Bytes, door: &Door) -> Step {
        let step = match &mut self.exchange {
            _ if frame.len() > door.realm.frame_size_max => Err(LoginError::Malformed),
            None => self.greet(frame, door),
            Some(exchange) => exchange.receive(frame, door, self.earlier.as_ref()),
        };
        step.unwrap_or_else(|cause| Step {
            answer: None,
            outcome: Outcome::Refused(cause),
        })
    }

    fn greet(&mut self, mut frame: Bytes, door: &Door) -> Result<Step, LoginError> {
        let header = read_header(&mut frame, |key, version| {
            key == ApiKey::ApiVersions
                || (key == ApiKey::SaslHandshake && Self::HANDSHAKE_VERSIONS.contains(&version))
        })?;
        let version = header.request_api_version;
        if header.request_api_key == ApiKey::ApiVersions as i16 {
            let answered = (door.api_versions)(version, frame);
            let (version, response) = answered.ok_or(LoginError::Malformed)?;
            return Ok(step(&header, version, &response, Outcome::Unfinished));
        }
        let request: SaslHandshakeRequest = decode(&mut frame, version)?;
        let offered = &door.realm.mechanisms;
        let names = offered.keys().map(|mechanism| mechanism.name().into());
        let response = SaslHandshakeResponse::default().with_mechanisms(names.collect());
        let chosen = Mechanism::named(&request.mechanism).and_then(|it| offered.get_key_value(&it));
        let Some((&mechanism, &lifetime)) = chosen else {
            let response = response.with_error_code(ErrorCode::UnsupportedSaslMechanism.code());
            let outcome = Outcome::Refused(LoginError::Mechanism);
            return Ok(step(&header, version, &response, outcome));
        };
        self.exchange = Some(Exchange {
            mechanism,
            lifetime,
            has_bare_tokens: version == 0,
            challenge: None,
        });
        Ok(step(&header, version, &response, Outcome::Unfinished))
    }
}

impl Exchange {
    fn receive(
        &mut self,
        mut frame: Bytes,
        door: &Door,
        earlier: Option<&Session>,
    ) -> Result<Step, LoginError> {
        if self.has_bare_tokens {
            let (token, outcome) = self.judge(&frame, door, earlier)?;
            let answer = Some(token.into_bytes());
            return Ok(Step { answer, outcome });
        }
        let header = read_header(&mut frame, |key, version| {
            key == ApiKey::SaslAuthenticate && Login::AUTHENTICATE_VERSIONS.contains(&version)
        })?;
        let version = header.request_api_version;
        let request: SaslAuthenticateRequest = decode(&mut frame, version)?;
        let mut response = SaslAuthenticateResponse::default();
        let outcome = match self.judge(&request.auth_bytes, door, earlier) {
            Ok((token, outcome)) => {
                response.auth_bytes = token.into();
                outcome
            }
            Err(cause) => {
                response.error_code = ErrorCode::SaslAuthenticationFailed.code();
                response.error_message = Some(complaint(&cause).into());
                Outcome::Refused(cause)
            }
        };
        if version > 0 && matches!(outcome, Outcome::Admitted(_)) {
            response.session_lifetime_ms = self.lifetime.as_millis() as i64;
        }
        Ok(step(&header, version, &response, outcome))
    }

    /// The token that answers this one.
    fn judge(
        &mut self,
        token: &[u8],
        door: &Door,
        earlier: Option<&Session>,
    ) -> Result<(String, Outcome), LoginError> {
        let token = str::from_utf8(token).ok();
        let verdict = token.and_then(|token| self.evaluate(token, door));
        let (answer, user) = verdict.ok_or(LoginError::Credentials(self.mechanism))?;
        let Some(principal) = user else {
            return Ok((answer, Outcome::Unfinished));
        };
        if earlier.is_some_and(|it| it.principal != principal || it.mechanism != self.mechanism) {
            return Err(LoginError::Changed);
        }
        let session = Session {
            principal,
            mechanism: self.mechanism,
            lifetime: Some(self.lifetime).filter(|lifetime| !lifetime.is_zero()),
        };
        Ok((answer, Outcome::Admitted(session)))
    }

    /// The mechanism's answer, with the user once that is proven.
    fn evaluate(&mut self, token: &str, door: &Door) -> Option<(String, Option<Principal>)> {
        match (self.mechanism, &self.challenge) {
            (Mechanism::Plain, _) => {
                let [acting_as, user, password] =
                    Vec::from_iter(token.split('\0')).try_into().ok()?;
                let is_proven = door.realm.has_password(user, password) && !password.is_empty();
                (is_proven && ["", user].contains(&acting_as))
                    .then(|| (String::new(), Some(Principal::user(user))))
            }
            (Mechanism::Scram(hash), None) => {
                let credential =
                    |user: &str| door.realm.credential(user, hash, &(door.stored_users)());
                let (challenge, answer) =
                    Challenge::new(hash, token, &scram::random_nonce(), credential)?;
                self.challenge = Some(challenge);
                Some((answer, None))
            }
            (Mechanism::Scram(_), Some(challenge)) => Some((
                challenge.verify(token)?,
                Some(Principal::user(&challenge.user)),
            )),
        }
    }
}

/// In Kafka's words, which clients pass on and their users search for.
fn complaint(cause: &LoginError) -> String {
    match cause {
        LoginError::Credentials(Mechanism::Plain) => {
            "Authentication failed: Invalid username or password".to_owned()
        }
        LoginError::Credentials(mechanism) => format!(
            "Authentication failed during authentication due to invalid credentials with SASL \
             mechanism {}",
            mechanism.name()
        ),
        _ => "Cannot change principals or mechanisms during re-authentication".to_owned(),
    }
}

fn read_header(
    frame: &mut Bytes,
    is_expected: impl Fn(ApiKey, i16) -> bool,
) -> Result<RequestHeader, LoginError> {
    let mut prefix = frame.get(..4).ok_or(LoginError::Malformed)?;
    let (key, version) = (prefix.get_i16(), prefix.get_i16());
    let api = ApiKey::try_from(key)
        .ok()
        .filter(|&api| is_expected(api, version));
    let api = api.ok_or(LoginError::Premature { key, version })?;
    decode(frame, api.request_header_version(version))
}

fn decode<M: Decodable>(bytes: &mut Bytes, version: i16) -> Result<M, LoginError> {
    M::decode(bytes, version).map_err(|_| LoginError::Malformed)
}

fn step<R>(request: &RequestHeader, version: i16, response: &R, outcome: Outcome) -> Step
where
    R: Encodable + HeaderVersion,
{
    let header = ResponseHeader::default().with_correlation_id(request.correlation_id);
    let answer = super::encode((&header, R::header_version(version)), (response, version));
    Step {
        answer: Some(answer),
        outcome,
    }
}
