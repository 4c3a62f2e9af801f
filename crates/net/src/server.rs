//! The listening end of one connection to a controller: greeting, pings, limits. The answers are the caller's.

use std::time::Duration;

use highwater_common::codec;
use highwater_common::control::{Reason, Refusal};
use tokio::task::JoinSet;
use tokio::time;

use crate::Stream;
use crate::frames::{Frames, LinkError, MAX_CALLS_IN_FLIGHT, MAX_FRAME_BYTES, OWN_ID};
use crate::protocol::{Affiliation, Declined, MAX_REQUEST_BYTES, Request, Response};

const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_GREETING_BYTES: usize = 256;

/// Serves a connection until it ends, and says why it did.
///
/// `answer` is called in the order of the requests, with the peer's greeting. Its futures run side by side, and are
/// dropped if the connection ends first. A frame larger than `frame_limit` ends the connection.
pub async fn serve<F>(stream: Stream, frame_limit: usize, answer: impl FnMut(&Affiliation, Request) -> F) -> LinkError
where
    F: Future<Output = Response> + Send + 'static,
{
    let Err(error) = run(stream, frame_limit, answer).await;
    error
}

async fn run<F>(
    stream: Stream,
    frame_limit: usize,
    mut answer: impl FnMut(&Affiliation, Request) -> F,
) -> Result<std::convert::Infallible, LinkError>
where
    F: Future<Output = Response> + Send + 'static,
{
    let mut frames = Frames::new(stream).await?;
    let greeting = time::timeout(GREETING_TIMEOUT, greeting(&mut frames)).await.map_err(|_| LinkError::Silent)??;
    let mut answering = JoinSet::new();
    loop {
        // One more than a dialler ever has in flight, so that its pings are still read.
        let has_room = answering.len() <= MAX_CALLS_IN_FLIGHT && !frames.is_backlogged();
        if has_room && let Some(frame) = frames.pop(frame_limit)? {
            if frame.id == OWN_ID {
                frames.push(OWN_ID, &[]);
            } else {
                let response = answer(&greeting, decode_request(&frame.body)?);
                answering.spawn(async move { (frame.id, response.await) });
            }
            continue;
        }
        tokio::select! {
            biased;
            Some(answered) = answering.join_next(), if !frames.is_backlogged() => {
                let (id, response) = answered.map_err(|error| LinkError::Io(error.to_string()))?;
                frames.push(id, &within_a_frame(response).0);
            }
            exchanged = frames.exchange(has_room) => drop(exchanged?),
        }
    }
}

fn within_a_frame(response: Response) -> Response {
    if response.0.len() <= MAX_FRAME_BYTES {
        return response;
    }
    let message = format!("it was carried out, but its reply is over {MAX_FRAME_BYTES} bytes: ask for less at once");
    Response::declined(Declined::Refused(Refusal::new(Reason::PolicyViolation, message)))
}

async fn greeting(frames: &mut Frames) -> Result<Affiliation, LinkError> {
    loop {
        if let Some(frame) = frames.pop(MAX_GREETING_BYTES)? {
            return codec::decode(&frame.body).map_err(|error| LinkError::Malformed(error.to_string()));
        }
        frames.exchange(true).await?;
    }
}

fn decode_request(body: &[u8]) -> Result<Request, LinkError> {
    // A request's first byte is its variant. The size is checked before decoding multiplies it.
    let between_controllers = body.first() == codec::encode(&Request::PeerMessage(Default::default())).first();
    if body.len() > MAX_REQUEST_BYTES && !between_controllers {
        return Err(LinkError::TooLarge { size: body.len(), limit: MAX_REQUEST_BYTES });
    }
    codec::decode(body).map_err(|error| LinkError::Malformed(error.to_string()))
}
