use std::net::Ipv6Addr;

use rand::{Rng, SeedableRng};

use super::Operation::*;
use super::Permission::*;
use super::*;

const HOST: IpAddr = IpAddr::V6(Ipv6Addr::LOCALHOST);

/// A name that ends in `..` is a prefix.
fn acl(permission: Permission, user: &str, operation: Operation, topic: &str) -> Acl {
    let (pattern, name) = topic.strip_suffix("..").map_or((Pattern::Literal, topic), |it| (Pattern::Prefixed, it));
    let (name, principal, host) = (name.into(), format!("User:{user}"), "*".into());
    Acl { resource_type: ResourceType::Topic, pattern, name, principal, host, operation, permission }
}

fn strict() -> Policy {
    Policy { enforces: true, super_users: ["User:root".into()].into(), allows_without_acls: false }
}

fn may(policy: &Policy, acls: &[Acl], user: &str, operation: Operation, topic: &str) -> bool {
    policy.allows(&acls.to_vec().into(), &Principal::user(user), HOST, operation, Resource::Topic(topic))
}

#[test]
fn deny_wins_over_allow_but_not_over_a_super_user() {
    let acls = [acl(Allow, "*", All, "*"), acl(Deny, "*", Write, "pay..")];
    assert!(may(&strict(), &acls, "ann", Write, "orders") && may(&strict(), &acls, "ann", Read, "payroll"));
    assert!(!may(&strict(), &acls, "ann", Write, "payroll"));
    assert!(may(&strict(), &acls, "root", Write, "payroll"));
}

#[test]
fn allowing_implies_describing_and_denying_implies_nothing() {
    let acls = [acl(Allow, "ann", Read, "t"), acl(Deny, "ann", Write, "t"), acl(Allow, "ann", AlterConfigs, "t")];
    let allowed = Operation::ALL.iter().filter(|it| may(&strict(), &acls, "ann", **it, "t"));
    assert_eq!(Vec::from_iter(allowed.copied()), [Read, Describe, DescribeConfigs, AlterConfigs]);
}

#[test]
fn a_resource_is_open_to_everyone_only_while_no_acl_at_all_applies_to_it() {
    let (lenient, acls) = (Policy { allows_without_acls: true, ..strict() }, [acl(Allow, "bob", Read, "b..")]);
    assert!(may(&lenient, &acls, "ann", Write, "apples") && !may(&lenient, &acls, "ann", Write, "bananas"));
    assert!(!may(&strict(), &acls, "ann", Write, "apples"));
}

#[test]
fn a_host_is_an_address_however_it_is_spelt() {
    let from = |host: &str| may(&strict(), &[Acl { host: host.into(), ..acl(Allow, "a", Read, "t") }], "a", Read, "t");
    assert_eq!(["0:0:0:0:0:0:0:1", "::1", "::2", "localhost"].map(from), [true, true, false, false]);
}

#[test]
fn writing_somewhere_needs_an_allowance_that_no_denial_covers() {
    let somewhere =
        |acls: &[Acl]| strict().allows_writing_somewhere(&acls.to_vec().into(), &Principal::user("a"), HOST);
    assert!(!somewhere(&[]) && !somewhere(&[acl(Allow, "a", Read, "t")]));
    assert!(somewhere(&[acl(Allow, "a", Write, "t..")]));
    assert!(somewhere(&[acl(Allow, "a", Write, "t.."), acl(Deny, "a", Write, "t")]));
    assert!(!somewhere(&[acl(Allow, "a", Write, "top"), acl(Deny, "a", Write, "t..")]));
}

#[test]
fn the_table_finds_what_a_scan_finds_also_after_removals() {
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(0);
    let mut word = || {
        let length = random.random_range(1..5);
        String::from_iter((0..length).map(|_| ['a', 'b', 'é', 'ê', '*'][random.random_range(0..5)]))
    };
    let all = Vec::from_iter((0..300).map(|n| acl(Allow, "a", Read, &(word() + ["", ".."][n % 2]))));
    let mut table = Acls::from(all.clone());
    all[..100].iter().for_each(|acl| table.remove(acl));
    assert_eq!(table, Acls::from(Vec::from(table.clone())));
    for name in (0..500).map(|_| word()) {
        let filter = AclFilter { pattern: PatternFilter::Applying, name: Some(name.clone()), ..AclFilter::default() };
        let scanned = BTreeSet::from_iter(table.iter().filter(|acl| filter.matches(acl)));
        assert_eq!(BTreeSet::from_iter(table.on(ResourceType::Topic, &name)), scanned, "{name}");
    }
}

#[test]
fn a_host_is_an_address_or_a_range_and_nothing_else() {
    let covers = |host: &str, address: &str| {
        let (resource_type, pattern, name) = (ResourceType::Topic, Pattern::Literal, "t".into());
        let (principal, operation, permission) = ("User:ann".into(), Operation::Read, Permission::Deny);
        let acl = Acl { resource_type, pattern, name, principal, host: host.into(), operation, permission };
        acl.check().ok().and(acl.is_from(address.parse().unwrap()))
    };
    assert_eq!(covers("0:0:0:0:0:0:0:1", "::1"), Some(true));
    assert_eq!(["10.255.0.1", "11.0.0.1", "::1"].map(|it| covers("10.0.0.0/8", it).unwrap()), [true, false, false]);
    assert_eq!(["db1.example", "[::1]", "10.0.0.0/33", ""].map(|it| covers(it, "::1")), [None; 4]);
}
