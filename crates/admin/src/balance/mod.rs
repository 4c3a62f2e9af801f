//! The balancing routes. Load comes from the active controller and placement from this node's metadata. Plans are made
//! here, and checked and carried out by the controller.

mod client;
mod plans;
mod progress;
mod report;
mod scene;

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use highwater_balancer::{Goal, Proposal, Snapshot};
use highwater_common::NodeId;
use highwater_common::control::{AlterSettings, CancelPlan, Configured, Edit, SettingsChange};

pub use self::report::*;
pub(crate) use self::scene::LastLag;
use self::scene::{Scene, change};
use crate::report::Problem;
use crate::routes::{Answer, Body, Path, Query, Routes, routes};
use crate::survey::catch_up;
use crate::{AdminError, Inspect};

pub(crate) fn routes<I: Inspect>() -> Routes<I> {
    routes![
        balance_status::<I>,
        load_snapshot::<I>,
        propose::<I>,
        apply_plan::<I>,
        plan_progress::<I>,
        cancel_plan::<I>,
        set_automatic::<I>,
        decommission::<I>,
        decommissioning::<I>,
        recommission::<I>,
        change_factor::<I>,
    ]
}

/// Each broker's counts and loads, the heaviest partitions, automatic mode, and the running or last plan.
#[utoipa::path(get, path = "/api/v1/balance", responses(
    (status = 200, description = "How even the cluster is", body = BalanceStatus),
    (status = 503, description = "No controller is active", body = Problem),
))]
async fn balance_status<I: Inspect>(State(node): State<Arc<I>>) -> Answer<BalanceStatus> {
    let scene = Scene::of(&node).await?;
    let mut survey = scene.weigh(|snapshot| highwater_balancer::survey(&snapshot)).await?;
    survey.notes.extend(node.with_image(|image| progress::copies_that_lose(image, &scene.load))?);
    let plan = progress::latest(&scene).await?;
    Ok(Json(BalanceStatus { survey, window_ms: scene.window_ms(), automatic: scene.automatic(), plan }))
}

/// Every broker and partition with its load, as `highwater balance plan --snapshot` reads it.
#[utoipa::path(get, path = "/api/v1/balance/snapshot", responses(
    (status = 200, description = "The snapshot", body = Snapshot),
    (status = 503, description = "No controller is active, or a broker has not reported its load", body = Problem),
))]
async fn load_snapshot<I: Inspect>(State(node): State<Arc<I>>) -> Answer<Snapshot> {
    Ok(Json(Scene::measured(&node).await?.weigh(|snapshot| snapshot).await?))
}

/// Makes a plan, and changes nothing.
#[utoipa::path(get, path = "/api/v1/balance/plan", params(PlanQuery), responses(
    (status = 200, description = "The plan", body = Proposal),
    (status = 404, description = "There is no such broker or topic", body = Problem),
    (status = 409, description = "A hard rule forbids it", body = Problem),
    (status = 503, description = "No controller is active, or a broker has not reported its load", body = Problem),
))]
async fn propose<I: Inspect>(State(node): State<Arc<I>>, Query(query): Query<PlanQuery>) -> Answer<Proposal> {
    let PlanQuery { leaders_only, decommission, topic, replication_factor, bytes_per_second, growth_days } = query;
    let goal = match (leaders_only, decommission, topic, replication_factor) {
        (false, None, None, None) => Goal::Balance,
        (true, None, None, None) => Goal::BalanceLeaders,
        (false, Some(broker), None, None) => Goal::Drain(NodeId(broker)),
        (false, None, Some(topic), Some(factor)) => Goal::ReplicationFactor { topic, factor },
        _ => {
            let why = "expected at most one of leaders_only, decommission, and topic with replication_factor";
            return Err(AdminError::Invalid(why.into()).into());
        }
    };
    let pace = Pace { bytes_per_second, concurrent_moves: None, growth_days }.checked()?;
    Ok(Json(plans::propose(&Scene::measured(&node).await?, goal, pace).await?))
}

/// Has the controller carry out a new plan, or the given moves.
#[utoipa::path(post, path = "/api/v1/balance/apply", request_body = ApplyPlan, responses(
    (status = 200, description = "It has started, or there is nothing to move", body = Started),
    (status = 409, description = "Another plan runs, or the given moves are stale or break a hard rule", body = Problem),
))]
async fn apply_plan<I: Inspect>(State(node): State<Arc<I>>, Body(body): Body<ApplyPlan>) -> Answer<Started> {
    let ApplyPlan { leaders_only, partitions, bytes_per_second, concurrent_moves, growth_days } = body;
    let goal = match (leaders_only, partitions) {
        (false, None) => Goal::Balance,
        (true, None) => Goal::BalanceLeaders,
        (false, Some(moves)) => Goal::Given(moves),
        (true, Some(_)) => {
            return Err(AdminError::Invalid("expected leaders_only or partitions, not both".into()).into());
        }
    };
    Ok(Json(plans::start(&node, goal, Pace { bytes_per_second, concurrent_moves, growth_days }).await?))
}

/// How far the running or last plan has come, and the load that it predicted beside the measured one.
#[utoipa::path(get, path = "/api/v1/balance/progress", responses(
    (status = 200, description = "The plan, if there has been one", body = LatestPlan),
    (status = 503, description = "No controller is active", body = Problem),
))]
async fn plan_progress<I: Inspect>(State(node): State<Arc<I>>) -> Answer<LatestPlan> {
    Ok(Json(LatestPlan { plan: progress::latest(&Scene::of(&node).await?).await? }))
}

/// Ends the running plan. Its running moves go back, and those that are done stay.
#[utoipa::path(post, path = "/api/v1/balance/cancel", responses(
    (status = 200, description = "It has ended", body = LatestPlan),
    (status = 409, description = "No plan is running", body = Problem),
))]
async fn cancel_plan<I: Inspect>(State(node): State<Arc<I>>) -> Answer<LatestPlan> {
    catch_up(&*node).await;
    let running = node.with_image(|image| image.running_plan().map(|plan| plan.id))?;
    change(&*node, CancelPlan::Plan(running.ok_or(AdminError::Conflict("no plan is running".into()))?)).await?;
    Ok(Json(LatestPlan { plan: progress::latest(&Scene::after_a_change(&node).await?).await? }))
}

/// Sets `balance.automatic` for the whole cluster.
#[utoipa::path(put, path = "/api/v1/balance/automatic", request_body = AutomaticMode, responses(
    (status = 200, description = "It is set", body = Automatic),
))]
async fn set_automatic<I: Inspect>(State(node): State<Arc<I>>, Body(body): Body<AutomaticMode>) -> Answer<Automatic> {
    let edits = vec![("balance.automatic".into(), Edit::Set(body.mode))];
    let changes = vec![SettingsChange { of: Configured::AllBrokers, replace: false, edits }];
    let answers = change(&*node, AlterSettings { changes, validate_only: false }).await?;
    answers.value.into_iter().collect::<Result<(), _>>()?;
    Ok(Json(Scene::after_a_change(&node).await?.automatic()))
}

/// Cordons a broker and moves every replica off it. Repeating this resumes it.
#[utoipa::path(post, path = "/api/v1/balance/decommission/{node_id}", params(("node_id" = i32, Path)),
    request_body = Pace, responses(
    (status = 200, description = "It has started, or was running", body = Started),
    (status = 404, description = "There is no such broker", body = Problem),
    (status = 409, description = "Another plan runs, or a replica has nowhere to go", body = Problem),
))]
async fn decommission<I: Inspect>(
    State(node): State<Arc<I>>,
    Path(id): Path<i32>,
    Body(pace): Body<Pace>,
) -> Answer<Started> {
    Ok(Json(plans::start(&node, Goal::Drain(NodeId(id)), pace).await?))
}

/// How far a broker's decommissioning has come, and whether it is safe to stop.
#[utoipa::path(get, path = "/api/v1/balance/decommission/{node_id}", params(("node_id" = i32, Path)), responses(
    (status = 200, description = "Its state", body = Decommissioning),
    (status = 503, description = "No controller is active", body = Problem),
))]
async fn decommissioning<I: Inspect>(State(node): State<Arc<I>>, Path(id): Path<i32>) -> Answer<Decommissioning> {
    Ok(Json(progress::departure(&Scene::of(&node).await?, NodeId(id))?))
}

/// Cancels a broker's decommissioning, and lifts its cordon. Replicas that have left it do not return.
#[utoipa::path(delete, path = "/api/v1/balance/decommission/{node_id}", params(("node_id" = i32, Path)), responses(
    (status = 200, description = "Its state", body = Decommissioning),
))]
async fn recommission<I: Inspect>(State(node): State<Arc<I>>, Path(id): Path<i32>) -> Answer<Decommissioning> {
    change(&*node, CancelPlan::Decommission(NodeId(id))).await?;
    Ok(Json(progress::departure(&Scene::after_a_change(&node).await?, NodeId(id))?))
}

/// Adds replicas to, or takes them from, every partition of a topic.
#[utoipa::path(post, path = "/api/v1/balance/replication-factor", request_body = ChangeFactor, responses(
    (status = 200, description = "It has started, or the factor is so already", body = Started),
    (status = 404, description = "There is no such topic", body = Problem),
    (status = 409, description = "Another plan runs, or a replica has nowhere to go", body = Problem),
))]
async fn change_factor<I: Inspect>(State(node): State<Arc<I>>, Body(body): Body<ChangeFactor>) -> Answer<Started> {
    let ChangeFactor { topic, replication_factor: factor, bytes_per_second, concurrent_moves, growth_days } = body;
    let pace = Pace { bytes_per_second, concurrent_moves, growth_days };
    Ok(Json(plans::start(&node, Goal::ReplicationFactor { topic, factor }, pace).await?))
}
