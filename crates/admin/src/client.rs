//! The client of the admin routes. It asks its nodes in turn, once each, and never past the deadline.

use std::time::Instant;

use bytes::Bytes;
use futures_util::future::select_ok;
use highwater_common::metadata::check_topic_name;
use highwater_common::{AdminAddress, NodeId, TopicId};
use http_body_util::Full;
use hyper::http::HeaderValue;
use hyper::{Method, StatusCode, header};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::AdminError;
use crate::link::{self, Broken};
use crate::report::*;
use crate::routes::IDENTITY;
use crate::survey::PATIENCE;
use crate::verify::peer::topic_query;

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
            let password = link::authorization(address, until).await;
            let mut request = link::request(address, path).method(&method);
            if let Ok(password) = &password {
                request = request.header(header::AUTHORIZATION, password);
            }
            let request =
                request.body(Full::new(body.clone())).map_err(|error| AdminError::Invalid(error.to_string()))?;
            let trouble = match link::exchange(address, request, share, until).await {
                Err(Broken::Unanswered(why)) if !method.is_safe() => {
                    return Err(AdminError::Uncertain(format!("the outcome is unknown: {url}: {why}")));
                }
                Err(Broken::Unsent(why) | Broken::Unanswered(why)) => why,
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
                            link::forget(address);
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
