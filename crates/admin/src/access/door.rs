//! Finds out who is calling: by a password, by a session's cookie, or by a certificate, in that order.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use axum::http::{HeaderMap, StatusCode, header};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use highwater_common::Timestamp;
use highwater_common::authorize::{Policy, Principal};
use highwater_common::config::security::{ClientAuth, ListenerSecurity, Secret, SecurityConfig};
use highwater_common::users::Credentials;
use parking_lot::Mutex;

use super::caller::{Caller, Proof};
use super::sessions::{Logins, SESSION_LIFE};
use crate::Inspect;
use crate::report::Node;
use crate::routes::Failure;

/// The other end of a connection.
#[derive(Clone, Debug)]
pub(crate) struct Peer {
    pub host: IpAddr,
    pub has_certificate: bool,
    /// Whom that names. Where the listener takes its TLS from one with SASL, it names nobody.
    pub certified: Option<Principal>,
}

pub(crate) struct Door {
    pub(super) listener: ListenerSecurity,
    pub(super) allows_remote_changes: bool,
    metrics_token: Option<Secret>,
    policy: Arc<Policy>,
    /// A browser sends a host's cookies to all its ports, so each node's has a name of its own.
    cookie: String,
    logins: Mutex<Logins>,
}

pub(super) fn unauthenticated(why: impl Into<String>) -> Failure {
    Failure::new(StatusCode::UNAUTHORIZED, why.into())
}

/// What follows `scheme` in the `Authorization` header.
fn authorization<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    let (given, rest) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    given.eq_ignore_ascii_case(scheme).then(|| rest.trim())
}

impl Door {
    pub fn new(node: &impl Inspect, security: &SecurityConfig) -> Self {
        let Node { node_id, cluster_id, .. } = node.node();
        Self {
            listener: security.admin.clone(),
            allows_remote_changes: security.allows_remote_changes,
            metrics_token: security.metrics_token.clone(),
            policy: Arc::new(security.policy.clone()),
            cookie: format!("highwater-{node_id}-{cluster_id}"),
            logins: Mutex::new(Logins::new()),
        }
    }

    pub(super) fn caller(&self, peer: &Peer, known: Option<(Principal, Proof)>) -> Caller {
        let (principal, proof) = known.unzip();
        let principal = principal.unwrap_or_else(Principal::anonymous);
        Caller { principal, host: peer.host, proof, policy: self.policy.clone() }
    }

    /// The handshake lets a peer without one in, since the health routes are for anyone.
    pub(super) fn misses_certificate(&self, peer: &Peer) -> bool {
        let is_required = self.listener.tls.as_ref().is_some_and(|tls| tls.client_auth == ClientAuth::Required);
        is_required && !peer.has_certificate
    }

    /// Whoever shows nothing is anonymous, and so is whoever shows a session that has ended.
    pub(super) async fn identify(
        &self,
        node: &impl Inspect,
        peer: &Peer,
        headers: &HeaderMap,
    ) -> Result<Caller, Failure> {
        if self.listener.sasl.is_some() && !self.misses_certificate(peer) {
            if let Some(encoded) = authorization(headers, "Basic") {
                let pair = BASE64_STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
                let Some((user, password)) = pair.as_deref().and_then(|pair| pair.split_once(':')) else {
                    return Err(self.fail("the Authorization header is not USER:PASSWORD in UTF-8 and Base64").await);
                };
                self.check(node, user, password).await?;
                return Ok(self.caller(peer, Some((Principal::user(user), Proof::Password))));
            }
            if let Some(known) = self.resume(node, headers)? {
                return Ok(self.caller(peer, Some(known)));
            }
        }
        Ok(self.caller(peer, peer.certified.clone().map(|principal| (principal, Proof::Certificate))))
    }

    async fn fail(&self, why: impl Into<String>) -> Failure {
        tokio::time::sleep(self.listener.failure_delay).await;
        unauthenticated(why)
    }

    /// A user whom the node's own file lists needs no metadata.
    fn stored(&self, node: &impl Inspect, user: &str) -> Result<Credentials, String> {
        let is_listed = self.listener.sasl.as_ref().is_some_and(|sasl| sasl.plain_users.contains_key(user));
        node.credentials(user).or_else(|why| if is_listed { Ok(Credentials::new()) } else { Err(why) })
    }

    /// Gives what the password was checked against. The answer does not tell whether there is such a user.
    async fn check(&self, node: &impl Inspect, user: &str, password: &str) -> Result<Credentials, Failure> {
        let sasl = self.listener.sasl.as_ref().ok_or_else(|| unauthenticated("this listener takes no password"))?;
        let stored = self.stored(node, user).map_err(|why| format!("no password can be checked yet: {why}"))?;
        if self.logins.lock().knows_password(user, password, &stored) {
            return Ok(stored);
        }
        if !highwater_net::sasl::check_password(sasl, user, password, stored.clone()).await {
            let shown = &user[..user.floor_char_boundary(100)];
            return Err(self.fail(format!("there is no user {shown:?} with that password")).await);
        }
        self.logins.lock().note_password(user, password, stored.clone());
        Ok(stored)
    }

    fn token<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        // Another program on this host may have set cookies that are not ASCII.
        let pairs = headers.get_all(header::COOKIE).iter().flat_map(|list| list.as_bytes().split(|byte| *byte == b';'));
        pairs
            .filter_map(|pair| str::from_utf8(pair).ok())
            .find_map(|pair| pair.trim().strip_prefix(&self.cookie)?.strip_prefix('='))
    }

    fn resume(&self, node: &impl Inspect, headers: &HeaderMap) -> Result<Option<(Principal, Proof)>, String> {
        let (now, Some(token)) = (Instant::now(), self.token(headers)) else { return Ok(None) };
        let Some(session) = self.logins.lock().resume(now, token) else { return Ok(None) };
        if self.stored(node, &session.user)? != session.credentials {
            self.logins.lock().close(token);
            return Ok(None);
        }
        let ends = Timestamp(Timestamp::now().0 + (session.ends - now).as_millis() as i64);
        Ok(Some((Principal::user(&session.user), Proof::Session { ends })))
    }

    /// Gives the caller, and the value of `Set-Cookie`.
    pub(super) async fn log_in(
        &self,
        node: &impl Inspect,
        peer: &Peer,
        headers: &HeaderMap,
        (user, password): (&str, &str),
    ) -> Result<(Caller, String), Failure> {
        if self.misses_certificate(peer) {
            return Err(unauthenticated("this listener needs a client certificate"));
        }
        let stored = self.check(node, user, password).await?;
        self.log_out(headers);
        let token = self.logins.lock().open(Instant::now(), user, stored);
        let ends = Timestamp(Timestamp::now().0 + SESSION_LIFE.as_millis() as i64);
        let caller = self.caller(peer, Some((Principal::user(user), Proof::Session { ends })));
        Ok((caller, self.set_cookie(headers, &token, SESSION_LIFE.as_secs())))
    }

    /// Gives the value of `Set-Cookie`.
    pub(super) fn log_out(&self, headers: &HeaderMap) -> String {
        self.token(headers).inspect(|token| self.logins.lock().close(token));
        self.set_cookie(headers, "", 0)
    }

    /// Without a `Path`, it goes to the API alone, whatever prefix a proxy gives that. A proxy may also add the TLS.
    fn set_cookie(&self, headers: &HeaderMap, token: &str, seconds: u64) -> String {
        let is_proxied = headers.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https://"));
        let secure = if self.listener.tls.is_some() || is_proxied { "; Secure" } else { "" };
        format!("{}={token}; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}", self.cookie)
    }

    pub(super) fn has_metrics_token(&self) -> bool {
        self.metrics_token.is_some()
    }

    /// Whether the request has `admin.metrics.token`. Another token is a failed login.
    pub(super) async fn is_scraper(&self, headers: &HeaderMap) -> Result<bool, Failure> {
        let Some((own, given)) = self.metrics_token.as_ref().zip(authorization(headers, "Bearer")) else {
            return Ok(false);
        };
        let [own, given] = [own.reveal(), given].map(|token| self.logins.lock().digest(token));
        if own == given { Ok(true) } else { Err(self.fail("that is not admin.metrics.token").await) }
    }
}
