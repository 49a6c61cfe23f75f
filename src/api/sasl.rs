//! SaslHandshake and SaslAuthenticate outside a login, which [`super::admission`] conducts:
//! on a listener without SASL, or on a connection whose login lasts for good.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};

use super::{Gate, Handler};
use crate::model::ErrorCode;
use crate::security::sasl::Login;

impl Handler for SaslHandshakeRequest {
    const VERSIONS: RangeInclusive<i16> = Login::HANDSHAKE_VERSIONS;

    async fn handle(self, _: Gate<'_>) -> SaslHandshakeResponse {
        SaslHandshakeResponse::default().with_error_code(ErrorCode::IllegalSaslState.code())
    }
}

impl Handler for SaslAuthenticateRequest {
    const VERSIONS: RangeInclusive<i16> = Login::AUTHENTICATE_VERSIONS;

    async fn handle(self, _: Gate<'_>) -> SaslAuthenticateResponse {
        SaslAuthenticateResponse::default()
            .with_error_code(ErrorCode::IllegalSaslState.code())
            .with_error_message(Some("This connection is not in a SASL login.".into()))
    }
}
