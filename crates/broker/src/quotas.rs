//! Holds clients to their quotas. Bytes and connections are counted on each broker, and topic changes by the controller.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use highwater_common::authorize::Operation::ClusterAction;
use highwater_common::authorize::Resource;
use highwater_common::control::ChargeMutations;
use highwater_common::quota::{Allowances, Entity, QuotaKind, Rate, is_charged};
use kafka_protocol::ResponseError;
use parking_lot::Mutex;

use crate::api::fetch::ADMIN_CLIENT_ID;
use crate::api::{Call, Failure};
use crate::measure::Counter;
use crate::node::Node;

/// A connection that would have to wait longer is closed, as in Kafka.
const MAX_CONNECTION_DELAY: Duration = Duration::from_secs(1);
/// A client that has waited as it was told may come back this much early, since its timer and ours round apart.
const SLACK: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Quotas {
    allowances: Mutex<Allowances>,
    /// In the order of [`QuotaKind::ALL`].
    throttled_micros: [Counter; 4],
}

impl Quotas {
    /// How long a new connection must wait, or `None` if it is turned away.
    pub fn admit_connection(&self, node: &Node, address: IpAddr) -> Option<Duration> {
        let Some((entity, rate)) = node.image.read().access().quotas.of_address(address) else {
            return Some(Duration::ZERO);
        };
        let (now, mut allowances) = (Instant::now(), self.allowances.lock());
        let allowance = allowances.of(now, QuotaKind::Connections, entity, rate);
        let mut after = *allowance;
        let delay = Some(after.spend(now, 1.0)).filter(|delay| *delay <= MAX_CONNECTION_DELAY)?;
        *allowance = after;
        self.count(QuotaKind::Connections, delay);
        Some(delay)
    }

    /// How long clients have been held back in all, by quota.
    pub fn throttled(&self) -> [(&'static str, Duration); 4] {
        QuotaKind::ALL.map(|kind| (kind.key(), Duration::from_micros(self.throttled_micros[kind as usize].get())))
    }

    fn count(&self, kind: QuotaKind, delay: Duration) {
        self.throttled_micros[kind as usize].add(delay.as_micros() as u64);
    }
}

/// The quota of one kind that applies to a request.
pub struct Meter<'a> {
    call: &'a Call<'a>,
    kind: QuotaKind,
    entity: Entity,
    pub rate: Rate,
}

impl Meter<'_> {
    /// Gives the time that the client is to be told to wait, for which its connection is not read either.
    pub fn charge(&self, amount: usize) -> Duration {
        let (now, mut allowances) = (Instant::now(), self.call.node.quotas.allowances.lock());
        self.mute(allowances.of(now, self.kind, self.entity.clone(), self.rate).spend(now, amount as f64))
    }

    /// Whether the client, on this connection or on others, has had more than its due already.
    pub fn is_overdrawn(&self) -> bool {
        let (now, mut allowances) = (Instant::now(), self.call.node.quotas.allowances.lock());
        allowances.of(now, self.kind, self.entity.clone(), self.rate).debt(now) > SLACK
    }

    fn mute(&self, debt: Duration) -> Duration {
        if !debt.is_zero() {
            *self.call.caller.muted_until.lock() = Some(Instant::now() + debt);
            self.call.node.quotas.count(self.kind, debt);
        }
        debt
    }
}

/// What the quota of topic changes makes of a request's (KIP-599).
pub struct Admission {
    /// For each change, in order.
    pub verdicts: Vec<Result<(), Failure>>,
    pub throttle_ms: i32,
}

impl Admission {
    /// Takes out the changes that may not go ahead.
    pub fn sift<T>(&self, changes: &mut Vec<T>, mut refuse: impl FnMut(&T, Failure)) {
        let mut failures = self.verdicts.iter().map(|verdict| verdict.clone().err());
        changes.retain(|change| failures.next().flatten().map(|failure| refuse(change, failure)).is_none());
    }
}

impl Call<'_> {
    pub fn meter(&self, kind: QuotaKind) -> Option<Meter<'_>> {
        let image = self.node.image.read();
        let quotas = Some(&image.access().quotas).filter(|quotas| !quotas.all().is_empty())?;
        let client_id = self.head.client_id.as_deref().unwrap_or_default();
        // An admin listener has charged its own caller.
        let is_node = || self.node.node_config.security.policy.enforces && self.may(ClusterAction, Resource::Cluster);
        if client_id == ADMIN_CLIENT_ID && is_node() {
            return None;
        }
        // No quota names a longer id, and an allowance must not keep one.
        let client_id = &client_id[..client_id.floor_char_boundary(1025)];
        let (entity, rate) = quotas.of_client(kind, self.caller.principal.name(), client_id)?;
        Some(Meter { call: self, kind, entity, rate })
    }

    /// Each change creates or deletes so many partitions, or with `None` the default. One of none always passes. Unless
    /// `is_strict` all do, since an old client would not try again.
    pub async fn admit_changes(&self, costs: Vec<Option<u32>>, is_strict: bool, deadline: Instant) -> Admission {
        let partitions = Vec::from_iter(costs.iter().copied().filter(is_charged));
        let (mut admitted, mut debt) = (u32::MAX, Duration::ZERO);
        let mut failure =
            Failure(ResponseError::ThrottlingQuotaExceeded, "controller_mutation_rate is exceeded".into());
        if let Some(meter) = self.meter(QuotaKind::Mutations).filter(|_| !partitions.is_empty()) {
            let charge = ChargeMutations { entity: meter.entity.clone(), rate: meter.rate, partitions, is_strict };
            match self.node.controller.call(&charge, deadline).await {
                Ok(it) => (admitted, debt) = (it.admitted, meter.mute(Duration::from_millis(it.debt_ms.into()))),
                Err(error) => (admitted, failure) = (0, error.into()),
            }
        }
        let verdict = |cost| {
            admitted = admitted.checked_sub(is_charged(cost).into()).ok_or_else(|| failure.clone())?;
            Ok(())
        };
        Admission { verdicts: costs.iter().map(verdict).collect(), throttle_ms: debt.as_millis() as i32 }
    }
}
