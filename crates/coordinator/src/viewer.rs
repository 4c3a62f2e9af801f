//! Who subscribed by a pattern, which matches only the topics that they may describe.

use std::net::IpAddr;

use highwater_common::authorize::{Operation, Policy, Principal, Resource};
use highwater_common::metadata::Image;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Viewer {
    pub principal: Principal,
    pub host: IpAddr,
    /// `allow.everyone.if.no.acl.found`.
    pub allows_without_acls: bool,
}

impl Viewer {
    /// Members subscribe alike, and share the work of that, unless an ACL could tell their hosts apart.
    pub fn new(image: &Image, principal: Principal, host: IpAddr, allows_without_acls: bool) -> Self {
        let is_theirs = |whom: &str| whom == principal.as_str() || whom == "User:*";
        let host_matters = image.access().acls.iter().any(|acl| acl.host != "*" && is_theirs(&acl.principal));
        Self { principal, host: if host_matters { host } else { [0; 4].into() }, allows_without_acls }
    }

    pub(crate) fn sees(&self, image: &Image, topic: &str) -> bool {
        let policy = Policy { enforces: true, allows_without_acls: self.allows_without_acls, ..Policy::default() };
        policy.allows(&image.access().acls, &self.principal, self.host, Operation::Describe, Resource::Topic(topic))
    }

    /// `true HOST NAME`, as it is stored. Another layout takes another tag.
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        format!("{} {} {}", self.allows_without_acls, self.host, self.principal.name()).into()
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let mut parts = str::from_utf8(bytes).ok()?.splitn(3, ' ');
        let (allows_without_acls, host) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        Some(Self { principal: Principal::user(parts.next()?), host, allows_without_acls })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn its_stored_form_stays() {
        let (principal, host) = (Principal::user("CN=a b"), [10, 0, 0, 7].into());
        let viewer = Viewer { principal, host, allows_without_acls: true };
        assert_eq!(viewer.to_bytes(), b"true 10.0.0.7 CN=a b");
        assert_eq!(Viewer::from_bytes(b"true 10.0.0.7 CN=a b"), Some(viewer));
    }
}
