//! `quota`: how much a user, a client id or an address may do in a second.

use std::net::IpAddr;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use highwater_client::QuotaRates;
use highwater_common::quota::{Entity, QuotaKind, Rate, Whom};
use serde_json::{Value, json};

use crate::args::{self, Usage};
use crate::output::{self, Output};
use crate::target::Target;

#[derive(Args)]
pub struct Quota {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Verb {
    /// List the quotas: all, or those that have the given parts
    List(Parts),
    /// Set quotas. A rate of `none` removes one, and those that are left out stay
    Set {
        #[command(flatten)]
        parts: Parts,
        #[command(flatten)]
        rates: Rates,
    },
    /// Remove all the quotas of one user, client id or address
    #[command(alias = "remove")]
    Delete(Parts),
}

#[derive(Args)]
struct Parts {
    /// A user, over all its client ids unless one is given too
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Each user that has no quota of its own
    #[arg(long, conflicts_with = "user")]
    default_user: bool,
    /// A client id
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// Each client id that has no quota of its own
    #[arg(long, conflicts_with = "client_id")]
    default_client_id: bool,
    /// An address, for --connections
    #[arg(long)]
    ip: Option<IpAddr>,
    /// Each address that has no quota of its own
    #[arg(long, conflicts_with = "ip")]
    default_ip: bool,
}

#[derive(Args)]
#[group(required = true)]
struct Rates {
    /// Bytes a second to each broker, such as 10MB or 512KiB (producer_byte_rate)
    #[arg(long, value_name = "RATE", value_parser = bytes)]
    produce: Option<Limit>,
    /// Bytes a second from each broker (consumer_byte_rate)
    #[arg(long, alias = "consume", value_name = "RATE", value_parser = bytes)]
    fetch: Option<Limit>,
    /// Partitions created or deleted a second, in the whole cluster (controller_mutation_rate)
    #[arg(long, value_name = "RATE", value_parser = number)]
    mutations: Option<Limit>,
    /// New connections a second to each broker (connection_creation_rate)
    #[arg(long, value_name = "RATE", value_parser = number)]
    connections: Option<Limit>,
}

#[derive(Clone, Copy)]
struct Limit(Option<Rate>);

fn bytes(text: &str) -> Result<Limit, &'static str> {
    limit(text, args::bytes_per_second(text).map(f64::floor)).ok_or("expected bytes a second, such as 10MB, or none")
}

fn number(text: &str) -> Result<Limit, &'static str> {
    limit(text, text.trim().trim_end_matches("/s").parse().ok()).ok_or("expected a number above 0, or none")
}

fn limit(text: &str, value: Option<f64>) -> Option<Limit> {
    Some(Limit(if text.trim().eq_ignore_ascii_case("none") { None } else { Some(value?.try_into().ok()?) }))
}

impl Parts {
    /// `None` if no part is given.
    fn entity(&self) -> Result<Option<Entity>, Usage> {
        let ip = self.ip.map(|ip| ip.to_string());
        let all = [(&self.user, self.default_user), (&self.client_id, self.default_client_id), (&ip, self.default_ip)];
        let given = Entity::TYPES.into_iter().zip(all).filter(|(_, (name, is_default))| name.is_some() || *is_default);
        let given = Vec::from_iter(given.map(|(kind, (name, _))| (kind, name.as_deref())));
        (!given.is_empty()).then(|| Entity::of(given)).transpose().map_err(Usage)
    }

    fn required(&self) -> Result<Entity, Usage> {
        self.entity()?.ok_or_else(|| Usage("expected --user, --client-id or --ip, or the --default- of one".into()))
    }
}

/// As in the protocol, a part that is null is the default.
fn described(entity: &Entity, rates: &QuotaRates) -> Value {
    let parts = entity.parts().map(|(kind, whom)| (kind.replace('-', "_"), json!(whom.name())));
    json!({ "entity": Value::Object(parts.collect()), "rates": rates })
}

fn table<'a>(quotas: impl IntoIterator<Item = (&'a Entity, &'a QuotaRates)>) -> String {
    let part = |whom: &Option<Whom>| output::or_dash(whom.as_ref().map(|whom| whom.name().unwrap_or("<default>")));
    let rows = quotas.into_iter().flat_map(|(Entity { user, client_id, ip }, rates)| {
        rates.iter().map(move |(key, rate)| [part(user), part(client_id), part(ip), key.clone(), rate.to_string()])
    });
    output::table(["USER", "CLIENT-ID", "IP", "QUOTA", "PER-SECOND"], rows)
}

impl Quota {
    pub async fn run(self, out: Output) -> Result<()> {
        let (target, deadline) = (&self.target, self.target.deadline());
        let (entity, changes) = match &self.verb {
            Verb::List(parts) => {
                let wanted = parts.entity()?.unwrap_or_default();
                let mut quotas = target.kafka(deadline).await?.quotas(deadline).await?;
                quotas.retain(|entity, _| wanted.parts().all(|part| entity.parts().any(|own| own == part)));
                let listed = Vec::from_iter(quotas.iter().map(|(entity, rates)| described(entity, rates)));
                return out.show(&json!({ "quotas": listed }), |_| table(&quotas));
            }
            Verb::Set { parts, rates: Rates { produce, fetch, mutations, connections } } => {
                let given = QuotaKind::ALL.into_iter().zip([produce, fetch, mutations, connections]);
                (parts.required()?, Some(Vec::from_iter(given.filter_map(|(kind, limit)| Some((kind, (*limit)?.0))))))
            }
            Verb::Delete(parts) => (parts.required()?, None),
        };
        if changes.iter().flatten().any(|(kind, _)| (*kind == QuotaKind::Connections) != entity.ip.is_some()) {
            bail!(Usage("--connections is for an address, and the other rates are for users and client ids".into()));
        }
        let kafka = target.kafka(deadline).await?;
        let mut rates = kafka.quotas(deadline).await?.remove(&entity).unwrap_or_default();
        let all = QuotaKind::ALL.into_iter().filter(|kind| rates.contains_key(kind.key())).map(|kind| (kind, None));
        let changes = changes.unwrap_or_else(|| all.collect());
        if changes.is_empty() {
            bail!("{entity} has no quota");
        }
        kafka.alter_quotas(&entity, &changes, deadline).await?;
        for (kind, rate) in changes {
            rates.remove(kind.key());
            rates.extend(rate.map(|rate| (kind.key().to_owned(), rate.get())));
        }
        out.show(&described(&entity, &rates), |_| match rates.is_empty() {
            true => format!("Removed the quotas of {entity}."),
            false => table([(&entity, &rates)]),
        })
    }
}
