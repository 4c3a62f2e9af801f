//! Accepts connections, and limits what each can take.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{Method, StatusCode};
use axum::middleware::from_fn_with_state;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::Failure;
use super::guard::{self, Guard, REQUEST_TIMEOUT};
use crate::{Inspect, history};

/// Further connections wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 256;
const MAX_REQUEST_HEAD_BYTES: usize = 32 << 10;
/// It closes an idle connection too.
const REQUEST_HEAD_TIMEOUT: Duration = Duration::from_secs(5);
/// A connection takes no further request after this, so that a reader that stalls can be told by its age.
const CONNECTION_LIFE: Duration = Duration::from_secs(30);
const LAST_ANSWER_TIMEOUT: Duration = REQUEST_TIMEOUT.saturating_add(Duration::from_secs(5));

/// Answers on `listener`, and samples the charts' history, until the future is dropped.
pub async fn serve<I: Inspect>(listener: TcpListener, node: Arc<I>) {
    tokio::join!(accept(listener, router(node.clone())), history::sample(&*node));
}

async fn accept(listener: TcpListener, router: Router) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(REQUEST_HEAD_TIMEOUT).max_buf_size(MAX_REQUEST_HEAD_BYTES);
    loop {
        let slot = slots.clone().acquire_owned().await.expect("the semaphore stays open");
        let (stream, peer) = highwater_net::accept(&listener).await;
        // When slots run short, none is held for a request that may never come.
        http.keep_alive(slots.available_permits() > MAX_CONNECTIONS / 2);
        let connection = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()));
        tokio::spawn(async move {
            let mut connection = pin!(connection);
            let mut ended = timeout(CONNECTION_LIFE, connection.as_mut()).await;
            if ended.is_err() {
                connection.as_mut().graceful_shutdown();
                ended = timeout(LAST_ANSWER_TIMEOUT, connection).await;
            }
            if let Ok(Err(error)) = ended {
                tracing::debug!("the admin connection from {peer} ended: {error}");
            }
            drop(slot);
        });
    }
}

fn router<I: Inspect>(node: Arc<I>) -> Router {
    const HINT: &str = "/api/v1/openapi.json lists the routes";
    let wrong_method =
        async |method: Method| Failure(StatusCode::METHOD_NOT_ALLOWED, format!("this route takes no {method}; {HINT}"));
    super::all()
        .router
        .fallback(async || Failure(StatusCode::NOT_FOUND, format!("no such route; {HINT}")))
        .method_not_allowed_fallback(wrong_method)
        .layer(from_fn_with_state(Arc::new(Guard::new(&*node)), guard::pass))
        .with_state(node)
}
