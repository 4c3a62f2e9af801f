//! Who gets into the controller listener, and what they may ask.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use highwater_common::authorize::{Operation, Policy, Principal, Resource};
use highwater_common::config::security::{ListenerSecurity, Login, Mechanism, SecurityConfig};
use highwater_common::control::{AddVoter, Reason, Refusal, RemoveVoter, VoterChange};
use highwater_common::events::{Audit, Outcome, Timeline};
use highwater_common::users::{Credentials, ITERATIONS, Users};
use highwater_net::protocol::{Answer, Declined, Request};
use highwater_net::{Acceptor, LinkError, MAX_FRAME_BYTES, Stream, TlsError, sasl};
use tokio::net::TcpStream;

use crate::quorum::Quorum;

const LOGIN_TIMEOUT: Duration = Duration::from_secs(5);
/// For those without a cluster identity.
const MAX_GUEST_FRAME_BYTES: usize = 16 << 10;

pub struct Gate {
    listener: String,
    security: ListenerSecurity,
    acceptor: Acceptor,
    policy: Policy,
    pub first_users: Users,
    /// The user that this node dials the other controllers as.
    own_user: Users,
    timeline: Arc<dyn Timeline>,
}

pub struct Visitor {
    principal: Principal,
    host: IpAddr,
    /// Whether the principal is a user in the metadata, who may be deleted.
    is_stored: bool,
    pub is_guest: bool,
}

impl Visitor {
    pub fn frame_limit(&self) -> usize {
        if self.is_guest { MAX_GUEST_FRAME_BYTES } else { MAX_FRAME_BYTES }
    }
}

impl Gate {
    pub fn new(
        listener: &str,
        config: &SecurityConfig,
        first_users: Users,
        timeline: Arc<dyn Timeline>,
    ) -> Result<Self, TlsError> {
        let security = config.listeners.get(listener).cloned().unwrap_or_default();
        let (acceptor, policy) = (Acceptor::new(listener, &security)?, config.policy.clone());
        let own_user = config.dialling.controllers.login.iter().filter_map(|Login { mechanism, user, password }| {
            let Mechanism::Scram(hash) = *mechanism else { return None };
            Some((user.clone(), [(hash, sasl::credential(hash, password.reveal(), *ITERATIONS.start()))].into()))
        });
        let own_user = own_user.collect();
        Ok(Self { listener: listener.into(), security, acceptor, policy, first_users, own_user, timeline })
    }

    /// The first users stand in until the metadata has users, since founding the quorum takes a login already.
    pub fn credentials(&self, quorum: &Quorum, user: &str) -> Credentials {
        let access = quorum.access();
        (if access.has_had_users { &access.users } else { &self.first_users }).get(user).cloned().unwrap_or_default()
    }

    /// A controller that is new, or was away when the nodes' user was made, learns of it only from a node that it lets in.
    fn of_node(&self, quorum: &Quorum, user: &str) -> Credentials {
        let mut credentials = self.own_user.get(user).cloned().unwrap_or_default();
        credentials.extend(self.credentials(quorum, user));
        credentials
    }

    pub async fn let_in(
        &self,
        quorum: &Quorum,
        socket: TcpStream,
        host: IpAddr,
    ) -> Result<(Stream, Visitor), LinkError> {
        let log_in = async {
            let (mut stream, certified) = self.acceptor.accept(socket).await?;
            let identity = highwater_net::authenticate(&mut stream, &self.security, |user| self.of_node(quorum, user));
            let identity = identity.await?;
            let is_stored = identity.as_ref().is_some_and(|it| it.is_stored);
            let principal = identity.map(|it| it.principal).or(certified).unwrap_or_else(Principal::anonymous);
            Ok((stream, Visitor { principal, host, is_stored, is_guest: true }))
        };
        let outcome = tokio::time::timeout(LOGIN_TIMEOUT, log_in).await.unwrap_or(Err(LinkError::Silent));
        if let Err(why @ (LinkError::Login(_) | LinkError::Tls(_))) = &outcome {
            self.timeline.audit(Audit::failed_login(host, &self.listener, why));
        }
        let (stream, mut visitor) = outcome?;
        visitor.is_guest = !self.allows(quorum, &visitor, Operation::ClusterAction);
        Ok((stream, visitor))
    }

    pub fn check(&self, quorum: &Quorum, visitor: &Visitor, request: &Request) -> Answer<()> {
        // Brokers and admin listeners ask all of it for their callers, whom they have checked themselves.
        let (usual, alternative) = (
            Operation::ClusterAction,
            match request {
                Request::DescribeQuorum(_) | Request::ListPredecessors(_) => Operation::Describe,
                _ => Operation::ClusterAction,
            },
        );
        let Visitor { principal, is_stored, .. } = visitor;
        let detail = if *is_stored && self.of_node(quorum, principal.name()).is_empty() {
            format!("{principal} has been deleted")
        } else if [usual, alternative].into_iter().any(|operation| self.allows(quorum, visitor, operation)) {
            return Ok(());
        } else {
            format!(
                "{principal} may not {alternative} the cluster; a node's own user belongs in the controllers' super.users"
            )
        };
        let refusal = Refusal::new(Reason::ClusterAuthorizationFailed, detail.clone());
        self.timeline.audit(self.line(visitor, request, Outcome::Refused, detail));
        Err(Declined::Refused(refusal))
    }

    /// The audit log's line for a change that operators ask of a controller directly. Nodes audit all others.
    pub fn line_for(&self, visitor: &Visitor, request: &Request) -> Option<Audit> {
        let (Request::AddVoter(AddVoter { node, .. }) | Request::RemoveVoter(RemoveVoter { node })) = request else {
            return None;
        };
        Some(self.line(visitor, request, Outcome::Done, format!("controller {node}")))
    }

    /// A controller that is not the active one has done nothing, and neither has one that still waits.
    pub fn audit(&self, mut line: Audit, answer: &Answer<VoterChange>) {
        match answer {
            Ok(VoterChange::Committed) => {}
            Err(Declined::Refused(refusal)) => {
                (line.outcome, line.detail) = (Outcome::Failed, format!("{}; {refusal}", line.detail));
            }
            Ok(_) | Err(_) => return,
        }
        self.timeline.audit(line);
    }

    fn line(&self, visitor: &Visitor, request: &Request, outcome: Outcome, detail: String) -> Audit {
        let (principal, listener) = (Some(visitor.principal.as_str().into()), self.listener.clone());
        Audit { principal, host: visitor.host, listener, action: request.name().into(), outcome, detail }
    }

    fn allows(&self, quorum: &Quorum, visitor: &Visitor, operation: Operation) -> bool {
        self.policy.allows(&quorum.access().acls, &visitor.principal, visitor.host, operation, Resource::Cluster)
    }
}
