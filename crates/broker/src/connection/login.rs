//! SaslHandshake and SaslAuthenticate: the first login, and its renewals (KIP-368).

use std::time::Instant;

use bytes::Bytes;
use highwater_common::authorize::Principal;
use highwater_common::config::security::{ListenerSecurity, Mechanism, SaslConfig};
use highwater_net::sasl::{Failure, Identity, Server, Step};
use highwater_wire::{RequestHead, decode_request, encode_response, parse_head};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};

use super::door::LOGIN_TIMEOUT;
use super::{Closed, Link};
use crate::api::{api_versions, text};
use crate::node::Node;

pub struct Session {
    identity: Identity,
    /// The user's in the metadata, when their credentials were looked up.
    incarnation: Option<u64>,
    mechanism: Mechanism,
    expires: Option<Instant>,
}

impl Session {
    pub fn principal(&self) -> Principal {
        self.identity.principal.clone()
    }

    /// Unlike Kafka, it ends with its user.
    pub fn check(&self, node: &Node) -> Result<(), Closed> {
        let Identity { principal, is_stored } = &self.identity;
        if self.expires.is_some_and(|expires| expires <= Instant::now()) {
            Err(Closed::Unauthenticated(format!("{principal} did not log in again within connections.max.reauth.ms")))
        } else if *is_stored && node.image.read().access().incarnation(principal.name()) != self.incarnation {
            Err(Closed::Unauthenticated(format!("a password of {principal} has been deleted")))
        } else {
            Ok(())
        }
    }
}

/// Serves nothing but ApiVersions until the client has logged in, if the listener has SASL.
pub(super) async fn first(
    node: &Node,
    security: &ListenerSecurity,
    link: &mut Link<'_>,
) -> Result<Option<Session>, Closed> {
    let Some(config) = &security.sasl else { return Ok(None) };
    let small = (node.node_config.security.max_unauthenticated_bytes, "sasl.server.max.receive.size");
    let usual = std::mem::replace(&mut link.reader.limit, small);
    let mut login = Login { node, security, config, link };
    let session = loop {
        match login.request().await? {
            (head, body) if head.api == ApiKey::ApiVersions => login.send(&api_versions::handle(&head, body)?).await?,
            (head, body) if head.api == ApiKey::SaslHandshake => break login.run(&head, body, None).await?,
            (head, _) => return Err(too_early(&head)),
        }
    };
    link.reader.limit = usual;
    Ok(Some(session))
}

/// Takes the handshake that a client sends when it is logged in already.
pub(super) async fn renew(
    node: &Node,
    security: &ListenerSecurity,
    link: &mut Link<'_>,
    (head, body): (&RequestHead, Bytes),
    session: &Session,
) -> Result<Session, Closed> {
    let config = security.sasl.as_ref().expect("there is a session");
    let mut login = Login { node, security, config, link };
    let renewed = tokio::time::timeout(LOGIN_TIMEOUT, login.run(head, body, Some(session))).await;
    renewed.unwrap_or_else(|_| Err(Closed::Unauthenticated("it did not finish logging in again".into())))
}

fn too_early(head: &RequestHead) -> Closed {
    Closed::Unauthenticated(format!("it sent {:?} without logging in; see the client's security.protocol", head.api))
}

struct Login<'a, 'link> {
    node: &'a Node,
    security: &'a ListenerSecurity,
    config: &'a SaslConfig,
    link: &'a mut Link<'link>,
}

impl Login<'_, '_> {
    async fn run(&mut self, head: &RequestHead, body: Bytes, earlier: Option<&Session>) -> Result<Session, Closed> {
        let mechanism = self.shake_hands(head, body, earlier).await?;
        let (mut server, lifetime) = (Server::new(mechanism), self.config.mechanisms[&mechanism]);
        let mut incarnation = None;
        loop {
            // After a handshake of version 0, tokens are frames by themselves.
            let (asked, token) = match head.version {
                0 => (None, self.frame().await?),
                _ => match self.request().await? {
                    (head, body) if head.api == ApiKey::SaslAuthenticate => {
                        let token = decode_request::<SaslAuthenticateRequest>(&head, body)?.auth_bytes;
                        (Some(head), token)
                    }
                    (head, _) => return Err(too_early(&head)),
                },
            };
            let stored = |user: &str| {
                let image = self.node.image.read();
                incarnation = image.access().incarnation(user);
                image.access().users.get(user).cloned().unwrap_or_default()
            };
            let answer = |token: Vec<u8>| SaslAuthenticateResponse::default().with_auth_bytes(token.into());
            match server.step(&token, self.config, stored).await {
                Ok(Step::Challenge(token, next)) => {
                    server = next;
                    self.answer(asked, answer(token)).await?;
                }
                Ok(Step::Done(_, identity))
                    if earlier.is_some_and(|it| it.identity.principal != identity.principal) =>
                {
                    return self.refuse(asked, Failure::Malformed("a connection cannot change its user")).await;
                }
                Ok(Step::Done(token, identity)) => {
                    let millis = lifetime.map_or(0, |lifetime| lifetime.as_millis() as i64);
                    let expires = lifetime.map(|lifetime| Instant::now() + lifetime);
                    self.answer(asked, answer(token).with_session_lifetime_ms(millis)).await?;
                    return Ok(Session { identity, incarnation, mechanism, expires });
                }
                Err(failure) => return self.refuse(asked, failure).await,
            }
        }
    }

    async fn shake_hands(
        &mut self,
        head: &RequestHead,
        body: Bytes,
        earlier: Option<&Session>,
    ) -> Result<Mechanism, Closed> {
        let asked = decode_request::<SaslHandshakeRequest>(head, body)?.mechanism;
        let offered =
            self.config.mechanisms.keys().filter(|it| earlier.is_none_or(|earlier| earlier.mechanism == **it));
        let offered = Vec::from_iter(offered.map(Mechanism::to_string));
        let mechanism = Mechanism::named(&asked).filter(|_| offered.iter().any(|name| *name == *asked));
        let code = mechanism.map_or(ResponseError::UnsupportedSaslMechanism.code(), |_| 0);
        let response = SaslHandshakeResponse::default().with_mechanisms(offered.iter().map(text).collect());
        self.send(&encode_response(head, &response.with_error_code(code))?).await?;
        let (asked, offered) = (&asked[..asked.floor_char_boundary(64)], offered.join(", "));
        mechanism.ok_or_else(|| {
            Closed::Unauthenticated(format!("it asks for the mechanism {asked:?}, and may use {offered}"))
        })
    }

    async fn refuse(&mut self, asked: Option<RequestHead>, failure: Failure) -> Result<Session, Closed> {
        tokio::time::sleep(self.security.failure_delay).await;
        let why = match failure {
            Failure::Credentials(_) => "the user is unknown, or the password is wrong",
            Failure::Malformed(why) => why,
        };
        let response =
            SaslAuthenticateResponse::default().with_error_message(Some(text(format!("Authentication failed: {why}"))));
        if asked.is_some() {
            // A client that has gone already is still reported as refused.
            let _ = self.answer(asked, response.with_error_code(ResponseError::SaslAuthenticationFailed.code())).await;
        }
        Err(Closed::Unauthenticated(failure.to_string()))
    }

    async fn answer(&mut self, asked: Option<RequestHead>, response: SaslAuthenticateResponse) -> Result<(), Closed> {
        match asked {
            Some(head) => self.send(&encode_response(&head, &response)?).await,
            None => {
                self.send(&[&(response.auth_bytes.len() as u32).to_be_bytes()[..], &response.auth_bytes].concat()).await
            }
        }
    }

    async fn request(&mut self) -> Result<(RequestHead, Bytes), Closed> {
        let mut frame = self.frame().await?;
        Ok((parse_head(&mut frame)?, frame))
    }

    async fn frame(&mut self) -> Result<Bytes, Closed> {
        let frame = self.link.reader.next(&mut self.link.stream).await?;
        self.link.reader.release();
        Ok(frame)
    }

    async fn send(&mut self, frame: &[u8]) -> Result<(), Closed> {
        self.link.writer.push(frame);
        self.link.flush().await
    }
}
