//! `user`: those who log in by SCRAM, and with the same password by PLAIN and over HTTP.

use anyhow::{Result, bail};
use clap::{Args, Subcommand, value_parser};
use highwater_client::UserMechanisms;
use highwater_common::config::security::Mechanism;
use highwater_common::users::{ITERATIONS, ScramHash};
use serde_json::{Value, json};

use crate::confirm::confirm;
use crate::output::{self, Output};
use crate::target::Target;
use crate::{args, password};

#[derive(Args)]
pub struct User {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Verb {
    /// List the users, with their mechanisms
    List,
    /// Create a user, or change a password. The password is asked for, or is a line of standard input
    #[command(alias = "create", alias = "add")]
    Set(Set),
    /// Delete a user's passwords, after asking. Their ACLs and quotas stay
    #[command(alias = "remove")]
    Delete(Delete),
}

#[derive(Args)]
struct Set {
    #[arg(value_parser = args::user_name)]
    name: String,
    /// Only for SCRAM-SHA-256, or only for SCRAM-SHA-512 [default: both]
    #[arg(long, value_parser = hash)]
    mechanism: Option<ScramHash>,
    /// How often the password is hashed
    #[arg(long, value_name = "N", default_value_t = *ITERATIONS.start())]
    #[arg(value_parser = value_parser!(u32).range(i64::from(*ITERATIONS.start())..=i64::from(*ITERATIONS.end())))]
    iterations: u32,
}

#[derive(Args)]
struct Delete {
    #[arg(value_parser = args::user_name)]
    name: String,
    /// Only the password for SCRAM-SHA-256, or only that for SCRAM-SHA-512 [default: both]
    #[arg(long, value_parser = hash)]
    mechanism: Option<ScramHash>,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

fn hash(text: &str) -> Result<ScramHash, &'static str> {
    match Mechanism::named(text) {
        Some(Mechanism::Scram(hash)) => Ok(hash),
        _ => Err("expected SCRAM-SHA-256 or SCRAM-SHA-512"),
    }
}

/// The mechanism that this command has logged in by comes last, since changing it can end its own session.
fn chosen(only: Option<ScramHash>) -> Vec<ScramHash> {
    let own = highwater_net::diallers().brokers.login().map(|login| login.mechanism);
    let mut hashes = only.map_or(ScramHash::ALL.into(), |only| vec![only]);
    hashes.sort_by_key(|hash| own == Some(Mechanism::Scram(*hash)));
    hashes
}

fn names(hashes: &[ScramHash]) -> Vec<String> {
    ScramHash::ALL.iter().filter(|hash| hashes.contains(hash)).map(ToString::to_string).collect()
}

fn described(name: &str, mechanisms: &UserMechanisms) -> Value {
    let each = mechanisms.iter().map(|(hash, count)| json!({ "mechanism": hash.to_string(), "iterations": count }));
    json!({ "name": name, "credentials": Vec::from_iter(each) })
}

impl User {
    pub async fn run(self, out: Output) -> Result<()> {
        match self.verb {
            Verb::List => {
                let deadline = self.target.deadline();
                let users = self.target.kafka(deadline).await?.users(deadline).await?;
                let listed = Vec::from_iter(users.iter().map(|(name, mechanisms)| described(name, mechanisms)));
                let rows =
                    users.iter().map(|(name, it)| [name.clone(), output::list(it.keys()), output::list(it.values())]);
                out.show(&json!({ "users": listed }), |_| output::table(["USER", "MECHANISMS", "ITERATIONS"], rows))
            }
            Verb::Set(set) => set.run(&self.target, out).await,
            Verb::Delete(delete) => delete.run(&self.target, out).await,
        }
    }
}

impl Set {
    async fn run(self, target: &Target, out: Output) -> Result<()> {
        let (Self { name, mechanism, iterations }, deadline) = (self, target.deadline());
        // A cluster that is down, or a caller without permission, is found before a password is typed.
        let kafka = target.kafka(deadline).await?;
        let before = kafka.users(deadline).await?.remove(&name);
        let (password, hashes, deadline) = (password::read(&name)?, chosen(mechanism), target.deadline());
        for &hash in &hashes {
            kafka.set_password(&name, hash, &password, iterations, deadline).await?;
        }
        for old in before.iter().flat_map(UserMechanisms::keys).filter(|hash| !hashes.contains(hash)) {
            output::say(format!("The old password still works by {old}."));
        }
        let (created, mechanisms) = (before.is_none(), names(&hashes));
        out.show(&json!({ "name": name, "mechanisms": mechanisms, "created": created }), |_| match created {
            true => format!("Created user {name:?}, for {}.", mechanisms.join(" and ")),
            false => format!("Changed the password of {name:?}, for {}.", mechanisms.join(" and ")),
        })
    }
}

impl Delete {
    async fn run(self, target: &Target, out: Output) -> Result<()> {
        let (Self { name, mechanism, yes }, mut deadline) = (self, target.deadline());
        let kafka = target.kafka(deadline).await?;
        let Some(has) = kafka.users(deadline).await?.remove(&name) else { bail!("user {name:?} does not exist") };
        let mut hashes = chosen(mechanism);
        hashes.retain(|hash| has.contains_key(hash));
        if hashes.is_empty() {
            bail!("user {name:?} has no password for {}", output::or_dash(mechanism));
        }
        let (deleted, mechanisms) = (hashes.len() == has.len(), names(&hashes));
        let what = if deleted { format!("user {name:?}") } else { format!("the {} password of {name:?}", hashes[0]) };
        if !yes {
            let is_own = highwater_net::diallers().brokers.login().is_some_and(|login| login.user == name);
            output::say(format!(
                "This deletes {what}{}.",
                if is_own { ", as whom this command has logged in" } else { "" }
            ));
            confirm("deleted").await?;
            deadline = target.deadline();
        }
        for hash in hashes {
            kafka.delete_password(&name, hash, deadline).await?;
        }
        out.show(&json!({ "name": name, "mechanisms": mechanisms, "deleted": deleted }), |_| format!("Deleted {what}."))
    }
}
