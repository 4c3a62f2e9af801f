//! Who is asking, and what they may do. Every listener asks [`Policy::allows`], and nothing else decides.

mod acl;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

pub use self::acl::{Acl, AclFilter, CLUSTER_NAME, Operation, Pattern, PatternFilter, Permission, ResourceType};
pub use self::table::Acls;

/// Who a request comes from, as ACLs name them: `User:alice`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Principal(Arc<str>);

const USER: &str = "User:";

impl Principal {
    pub fn user(name: &str) -> Self {
        Self(format!("{USER}{name}").into())
    }

    /// Whoever comes through a listener that does not authenticate.
    pub fn anonymous() -> Self {
        Self::user("ANONYMOUS")
    }

    pub fn name(&self) -> &str {
        &self.0[USER.len()..]
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// It stays on one line, whatever the name holds.
impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0
            .chars()
            .try_for_each(|it| if it.is_control() { write!(f, "{}", it.escape_default()) } else { write!(f, "{it}") })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource<'a> {
    Cluster,
    Topic(&'a str),
    Group(&'a str),
    TransactionalId(&'a str),
}

impl<'a> Resource<'a> {
    pub fn parts(self) -> (ResourceType, &'a str) {
        match self {
            Self::Cluster => (ResourceType::Cluster, CLUSTER_NAME),
            Self::Topic(name) => (ResourceType::Topic, name),
            Self::Group(id) => (ResourceType::Group, id),
            Self::TransactionalId(id) => (ResourceType::TransactionalId, id),
        }
    }

    /// All that can be done to it.
    pub fn operations(self) -> &'static [Operation] {
        use Operation::*;
        match self {
            Self::Cluster => &[Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite],
            Self::Topic(_) => &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs],
            Self::Group(_) => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Self::TransactionalId(_) => &[Write, Describe],
        }
    }
}

impl fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => f.write_str("the cluster"),
            Self::Topic(name) => write!(f, "topic {name:?}"),
            Self::Group(id) => write!(f, "group {id:?}"),
            Self::TransactionalId(id) => write!(f, "transactional id {id:?}"),
        }
    }
}

/// How one node applies the cluster's ACLs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    /// `authorizer.class.name` is set. Without it, everyone may do everything.
    pub enforces: bool,
    /// `super.users`.
    pub super_users: BTreeSet<String>,
    /// `allow.everyone.if.no.acl.found`.
    pub allows_without_acls: bool,
}

impl Policy {
    /// Whether the principal may do everything, whatever the ACLs say.
    pub fn exempts(&self, principal: &Principal) -> bool {
        !self.enforces || self.super_users.contains(principal.as_str())
    }

    pub fn allows(&self, acls: &Acls, who: &Principal, host: IpAddr, operation: Operation, on: Resource<'_>) -> bool {
        if self.exempts(who) {
            return true;
        }
        let (kind, name) = on.parts();
        let (mut has_acls, mut is_allowed) = (false, false);
        for grant in acls.on(kind, name) {
            has_acls = true;
            match grant.verdict(who, host, operation) {
                Some(Permission::Deny) => return false,
                Some(Permission::Allow) => is_allowed = true,
                None => {}
            }
        }
        is_allowed || (!has_acls && self.allows_without_acls)
    }

    /// Whether there is some topic, existing or not, that the principal may write to.
    pub fn allows_writing_somewhere(&self, acls: &Acls, who: &Principal, host: IpAddr) -> bool {
        let may_write = |name: &str| self.allows(acls, who, host, Operation::Write, Resource::Topic(name));
        // No ACL can name a topic by a space, so a prefix and a space stand for all that have no ACL of their own.
        may_write(" ")
            || acls.names(ResourceType::Topic, Pattern::Literal).any(may_write)
            || acls.names(ResourceType::Topic, Pattern::Prefixed).any(|prefix| may_write(&format!("{prefix} ")))
    }
}
