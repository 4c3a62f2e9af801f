//! Reads the parts of a request. Whatever goes wrong is answered in JSON that names the cause.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::sync::Arc;

use axum::Json;
use axum::extract::{FromRequest, FromRequestParts, Request, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::de::DeserializeOwned;

use crate::AdminError;
use crate::report::Problem;

pub(super) const MAX_BODY_BYTES: usize = 8 << 20;

pub(crate) type Answer<T> = Result<Json<T>, Failure>;

#[derive(Debug)]
pub(crate) struct Failure(pub StatusCode, pub String);

impl<E: Into<AdminError>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        Self(error.status(), error.to_string())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, Json(Problem { error: self.1 })).into_response()
    }
}

fn invalid(why: String) -> Failure {
    Failure(StatusCode::BAD_REQUEST, why)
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

/// A JSON body. The guard has checked its declared type.
pub(crate) struct Body<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self, Failure> {
        let bytes = match Limited::new(request.into_body(), MAX_BODY_BYTES).collect().await {
            Ok(body) => body.to_bytes(),
            Err(error) if error.is::<LengthLimitError>() => {
                let why = format!("the body is larger than the limit of {MAX_BODY_BYTES} bytes");
                return Err(Failure(StatusCode::PAYLOAD_TOO_LARGE, why));
            }
            Err(error) => return Err(invalid(format!("the body broke off: {error}"))),
        };
        // `curl -d @file` sends the byte order mark that some editors save.
        let mut json = serde_json::Deserializer::from_slice(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes));
        let read = serde_path_to_error::deserialize(&mut json).map_err(|error| error.to_string());
        let read = read.and_then(|value| json.end().map(|()| Self(value)).map_err(|error| error.to_string()));
        read.map_err(|why| invalid(format!("the body is not valid: {why}")))
    }
}
