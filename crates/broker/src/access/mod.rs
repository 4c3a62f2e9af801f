//! What each Kafka API needs, and how it refuses: Kafka's rules, all in this module.
//!
//! Dispatch takes only requests that are [`Guarded`], so an API cannot be served without a rule. A rule takes out of a
//! request what its caller may not ask, before the handler sees it, and out of the answer what the caller may not see.

mod changes;
mod cluster;
mod groups;
mod records;
mod topics;
mod transactions;

use std::sync::OnceLock;

use highwater_common::authorize::{Operation, Resource};
use highwater_common::events::{Audit, Outcome};
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::{Request, StrBytes};

pub use self::changes::Change;
pub use self::records::{Readable, screen_fetch, screen_produce};
use crate::api::{Call, Caller, text};
use crate::node::Node;

/// Of a line in the audit log. A request may name a group of 32 KB.
const MAX_REFUSAL_BYTES: usize = 300;

pub trait Guarded: Request {
    fn screen(&mut self, permit: &Permit<'_>) -> Screening<Self::Response>;
}

/// What is left to do to the handler's answer; or the whole answer, if nothing is left for the handler.
pub type Screening<R> = Result<Finish<R>, R>;
type Finish<R> = Option<Box<dyn FnOnce(&mut R, &Permit<'_>) + Send>>;

/// Runs `handler` on as much of the request as is permitted.
pub async fn guard<R, F>(call: &Call<'_>, mut request: R, handler: impl FnOnce(R) -> F) -> R::Response
where
    R: Guarded,
    F: Future<Output = R::Response>,
{
    let Some(permit) = Permit::of(call) else { return handler(request).await };
    match request.screen(&permit) {
        Err(refusal) => refusal,
        Ok(finish) => {
            let mut response = handler(request).await;
            finish.into_iter().for_each(|finish| finish(&mut response, &permit));
            response
        }
    }
}

impl Caller {
    /// It may be asked while the image is being read.
    pub fn may(&self, node: &Node, operation: Operation, on: Resource<'_>) -> bool {
        let policy = &node.node_config.security.policy;
        policy.exempts(&self.principal)
            || policy.allows(&node.image.read_recursive().access().acls, &self.principal, self.peer.ip(), operation, on)
    }
}

impl Call<'_> {
    pub fn may(&self, operation: Operation, on: Resource<'_>) -> bool {
        self.caller.may(self.node, operation, on)
    }

    /// Whether asking for a topic's metadata may create it.
    pub fn may_create(&self, topic: &str) -> bool {
        self.may(Operation::Describe, Resource::Topic(topic))
            && (self.may(Operation::Create, Resource::Cluster) || self.may(Operation::Create, Resource::Topic(topic)))
    }

    pub fn audit(&self, outcome: Outcome, detail: String) {
        self.node.timeline.audit(self.audit_line(outcome, detail));
    }

    pub fn audit_line(&self, outcome: Outcome, detail: String) -> Audit {
        let Caller { principal, peer, listener, .. } = self.caller;
        let (principal, action) = (Some(principal.as_str().into()), format!("{:?}", self.head.api));
        Audit { principal, host: peer.ip(), listener: listener.to_string(), action, outcome, detail }
    }
}

/// One request's dealings with the ACLs. Its first refusal goes to the audit log.
pub struct Permit<'a> {
    call: &'a Call<'a>,
    refused: OnceLock<()>,
}

/// Why a part of a request is refused.
#[derive(Clone, Copy)]
struct Denied(ResponseError, Operation);

impl Denied {
    fn code(self) -> i16 {
        self.0.code()
    }

    fn message(self) -> Option<StrBytes> {
        let also = match (self.0, self.1) {
            (ResponseError::GroupAuthorizationFailed, Operation::Describe) => ", and consuming in the group takes Read",
            _ => "",
        };
        Some(text(format_args!("Authorization failed: it takes the operation {}{also}", self.1)))
    }
}

impl<'a> Permit<'a> {
    /// `None` for a caller who may do everything.
    fn of(call: &'a Call<'a>) -> Option<Self> {
        let is_exempt = call.node.node_config.security.policy.exempts(&call.caller.principal);
        (!is_exempt).then(|| Self { call, refused: OnceLock::new() })
    }

    /// For what is left out of a listing, or is one of two ways in. It is no refusal.
    fn has(&self, operation: Operation, on: Resource<'_>) -> bool {
        self.call.may(operation, on)
    }

    fn sees(&self, topic: &str) -> bool {
        self.has(Operation::Describe, Resource::Topic(topic))
    }

    fn lacks(&self, operation: Operation, on: Resource<'_>) -> Option<Denied> {
        if self.has(operation, on) {
            return None;
        }
        self.refused.get_or_init(|| {
            self.call.node.meters.refusals.add(1);
            let detail = format!("may not {operation} {on}");
            self.call.audit(Outcome::Refused, detail[..detail.floor_char_boundary(MAX_REFUSAL_BYTES)].into());
        });
        let error = match on {
            Resource::Cluster => ResponseError::ClusterAuthorizationFailed,
            Resource::Topic(_) => ResponseError::TopicAuthorizationFailed,
            Resource::Group(_) => ResponseError::GroupAuthorizationFailed,
            Resource::TransactionalId(_) => ResponseError::TransactionalIdAuthorizationFailed,
        };
        Some(Denied(error, operation))
    }

    fn version(&self) -> i16 {
        self.call.head.version
    }
}

/// The request goes ahead whole, or is answered by `refuse`.
fn unless<R>(denied: Option<Denied>, refuse: impl FnOnce(Denied) -> R) -> Screening<R> {
    denied.map_or(Ok(None), |denied| Err(refuse(denied)))
}

fn then<R>(finish: impl FnOnce(&mut R, &Permit<'_>) + Send + 'static) -> Screening<R> {
    Ok(Some(Box::new(finish)))
}

/// Takes out the items that `refuse` has an answer for, and gives those answers.
fn take_out<T, A>(items: &mut Vec<T>, mut refuse: impl FnMut(&T) -> Option<A>) -> Vec<A> {
    let mut refused = Vec::new();
    items.retain(|item| refuse(item).map(|answer| refused.push(answer)).is_none());
    refused
}

/// For a request whose items stand or fall one by one. `answers` is where the response lists them.
fn each<T, A: Send + 'static, R: Default + 'static>(
    items: &mut Vec<T>,
    answers: fn(&mut R) -> &mut Vec<A>,
    refuse: impl FnMut(&T) -> Option<A>,
) -> Screening<R> {
    let refused = take_out(items, refuse);
    if refused.is_empty() {
        Ok(None)
    } else if items.is_empty() {
        let mut response = R::default();
        *answers(&mut response) = refused;
        Err(response)
    } else {
        then(move |response, _| answers(response).extend(refused))
    }
}

/// Also does `more` to the handler's answer.
fn and<R: 'static>(screening: Screening<R>, more: fn(&mut R, &Permit<'_>)) -> Screening<R> {
    let finish = screening?;
    then(move |response, permit| {
        more(response, permit);
        finish.into_iter().for_each(|finish| finish(response, permit));
    })
}

/// A message of the protocol with these fields set. The types forbid struct literals.
macro_rules! build {
    ($type:ty { $($field:ident: $value:expr),* $(,)? }) => {{
        let mut built = <$type>::default();
        $(built.$field = $value;)*
        built
    }};
}
use build;

/// The rule for each request, as `Request(request, permit) => screening;`.
macro_rules! rules {
    ($($type:ident($request:pat, $permit:pat) => $screening:expr;)*) => {$(
        impl super::Guarded for $type {
            fn screen(&mut self, permit: &super::Permit<'_>) -> super::Screening<Self::Response> {
                let ($request, $permit) = (self, permit);
                $screening
            }
        }
    )*};
}
use rules;
