//! Reads requests' bodies within limits: on each one, on all of them together, and on how slowly one may come.

use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::{HeaderMap, StatusCode, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::Failure;
use crate::survey::PATIENCE;

pub(crate) const MAX_BYTES: usize = 8 << 20;
/// One of this size waits for no room, so that uploads cannot hold up a change. The connections bound how many there are.
pub(crate) const SMALL_BYTES: usize = 64 << 10;
pub(crate) const MAX_BYTES_TOGETHER: usize = 64 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
const DISCARD_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Bodies(Semaphore);

impl Bodies {
    pub fn new() -> Self {
        Self(Semaphore::new(MAX_BYTES_TOGETHER))
    }

    /// The room is the body's until it is dropped. A body of unknown length takes room for `most`.
    pub async fn read(
        &self,
        head: &HeaderMap,
        body: Body,
        most: usize,
    ) -> Result<(Bytes, SemaphorePermit<'_>), Failure> {
        let too_large = || {
            Failure::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is larger than the limit of {most} bytes"))
        };
        let size = body.size_hint().exact().unwrap_or(most as u64);
        if size > most as u64 {
            discard(head, body).await;
            return Err(too_large());
        }
        let room = self.0.acquire_many(if size > SMALL_BYTES as u64 { size as u32 } else { 0 });
        let Ok(Ok(room)) = timeout(PATIENCE, room).await else {
            discard(head, body).await;
            let why =
                format!("this node holds its limit of {MAX_BYTES_TOGETHER} bytes of bodies; ask again, or ask another");
            return Err(Failure { retry_seconds: Some(1), ..Failure::new(StatusCode::SERVICE_UNAVAILABLE, why) });
        };
        match timeout(BODY_TIMEOUT, gather(Limited::new(body, most))).await {
            Ok(Ok(bytes)) => Ok((bytes.into(), room)),
            Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
            Ok(Err(error)) => Err(Failure::new(StatusCode::BAD_REQUEST, format!("the body broke off: {error}"))),
            Err(_) => {
                let why = format!("the body did not arrive within {} s", BODY_TIMEOUT.as_secs());
                Err(Failure::new(StatusCode::REQUEST_TIMEOUT, why))
            }
        }
    }
}

/// Copies each piece, since a piece of one byte would keep all of the buffer that it was read into.
async fn gather(mut body: Limited<Body>) -> Result<Vec<u8>, axum::BoxError> {
    let mut bytes = Vec::with_capacity(body.size_hint().lower() as usize);
    while let Some(frame) = body.frame().await {
        bytes.extend_from_slice(&frame?.into_data().unwrap_or_default());
    }
    Ok(bytes)
}

/// Comes before a refusal. A sender that is cut off in mid-body sees a broken pipe, and not why.
pub(crate) async fn discard(head: &HeaderMap, body: Body) {
    // Such a sender waits to be asked for its body.
    if !head.contains_key(header::EXPECT) {
        let mut body = Limited::new(body, 2 * MAX_BYTES);
        timeout(DISCARD_TIMEOUT, async { while let Some(Ok(_)) = body.frame().await {} }).await.ok();
    }
}
