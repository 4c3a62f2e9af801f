//! Decides when the cluster balances itself. Planning takes time, so this runs beside the [`Decider`](super::Decider),
//! which checks its plans like anyone else's.
//!
//! Three things keep it from flapping. It acts only well outside the tolerance that a plan aims for, only on what has
//! lasted a whole window, and only for a clear gain.

use std::time::Duration;

use highwater_balancer::units::time;
use highwater_balancer::{Goal, Options, Proposal, RelativeLoad, Snapshot, TOLERANCE};
use highwater_common::Timestamp;
use highwater_common::config::{AutomaticBalance, BalanceConfig};
use highwater_common::load::BrokerLoad;
use highwater_common::metadata::Image;

const TRIGGER: f64 = 2.0 * TOLERANCE;
/// How much nearer to the mean a plan must bring the broker that is furthest off.
const MIN_GAIN: f64 = TOLERANCE / 2.0;

#[derive(Default)]
pub struct Autopilot {
    uneven_since: Option<Timestamp>,
}

/// The longest over which a broker averages its load.
pub fn window<'a>(reports: impl IntoIterator<Item = &'a BrokerLoad>) -> Duration {
    Duration::from_millis(reports.into_iter().map(|load| load.window_ms).max().unwrap_or(0))
}

/// Why this is not the time to look at the load.
pub fn pause(image: &Image, config: &BalanceConfig, reports: &[&BrokerLoad], now: Timestamp) -> Option<String> {
    // Until a window has passed, the rates still tell of the placement before the plan.
    let rest = config.cool_down.max(window(reports.iter().copied())).as_millis() as i64;
    let rest_left = image.plan().and_then(|(_, end)| end).map_or(0, |end| end.at.0 + rest - now.0);
    let partitions = || image.topics().flat_map(|topic| &topic.partitions);
    Some(if config.automatic == AutomaticBalance::Off {
        "it is off".into()
    } else if image.running_plan().is_some() {
        "a plan is running".into()
    } else if rest_left > 0 {
        format!("it rests for {} more after the last plan", time((rest_left as u64).div_ceil(1000)))
    } else if config.allowed_hours & 1 << now.0.div_euclid(3_600_000).rem_euclid(24) == 0 {
        "it waits for one of balance.allowed.hours".into()
    } else if let Some(broker) = image.brokers().find(|broker| broker.fenced) {
        format!("it is paused while broker {} is down", broker.registration.id)
    } else if image.reassigning().next().is_some() {
        "it is paused while partitions are being reassigned".into()
    } else if reports.len() < image.brokers().count() || reports.iter().any(|it| it.measured_ms < it.window_ms) {
        "it waits until every broker has measured a whole window of load".into()
    } else if partitions().any(|partition| partition.isr.len() < partition.replicas.len()) {
        "it is paused while partitions are under-replicated".into()
    } else {
        return None;
    })
}

/// For each load, how far the broker that is furthest off is from the mean.
fn deviations<'a>(loads: impl Iterator<Item = &'a RelativeLoad>) -> [f64; 3] {
    loads.fold([0.0; 3], |worst, it| {
        std::array::from_fn(|load| it.ratios()[load].map_or(0.0, |ratio| (ratio - 1.0).abs()).max(worst[load]))
    })
}

impl Autopilot {
    /// After a pause, what was seen before it no longer counts.
    pub fn forget(&mut self) {
        self.uneven_since = None;
    }

    /// The plan to start, or why there is none.
    pub fn look(
        &mut self,
        snapshot: &Snapshot,
        config: &BalanceConfig,
        window: Duration,
        now: Timestamp,
    ) -> Result<Proposal, String> {
        // Leaders change outbound load alone, which is the first.
        let (goal, loads) = match config.automatic {
            AutomaticBalance::All => (Goal::Balance, 0..3),
            _ => (Goal::BalanceLeaders, 0..1),
        };
        let before = deviations(highwater_balancer::survey(snapshot).brokers.iter().map(|it| &it.load));
        let uneven = Vec::from_iter(loads.filter(|load| before[*load] > TRIGGER));
        if uneven.is_empty() {
            self.forget();
            return Err(format!("it watches: no load that it evens out is {:.0}% from the mean", 100.0 * TRIGGER));
        }
        if now.0 - self.uneven_since.get_or_insert(now).0 < window.as_millis() as i64 {
            return Err("it sees uneven load, and waits for a window to tell whether that lasts".into());
        }
        let options = Options { bytes_per_second: config.bytes_per_second, ..Options::default() };
        let proposal = highwater_balancer::plan(snapshot, &goal, options).map_err(|why| why.to_string())?;
        let after = deviations(proposal.brokers.iter().map(|it| &it.after));
        if uneven.into_iter().all(|load| before[load] - after[load] < MIN_GAIN) {
            return Err("it sees uneven load, but no plan would help much; `highwater balance plan` says why".into());
        } else if proposal.bytes_per_second.is_some() && proposal.seconds.is_none() {
            return Err("it sees uneven load, but a copy would never catch up at the throttle".into());
        }
        self.forget();
        Ok(proposal)
    }
}
