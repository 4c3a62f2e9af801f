//! Accepts connections, and limits what each can take.

use std::collections::HashMap;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::{Method, StatusCode};
use axum::middleware::from_fn_with_state;
use highwater_common::config::security::{ClientAuth, SecurityConfig};
use highwater_common::events::{Audit, Timeline};
use highwater_net::{Acceptor, Stream, TlsError};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::bodies::Bodies;
use super::guard::{self, Guard, REQUEST_TIMEOUT};
use super::{Failure, Routes};
use crate::access::gate::{self, Gate};
use crate::access::{Door, LISTENER, Peer};
use crate::{Inspect, history};

/// Further connections wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 256;
/// Further ones are refused, so that no one address can keep the probes and the other nodes out.
pub(crate) const MAX_CONNECTIONS_OF_AN_ADDRESS: usize = 192;
const MAX_REQUEST_HEAD_BYTES: usize = 32 << 10;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// It closes an idle connection too.
const REQUEST_HEAD_TIMEOUT: Duration = Duration::from_secs(5);
/// A connection takes no further request after this, so that a reader that stalls can be told by its age.
const CONNECTION_LIFE: Duration = Duration::from_secs(30);
const LAST_ANSWER_TIMEOUT: Duration = REQUEST_TIMEOUT.saturating_add(Duration::from_secs(5));

/// Reads the listener's keys. The future answers on `listener`, and samples the charts' history, until it is dropped.
pub fn serve<I: Inspect>(
    listener: TcpListener,
    node: Arc<I>,
    security: &SecurityConfig,
) -> Result<impl Future<Output = ()> + Send + use<I>, TlsError> {
    // The gate asks for a required certificate, and spares the health routes.
    let mut handshake = security.admin.clone();
    handshake.tls.iter_mut().filter(|tls| tls.client_auth == ClientAuth::Required).for_each(|tls| {
        tls.client_auth = ClientAuth::Requested;
    });
    let server = Arc::new(Server {
        acceptor: Acceptor::new(LISTENER, &handshake)?,
        has_tls: handshake.tls.is_some(),
        router: router(super::all(), node.clone(), security),
        open: Mutex::default(),
        node,
    });
    Ok(async move {
        tokio::join!(server.accept(listener), history::sample(&*server.node));
    })
}

struct Server<I> {
    node: Arc<I>,
    acceptor: Acceptor,
    has_tls: bool,
    router: Router,
    /// How many connections each address has.
    open: Mutex<HashMap<IpAddr, usize>>,
}

impl<I: Inspect> Server<I> {
    async fn accept(self: &Arc<Self>, listener: TcpListener) {
        let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        loop {
            let slot = slots.clone().acquire_owned().await.expect("the semaphore stays open");
            let (stream, peer) = highwater_net::accept(&listener).await;
            let mut open = self.open.lock();
            let count = open.entry(peer.ip()).or_default();
            if *count >= MAX_CONNECTIONS_OF_AN_ADDRESS {
                let why = format!("this address has its limit of {MAX_CONNECTIONS_OF_AN_ADDRESS} connections");
                if !self.has_tls {
                    let answer = plain_refusal(StatusCode::SERVICE_UNAVAILABLE, &why);
                    drop(stream.into_std().and_then(|mut it| std::io::Write::write(&mut it, answer.as_bytes())));
                }
                self.node
                    .events()
                    .audit(Audit { action: "Connect".into(), ..Audit::failed_login(peer.ip(), LISTENER, why) });
                continue;
            }
            *count += 1;
            // When slots run short, none is held for a request that may never come.
            let keeps_alive = slots.available_permits() > MAX_CONNECTIONS / 2;
            tokio::spawn(self.clone().attend(stream, peer.ip(), keeps_alive, slot));
        }
    }

    async fn attend(self: Arc<Self>, stream: TcpStream, host: IpAddr, keeps_alive: bool, _slot: OwnedSemaphorePermit) {
        if let Ok(Some((stream, peer))) = timeout(HANDSHAKE_TIMEOUT, self.greet(stream, host)).await {
            self.converse(stream, peer, keeps_alive).await;
        }
        let mut open = self.open.lock();
        match open.get_mut(&host) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(open.remove(&host)),
        }
    }

    async fn greet(&self, mut stream: TcpStream, host: IpAddr) -> Option<(Stream, Peer)> {
        if self.has_tls {
            let mut first = [0];
            // A probe that only connects is no failed login.
            stream.peek(&mut first).await.ok().filter(|read| *read > 0)?;
            if first[0].is_ascii_uppercase() {
                let why = "this listener has TLS; use https://, and give a command its login with --command-config";
                let answer = plain_refusal(StatusCode::BAD_REQUEST, why);
                stream.write_all(answer.as_bytes()).await.and(stream.shutdown().await).ok()?;
                // Closing with the request unread would reset the connection, and could lose the answer.
                tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.ok();
                return None;
            }
        }
        let accepted = self.acceptor.accept(stream).await;
        let failed = |error: &std::io::Error| format!("the TLS handshake failed: {error}");
        let accepted =
            accepted.inspect_err(|it| self.node.events().audit(Audit::failed_login(host, LISTENER, failed(it))));
        let (stream, certified) = accepted.ok()?;
        let has_certificate = stream.has_peer_certificate();
        Some((stream, Peer { host, has_certificate, certified }))
    }

    async fn converse(&self, stream: Stream, peer: Peer, keeps_alive: bool) {
        let (host, router) = (peer.host, TowerToHyperService::new(self.router.clone()));
        let service = service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(peer.clone());
            router.call(request)
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(REQUEST_HEAD_TIMEOUT).max_buf_size(MAX_REQUEST_HEAD_BYTES);
        let mut connection = pin!(http.keep_alive(keeps_alive).serve_connection(TokioIo::new(stream), service));
        let mut ended = timeout(CONNECTION_LIFE, connection.as_mut()).await;
        if ended.is_err() {
            connection.as_mut().graceful_shutdown();
            ended = timeout(LAST_ANSWER_TIMEOUT, connection).await;
        }
        if let Ok(Err(error)) = ended {
            tracing::debug!("the admin connection from {host} ended: {error}");
        }
    }
}

/// A whole answer, for a connection whose request is not read.
fn plain_refusal(status: StatusCode, why: &str) -> String {
    let body = serde_json::json!({ "error": why }).to_string();
    let length = body.len();
    format!(
        "HTTP/1.1 {status}\r\ncontent-type: application/json\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n{body}"
    )
}

/// It expects each request to carry its [`Peer`].
pub(crate) fn router<I: Inspect>(routes: Routes<I>, node: Arc<I>, security: &SecurityConfig) -> Router {
    const HINT: &str = "/api/v1/openapi.json lists the routes";
    let wrong_method = async |method: Method| {
        Failure::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route takes no {method}; {HINT}"))
    };
    let gate = Gate { node: node.clone(), door: Arc::new(Door::new(&*node, security)), bodies: Bodies::new() };
    routes
        .router
        .route_layer(from_fn_with_state(Arc::new(gate), gate::pass))
        .fallback(async || Failure::new(StatusCode::NOT_FOUND, format!("no such route; {HINT}")))
        .method_not_allowed_fallback(wrong_method)
        .layer(from_fn_with_state((Arc::new(Guard::new(&*node)), node.clone()), guard::pass))
        .with_state(node)
}
