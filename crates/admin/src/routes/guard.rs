//! The first check on every request. It keeps other sites' pages out, which a browser would lend its user's address,
//! cookie or certificate. Who is calling is a matter for [`crate::access`].
//!
//! A page has two ways in. It can send to this origin, which its browser admits in `Sec-Fetch-Site` or `Origin`, and
//! cannot do with a JSON type unless CORS allows it. Or it can point its own name at this address (DNS rebinding),
//! which shows in `Host`.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::header::{self, HeaderMap, HeaderValue};
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use highwater_common::events::{Audit, Timeline};

use super::Failure;
use crate::Inspect;
use crate::access::{LISTENER, Peer};
use crate::report::Node;

/// On every answer, as `NODE@CLUSTER`.
pub(crate) const IDENTITY: &str = "highwater-node";
/// A browser lets no page send a header that starts with `Sec-`, so a request with this one may name any host.
pub(crate) const NOT_A_PAGE: &str = "sec-highwater-client";
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// An answer keeps a value that it has set itself.
const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; \
         font-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("cross-origin-resource-policy", "same-origin"),
    // Under `no-referrer`, browsers may hide the console's own `Origin`.
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub(super) struct Guard {
    names: Vec<String>,
    identity: HeaderValue,
}

pub(super) async fn pass<I: Inspect>(
    State((guard, node)): State<(Arc<Guard>, Arc<I>)>,
    request: Request,
    next: Next,
) -> Response {
    let is_read = request.method().is_safe();
    let mut response = match guard.check(request.method(), request.uri().path(), request.headers()) {
        Ok(()) => tokio::time::timeout(REQUEST_TIMEOUT, next.run(request)).await.unwrap_or_else(|_| {
            let status = if is_read { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::GATEWAY_TIMEOUT };
            Failure::new(status, format!("the request took more than {} s", REQUEST_TIMEOUT.as_secs())).into_response()
        }),
        Err(refusal) => {
            if let (StatusCode::FORBIDDEN, Some(Peer { host, .. })) = (refusal.status, request.extensions().get()) {
                let action = format!("{} {}", request.method(), request.uri().path());
                node.events().audit(Audit { action, ..Audit::failed_login(*host, LISTENER, &refusal.why) });
            }
            refusal.into_response()
        }
    };
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response.headers_mut().insert(IDENTITY, guard.identity.clone());
    response
}

impl Guard {
    pub fn new(node: &impl Inspect) -> Self {
        let Node { node_id, cluster_id, .. } = node.node();
        let identity = format!("{node_id}@{cluster_id}").try_into().expect("a cluster id is ASCII");
        Self { names: node.host_names().iter().map(|name| plain(name)).collect(), identity }
    }

    fn check(&self, method: &Method, path: &str, headers: &HeaderMap) -> Result<(), Failure> {
        let text = |name: &str| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase());
        let forbid = |why| Err(Failure::new(StatusCode::FORBIDDEN, why));
        // Probes and scrapers come by whatever name their platform makes up.
        let is_open = method.is_safe() && (path.starts_with("/health/") || path == "/metrics");
        let host = text("host");
        if let Some(host) = host.as_deref().filter(|it| !is_open && !headers.contains_key(NOT_A_PAGE) && !self.is(it)) {
            let name = name_in(host);
            return forbid(format!("this node is not known as {name:?}; if it is, add that to admin.allowed.hosts"));
        }
        if method.is_safe() {
            return Ok(());
        }
        let is_own = match (text("sec-fetch-site"), text("origin")) {
            (Some(site), _) => site == "same-origin" || site == "none",
            (None, Some(origin)) => origin.split_once("://").is_some_and(|(_, from)| Some(from) == host.as_deref()),
            (None, None) => true,
        };
        if !is_own {
            return forbid("a request from another site's page cannot change anything".into());
        }
        // A DELETE has no body, and no page can send one to another origin without CORS.
        let declared = text(header::CONTENT_TYPE.as_str()).unwrap_or_default();
        if method != Method::DELETE && declared.split(';').next().map(str::trim) != Some("application/json") {
            let why = "a change needs the header Content-Type: application/json";
            return Err(Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, why.into()));
        }
        Ok(())
    }

    /// Whether `host` is this node's, or is one that no site on the internet can own: an address, or a single label.
    fn is(&self, host: &str) -> bool {
        let (given, name) = (name_in(host), plain(name_in(host)));
        let is_local = !given.contains('.') || name == "localhost" || name.ends_with(".localhost");
        is_local || name.parse::<IpAddr>().is_ok() || self.names.iter().any(|own| own == "*" || *own == name)
    }
}

/// `Host` without its port and brackets.
fn name_in(host: &str) -> &str {
    match host.strip_prefix('[') {
        Some(rest) => rest.split(']').next().unwrap_or(rest),
        None => host.split(':').next().unwrap_or(host),
    }
}

fn plain(name: &str) -> String {
    name.trim_end_matches('.').to_ascii_lowercase()
}
