//! Logs a connection in by SASL, at its start and again before each session ends.

use std::time::Duration;

use highwater_net::sasl::Client;
use highwater_wire::decode_response;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use kafka_protocol::protocol::Request;
use tokio::time::{Instant, timeout_at};

use super::Connection;
use crate::{Error, text};

/// The part of a session that is used, which leaves the last request in it time to arrive.
const USED: f64 = 0.75;

impl Connection {
    pub(super) async fn log_in(&mut self, deadline: Instant) -> Result<(), Error> {
        let Some(login) = self.login.clone() else { return Ok(()) };
        let (address, started) = (self.address.clone(), Instant::now());
        let refused = |why: &str| Error::Login { address: address.clone(), why: why.replace(char::is_control, " ") };
        let handshake = SaslHandshakeRequest::default().with_mechanism(text(&login.mechanism.to_string()));
        let handshake = self.exchange(&handshake, deadline).await?;
        match ResponseError::try_from_code(handshake.error_code) {
            None => {}
            Some(ResponseError::IllegalSaslState) => return Err(refused("it has no SASL; see security.protocol")),
            Some(_) => {
                let offered = Vec::from_iter(handshake.mechanisms.iter().map(|it| it.as_str())).join(", ");
                return Err(refused(&format!("it does not take {}, but {offered}", login.mechanism)));
            }
        }
        let (mut client, token) = Client::start(&login);
        let mut next = Some(token);
        while let Some(token) = next {
            let answer =
                self.exchange(&SaslAuthenticateRequest::default().with_auth_bytes(token.into()), deadline).await?;
            if let Some(error) = ResponseError::try_from_code(answer.error_code) {
                return Err(refused(answer.error_message.as_deref().unwrap_or(&error.to_string())));
            }
            next = client.step(&answer.auth_bytes).await.map_err(refused)?;
            let lifetime = u64::try_from(answer.session_lifetime_ms).ok().filter(|millis| *millis > 0);
            self.renew_at =
                lifetime.and_then(|millis| started.checked_add(Duration::from_millis(millis).mul_f64(USED)));
        }
        self.out_of_step = false;
        Ok(())
    }

    /// Its answer comes after those that are still owed, which are kept for whoever waits for them.
    async fn exchange<R: Request>(&mut self, request: &R, deadline: Instant) -> Result<R::Response, Error> {
        let head = self.write_frame(request, deadline).await?;
        loop {
            let frame = timeout_at(deadline, self.read_frame(head.api)).await.map_err(|_| self.timeout(head.api))??;
            if self.answered + self.read_early.len() as u64 == self.asked {
                let malformed = |cause| Error::Malformed { address: self.address.clone(), api: head.api, cause };
                return decode_response::<R>(&head, frame).map_err(malformed);
            }
            self.read_early.push_back(frame);
        }
    }
}
