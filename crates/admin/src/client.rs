//! The client of the admin routes. It asks its nodes in turn, once each, and never past the deadline.
//!
//! It logs in as the process dials: see [`highwater_net::dial_as`].

use std::collections::BTreeMap;
use std::error::Error;
use std::io;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use futures_util::future::select_ok;
use highwater_common::metadata::check_topic_name;
use highwater_common::{AdminAddress, NodeId, TopicId};
use highwater_net::Stream;
use http_body_util::{BodyExt, Full, Limited};
use hyper::http::{HeaderValue, request, response};
use hyper::{Method, Request, StatusCode, header};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::AdminError;
use crate::report::*;
use crate::routes::{IDENTITY, NOT_A_PAGE};
use crate::survey::PATIENCE;
use crate::verify::peer::topic_query;

/// Enough for a topic of 100,000 partitions.
const MAX_ANSWER_BYTES: usize = 128 << 20;

/// What each listener without TLS has said of itself, until it refuses a request.
static HAS_LOGIN: Mutex<BTreeMap<AdminAddress, bool>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Debug)]
pub struct AdminClient {
    addresses: Vec<AdminAddress>,
}

/// Any text, as a part of a path or of a query.
pub(crate) fn encoded(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// A group's id as one segment of a path. Not every id that Kafka allows can be one.
pub(crate) fn segment(id: &str) -> Result<String, AdminError> {
    const MAX_BYTES: usize = 16 << 10;
    let segment = encoded(id);
    let fits = (1..=MAX_BYTES).contains(&segment.len());
    fits.then_some(segment).ok_or_else(|| AdminError::Unavailable("the id is empty, or too long for a URL".into()))
}

impl AdminClient {
    pub fn new(addresses: Vec<impl Into<AdminAddress>>) -> Self {
        assert!(!addresses.is_empty(), "a client has a node to ask");
        Self { addresses: addresses.into_iter().map(Into::into).collect() }
    }

    /// A client of just one of the nodes, so that a slow answer has all the time: one that is ready, or else alive.
    pub async fn awake(&self, deadline: Instant) -> Result<Self, AdminError> {
        let first = async |path, deadline| {
            let ask = async |address: &AdminAddress| {
                let one = Self::new(vec![address.clone()]);
                one.get::<Health>(path, deadline).await.map(|_| one)
            };
            select_ok(self.addresses.iter().map(|address| Box::pin(ask(address)))).await.map(|(one, _)| one)
        };
        match first("/health/ready", deadline.min(Instant::now() + PATIENCE)).await {
            Err(_) => first("/health/live", deadline).await,
            ready => ready,
        }
    }

    pub async fn ready(&self, deadline: Instant) -> Result<(), AdminError> {
        self.get::<Health>("/health/ready", deadline).await.map(drop)
    }

    pub async fn in_sync(&self, deadline: Instant) -> Result<(), AdminError> {
        self.get::<Health>("/health/in-sync", deadline).await.map(drop)
    }

    pub async fn node(&self, deadline: Instant) -> Result<Node, AdminError> {
        self.get("/api/v1/node", deadline).await
    }

    pub async fn local_replicas(&self, topic: TopicId, deadline: Instant) -> Result<LocalReplicas, AdminError> {
        self.get(&format!("/api/v1/node/replicas/{topic}"), deadline).await
    }

    pub async fn cluster(&self, deadline: Instant) -> Result<Cluster, AdminError> {
        self.get("/api/v1/cluster", deadline).await
    }

    pub async fn health(&self, deadline: Instant) -> Result<ClusterHealth, AdminError> {
        self.get("/api/v1/cluster/health", deadline).await
    }

    pub async fn can_stop(&self, node: NodeId, deadline: Instant) -> Result<CanStop, AdminError> {
        self.get(&format!("/api/v1/cluster/can-stop/{node}"), deadline).await
    }

    /// One step of a verification. `from` is the `next` of the step before it.
    pub async fn verify(
        &self,
        topic: Option<&str>,
        from: Option<&str>,
        deadline: Instant,
    ) -> Result<Verification, AdminError> {
        topic.map_or(Ok(()), check_topic_name).map_err(AdminError::NotFound)?;
        let from = from.map_or(String::new(), |from| format!("&from={}", encoded(from)));
        self.get(&format!("/api/v1/cluster/verify?{}{from}", topic_query(topic)), deadline).await
    }

    pub async fn quorum(&self, deadline: Instant) -> Result<Quorum, AdminError> {
        self.get("/api/v1/quorum", deadline).await
    }

    pub async fn topics(&self, deadline: Instant) -> Result<Topics, AdminError> {
        self.get("/api/v1/topics", deadline).await
    }

    pub async fn topic(&self, name: &str, deadline: Instant) -> Result<Topic, AdminError> {
        // A valid name needs no escaping in a path.
        check_topic_name(name).map_err(AdminError::NotFound)?;
        self.get(&format!("/api/v1/topics/{name}"), deadline).await
    }

    pub async fn groups(&self, deadline: Instant) -> Result<Groups, AdminError> {
        self.get("/api/v1/groups", deadline).await
    }

    pub async fn group(&self, id: &str, deadline: Instant) -> Result<Group, AdminError> {
        self.get(&format!("/api/v1/groups/{}", segment(id)?), deadline).await
    }

    pub(crate) async fn local_group(&self, id: &str, deadline: Instant) -> Result<LocalGroup, AdminError> {
        self.get(&format!("/api/v1/node/groups/{}", segment(id)?), deadline).await
    }

    pub(crate) async fn local_readers(
        &self,
        topics: &[TopicId],
        deadline: Instant,
    ) -> Result<LocalReaders, AdminError> {
        let ids = Vec::from_iter(topics.iter().map(TopicId::to_string)).join(",");
        self.get(&format!("/api/v1/node/readers/{ids}"), deadline).await
    }

    /// As Prometheus text.
    pub async fn metrics(&self, deadline: Instant) -> Result<String, AdminError> {
        let text = |body: &[u8]| Ok(String::from_utf8_lossy(body).into_owned());
        self.ask(Method::GET, "/metrics", Bytes::new(), text, deadline).await.map(|(text, _)| text)
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str, deadline: Instant) -> Result<T, AdminError> {
        self.call(Method::GET, path, Bytes::new(), deadline).await.map(|(report, _)| report)
    }

    /// Asks for a change. It goes on to the next node only when it is certain that the last one did nothing.
    pub async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: &impl Serialize,
        deadline: Instant,
    ) -> Result<T, AdminError> {
        let body = serde_json::to_vec(body).expect("our requests have strings for keys");
        self.call(method, path, body.into(), deadline).await.map(|(report, _)| report)
    }

    /// Gives the answer, and the [`IDENTITY`] of the node that gave it.
    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Bytes,
        deadline: Instant,
    ) -> Result<(T, Option<HeaderValue>), AdminError> {
        self.ask(method, path, body, |body| serde_json::from_slice(body), deadline).await
    }

    async fn ask<T>(
        &self,
        method: Method,
        path: &str,
        body: Bytes,
        read: fn(&[u8]) -> serde_json::Result<T>,
        deadline: Instant,
    ) -> Result<(T, Option<HeaderValue>), AdminError> {
        #[derive(Deserialize)]
        struct Why {
            #[serde(alias = "reason")]
            error: String,
        }

        let (mut troubles, mut answered) = (Vec::new(), false);
        for (tried, address) in self.addresses.iter().enumerate() {
            // A silent node leaves time for those after it.
            let share = deadline.saturating_duration_since(Instant::now()) / (self.addresses.len() - tried) as u32;
            let until = if method.is_safe() { Instant::now() + share } else { deadline };
            let url = address.url();
            let stream = match connect(address, share).await {
                Ok(stream) => stream,
                Err(error) => {
                    troubles.push(format!("{url}: {error}"));
                    continue;
                }
            };
            let request =
                Request::builder().method(&method).uri(path).header(header::HOST, address.address.to_string());
            let mut request = request.header(NOT_A_PAGE, "1").header(header::CONTENT_TYPE, "application/json");
            let password = authorization(address, until).await;
            if let Ok(password) = &password {
                request = request.header(header::AUTHORIZATION, password);
            }
            let answer = tokio::time::timeout_at(until.into(), exchange(stream, request, body.clone())).await;
            let trouble = match answer.unwrap_or_else(|_| Err("no answer in time".into())) {
                Err(error) if method.is_safe() => error.to_string(),
                Err(error) => {
                    return Err(AdminError::Uncertain(format!("the outcome is unknown: {url}: {error}")));
                }
                Ok((mut head, body)) if head.status.is_success() => match read(&body) {
                    Ok(report) => return Ok((report, head.headers.remove(IDENTITY))),
                    Err(error) => format!("the answer is not Highwater's: {error}"),
                },
                Ok((head, body)) => match serde_json::from_slice(&body) {
                    Ok(Why { error }) => match AdminError::of(head.status, error) {
                        AdminError::Unavailable(why) => {
                            answered = true;
                            why
                        }
                        AdminError::Denied(why) => {
                            HAS_LOGIN.lock().remove(address);
                            let hint = password.err().filter(|_| head.status == StatusCode::UNAUTHORIZED);
                            return Err(AdminError::Denied(format!("{url}: {why}{}", hint.unwrap_or_default())));
                        }
                        definite => return Err(definite),
                    },
                    Err(_) => format!("the answer is not Highwater's: {}", head.status),
                },
            };
            troubles.push(format!("{url}: {trouble}"));
        }
        Err(if answered { AdminError::Unavailable } else { AdminError::Unreachable }(troubles.join("; ")))
    }
}

async fn connect(address: &AdminAddress, timeout: Duration) -> io::Result<Stream> {
    let deadline = Instant::now() + timeout;
    let socket = highwater_net::dial(&address.address, timeout).await?;
    if !address.tls {
        return Ok(socket.into());
    }
    let diallers = highwater_net::diallers();
    let secured = tokio::time::timeout_at(deadline.into(), diallers.admins.secure(socket, &address.address.host)).await;
    secured.map_err(|_| io::Error::other("the TLS handshake timed out"))?
}

/// The value of `Authorization`, or else the end of a sentence that says why there is none.
async fn authorization(address: &AdminAddress, deadline: Instant) -> Result<String, &'static str> {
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
    let ask = async {
        let request = Request::builder().uri("/api/v1/session").header(header::HOST, address.to_string());
        let stream = connect(address, PATIENCE).await.ok()?;
        let (_, body) = exchange(stream, request.header(NOT_A_PAGE, "1"), Bytes::new()).await.ok()?;
        Some(serde_json::from_slice::<Session>(&body).ok()?.needs_login)
    };
    let told = tokio::time::timeout_at(deadline.into(), ask).await.ok().flatten();
    HAS_LOGIN.lock().extend(told.map(|told| (address.clone(), told)));
    told == Some(true)
}

async fn exchange(
    stream: Stream,
    request: request::Builder,
    body: Bytes,
) -> Result<(response::Parts, Bytes), Box<dyn Error + Send + Sync>> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let request = request.body(Full::new(body))?;
    let answer = async move {
        let answer = sender.send_request(request).await;
        let (head, body) = answer.map_err(|error| format!("{error}; is it an admin listener?"))?.into_parts();
        Ok((head, Limited::new(body, MAX_ANSWER_BYTES).collect().await?.to_bytes()))
    };
    // The connection ends once the sender is dropped, and a failure of its own reaches the answer.
    tokio::join!(answer, connection).0
}
