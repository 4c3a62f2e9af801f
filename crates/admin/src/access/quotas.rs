//! Holds a caller to their quotas. The brokers cannot, since a route asks them with the node's own login.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use highwater_common::control::{ChargeMutations, Charged};
use highwater_common::quota::{Allowance, Entity, QuotaKind, Rate, is_charged};

use super::Caller;
use crate::Inspect;
use crate::routes::Failure;
use crate::survey::PATIENCE;

/// What a quota calls every client of the HTTP API.
const CLIENT_ID: &str = "highwater-http";

/// The bytes of records on this node. Only users who are in debt, or nearly so, have an entry.
pub(crate) type Allowances = BTreeMap<(QuotaKind, Entity), Allowance>;

fn throttled(entity: &Entity, kind: QuotaKind, wait: Duration) -> Failure {
    let seconds = wait.as_secs() + 1;
    let why = format!("{entity} is over its {}, and nothing was done; try again in {seconds} s", kind.key());
    Failure { retry_seconds: Some(seconds), ..Failure::new(StatusCode::TOO_MANY_REQUESTS, why) }
}

impl Caller {
    fn quota(&self, node: &impl Inspect, kind: QuotaKind) -> Result<Option<(Entity, Rate)>, String> {
        node.with_image(|image| image.access().quotas.of_client(kind, self.principal.name(), CLIENT_ID))
    }

    /// Comes before creating or deleting so many partitions. `None` is the default for a new topic.
    pub async fn charge_partitions(&self, node: &impl Inspect, partitions: Option<u32>) -> Result<(), Failure> {
        // A node without metadata has no broker to pass the change to either.
        let quota = self.quota(node, QuotaKind::Mutations).ok().flatten();
        let Some((entity, rate)) = quota.filter(|_| is_charged(&partitions)) else { return Ok(()) };
        let charge = ChargeMutations { entity, rate, partitions: vec![partitions], is_strict: true };
        let answer = node.controller()?.call(&charge, Instant::now() + PATIENCE).await;
        match answer.map_err(|why| format!("nothing was changed, since the quorum is down: {why}"))? {
            Charged { admitted: 0, debt_ms } => {
                Err(throttled(&charge.entity, QuotaKind::Mutations, Duration::from_millis(debt_ms.into())))
            }
            Charged { .. } => Ok(()),
        }
    }

    /// Comes before reading or writing records, and refuses while the caller is in debt.
    pub fn check_bytes(&self, node: &impl Inspect, kind: QuotaKind) -> Result<(), Failure> {
        let Some((entity, rate)) = self.quota(node, kind)? else { return Ok(()) };
        let allowance = node.memory().allowances.lock().get(&(kind, entity.clone())).copied();
        match allowance.filter(|it| it.rate == rate).map(|it| it.debt(Instant::now())) {
            Some(debt) if !debt.is_zero() => Err(throttled(&entity, kind, debt)),
            _ => Ok(()),
        }
    }

    pub fn charge_bytes(&self, node: &impl Inspect, kind: QuotaKind, bytes: usize) {
        let Ok(Some((entity, rate))) = self.quota(node, kind) else { return };
        let (now, mut allowances) = (Instant::now(), node.memory().allowances.lock());
        let key = (kind, entity);
        allowances.retain(|other, it| !it.is_full(now) && (*other != key || it.rate == rate));
        allowances.entry(key).or_insert(Allowance::new(now, rate, kind.burst())).spend(now, bytes as f64);
    }
}
