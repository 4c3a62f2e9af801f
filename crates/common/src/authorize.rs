//! Who is asking, and what they may do.

use std::fmt;

/// Who a request comes from. A plaintext listener cannot tell.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Principal {
    Anonymous,
}

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Anonymous => f.write_str("User:ANONYMOUS"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Cluster,
    Topic,
    Group,
}

/// Numbered as Kafka numbers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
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
}

impl Principal {
    /// What the principal may do to a resource. There are no ACLs, so as in Kafka without an authorizer, that is all
    /// that can be done to it.
    pub fn operations_on(&self, resource: Resource) -> &'static [Operation] {
        use Operation::*;
        match resource {
            Resource::Cluster => {
                &[Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite]
            }
            Resource::Topic => &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs],
            Resource::Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
        }
    }
}
