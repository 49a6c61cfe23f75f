//! A program that reads a node's figures, and gives its password by HTTP Basic.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::{Access, Refusal, Visitor};
use crate::web::listener::Peer;

/// Someone who may describe the cluster.
///
/// That takes no password while the Kafka listeners would tell the same callers more without one.
pub struct Scraper(pub Visitor);

impl FromRequestParts<Arc<Access>> for Scraper {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, access: &Arc<Access>) -> Result<Self, Refusal> {
        let address = Peer::address(&parts.extensions);
        let visitor = match parts.headers.get(header::AUTHORIZATION).and_then(basic) {
            Some((user, password)) => {
                let login = access.check_password(address, &user, &password).await?;
                (access.recognize(address, login)).ok_or(Refusal::WrongPassword)?
            }
            None if access.is_open_by_kafka() => access.anonymous(address),
            None => return Err(Refusal::NoLogin),
        };
        visitor.node()?;
        Ok(Self(visitor))
    }
}

/// The name and the password.
fn basic(authorization: &HeaderValue) -> Option<(String, String)> {
    let (scheme, encoded) = authorization.to_str().ok()?.split_once(' ')?;
    let decoded = String::from_utf8(STANDARD.decode(encoded.trim()).ok()?).ok()?;
    let (user, password) = decoded.split_once(':')?;
    (scheme.eq_ignore_ascii_case("basic")).then(|| (user.to_owned(), password.to_owned()))
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let challenge = [(header::WWW_AUTHENTICATE, r#"Basic realm="corelog""#)];
        let challenge = (self.status() == StatusCode::UNAUTHORIZED).then_some(challenge);
        (self.status(), challenge, format!("{self}\n")).into_response()
    }
}
