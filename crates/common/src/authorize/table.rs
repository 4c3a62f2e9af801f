//! All of a cluster's ACLs, kept so that finding one resource's costs no scan of the others.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::ops::Bound;

use serde::{Deserialize, Serialize};

use super::acl::WILDCARD;
use super::{Acl, Operation, Pattern, Permission, Principal, ResourceType};

type ByName = BTreeMap<String, BTreeSet<Acl>>;

/// Serialises as a list.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<Acl>", into = "Vec<Acl>")]
pub struct Acls {
    shelves: BTreeMap<(ResourceType, Pattern), ByName>,
    count: usize,
}

impl Acls {
    pub fn count(&self) -> usize {
        self.count
    }

    /// Those of one resource come together.
    pub fn iter(&self) -> impl Iterator<Item = &Acl> {
        self.shelves.values().flat_map(BTreeMap::values).flatten()
    }

    pub fn contains(&self, acl: &Acl) -> bool {
        self.shelf(acl.resource_type, acl.pattern).get(&acl.name).is_some_and(|acls| acls.contains(acl))
    }

    pub fn insert(&mut self, acl: Acl) {
        let shelf = self.shelves.entry((acl.resource_type, acl.pattern)).or_default();
        self.count += usize::from(shelf.entry(acl.name.clone()).or_default().insert(acl));
    }

    pub fn remove(&mut self, acl: &Acl) {
        let key = (acl.resource_type, acl.pattern);
        let Some(shelf) = self.shelves.get_mut(&key) else { return };
        let Some(acls) = shelf.get_mut(&acl.name) else { return };
        self.count -= usize::from(acls.remove(acl));
        if acls.is_empty() {
            shelf.remove(&acl.name);
        }
        if shelf.is_empty() {
            self.shelves.remove(&key);
        }
    }

    fn shelf(&self, kind: ResourceType, pattern: Pattern) -> &ByName {
        static EMPTY: ByName = BTreeMap::new();
        self.shelves.get(&(kind, pattern)).unwrap_or(&EMPTY)
    }

    pub(super) fn names(&self, kind: ResourceType, pattern: Pattern) -> impl Iterator<Item = &str> {
        self.shelf(kind, pattern).keys().map(String::as_str)
    }

    /// The ACLs that apply to one resource.
    pub(super) fn on<'a>(&'a self, kind: ResourceType, name: &'a str) -> impl Iterator<Item = &'a Acl> {
        let literal = [name, WILDCARD].into_iter().filter_map(move |name| self.shelf(kind, Pattern::Literal).get(name));
        literal.chain(prefixes(self.shelf(kind, Pattern::Prefixed), name)).flatten()
    }
}

/// The entries whose names `name` starts with. Each step looks at the greatest name up to what is left of `name`. No
/// other prefix can be longer than what those two share.
fn prefixes<'a>(shelf: &'a ByName, name: &'a str) -> impl Iterator<Item = &'a BTreeSet<Acl>> {
    let mut until = Bound::Included(name);
    std::iter::from_fn(move || {
        loop {
            let (found, acls) = shelf.range::<str, _>((Bound::Unbounded, until)).next_back()?;
            if name.starts_with(found) {
                until = Bound::Excluded(found);
                return Some(acls);
            }
            let shared = name.bytes().zip(found.bytes()).take_while(|(a, b)| a == b).count();
            until = Bound::Included(&name[..name.floor_char_boundary(shared)]);
        }
    })
}

impl Acl {
    /// What it says of an operation on a resource that it applies to, if anything.
    pub(super) fn verdict(&self, who: &Principal, host: IpAddr, operation: Operation) -> Option<Permission> {
        let covers = self.operation == operation
            || self.operation == Operation::All
            || (self.permission == Permission::Allow && self.operation.implies(operation));
        let is_theirs = || self.principal == who.as_str() || self.principal == "User:*";
        (covers && is_theirs() && self.is_from(host) == Some(true)).then_some(self.permission)
    }
}

impl From<Vec<Acl>> for Acls {
    fn from(list: Vec<Acl>) -> Self {
        let mut acls = Self::default();
        list.into_iter().for_each(|acl| acls.insert(acl));
        acls
    }
}

impl From<Acls> for Vec<Acl> {
    fn from(acls: Acls) -> Self {
        acls.shelves.into_values().flat_map(BTreeMap::into_values).flatten().collect()
    }
}
