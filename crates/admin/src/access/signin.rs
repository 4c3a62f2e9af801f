//! The console's session: logging in, telling who is logged in, and logging out.

use std::sync::Arc;

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use axum::response::IntoResponse;
use highwater_common::authorize::Resource;
use highwater_common::events::{Audit, Outcome, Timeline};
use serde::Deserialize;
use utoipa::ToSchema;

use super::caller::Proof;
use super::{Caller, Door, LISTENER, Peer};
use crate::report::{Problem, Session, SignedInBy};
use crate::routes::{Body, Failure, Routes, routes};
use crate::{AdminError, Inspect};

pub(crate) fn routes<I: Inspect>() -> Routes<I> {
    routes![session::<I>, log_in::<I>, log_out::<I>]
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct LogIn {
    user: String,
    /// Any JSON is taken, so that no error quotes a password that is a number.
    #[schema(value_type = String)]
    password: serde_json::Value,
}

/// The node that is asked, the door that the gate has left in the request, and the other end of the connection.
struct Visit<I> {
    node: Arc<I>,
    door: Arc<Door>,
    peer: Peer,
}

impl<I: Inspect> FromRequestParts<Arc<I>> for Visit<I> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, node: &Arc<I>) -> Result<Self, Failure> {
        let found = parts.extensions.get().cloned().zip(parts.extensions.get().cloned());
        let (door, peer) = found.ok_or_else(|| AdminError::Denied("this route knows no caller".into()))?;
        Ok(Self { node: node.clone(), door, peer })
    }
}

impl<I: Inspect> Visit<I> {
    fn report(&self, caller: &Caller) -> Session {
        let (node, Self { door, peer, .. }) = (&*self.node, self);
        let needs_login = caller.proof.is_none() && door.listener.authenticates();
        let may = |it: &&_| caller.ask(node, |caller, image| caller.may(image, **it, Resource::Cluster)) != Ok(false);
        Session {
            user: caller.proof.map(|_| caller.principal.name().to_owned()),
            by: caller.proof.map(|proof| match proof {
                Proof::Password => SignedInBy::Password,
                Proof::Certificate => SignedInBy::Certificate,
                Proof::Session { .. } => SignedInBy::Session,
            }),
            ends_at_ms: if let Some(Proof::Session { ends }) = caller.proof { Some(ends.0) } else { None },
            needs_login,
            needs_certificate: door.misses_certificate(peer),
            read_only: door.refuses_changes(caller),
            on_cluster: Resource::Cluster
                .operations()
                .iter()
                .filter(|_| !needs_login)
                .filter(may)
                .map(ToString::to_string)
                .collect(),
        }
    }

    fn audit(&self, caller: &Caller, action: &str, detail: &str) {
        let (principal, host, outcome) = (Some(caller.principal.to_string()), caller.host, Outcome::Done);
        let (listener, action, detail) = (LISTENER.into(), action.into(), detail.into());
        self.node.events().audit(Audit { principal, host, listener, action, outcome, detail });
    }
}

/// Who the caller is, and whether this listener needs a login.
#[utoipa::path(get, path = "/api/v1/session", responses(
    (status = 200, description = "The caller, if known", body = Session),
    (status = 401, description = "The password is wrong", body = Problem),
))]
async fn session<I: Inspect>(visit: Visit<I>, caller: Caller) -> Json<Session> {
    Json(visit.report(&caller))
}

/// Logs in at this node, and sets a cookie that stands for the password from then on.
#[utoipa::path(post, path = "/api/v1/session", request_body = LogIn, responses(
    (status = 200, description = "The session has begun", body = Session),
    (status = 401, description = "There is no user with that password", body = Problem),
))]
async fn log_in<I: Inspect>(
    visit: Visit<I>,
    headers: HeaderMap,
    Body(LogIn { user, password }): Body<LogIn>,
) -> Result<impl IntoResponse, Failure> {
    let password = password.as_str().ok_or_else(|| AdminError::Invalid("`password` is not a string".into()))?;
    let (caller, cookie) = visit.door.log_in(&*visit.node, &visit.peer, &headers, (&user, password)).await?;
    visit.audit(&caller, "POST /api/v1/session", "logged in");
    Ok(([(header::SET_COOKIE, cookie)], Json(visit.report(&caller))))
}

/// Ends the session that the cookie names, if there is one.
#[utoipa::path(delete, path = "/api/v1/session", responses(
    (status = 200, description = "Who the caller is without it", body = Session),
))]
async fn log_out<I: Inspect>(
    visit: Visit<I>,
    headers: HeaderMap,
    caller: Caller,
) -> Result<impl IntoResponse, Failure> {
    let cookie = visit.door.log_out(&headers);
    if matches!(caller.proof, Some(Proof::Session { .. })) {
        visit.audit(&caller, "DELETE /api/v1/session", "logged out");
    }
    let caller = visit.door.identify(&*visit.node, &visit.peer, &headers).await?;
    Ok(([(header::SET_COOKIE, cookie)], Json(visit.report(&caller))))
}
