//! The HTTP routes and their description. A route is served at the method and path that its description gives.

pub(crate) mod bodies;
mod cluster;
mod elections;
mod extract;
mod groups;
mod guard;
mod node;
mod probes;
mod quorum;
mod records;
mod server;
mod settings;
#[cfg(test)]
pub(crate) mod tests;
mod topics;
mod transactions;

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::handler::Handler;
use axum::http::Method;
use axum::middleware::map_request_with_state;
use axum::routing::{MethodFilter, on};
use axum::{Json, Router};
use highwater_client as client;
use utoipa::openapi::path::{Operation, ParameterIn, PathItem};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, Info, OpenApi, Ref, ResponseBuilder};

pub(crate) use self::extract::{Answer, Body, Failure, INVALID_BODY, Path, Query, json};
pub(crate) use self::groups::Named as NamedGroup;
pub(crate) use self::guard::{IDENTITY, NOT_A_PAGE};
pub use self::server::serve;
#[cfg(test)]
pub(crate) use self::server::{MAX_CONNECTIONS_OF_AN_ADDRESS, router};
use crate::access::need_of;
use crate::{AdminError, Inspect, peers, survey};

/// With the look at the quorum before it and the wait after it, a change ends within a request's time.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(20);

pub(crate) fn all<I: Inspect>() -> Routes<I> {
    routes![openapi::<I>]
        .and(probes::all())
        .and(crate::access::routes())
        .and(node::all())
        .and(cluster::all())
        .and(quorum::all())
        .and(elections::all())
        .and(topics::all())
        .and(records::all())
        .and(settings::all())
        .and(crate::balance::routes())
        .and(groups::all())
        .and(transactions::all())
        .and(crate::events::routes())
        .and(crate::metrics::routes())
        .and(Routes::pages(crate::console::routes()))
}

/// Makes a change that the controller decides. It goes through a broker, so that it meets the rules that clients do.
async fn decided<T, F: Future<Output = Result<T, client::Error>>>(
    node: &impl Inspect,
    change: impl FnOnce(client::Cluster, Instant) -> F,
) -> Result<T, AdminError> {
    survey::require_quorum(node).await?;
    let done = change(peers::kafka(node)?, Instant::now() + CHANGE_TIMEOUT).await.map_err(AdminError::of_change)?;
    survey::catch_up(node).await;
    Ok(done)
}

/// Makes [`Routes`] of handlers that have a `#[utoipa::path]`.
macro_rules! routes {
    ($($handler:ident $(::<$node:ty>)?),* $(,)?) => {
        $crate::routes::Routes::pages(axum::Router::new())$(.with($handler $(::<$node>)?, {
            #[derive(utoipa::OpenApi)]
            #[openapi(paths($handler))]
            struct Described;
            <Described as utoipa::OpenApi>::openapi
        }))*
    };
}
pub(crate) use routes;

pub(crate) struct Routes<I> {
    router: Router<Arc<I>>,
    /// One for each handler. They are put together on request, so that an idle node does not hold the result.
    descriptions: Vec<fn() -> OpenApi>,
}

impl<I: Inspect> Routes<I> {
    /// Routes that are no part of the API, and so are not described.
    pub fn pages(router: Router<Arc<I>>) -> Self {
        Self { router, descriptions: Vec::new() }
    }

    pub fn with<T: 'static>(mut self, handler: impl Handler<T, Arc<I>>, describe: fn() -> OpenApi) -> Self {
        for (path, mut item) in describe().paths.paths {
            for (method, operation) in operations(&mut item) {
                let mut route = on(MethodFilter::try_from(method.clone()).expect("it is a usual one"), handler.clone());
                if method != Method::GET {
                    let in_query =
                        operation.parameters.iter().flatten().filter(|it| it.parameter_in == ParameterIn::Query);
                    let known: Arc<[String]> = in_query.map(|it| it.name.clone()).collect();
                    route = route.route_layer(map_request_with_state(known, extract::only_known));
                }
                self.router = self.router.route(&path, route);
            }
        }
        self.descriptions.push(describe);
        self
    }

    pub fn and(mut self, other: Self) -> Self {
        self.descriptions.extend(other.descriptions);
        Self { router: self.router.merge(other.router), ..self }
    }

    fn description(&self) -> OpenApi {
        let mut whole = OpenApi::default();
        whole.info = Info::new("Highwater", env!("CARGO_PKG_VERSION"));
        whole.info.description = Some("The HTTP API on every node's admin listener.".into());
        self.descriptions.iter().for_each(|describe| whole.merge(describe()));
        for (path, item) in &mut whole.paths.paths {
            operations(item).for_each(|(method, operation)| complete(path, method, operation));
        }
        let password = SecurityScheme::Http(Http::new(HttpAuthScheme::Basic));
        whole.components.get_or_insert_default().add_security_scheme("password", password);
        whole
    }
}

fn operations(item: &mut PathItem) -> impl Iterator<Item = (Method, &mut Operation)> {
    let PathItem { get, post, put, patch, delete, .. } = item;
    let methods = [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
    methods.into_iter().zip([get, post, put, patch, delete]).filter_map(|(method, it)| Some((method, it.as_mut()?)))
}

/// Adds what holds for all routes: a tag by resource, the permission, and the answers of the guard, the gate and the extractors.
fn complete(path: &str, method: Method, operation: &mut Operation) {
    let resource = path.trim_start_matches("/api/v1").split(['/', '.']).nth(1);
    operation.tags = resource.map(|resource| vec![resource.to_owned()]);
    let (has_body, changes) = (operation.request_body.is_some(), method != Method::GET);
    let need = need_of(&method, path).and_then(|need| need.in_words());
    if let Some(need) = &need {
        operation.description = Some(format!("It needs {need}."));
        let password = SecurityRequirement::new("password", [""; 0]);
        operation.security = Some(vec![password, SecurityRequirement::default()]);
    }
    for (applies, status, meaning) in [
        (changes || operation.parameters.is_some(), "400", "The request is not valid"),
        (need.is_some(), "401", "The listener needs a login, or the password is wrong"),
        (need.is_some(), "403", "The caller lacks the permission, or the guard against other sites has refused"),
        (path.starts_with("/api/"), "403", "It comes from another site's page, or names a host that is not allowed"),
        (has_body, "408", "The body came too slowly"),
        (has_body, "413", "The body is too large"),
        (has_body, "415", "The body is not declared as application/json"),
        (changes, "503", "Nothing was changed, since a part of the cluster is down"),
        (need.is_some(), "503", "The node has no metadata yet, and so no users or ACLs"),
        (changes, "504", "The change may or may not have been made"),
    ] {
        let body = Content::new(Some(Ref::from_schema_name("Problem")));
        let response = ResponseBuilder::new().description(meaning).content("application/json", body);
        if applies {
            operation.responses.responses.entry(status.into()).or_insert(response.build().into());
        }
    }
}

/// This description.
#[utoipa::path(get, path = "/api/v1/openapi.json", responses((status = 200, description = "OpenAPI 3.1", body = Object)))]
async fn openapi<I: Inspect>() -> Json<OpenApi> {
    Json(all::<I>().description())
}
