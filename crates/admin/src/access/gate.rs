//! Holds every request to its row of the table, and audits the changes and the refusals.
//!
//! The permission is checked before the body is read and before anything is looked up. So a stranger holds no memory,
//! and a refusal does not tell whether a topic or a group exists.

use std::net::IpAddr;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequestParts, MatchedPath, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use highwater_common::authorize::{Operation, Resource};
use highwater_common::events::{Audit, Outcome, Timeline};
use serde::Deserialize;
use serde_json::Value;

use super::door::unauthenticated;
use super::table::Need;
use super::{Caller, Door, LISTENER, Peer, need_of};
use crate::routes::bodies::{self, Bodies};
use crate::routes::{Failure, INVALID_BODY, NamedGroup, Path, Query, json};
use crate::{AdminError, Inspect};

/// A larger body is audited by its size alone.
const MAX_AUDITED_BODY_BYTES: usize = 64 << 10;

pub(crate) struct Gate<I> {
    pub node: Arc<I>,
    pub door: Arc<Door>,
    pub bodies: Bodies,
}

/// A request's line of the audit log. It is written when this is dropped, so that a caller who hangs up is not spared it.
struct Entry<'a, I: Inspect> {
    node: &'a I,
    principal: Option<String>,
    host: IpAddr,
    action: String,
    /// The path, and what the body asks for.
    asked: String,
    /// `None` for what is not audited.
    verdict: Option<(Outcome, Option<String>)>,
}

impl<I: Inspect> Drop for Entry<'_, I> {
    fn drop(&mut self) {
        let Some((outcome, why)) = self.verdict.take() else { return };
        let detail = why.map_or_else(|| self.asked.clone(), |why| format!("{why}; it was for {}", self.asked));
        let (principal, host, action) = (self.principal.take(), self.host, std::mem::take(&mut self.action));
        self.node.events().audit(Audit { principal, host, listener: LISTENER.into(), action, outcome, detail });
    }
}

pub(crate) async fn pass<I: Inspect>(State(gate): State<Arc<Gate<I>>>, request: Request, next: Next) -> Response {
    let (mut head, body) = request.into_parts();
    let route = head.extensions.get::<MatchedPath>().map_or("", MatchedPath::as_str);
    let (need, action) = (need_of(&head.method, route), format!("{} {route}", head.method));
    let peer = head.extensions.get::<Peer>().expect("the server says who is calling").clone();
    let asked = head.uri.path().to_owned();
    let mut entry = Entry { node: &*gate.node, principal: None, host: peer.host, action, asked, verdict: None };
    // A browser would answer a challenge with a dialog of its own, over the console's login page.
    let is_console = head.headers.contains_key("x-requested-with");

    let mut response = match gate.admit(need, &peer, &mut head, &mut entry).await {
        Ok(need) => gate.run(need, head, body, next, &mut entry).await.into_response(),
        Err(refusal) => {
            bodies::discard(&head.headers, body).await;
            refusal.into_response()
        }
    };
    // The rest of that message may quote a value, and so a secret.
    let unquoted = |why: &str| if why.starts_with(INVALID_BODY) { INVALID_BODY } else { why }.to_owned();
    let (status, why) = (response.status(), response.extensions().get::<Failure>().map(|it| unquoted(&it.why)));
    entry.verdict = match status {
        StatusCode::UNAUTHORIZED => {
            entry.action = "Authenticate".into();
            Some((Outcome::Refused, why))
        }
        StatusCode::FORBIDDEN | StatusCode::TOO_MANY_REQUESTS => Some((Outcome::Refused, why)),
        _ if entry.verdict.is_none() => None,
        _ if status.is_success() => Some((Outcome::Done, None)),
        _ => Some((Outcome::Failed, why.or_else(|| Some(format!("the answer was {status}"))))),
    };
    if status == StatusCode::UNAUTHORIZED && !is_console {
        let challenge = match need {
            _ if gate.door.listener.sasl.is_some() => Some(r#"Basic realm="Highwater", charset="UTF-8""#),
            Some(Need::Scraper) if gate.door.has_metrics_token() => Some("Bearer"),
            _ => None,
        };
        response.headers_mut().extend(challenge.map(|it| (header::WWW_AUTHENTICATE, HeaderValue::from_static(it))));
    }
    response
}

impl Door {
    pub(super) fn refuses_changes(&self, caller: &Caller) -> bool {
        caller.proof.is_none() && !caller.host.is_loopback() && !self.allows_remote_changes
    }
}

impl<I: Inspect> Gate<I> {
    /// Checks all that the head tells, and leaves the [`Caller`] in it.
    async fn admit(
        &self,
        need: Option<Need>,
        peer: &Peer,
        head: &mut Parts,
        entry: &mut Entry<'_, I>,
    ) -> Result<Need, Failure> {
        let Self { node, door, .. } = self;
        let need =
            need.ok_or_else(|| AdminError::Denied("this route has no permission, so nobody may use it".into()))?;
        if need == Need::Nothing || (need == Need::Scraper && door.is_scraper(&head.headers).await?) {
            return Ok(need);
        }
        let (node, caller) = (&**node, door.identify(&**node, peer, &head.headers).await?);
        head.extensions.insert(door.clone());
        head.extensions.insert(caller.clone());
        if need == Need::Anyone {
            return Ok(need);
        }
        if caller.proof.is_none() {
            if need == Need::Scraper && door.has_metrics_token() {
                return Err(unauthenticated("this route needs admin.metrics.token as a bearer token"));
            } else if door.misses_certificate(peer) {
                return Err(unauthenticated("this listener needs a client certificate"));
            } else if door.listener.authenticates() {
                return Err(unauthenticated("this listener needs a login: a user and a password"));
            }
        }
        entry.principal = Some(caller.principal.to_string());
        if !head.method.is_safe() && door.refuses_changes(&caller) {
            let why = "without a login, this listener makes changes only for callers on its own machine; give it one \
                       with admin.security.protocol, or set admin.allow.remote.changes=true";
            return Err(AdminError::Denied(why.into()).into());
        }
        // Without metadata a controller goes by its first users, whose passwords may have been changed since.
        if !head.method.is_safe() && caller.proof.is_some() {
            node.with_image(|_| ())?;
        }
        match need {
            Need::Nothing | Need::Anyone | Need::Login | Need::NewTopic => {}
            Need::Cluster(operation) => caller.require(node, operation, Resource::Cluster)?,
            Need::Topic(operation) => {
                let Path(name) = Path::<String>::from_request_parts(head, &()).await?;
                caller.require(node, operation, Resource::Topic(&name))?;
            }
            Need::Group(operation) => {
                let Path(in_path) = Path::from_request_parts(head, &()).await?;
                let id = Query::<NamedGroup>::from_request_parts(head, &()).await?.0.or(in_path)?;
                entry.asked = format!("group {id:?}");
                caller.require(node, operation, Resource::Group(&id))?;
            }
            Need::Everything | Need::Scraper => {
                if !caller.ask(node, |caller, image| caller.sees(image, Resource::Cluster) && caller.sees_all(image))? {
                    return Err(caller.lacks(Need::Everything.in_words().unwrap_or_default()).into());
                }
            }
        }
        Ok(need)
    }

    async fn run(
        &self,
        need: Need,
        head: Parts,
        body: Body,
        next: Next,
        entry: &mut Entry<'_, I>,
    ) -> Result<Response, Failure> {
        if head.method.is_safe() {
            return Ok(next.run(Request::from_parts(head, Body::empty())).await);
        }
        // Whoever may create one topic has yet to show that it is this one.
        let most = if matches!(need, Need::Anyone | Need::NewTopic) { bodies::SMALL_BYTES } else { bodies::MAX_BYTES };
        let (body, _room) = self.bodies.read(&head.headers, body, most).await?;
        // Records are no administrative change, and a login is audited without its body.
        if !matches!(need, Need::Anyone | Need::Topic(Operation::Write)) {
            entry.asked += &told(&body);
            if need == Need::NewTopic {
                self.may_create(head.extensions.get().expect("it was admitted"), &body)?;
            }
            entry.verdict =
                Some((Outcome::Failed, Some("the request was cut short, and may have taken effect".into())));
        }
        Ok(next.run(Request::from_parts(head, body.into())).await)
    }

    fn may_create(&self, caller: &Caller, body: &Bytes) -> Result<(), Failure> {
        #[derive(Deserialize)]
        struct Named {
            name: String,
        }
        if caller.require(&*self.node, Operation::Create, Resource::Cluster).is_err() {
            caller.require(&*self.node, Operation::Create, Resource::Topic(&json::<Named>(body)?.name))?;
        }
        Ok(())
    }
}

/// A body for the audit log, after a space. No setting that can be changed is a secret, but a caller may try one.
fn told(body: &Bytes) -> String {
    fn hide(value: &mut Value) {
        const WORDS: [&str; 4] = ["password", "secret", "token", "jaas"];
        let is_secret = |key: &str| highwater_common::config::is_secret(key) || WORDS.iter().any(|it| key.contains(it));
        match value {
            Value::Array(items) => items.iter_mut().for_each(hide),
            Value::Object(fields) => fields.iter_mut().for_each(|(key, value)| {
                if is_secret(key.to_lowercase().trim()) { *value = "[hidden]".into() } else { hide(value) }
            }),
            _ => {}
        }
    }
    match (body.len() <= MAX_AUDITED_BODY_BYTES).then(|| json::<Value>(body)) {
        _ if body.is_empty() => String::new(),
        Some(Ok(Value::Null)) => String::new(),
        Some(Ok(mut value)) => {
            hide(&mut value);
            format!(" {value}")
        }
        _ => format!(" with a body of {} bytes", body.len()),
    }
}
