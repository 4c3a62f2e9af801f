//! Applies a balancing plan, and looks at how work is spread over the brokers.
//!
//! Traffic is taken from the brokers' plain byte counters, so that the balancer's own averages do not judge its work.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use highwater_admin::AdminClient;
use highwater_admin::balance::{ApplyPlan, PlanState};
use highwater_admin::report::Partition;
use highwater_admin::words::list;
use highwater_common::AdminAddress;
use tokio::time::sleep;

use super::probe::{Sight, sight};
use super::stage::Stage;
use super::{PATIENCE, Trouble, soon, until};
use crate::script::{Placement, Spread};

/// How far from the mean every broker's traffic may be, and still be even.
const TOLERANCE: f64 = 0.15;
const MEASURING: Duration = Duration::from_secs(2);
const OUTBOUND_COUNTERS: [&str; 2] =
    ["highwater_broker_consumer_bytes_out_total", "kafka_server_brokertopicmetrics_replicationbytesout_total"];

/// Does what `highwater balance apply` does, to the end of the plan. Gives the plan's summary.
pub async fn apply(stage: &Stage) -> Result<String, Trouble> {
    let start = async || Ok(stage.admin()?.apply_plan(&ApplyPlan::default(), soon()).await?);
    let started = until(PATIENCE, start).await?;
    let has_ended = async || {
        let plan = stage.admin()?.plan_progress(soon()).await?.ok_or_else(|| Trouble::new("no plan is known"))?;
        let is_ours = started.plan.as_ref().is_some_and(|ours| ours.id == plan.id);
        let seen = format!("{} of {} moves are done", plan.counts.done, plan.counts.total);
        sight(is_ours && plan.state == PlanState::Finished, seen)
    };
    if started.plan.is_some() {
        until(PATIENCE, has_ended).await?;
    }
    Ok(started.proposal.map_or_else(|| "a plan was running already".into(), |proposal| proposal.summary))
}

/// Of the drill's topic. They are even if none is more than one above another.
pub async fn leader_counts(stage: &Stage, wanted: Spread) -> Sight {
    let partitions = stage.partitions().await?;
    let led_by = |id: i32| partitions.iter().filter(|it| it.leader_id == Some(id)).count();
    let counts = Vec::from_iter(stage.brokers().map(|node| led_by(node.id.0)));
    let is_even = counts.iter().all(|one| counts.iter().all(|other| *one <= other + 1));
    sight(is_even == (wanted == Spread::Even), format!("they lead {} partitions", list(&counts)))
}

pub async fn outbound(stage: &Stage, wanted: Spread) -> Sight {
    let count = || try_join_all(stage.brokers().map(|node| bytes_sent(&node.admin)));
    let before = count().await?;
    sleep(MEASURING).await;
    let rate = |((then, before), (now, after)): (&(Instant, f64), (Instant, f64))| {
        (after - before) / (now - *then).as_secs_f64()
    };
    judge(&Vec::from_iter(before.iter().zip(count().await?).map(rate)), wanted)
}

fn judge(rates: &[f64], wanted: Spread) -> Sight {
    let mean = rates.iter().sum::<f64>() / rates.len() as f64;
    if mean <= 0.0 || rates.iter().any(|rate| *rate < 0.0) {
        return Err(Trouble::new("no broker sends anything, or one has restarted"));
    }
    let is_even = rates.iter().all(|rate| (rate / mean - 1.0).abs() <= TOLERANCE);
    let ratios = list(rates.iter().map(|rate| format!("{:.2}", rate / mean)));
    sight(is_even == (wanted == Spread::Even), format!("they send {ratios} times the mean of {:.0} kB/s", mean / 1e3))
}

/// What a broker has sent to consumers and followers, and when it said so.
async fn bytes_sent(admin: &AdminAddress) -> Result<(Instant, f64), Trouble> {
    let text = AdminClient::new(vec![admin.clone()]).metrics(soon()).await?;
    let value = |name| text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse::<f64>().ok());
    let sum = OUTBOUND_COUNTERS.into_iter().map(value).sum::<Option<f64>>();
    Ok((Instant::now(), sum.ok_or_else(|| Trouble::new(format!("{}/metrics has no byte counters", admin.url())))?))
}

/// The epochs also show a leader that has left and come back.
pub async fn placement(stage: &Stage, before: &[Partition], wanted: Placement) -> Sight {
    let place = |it: &Partition| (it.leader_epoch, Vec::from_iter(it.replicas.iter().map(|replica| replica.node_id)));
    let now = stage.partitions().await?;
    let moved = before.iter().zip(&now).filter(|(before, now)| place(before) != place(now)).count();
    let automatic = stage.admin()?.balance(soon()).await.ok().map(|it| it.automatic).filter(|it| it.mode != "off");
    let remark = automatic.map(|it| format!("; of automatic balancing, {}", it.state)).unwrap_or_default();
    sight((moved > 0) == (wanted == Placement::Moved), format!("{moved} of {} partitions moved{remark}", now.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn traffic_is_even_only_if_no_broker_is_far_above_or_below_the_mean_and_there_is_some() {
        let verdicts = |rates: [f64; 3]| [Spread::Even, Spread::Skewed].map(|wanted| judge(&rates, wanted).is_ok());
        assert_eq!(verdicts([114.0, 100.0, 86.0]), [true, false]);
        assert_eq!(verdicts([116.0, 92.0, 92.0]), [false, true]);
        assert_eq!(verdicts([108.0, 108.0, 84.0]), [false, true]);
        assert_eq!(verdicts([0.0; 3]), [false, false]);
    }
}
