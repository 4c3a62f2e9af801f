//! Carries one request to one admin listener, as the process dials: see [`highwater_net::dial_as`].
//!
//! A TLS handshake costs far more than most answers, and nodes ask each other every few seconds. So a connection with
//! TLS is kept for a moment, for the next read. A change always gets a new one, which shows whether it was sent.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use highwater_common::AdminAddress;
use highwater_net::Diallers;
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::http::{request, response};
use hyper::{Request, header};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::time::{timeout, timeout_at};

use crate::report::Session;
use crate::routes::NOT_A_PAGE;
use crate::survey::PATIENCE;

/// Enough for a topic of 100,000 partitions.
const MAX_ANSWER_BYTES: usize = 128 << 20;
/// Less than a listener lets a connection be idle.
const KEPT_FOR: Duration = Duration::from_secs(4);
const MAX_KEPT_OF_A_LISTENER: usize = 4;

static KEPT: Mutex<Vec<Kept>> = Mutex::new(Vec::new());
/// What each listener without TLS has said of itself, until it refuses a request.
static HAS_LOGIN: Mutex<BTreeMap<AdminAddress, bool>> = Mutex::new(BTreeMap::new());

/// The connection ends once this is dropped.
type Sender = SendRequest<Full<Bytes>>;
type Answer = (response::Parts, Bytes);

struct Kept {
    address: AdminAddress,
    sender: Sender,
    /// Whose certificate it has shown.
    diallers: Weak<Diallers>,
    since: Instant,
}

pub(crate) enum Broken {
    Unsent(String),
    Unanswered(String),
}

pub(crate) fn request(address: &AdminAddress, path: &str) -> request::Builder {
    let request = Request::builder().uri(path).header(header::HOST, address.address.to_string());
    request.header(NOT_A_PAGE, "1").header(header::CONTENT_TYPE, "application/json")
}

pub(crate) async fn exchange(
    address: &AdminAddress,
    request: Request<Full<Bytes>>,
    dial_timeout: Duration,
    deadline: Instant,
) -> Result<Answer, Broken> {
    let (diallers, late) = (highwater_net::diallers(), |_| Broken::Unanswered("no answer in time".into()));
    // A kept connection may have ended meanwhile, and a read can be repeated.
    if let Some(mut sender) = request.method().is_safe().then(|| take(address, &diallers)).flatten()
        && let Ok(answer) = timeout_at(deadline.into(), send(&mut sender, request.clone())).await.map_err(late)?
    {
        keep(address, &diallers, sender);
        return Ok(answer);
    }
    let connected = connect(address, &diallers, dial_timeout).await;
    let mut sender = connected.map_err(|error| Broken::Unsent(error.to_string()))?;
    let answer = timeout_at(deadline.into(), send(&mut sender, request)).await.map_err(late)?;
    answer.inspect(|_| keep(address, &diallers, sender)).map_err(|error| Broken::Unanswered(error.to_string()))
}

fn take(address: &AdminAddress, diallers: &Arc<Diallers>) -> Option<Sender> {
    let mut kept = KEPT.lock();
    kept.retain(|it| it.since.elapsed() < KEPT_FOR && it.diallers.ptr_eq(&Arc::downgrade(diallers)));
    let newest = kept.iter().rposition(|it| it.address == *address)?;
    Some(kept.remove(newest).sender)
}

fn keep(address: &AdminAddress, diallers: &Arc<Diallers>, sender: Sender) {
    let mut kept = KEPT.lock();
    if address.tls && kept.iter().filter(|it| it.address == *address).count() < MAX_KEPT_OF_A_LISTENER {
        kept.push(Kept { address: address.clone(), sender, diallers: Arc::downgrade(diallers), since: Instant::now() });
    }
}

async fn connect(
    AdminAddress { address, tls }: &AdminAddress,
    diallers: &Diallers,
    patience: Duration,
) -> Result<Sender, Box<dyn Error + Send + Sync>> {
    let (started, socket) = (Instant::now(), highwater_net::dial(address, patience).await?);
    let stream = if *tls {
        let secured =
            timeout(patience.saturating_sub(started.elapsed()), diallers.admins.secure(socket, &address.host));
        secured.await.map_err(|_| "the TLS handshake timed out")??
    } else {
        socket.into()
    };
    let (sender, connection) = handshake(TokioIo::new(stream)).await?;
    // A failure of the connection reaches the answer.
    tokio::spawn(connection);
    Ok(sender)
}

async fn send(sender: &mut Sender, request: Request<Full<Bytes>>) -> Result<Answer, Box<dyn Error + Send + Sync>> {
    let answer = async {
        sender.ready().await?;
        sender.send_request(request).await
    };
    let (head, body) = answer
        .await
        .map_err(|error| match error.source() {
            Some(cause) => format!("{error}: {cause}"),
            None => format!("{error}; is it an admin listener?"),
        })?
        .into_parts();
    Ok((head, Limited::new(body, MAX_ANSWER_BYTES).collect().await?.to_bytes()))
}

/// The value of `Authorization`, or else the end of a sentence that says why there is none.
pub(crate) async fn authorization(address: &AdminAddress, deadline: Instant) -> Result<String, &'static str> {
    let dialler = &highwater_net::diallers().admins;
    match dialler.login() {
        None => Err("; a command logs in with --command-config"),
        Some(_) if dialler.has_tls() && !address.tls => Err("; no password was sent, since it has no TLS"),
        Some(_) if !address.tls && !has_login(address, deadline).await => Err("; ask again"),
        Some(login) if login.user.contains(':') => Err("; HTTP cannot carry a user's name that has a colon"),
        Some(login) => {
            Ok(format!("Basic {}", BASE64_STANDARD.encode(format!("{}:{}", login.user, login.password.reveal()))))
        }
    }
}

/// Whether a listener without TLS has a login. No password is sent in the clear to one that has no use for it.
async fn has_login(address: &AdminAddress, deadline: Instant) -> bool {
    if let Some(&known) = HAS_LOGIN.lock().get(address) {
        return known;
    }
    let Ok(request) = request(address, "/api/v1/session").body(Full::default()) else { return false };
    let patience = PATIENCE.min(deadline.saturating_duration_since(Instant::now()));
    let answer = exchange(address, request, patience, deadline).await.ok();
    let told = answer.and_then(|(_, body)| serde_json::from_slice::<Session>(&body).ok()).map(|it| it.needs_login);
    HAS_LOGIN.lock().extend(told.map(|told| (address.clone(), told)));
    told == Some(true)
}

/// Comes after a refusal: the listener may have been given a login since it was asked.
pub(crate) fn forget(address: &AdminAddress) {
    HAS_LOGIN.lock().remove(address);
}
