//! Charges topic changes to clients' quotas (KIP-599). The allowances live as long as one spell as the active controller.

use std::time::Instant;

use highwater_common::control::{ChargeMutations, Charged};
use highwater_common::quota::{Allowances, QuotaKind};

#[derive(Default)]
pub struct Mutations(Allowances);

impl Mutations {
    pub fn charge(&mut self, now: Instant, request: ChargeMutations, default_partitions: u32) -> Charged {
        let allowance = self.0.of(now, QuotaKind::Mutations, request.entity, request.rate);
        let mut admitted = 0;
        for partitions in request.partitions {
            if request.is_strict && !allowance.debt(now).is_zero() {
                break;
            }
            allowance.spend(now, partitions.unwrap_or(default_partitions).into());
            admitted += 1;
        }
        Charged { admitted, debt_ms: allowance.debt(now).as_micros().div_ceil(1000) as u32 }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use highwater_common::quota::Entity;

    use super::*;

    #[test]
    fn a_strict_client_is_turned_away_while_in_debt_and_an_old_one_only_sinks_deeper() {
        let (mut mutations, start) = (Mutations::default(), Instant::now());
        let mut charge = |seconds, is_strict, partitions: &[Option<u32>]| {
            let (entity, rate) = (Entity::of([("user", Some("ann"))]).unwrap(), 1.0.try_into().unwrap());
            let request = ChargeMutations { entity, rate, partitions: partitions.into(), is_strict };
            let charged = mutations.charge(start + Duration::from_secs(seconds), request, 3);
            (charged.admitted, charged.debt_ms)
        };
        assert_eq!(charge(0, true, &[Some(10), None, Some(1)]), (2, 2000));
        assert_eq!(charge(1, true, &[Some(1)]), (0, 1000));
        assert_eq!(charge(1, false, &[Some(1), Some(1)]), (2, 3000));
        assert_eq!(charge(4, true, &[Some(1)]), (1, 1000));
    }
}
