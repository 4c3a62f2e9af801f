//! Clients' quotas: which one applies to whom, and the allowance that holds a rate to it.
//!
//! The types that serialise are stored: see [`crate::codec`] before changing one.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// The longest that a client is told to wait, or made to, at one time. A greater debt still stands afterwards.
pub const MAX_THROTTLE: Duration = Duration::from_mins(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum QuotaKind {
    ProduceBytes,
    FetchBytes,
    /// Partitions created or deleted (KIP-599).
    Mutations,
    Connections,
}

impl QuotaKind {
    pub const ALL: [Self; 4] = [Self::ProduceBytes, Self::FetchBytes, Self::Mutations, Self::Connections];

    /// Kafka's name for it.
    pub fn key(self) -> &'static str {
        match self {
            Self::ProduceBytes => "producer_byte_rate",
            Self::FetchBytes => "consumer_byte_rate",
            Self::Mutations => "controller_mutation_rate",
            Self::Connections => "connection_creation_rate",
        }
    }

    /// For how long an idle client saves its allowance up. For mutations, that is Kafka's eleven windows of a second.
    pub fn burst(self) -> Duration {
        Duration::from_secs(if self == Self::Mutations { 11 } else { 1 })
    }
}

/// So much a second: a positive, finite number.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64")]
pub struct Rate(f64);

impl Eq for Rate {}

impl Rate {
    pub fn get(self) -> f64 {
        self.0
    }
}

impl TryFrom<f64> for Rate {
    type Error = String;

    fn try_from(value: f64) -> Result<Self, String> {
        let is_sound = value.is_finite() && value > 0.0;
        if is_sound { Ok(Self(value)) } else { Err(format!("the rate is {value}; expected more than 0")) }
    }
}

/// One part of whom a quota is for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Whom {
    /// Each that has no quota of its own, separately.
    Default,
    Named(String),
}

impl Whom {
    /// The protocol says "default" with null.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Default => None,
            Self::Named(name) => Some(name),
        }
    }
}

impl From<Option<&str>> for Whom {
    fn from(name: Option<&str>) -> Self {
        name.map_or(Self::Default, |name| Self::Named(name.to_owned()))
    }
}

/// It has a user, a client id or both; or else an address alone.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Entity {
    pub user: Option<Whom>,
    pub client_id: Option<Whom>,
    pub ip: Option<Whom>,
}

impl Entity {
    pub const TYPES: [&str; 3] = ["user", "client-id", "ip"];

    /// Each part, under Kafka's name for its type.
    pub fn parts(&self) -> impl Iterator<Item = (&'static str, &Whom)> {
        let parts = Self::TYPES.into_iter().zip([&self.user, &self.client_id, &self.ip]);
        parts.filter_map(|(kind, whom)| Some((kind, whom.as_ref()?)))
    }

    /// The error says why these are no entity.
    pub fn of<'a>(parts: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) -> Result<Self, String> {
        const MAX_NAME_BYTES: usize = 1024;
        let mut entity = Self::default();
        for (kind, name) in parts {
            if name.is_some_and(|name| !(1..=MAX_NAME_BYTES).contains(&name.len())) {
                return Err(format!("a name in a quota has 1 to {MAX_NAME_BYTES} bytes"));
            }
            let address = |name: &str| name.parse().map(|ip: IpAddr| ip.to_canonical().to_string());
            let (part, whom) = match (kind, name) {
                ("user", _) => (&mut entity.user, name.into()),
                ("client-id", _) => (&mut entity.client_id, name.into()),
                ("ip", None) => (&mut entity.ip, Whom::Default),
                ("ip", Some(name)) => {
                    (&mut entity.ip, Whom::Named(address(name).map_err(|_| format!("{name:?} is not an IP address"))?))
                }
                _ => return Err(format!("a quota is for a user, a client-id or an ip, and not for a {kind:?}")),
            };
            if part.replace(whom).is_some() {
                return Err(format!("the entity has two parts of the type {kind}"));
            }
        }
        match entity.parts().count() {
            0 => Err("the entity names nobody".into()),
            2.. if entity.ip.is_some() => Err("a quota for an ip cannot be for a user or a client-id too".into()),
            _ => Ok(entity),
        }
    }
}

impl fmt::Display for Entity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |(kind, whom): (_, &Whom)| whom.name().map_or(format!("each {kind}"), |it| format!("{kind} {it:?}"));
        f.write_str(&Vec::from_iter(self.parts().map(part)).join(" with "))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quotas(BTreeMap<Entity, BTreeMap<QuotaKind, Rate>>);

impl Quotas {
    pub fn all(&self) -> &BTreeMap<Entity, BTreeMap<QuotaKind, Rate>> {
        &self.0
    }

    pub fn get(&self, entity: &Entity, kind: QuotaKind) -> Option<Rate> {
        self.0.get(entity)?.get(&kind).copied()
    }

    pub fn set(&mut self, entity: &Entity, kind: QuotaKind, rate: Option<Rate>) {
        let rates = self.0.entry(entity.clone()).or_default();
        match rate {
            Some(rate) => rates.insert(kind, rate),
            None => rates.remove(&kind),
        };
        if rates.is_empty() {
            self.0.remove(entity);
        }
    }

    /// The most specific quota, in Kafka's order, and who shares it: a user's is for all its client ids together.
    pub fn of_client(&self, kind: QuotaKind, user: &str, client_id: &str) -> Option<(Entity, Rate)> {
        let levels = |name: &str| [Some(Whom::Named(name.to_owned())), Some(Whom::Default), None];
        let (users, clients) = (levels(user), levels(client_id));
        let mut candidates = users.iter().flat_map(|user| {
            clients.iter().map(move |client| Entity { user: user.clone(), client_id: client.clone(), ip: None })
        });
        let (set_for, rate) = candidates.find_map(|entity| self.get(&entity, kind).map(|rate| (entity, rate)))?;
        let ([user, ..], [client_id, ..]) = (users, clients);
        Some((Entity { user: set_for.user.and(user), client_id: set_for.client_id.and(client_id), ip: None }, rate))
    }

    pub fn of_address(&self, address: IpAddr) -> Option<(Entity, Rate)> {
        let [own, default] =
            [Whom::Named(address.to_string()), Whom::Default].map(|ip| Entity { ip: Some(ip), ..Entity::default() });
        let rate = [&own, &default].into_iter().find_map(|entity| self.get(entity, QuotaKind::Connections))?;
        Some((own, rate))
    }
}

/// Whether a change of so many partitions, or with `None` the default, counts against the quota. The controller refuses
/// one that is larger than any topic.
pub fn is_charged(partitions: &Option<u32>) -> bool {
    partitions.is_none_or(|count| (1..=crate::control::MAX_PARTITIONS_IN_TOPIC).contains(&(count as usize)))
}

/// A token bucket that may go into debt, so that no request is too large ever to pass.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    pub rate: Rate,
    burst: Duration,
    /// When all that was spent is paid for.
    full_at: Instant,
}

impl Allowance {
    pub fn new(now: Instant, rate: Rate, burst: Duration) -> Self {
        Self { rate, burst, full_at: now }
    }

    /// How long until it is out of debt, up to [`MAX_THROTTLE`].
    pub fn debt(&self, now: Instant) -> Duration {
        self.full_at.saturating_duration_since(now + self.burst).min(MAX_THROTTLE)
    }

    /// Gives the debt afterwards.
    pub fn spend(&mut self, now: Instant, amount: f64) -> Duration {
        let most = Duration::from_hours(365 * 24);
        let cost = Duration::try_from_secs_f64(amount / self.rate.0).map_or(most, |cost| cost.min(most));
        self.full_at = (self.full_at.max(now) + cost).min(now + most);
        self.debt(now)
    }

    /// Whether forgetting it would change nothing.
    pub fn is_full(&self, now: Instant) -> bool {
        self.full_at <= now
    }
}

/// The allowances of those who have spent something lately.
#[derive(Debug, Default)]
pub struct Allowances {
    open: BTreeMap<(QuotaKind, Entity), Allowance>,
    /// How many more uses until those that are full are forgotten.
    sweep_in: usize,
}

impl Allowances {
    /// Beyond this many, newcomers share one allowance: a client can make up any number of client ids.
    const MOST: usize = 50_000;

    /// A new rate starts afresh, so that raising a quota ends the throttling at once.
    pub fn of(&mut self, now: Instant, kind: QuotaKind, entity: Entity, rate: Rate) -> &mut Allowance {
        self.sweep_in = self.sweep_in.saturating_sub(1);
        if self.sweep_in == 0 {
            self.open.retain(|_, allowance| !allowance.is_full(now));
            self.sweep_in = self.open.len().max(1024);
        }
        let mut key = (kind, entity);
        let is_shared = self.open.len() >= Self::MOST && !self.open.contains_key(&key);
        if is_shared {
            key.1 = Entity::default();
        }
        let fresh = Allowance::new(now, rate, kind.burst());
        let allowance = self.open.entry(key).or_insert(fresh);
        if is_shared {
            allowance.rate = rate;
        } else if allowance.rate != rate {
            *allowance = fresh;
        }
        allowance
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_specific_quota_applies_and_is_shared_as_far_as_it_reaches() {
        let [user, client] = [("user", Some("ann")), ("client-id", Some("app"))];
        let [any_user, any_client] = [("user", None), ("client-id", None)];
        let levels: [(&[_], &[_]); 8] = [
            (&[client, user], &[user, client]),
            (&[user, any_client], &[user, client]),
            (&[user], &[user]),
            (&[any_user, client], &[user, client]),
            (&[any_user, any_client], &[user, client]),
            (&[any_user], &[user]),
            (&[client], &[client]),
            (&[any_client], &[client]),
        ];
        let (mut quotas, entity) = (Quotas::default(), |parts: &[_]| Entity::of(parts.iter().copied()).unwrap());
        for (level, (set_for, shared_by)) in levels.into_iter().enumerate().rev() {
            let rate = Rate(level as f64 + 1.0);
            quotas.set(&entity(set_for), QuotaKind::FetchBytes, Some(rate));
            assert_eq!(quotas.of_client(QuotaKind::FetchBytes, "ann", "app"), Some((entity(shared_by), rate)));
        }
        assert_eq!(quotas.of_client(QuotaKind::ProduceBytes, "ann", "app"), None);
    }

    #[test]
    fn a_client_that_waits_out_its_debt_gets_the_rate_and_one_burst() {
        let (start, second) = (Instant::now(), Duration::from_secs(1));
        let (mut allowance, mut now) = (Allowance::new(start, Rate(1000.0), second), start);
        for _ in 0..44 {
            now += allowance.spend(now, 250.0);
        }
        assert_eq!(now - start, 10 * second);
        assert_eq!(allowance.spend(now + 60 * second, 3000.0), 2 * second);
        assert_eq!(allowance.spend(now + 60 * second, f64::MAX), MAX_THROTTLE);
        assert_eq!(allowance.debt(now + 10 * MAX_THROTTLE), MAX_THROTTLE);
    }
}
