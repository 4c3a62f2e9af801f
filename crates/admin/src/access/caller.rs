//! Who a request comes from, and what the ACLs allow them.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use highwater_common::Timestamp;
use highwater_common::authorize::{Acl, Operation, Pattern, Permission, Policy, Principal, Resource, ResourceType};
use highwater_common::metadata::Image;

use crate::routes::Failure;
use crate::{AdminError, Inspect};

/// How a caller has shown who they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Proof {
    Password,
    Certificate,
    Session { ends: Timestamp },
}

#[derive(Clone, Debug)]
pub(crate) struct Caller {
    pub principal: Principal,
    pub host: IpAddr,
    /// `None` for the anonymous.
    pub proof: Option<Proof>,
    pub(super) policy: Arc<Policy>,
}

impl<S: Send + Sync> FromRequestParts<S> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        Ok(parts.extensions.get().cloned().ok_or_else(|| AdminError::Denied("this route knows no caller".into()))?)
    }
}

impl Caller {
    pub fn may(&self, image: &Image, operation: Operation, on: Resource<'_>) -> bool {
        self.policy.allows(&image.access().acls, &self.principal, self.host, operation, on)
    }

    /// A node may describe whatever it needs for its reports.
    pub fn sees(&self, image: &Image, what: Resource<'_>) -> bool {
        self.may(image, Operation::Describe, what) || self.is_node(image)
    }

    pub fn is_node(&self, image: &Image) -> bool {
        self.may(image, Operation::ClusterAction, Resource::Cluster)
    }

    /// Whether the caller may describe every topic and every group, whatever names they are ever given.
    pub fn sees_all(&self, image: &Image) -> bool {
        // A name that no ACL has stands for all that have none of their own.
        const ANY: &str = "\0";
        let sees = |kind, name: &str| match kind {
            ResourceType::Topic => self.may(image, Operation::Describe, Resource::Topic(name)),
            ResourceType::Group => self.may(image, Operation::Describe, Resource::Group(name)),
            _ => true,
        };
        // Where a resource without ACLs is open, even another's Allow closes it.
        let can_hide = |acl: &&Acl| acl.permission == Permission::Deny || self.policy.allows_without_acls;
        let sees_its = |acl: &Acl| match acl.pattern {
            Pattern::Literal => sees(acl.resource_type, &acl.name),
            Pattern::Prefixed => sees(acl.resource_type, &format!("{}{ANY}", acl.name)),
        };
        self.is_node(image)
            || (sees(ResourceType::Topic, ANY)
                && sees(ResourceType::Group, ANY)
                && image.access().acls.iter().filter(can_hide).all(sees_its))
    }

    /// Puts a question to the node's ACLs. A super user needs none, and so is answered before the node has metadata.
    pub fn ask(&self, node: &impl Inspect, question: impl FnOnce(&Self, &Image) -> bool) -> Result<bool, String> {
        if self.policy.exempts(&self.principal) { Ok(true) } else { node.with_image(|image| question(self, image)) }
    }

    pub fn require(&self, node: &impl Inspect, operation: Operation, on: Resource<'_>) -> Result<(), AdminError> {
        match self.ask(node, |caller, image| caller.may(image, operation, on))? {
            true => Ok(()),
            false => Err(self.lacks(format_args!("{operation} on {on}"))),
        }
    }

    pub fn lacks(&self, permission: impl std::fmt::Display) -> AdminError {
        AdminError::Denied(format!("{} lacks the permission {permission}", self.principal.as_str().escape_debug()))
    }

    /// Keeps those of `items` that the caller may describe.
    pub fn narrow<T>(&self, node: &impl Inspect, items: &mut Vec<T>, of: impl Fn(&T) -> Resource<'_>) {
        let narrowed = self.ask(node, |caller, image| {
            items.retain(|item| caller.sees(image, of(item)));
            true
        });
        if narrowed.is_err() {
            items.clear();
        }
    }
}
