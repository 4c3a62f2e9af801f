//! `acl`: who may do what. One set of flags says which ACLs to add, to list or to remove.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use highwater_common::authorize::{
    self, AclFilter, CLUSTER_NAME, Operation, Pattern, PatternFilter, Permission, Resource, ResourceType,
};
use serde_json::json;

use crate::args::Usage;
use crate::confirm::confirm;
use crate::output::{self, Output, count};
use crate::target::Target;

#[derive(Args)]
pub struct Acl {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Verb {
    /// List the ACLs. For a resource, that is all that apply to it: its own, its prefixes' and those of `*`
    List(Choice),
    /// Add an ACL for each of the given principals, hosts, operations and resources
    #[command(alias = "create")]
    Add(Choice),
    /// Remove the ACLs that match, after showing them and asking. What is left out matches any
    #[command(alias = "delete")]
    Remove {
        #[command(flatten)]
        choice: Choice,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
}

#[derive(Args)]
struct Choice {
    /// Who is allowed: alice, User:alice, or '*' for everyone
    #[arg(long, alias = "allow-principal", value_name = "USER", value_parser = principal)]
    allow: Vec<String>,
    /// Who is denied, whatever allows them
    #[arg(long, alias = "deny-principal", value_name = "USER", value_parser = principal)]
    deny: Vec<String>,
    /// The IP address that they come from [default for add: any]
    #[arg(long = "host", value_name = "IP", value_parser = host)]
    hosts: Vec<String>,
    /// Such as read, write, describe, describe-configs or all, separated by commas
    #[arg(long = "operation", value_name = "OPERATION", value_delimiter = ',', value_parser = operation)]
    operations: Vec<Operation>,
    /// What a producer needs: Write, Describe and Create on the topics, and the first two on transactional ids
    #[arg(long)]
    producer: bool,
    /// What a consumer needs: Read and Describe on the topics, and Read on the groups
    #[arg(long)]
    consumer: bool,
    /// A topic, or '*' for all
    #[arg(long = "topic", value_name = "NAME")]
    topics: Vec<String>,
    /// A group, or '*' for all
    #[arg(long = "group", value_name = "ID")]
    groups: Vec<String>,
    /// A transactional id, or '*' for all
    #[arg(long = "transactional-id", value_name = "ID")]
    transactional_ids: Vec<String>,
    /// The cluster itself
    #[arg(long)]
    cluster: bool,
    /// The names of topics, groups and transactional ids are prefixes
    #[arg(long)]
    prefixed: bool,
}

/// A certificate's subject can hold a colon too, so only `User:` is taken for a type.
fn principal(text: &str) -> Result<String, &'static str> {
    let name =
        text.split_once(':').filter(|(kind, _)| kind.eq_ignore_ascii_case("user")).map_or(text, |(_, name)| name);
    if name.is_empty() { Err("expected a user's name") } else { Ok(format!("User:{name}")) }
}

fn host(text: &str) -> Result<String, &'static str> {
    let is_sound = text == "*" || text.parse::<IpAddr>().is_ok();
    is_sound.then(|| text.to_owned()).ok_or("expected one IP address, or '*'; a name or a network would never match")
}

fn operation(text: &str) -> Result<Operation, String> {
    let plain = text.trim().replace(['-', '_'], "");
    let found = Operation::ALL.iter().find(|it| it.to_string().eq_ignore_ascii_case(&plain));
    found.copied().ok_or_else(|| format!("expected one of {}", output::list(Operation::ALL).replace(',', ", ")))
}

impl Choice {
    fn resources(&self) -> Vec<Resource<'_>> {
        let topics = self.topics.iter().map(|name| Resource::Topic(name));
        let groups = self.groups.iter().map(|id| Resource::Group(id));
        let ids = self.transactional_ids.iter().map(|id| Resource::TransactionalId(id));
        topics.chain(groups).chain(ids).chain(self.cluster.then_some(Resource::Cluster)).collect()
    }

    fn principals(&self) -> impl Iterator<Item = (Permission, &String)> {
        let allowed = self.allow.iter().map(|who| (Permission::Allow, who));
        allowed.chain(self.deny.iter().map(|who| (Permission::Deny, who)))
    }

    fn pattern(&self, kind: ResourceType) -> Pattern {
        if self.prefixed && kind != ResourceType::Cluster { Pattern::Prefixed } else { Pattern::Literal }
    }

    fn names_operations(&self) -> bool {
        self.producer || self.consumer || !self.operations.is_empty()
    }

    fn operations_on(&self, kind: ResourceType) -> BTreeSet<Operation> {
        use Operation::*;
        let (producing, consuming): (&[_], &[_]) = match kind {
            ResourceType::Topic => (&[Write, Describe, Create], &[Read, Describe]),
            ResourceType::Group => (&[], &[Read]),
            ResourceType::TransactionalId => (&[Write, Describe], &[]),
            _ => (&[], &[]),
        };
        let roles = producing.iter().filter(|_| self.producer).chain(consuming.iter().filter(|_| self.consumer));
        roles.chain(&self.operations).copied().collect()
    }

    /// An ACL that could never apply is a mistake, and as a Deny it would protect nothing.
    fn to_add(&self) -> Result<Vec<authorize::Acl>, String> {
        let resources = self.resources();
        for (is_missing, what) in [
            (self.principals().next().is_none(), "--allow or --deny"),
            (!self.names_operations(), "--operation, --producer or --consumer"),
            (resources.is_empty(), "--topic, --group, --transactional-id or --cluster"),
            ((self.producer || self.consumer) && self.topics.is_empty(), "a --topic for a producer or a consumer"),
        ] {
            if is_missing {
                return Err(format!("expected {what}"));
            }
        }
        let (any, mut acls) = (["*".to_owned()], BTreeSet::new());
        for resource in resources {
            let (resource_type, name) = resource.parts();
            let (pattern, operations) = (self.pattern(resource_type), self.operations_on(resource_type));
            let has = |it: &Operation| *it == Operation::All || resource.operations().contains(it);
            if operations.is_empty() || !operations.iter().all(has) {
                return Err(format!("the operations on {resource} are All,{}", output::list(resource.operations())));
            }
            let is_no_topics = resource_type == ResourceType::Topic && name != "*" && name.contains('*');
            if is_no_topics || (pattern == Pattern::Prefixed && name == "*") {
                return Err(format!(
                    "{name:?} is no pattern: write '*' alone for all, or a bare prefix with --prefixed"
                ));
            }
            for (permission, principal) in self.principals() {
                for host in if self.hosts.is_empty() { &any[..] } else { &self.hosts } {
                    acls.extend(operations.iter().map(|&operation| {
                        let (name, principal, host) = (name.to_owned(), principal.clone(), host.clone());
                        authorize::Acl { resource_type, pattern, name, principal, host, operation, permission }
                    }));
                }
            }
        }
        acls.iter().try_for_each(authorize::Acl::check).map(|()| acls.into_iter().collect())
    }

    /// `applying` also takes the ACLs that cover a resource without naming it.
    fn matches(&self, acl: &authorize::Acl, applying: bool) -> bool {
        let (resources, kind) = (self.resources(), acl.resource_type);
        let covers = |resource: &Resource<'_>| {
            let (resource_type, name) = resource.parts();
            let only = PatternFilter::Only(self.pattern(resource_type));
            let pattern = if applying && !self.prefixed { PatternFilter::Applying } else { only };
            AclFilter { resource_type: Some(resource_type), pattern, name: Some(name.into()), ..AclFilter::default() }
                .matches(acl)
        };
        let is_theirs = |(permission, who): (_, &String)| permission == acl.permission && *who == acl.principal;
        (if resources.is_empty() {
            !self.prefixed || acl.pattern == Pattern::Prefixed
        } else {
            resources.iter().any(covers)
        }) && (self.principals().next().is_none() || self.principals().any(is_theirs))
            && (self.hosts.is_empty() || self.hosts.contains(&acl.host))
            && (!self.names_operations() || self.operations_on(kind).contains(&acl.operation))
    }
}

fn table(acls: &[authorize::Acl]) -> String {
    let row = |acl: &authorize::Acl| {
        let name = if acl.name == CLUSTER_NAME && acl.resource_type == ResourceType::Cluster { "-" } else { &acl.name };
        let [permission, operation] = [acl.permission.to_string(), acl.operation.to_string()];
        let [kind, pattern] = [acl.resource_type.to_string(), acl.pattern.to_string()];
        [permission, acl.principal.clone(), acl.host.clone(), operation, kind, pattern, name.to_owned()]
    };
    output::table(["PERMISSION", "PRINCIPAL", "HOST", "OPERATION", "RESOURCE", "PATTERN", "NAME"], acls.iter().map(row))
}

impl Acl {
    pub async fn run(self, out: Output) -> Result<()> {
        let (target, mut deadline) = (&self.target, self.target.deadline());
        let (acls, done) = match &self.verb {
            Verb::List(choice) => {
                let mut acls = target.kafka(deadline).await?.acls(&AclFilter::default(), deadline).await?;
                acls.retain(|acl| choice.matches(acl, true));
                return out.show(&json!({ "acls": acls }), |_| table(&acls));
            }
            Verb::Add(choice) => {
                let acls = choice.to_add().map_err(Usage)?;
                target.kafka(deadline).await?.create_acls(&acls, deadline).await?;
                (acls, "Added")
            }
            Verb::Remove { choice, yes } => {
                if choice.resources().is_empty() && choice.principals().next().is_none() {
                    bail!(Usage("expected a principal or a resource whose ACLs are to go".into()));
                }
                let kafka = target.kafka(deadline).await?;
                let mut acls = kafka.acls(&AclFilter::default(), deadline).await?;
                acls.retain(|acl| choice.matches(acl, false));
                if acls.is_empty() {
                    bail!("no ACL matches; `highwater acl list` shows what there is, and a prefix needs --prefixed");
                }
                if !yes {
                    output::say(format!("This removes {}:\n{}", count(acls.len(), "ACL"), table(&acls)));
                    confirm("removed").await?;
                    deadline = target.deadline();
                }
                kafka.delete_acls(&acls, deadline).await?;
                (acls, "Removed")
            }
        };
        out.show(&json!({ "acls": acls }), |_| format!("{done} {}:\n{}", count(acls.len(), "ACL"), table(&acls)))
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    fn choice(line: &str) -> Choice {
        #[derive(Parser)]
        struct Line {
            #[command(flatten)]
            choice: Choice,
        }
        Line::parse_from(["acl"].into_iter().chain(line.split_whitespace())).choice
    }

    #[test]
    fn a_role_stands_for_its_operations_and_an_acl_that_could_never_apply_is_refused() {
        let added = choice("--allow ann --consumer --topic a --group b --prefixed").to_add().unwrap();
        let expected = ["Read Topic:Prefixed:a", "Describe Topic:Prefixed:a", "Read Group:Prefixed:b"];
        let expected = expected.map(|it| format!("Allow User:ann from * to {it}"));
        assert_eq!(Vec::from_iter(added.iter().map(ToString::to_string)), expected);
        for (line, cause) in [
            ("--topic a --operation read", "--allow or --deny"),
            ("--deny ann --topic a", "--operation"),
            ("--deny ann --operation write --group a", "the operations on group \"a\" are"),
            ("--allow ann --producer --topic a --group b", "the operations on group"),
            ("--deny ann --operation read --topic a*", "no pattern"),
            ("--deny ann --operation read --group * --prefixed", "no pattern"),
        ] {
            assert!(choice(line).to_add().unwrap_err().contains(cause), "{line}");
        }
    }

    #[test]
    fn a_list_takes_what_applies_and_a_removal_only_what_is_named() {
        let [prefixed] = choice("--deny user:ann --operation describe-configs --topic or --prefixed")
            .to_add()
            .unwrap()
            .try_into()
            .unwrap();
        for (line, listed, removed) in [
            ("--topic orders", true, false),
            ("--topic or --prefixed", true, true),
            ("--deny ann", true, true),
            ("--allow ann", false, false),
            ("--group or --prefixed", false, false),
            ("--deny ann --operation read", false, false),
            ("--deny ann --host 10.0.0.1", false, false),
        ] {
            assert_eq!(
                [true, false].map(|applying| choice(line).matches(&prefixed, applying)),
                [listed, removed],
                "{line}"
            );
        }
    }
}
