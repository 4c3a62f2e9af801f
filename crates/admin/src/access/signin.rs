//! The console's session: logging in, telling who is logged in, and logging out.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use highwater_common::authorize::Resource;
use highwater_common::events::{Audit, Outcome, Timeline};
use serde::Deserialize;
use utoipa::ToSchema;

use super::caller::Proof;
use super::{Caller, Door, LISTENER, Peer};
use crate::Inspect;
use crate::report::{Problem, Session, SignedInBy};
use crate::routes::{Body, Failure, Routes, routes};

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

fn report(node: &impl Inspect, door: &Door, peer: &Peer, caller: &Caller) -> Session {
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

fn audit(node: &impl Inspect, caller: &Caller, action: &str, detail: &str) {
    let (principal, host, outcome) = (Some(caller.principal.to_string()), caller.host, Outcome::Done);
    let (listener, action, detail) = (LISTENER.into(), action.into(), detail.into());
    node.events().audit(Audit { principal, host, listener, action, outcome, detail });
}

/// Who the caller is, and whether this listener needs a login.
#[utoipa::path(get, path = "/api/v1/session", responses(
    (status = 200, description = "The caller, if known", body = Session),
    (status = 401, description = "The password is wrong", body = Problem),
))]
async fn session<I: Inspect>(
    State(node): State<Arc<I>>,
    Extension(door): Extension<Arc<Door>>,
    Extension(peer): Extension<Peer>,
    caller: Caller,
) -> Json<Session> {
    Json(report(&*node, &door, &peer, &caller))
}

/// Logs in at this node, and sets a cookie that stands for the password from then on.
#[utoipa::path(post, path = "/api/v1/session", request_body = LogIn, responses(
    (status = 200, description = "The session has begun", body = Session),
    (status = 401, description = "There is no user with that password", body = Problem),
))]
async fn log_in<I: Inspect>(
    State(node): State<Arc<I>>,
    Extension(door): Extension<Arc<Door>>,
    Extension(peer): Extension<Peer>,
    headers: HeaderMap,
    Body(LogIn { user, password }): Body<LogIn>,
) -> Result<impl IntoResponse, Failure> {
    let password = password.as_str().ok_or_else(|| crate::AdminError::Invalid("`password` is not a string".into()))?;
    let (caller, cookie) = door.log_in(&*node, &peer, &headers, (&user, password)).await?;
    audit(&*node, &caller, "POST /api/v1/session", "logged in");
    Ok(([(header::SET_COOKIE, cookie)], Json(report(&*node, &door, &peer, &caller))))
}

/// Ends the session that the cookie names, if there is one.
#[utoipa::path(delete, path = "/api/v1/session", responses(
    (status = 200, description = "Who the caller is without it", body = Session),
))]
async fn log_out<I: Inspect>(
    State(node): State<Arc<I>>,
    Extension(door): Extension<Arc<Door>>,
    Extension(peer): Extension<Peer>,
    headers: HeaderMap,
    caller: Caller,
) -> Result<impl IntoResponse, Failure> {
    let cookie = door.log_out(&headers);
    if matches!(caller.proof, Some(Proof::Session { .. })) {
        audit(&*node, &caller, "DELETE /api/v1/session", "logged out");
    }
    let caller = door.identify(&*node, &peer, &headers).await?;
    Ok(([(header::SET_COOKIE, cookie)], Json(report(&*node, &door, &peer, &caller))))
}
