//! Reads the parts of a request. Whatever goes wrong is answered in JSON that names the cause.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;

use crate::AdminError;
use crate::report::Problem;

pub(crate) type Answer<T> = Result<Json<T>, Failure>;

/// The answer also carries it as an extension, for the audit log.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub status: StatusCode,
    pub why: String,
    pub retry_seconds: Option<u64>,
}

impl Failure {
    pub fn new(status: StatusCode, why: String) -> Self {
        Self { status, why, retry_seconds: None }
    }
}

impl<E: Into<AdminError>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        Self::new(error.status(), error.to_string())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let retry = self.retry_seconds.map(|seconds| [(header::RETRY_AFTER, seconds)]);
        (self.status, retry, Extension(self.clone()), Json(Problem { error: self.why })).into_response()
    }
}

fn invalid(why: String) -> Failure {
    Failure::new(StatusCode::BAD_REQUEST, why)
}

pub(super) fn within<T: PartialOrd + Display>(name: &str, value: T, range: RangeInclusive<T>) -> Result<T, AdminError> {
    match range.contains(&value) {
        true => Ok(value),
        false => Err(AdminError::Invalid(format!("{name} is {value}; expected {} to {}", range.start(), range.end()))),
    }
}

pub(crate) struct Path<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        let read = axum::extract::Path::from_request_parts(parts, state).await;
        read.map(|path| Self(path.0)).map_err(|rejection| invalid(rejection.body_text()))
    }
}

pub(crate) struct Query<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let read = axum::extract::Query::try_from_uri(&parts.uri).map_err(|rejection| rejection.body_text());
        let reworded = |why: String| why.replace("Failed to deserialize query string", "the query is not valid");
        read.map(|query| Self(query.0)).map_err(|why| invalid(reworded(why)))
    }
}

/// For changes: a `dry_run` in the query that was passed over would make the change for real.
pub(super) async fn only_known(
    State(known): State<Arc<[String]>>,
    Query(given): Query<Vec<(String, String)>>,
    request: Request,
) -> Result<Request, Failure> {
    match given.iter().find(|(name, _)| !known.contains(name)) {
        Some((name, _)) => Err(invalid(format!("the query is not valid: unknown field `{name}`; nothing was changed"))),
        None => Ok(request),
    }
}

/// A JSON body. The guard has checked its declared type, and the gate has read it within the limits.
pub(crate) struct Body<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self, Failure> {
        let body = request.into_body().collect().await.map_err(|error| invalid(error.to_string()))?;
        json(&body.to_bytes()).map(Self)
    }
}

pub(crate) const INVALID_BODY: &str = "the body is not valid";

pub(crate) fn json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Failure> {
    // `curl -d @file` sends the byte order mark that some editors save.
    let mut json = serde_json::Deserializer::from_slice(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes));
    let read = serde_path_to_error::deserialize(&mut json).map_err(|error| error.to_string());
    let read = read.and_then(|value| json.end().map(|()| value).map_err(|error| error.to_string()));
    read.map_err(|why| invalid(format!("{INVALID_BODY}: {why}")))
}
