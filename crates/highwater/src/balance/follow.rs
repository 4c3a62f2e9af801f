//! Watches a plan that the controller carries out. Losing sight of it changes nothing.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use highwater_admin::AdminClient;
use highwater_admin::balance::{PlanProgress, PlanState, Started};
use highwater_balancer::units::time;

use super::{Pace, text};
use crate::output::{self, Output, count};
use crate::target::Target;

/// Polls slow down to this, since a long plan is usually a large cluster's.
const SLOWEST_POLL: Duration = Duration::from_secs(2);
/// A line of progress comes this often at first, and ever more rarely.
const SAY_EVERY: (Duration, Duration) = (Duration::from_secs(2), Duration::from_mins(1));

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    Ended,
    /// A whole window after the end.
    Measured,
}

pub struct Followed {
    /// With the plan as it was last seen.
    pub started: Started,
    /// Why the command fails, once it has shown that.
    pub failure: Option<String>,
}

pub async fn follow(
    admin: &AdminClient,
    target: &Target,
    started: Started,
    pace: &Pace,
    until: Until,
) -> Result<Followed> {
    let Started { proposal, plan } = started;
    let mut plan = match plan {
        Some(plan) if !pace.detach => plan,
        plan => return Ok(Followed { started: Started { proposal, plan }, failure: None }),
    };
    if let Some(proposal) = proposal.as_ref().filter(|it| !it.partitions.is_empty()) {
        output::say(text::with_notes(proposal.summary.clone(), &proposal.notes));
        output::say("The controller carries this out, also if this command ends. `highwater balance cancel` stops it.");
    }
    let (began, mut said) = (Instant::now(), (String::new(), None::<Instant>));
    let is_over = |plan: &PlanProgress| match plan.state {
        PlanState::Running => false,
        PlanState::Finished => until == Until::Ended || plan.settled,
        PlanState::Cancelled => true,
    };
    while !is_over(&plan) && began.elapsed() < pace.wait {
        let line = match plan.state {
            PlanState::Running => text::with_notes(text::headline(&plan), &text::troubles(&plan)),
            _ => format!("The moves have ended. Measuring the load for {}.", time(plan.window_ms.div_ceil(1000))),
        };
        let pause = (began.elapsed() / 10).clamp(SAY_EVERY.0, SAY_EVERY.1);
        if line != said.0 && (plan.state != PlanState::Running || said.1.is_none_or(|at| at.elapsed() >= pause)) {
            output::say(&line);
            said = (line, Some(Instant::now()));
        }
        tokio::time::sleep((began.elapsed() / 10).clamp(Duration::from_millis(100), SLOWEST_POLL)).await;
        match poll(admin, target).await?.filter(|latest| latest.id == plan.id) {
            Some(latest) => plan = latest,
            None if plan.state == PlanState::Finished => break,
            None => bail!("the plan has ended, and another has started since; see `highwater balance status`"),
        }
    }
    let failure = match plan.state {
        PlanState::Running => {
            Some("--wait has passed, and the plan goes on; `highwater balance status` shows it".into())
        }
        PlanState::Cancelled => Some("the plan was cancelled".into()),
        PlanState::Finished => {
            (plan.counts.skipped > 0).then(|| format!("the plan skipped {}", count(plan.counts.skipped, "move")))
        }
    };
    Ok(Followed { started: Started { proposal, plan: Some(plan) }, failure })
}

/// Outlasts a change of controller.
async fn poll(admin: &AdminClient, target: &Target) -> Result<Option<PlanProgress>> {
    let deadline = target.deadline();
    loop {
        match admin.plan_progress(deadline).await {
            Ok(plan) => return Ok(plan),
            Err(error) if Instant::now() >= deadline => {
                bail!("lost sight of the plan, which goes on by itself: {error}")
            }
            Err(_) => tokio::time::sleep(Duration::from_millis(200)).await,
        }
    }
}

impl Followed {
    pub fn show(self, out: Output) -> Result<()> {
        out.show(&self.started, text::started)?;
        self.verdict()
    }

    pub fn verdict(self) -> Result<()> {
        self.failure.map_or(Ok(()), |why| bail!(why))
    }
}
