//! One ACL, and the filters that pick ACLs. These types are stored: see [`crate::codec`] before changing one.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// The one name that an ACL of the cluster can have.
pub const CLUSTER_NAME: &str = "kafka-cluster";
pub(super) const WILDCARD: &str = "*";
/// For a resource's name, a principal and a host, each.
const MAX_TEXT_BYTES: usize = 1024;

/// An enum with Kafka's numbers, whose variants' names are those that Kafka's tools take.
macro_rules! numbered {
    ($name:ident { $($variant:ident = $code:literal),* $(,)? }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum $name {
            $($variant = $code),*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn numbered(code: i8) -> Option<Self> {
                Self::ALL.iter().copied().find(|it| *it as i8 == code)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(self, f)
            }
        }
    };
}

numbered!(ResourceType { Topic = 2, Group = 3, Cluster = 4, TransactionalId = 5, DelegationToken = 6, User = 7 });
numbered!(Pattern { Literal = 3, Prefixed = 4 });
numbered!(Permission { Deny = 2, Allow = 3 });
numbered!(Operation {
    All = 2,
    Read = 3,
    Write = 4,
    Create = 5,
    Delete = 6,
    Alter = 7,
    Describe = 8,
    ClusterAction = 9,
    DescribeConfigs = 10,
    AlterConfigs = 11,
    IdempotentWrite = 12,
    CreateTokens = 13,
    DescribeTokens = 14,
    TwoPhaseCommit = 15,
});

impl Operation {
    /// Whether being allowed this allows `other` too. Being denied it denies nothing else.
    pub(super) fn implies(self, other: Self) -> bool {
        use Operation::*;
        matches!((self, other), (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Acl {
    pub resource_type: ResourceType,
    pub pattern: Pattern,
    /// The literal `*` is every resource of the type.
    pub name: String,
    /// `User:*` is everyone.
    pub principal: String,
    /// An IP address, a range of them such as `10.0.0.0/8`, or `*`.
    pub host: String,
    pub operation: Operation,
    pub permission: Permission,
}

impl Acl {
    /// Says what is wrong with an ACL that is to be created.
    pub fn check(&self) -> Result<(), String> {
        let Self { name, principal, host, .. } = self;
        if let Some(long) = [name, principal, host].into_iter().find(|text| text.len() > MAX_TEXT_BYTES) {
            Err(format!("a part of the ACL has {} bytes, and the limit is {MAX_TEXT_BYTES}", long.len()))
        } else if name.is_empty() {
            Err("the resource's name is empty".into())
        } else if self.resource_type == ResourceType::Cluster && name != CLUSTER_NAME {
            Err(format!("the cluster's name in an ACL is {CLUSTER_NAME}, and not {name:?}"))
        } else if !principal.contains(':') {
            Err(format!("the principal is {principal:?}; expected TYPE:NAME, such as User:alice"))
        } else if self.is_from(IpAddr::from([0; 4])).is_none() {
            // Kafka stores it, and then it denies nobody.
            Err(format!("the host is {host:?}; expected *, an IP address, or a range such as 10.0.0.0/8"))
        } else {
            Ok(())
        }
    }

    /// Whether its host covers `address`, or `None` if it can cover none. They are compared as addresses, since the JVM
    /// spells IPv6 out in full and people do not.
    pub(super) fn is_from(&self, address: IpAddr) -> Option<bool> {
        if self.host == WILDCARD {
            return Some(true);
        }
        let bits = |address: IpAddr| match address {
            IpAddr::V4(address) => (address.to_ipv6_mapped().to_bits(), 32),
            IpAddr::V6(address) => (address.to_bits(), 128),
        };
        let (network, prefix) = self.host.split_once('/').map_or((&*self.host, None), |(a, b)| (a, Some(b)));
        let (network, width) = bits(network.parse().ok()?);
        let free = prefix.map_or(Some(0), |prefix| u32::checked_sub(width, prefix.parse().ok()?))?;
        Some((network ^ bits(address).0).unbounded_shr(free) == 0)
    }
}

impl fmt::Display for Acl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { resource_type, pattern, name, principal, host, operation, permission } = self;
        write!(f, "{permission} {principal} from {host} to {operation} {resource_type}:{pattern}:{name}")
    }
}

/// `None` is any.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AclFilter {
    pub resource_type: Option<ResourceType>,
    pub pattern: PatternFilter,
    pub name: Option<String>,
    pub principal: Option<String>,
    pub host: Option<String>,
    pub operation: Option<Operation>,
    pub permission: Option<Permission>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum PatternFilter {
    #[default]
    Any,
    /// Whatever applies to a resource of the filter's name: its own ACLs, the wildcard's and its prefixes'.
    Applying,
    Only(Pattern),
}

impl AclFilter {
    pub fn matches(&self, acl: &Acl) -> bool {
        fn fits<T: PartialEq>(wanted: &Option<T>, found: &T) -> bool {
            wanted.as_ref().is_none_or(|wanted| wanted == found)
        }
        let is_named = match (self.pattern, &self.name, acl.pattern) {
            (PatternFilter::Only(wanted), _, found) if wanted != found => false,
            (PatternFilter::Applying, Some(name), Pattern::Literal) => acl.name == *name || acl.name == WILDCARD,
            (PatternFilter::Applying, Some(name), Pattern::Prefixed) => name.starts_with(&acl.name),
            (_, name, _) => fits(name, &acl.name),
        };
        is_named
            && fits(&self.resource_type, &acl.resource_type)
            && fits(&self.principal, &acl.principal)
            && fits(&self.host, &acl.host)
            && fits(&self.operation, &acl.operation)
            && fits(&self.permission, &acl.permission)
    }
}

/// The filter that picks this ACL and no other.
impl From<Acl> for AclFilter {
    fn from(Acl { resource_type, pattern, name, principal, host, operation, permission }: Acl) -> Self {
        Self {
            resource_type: Some(resource_type),
            pattern: PatternFilter::Only(pattern),
            name: Some(name),
            principal: Some(principal),
            host: Some(host),
            operation: Some(operation),
            permission: Some(permission),
        }
    }
}
