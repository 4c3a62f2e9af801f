//! SaslHandshake and SaslAuthenticate when no login is due. Logins themselves are the connection's.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};

use super::Call;
use super::translate::text;

pub fn handshake(_: &Call<'_>, _: SaslHandshakeRequest) -> SaslHandshakeResponse {
    SaslHandshakeResponse::default().with_error_code(ResponseError::IllegalSaslState.code())
}

pub fn authenticate(_: &Call<'_>, _: SaslAuthenticateRequest) -> SaslAuthenticateResponse {
    let response = SaslAuthenticateResponse::default().with_error_code(ResponseError::IllegalSaslState.code());
    response.with_error_message(Some(text("the listener has no SASL, or the client has logged in already")))
}
