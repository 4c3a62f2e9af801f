//! Makes a plan, and hands it to the controller.

use std::sync::Arc;

use highwater_balancer::units::time;
use highwater_balancer::{GROWTH_DAYS, Goal, Options, Proposal};
use highwater_common::Timestamp;
use highwater_common::control::StartPlan;
use highwater_common::metadata::{Image, Plan, Purpose};

use super::scene::{Scene, change};
use super::{Pace, Started, progress};
use crate::topics::no_such_topic;
use crate::{AdminError, Inspect};

/// A topic that is created or deleted between the planning and the start makes a plan stale.
const ATTEMPTS: usize = 3;

impl Pace {
    pub(super) fn checked(self) -> Result<Self, AdminError> {
        Err(AdminError::Invalid(match self {
            Self { bytes_per_second: Some(rate @ (..=-2 | 0)), .. } => {
                format!("bytes_per_second is {rate}; expected 1 or more, or -1 for no limit")
            }
            Self { concurrent_moves: Some(moves @ (0 | 1001..)), .. } => {
                format!("concurrent_moves is {moves}; expected 1 to 1000")
            }
            Self { growth_days: Some(days @ 366..), .. } => format!("growth_days is {days}; expected 0 to 365"),
            _ => return Ok(self),
        }))
    }
}

fn purpose(image: &Image, goal: &Goal) -> Result<Purpose, AdminError> {
    match goal {
        Goal::Balance | Goal::BalanceLeaders | Goal::Given(_) => Ok(Purpose::Balance),
        Goal::Drain(id) if image.broker(*id).is_some() || image.replica_count_on(*id) > 0 => {
            Ok(Purpose::Decommission(*id))
        }
        Goal::Drain(id) => Err(AdminError::NotFound(format!("there is no broker {id}"))),
        Goal::ReplicationFactor { factor: 0, .. } => {
            Err(AdminError::Invalid("replication_factor is 0; expected 1 or more".into()))
        }
        Goal::ReplicationFactor { topic, .. } => match image.topic_named(topic) {
            Some(topic) => Ok(Purpose::ReplicationFactor(topic.id)),
            None => Err(no_such_topic(topic)),
        },
    }
}

pub(super) async fn propose(scene: &Scene<impl Inspect>, goal: Goal, pace: Pace) -> Result<Proposal, AdminError> {
    scene.node.with_image(|image| purpose(image, &goal))??;
    let options = Options {
        bytes_per_second: pace.bytes_per_second.map_or(scene.load.bytes_per_second, |rate| u64::try_from(rate).ok()),
        growth_days: pace.growth_days.unwrap_or(GROWTH_DAYS),
    };
    let proposal = scene.weigh(move |snapshot| highwater_balancer::plan(&snapshot, &goal, options)).await?;
    let mut proposal = proposal.map_err(|why| AdminError::Conflict(why.to_string()))?;
    let young = scene.load.reports.iter().filter(|(_, _, load)| load.measured_ms < load.window_ms);
    proposal.notes.extend(young.min_by_key(|(_, _, load)| load.measured_ms).map(|(id, _, load)| {
        format!(
            "Broker {id} has measured its load for only {} of {}.",
            time(load.measured_ms / 1000),
            time(load.window_ms / 1000)
        )
    }));
    Ok(proposal)
}

pub(super) async fn start<I: Inspect>(node: &Arc<I>, goal: Goal, pace: Pace) -> Result<Started, AdminError> {
    let (pace, mut attempts) = (pace.checked()?, 1..ATTEMPTS);
    loop {
        let scene = Scene::measured(node).await?;
        let (purpose, running) =
            node.with_image(|it| (purpose(it, &goal), it.running_plan().map(|plan| plan.purpose)))?;
        let (purpose, is_drain) = (purpose?, matches!(goal, Goal::Drain(_)));
        if is_drain && running == Some(purpose) {
            return Ok(Started { proposal: None, plan: progress::latest(&scene).await? });
        } else if running.is_some() {
            let why = "another plan is running: wait for it, or cancel it with `highwater balance cancel`";
            return Err(AdminError::Conflict(why.into()));
        }
        let proposal = propose(&scene, goal.clone(), pace).await?;
        // An empty broker still needs its cordon.
        if proposal.partitions.is_empty() && !is_drain {
            return Ok(Started { proposal: Some(proposal), plan: None });
        }
        let started = async {
            let health_before = scene.health().await;
            let moves = node.with_image(|image| proposal.moves(image))?;
            let plan = Plan {
                id: uuid::Uuid::new_v4(),
                purpose,
                started: Timestamp::now(),
                bytes_per_second: proposal.bytes_per_second,
                concurrent_moves: pace.concurrent_moves.unwrap_or(scene.load.concurrent_moves),
                moves: moves
                    .ok_or(AdminError::Conflict("the plan is stale: one of its topics has been deleted".into()))?,
                forecast: proposal.forecast(),
                health_before,
            };
            change(&**node, StartPlan { plan }).await
        };
        match started.await {
            Err(AdminError::Conflict(_)) if attempts.next().is_some() => {}
            Err(error) => return Err(error),
            Ok(_) => {
                let plan = progress::latest(&Scene::after_a_change(node).await?).await?;
                return Ok(Started { proposal: Some(proposal), plan });
            }
        }
    }
}
