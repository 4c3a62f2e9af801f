//! `cluster health` and `cluster can-stop`: questions whose answer is the exit code, and which can be waited on.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use clap::{Args, value_parser};
use highwater_admin::report::{self, ClusterHealth, PartitionCounts, Plane, Remedy, Trouble, Verdict};
use highwater_admin::{AdminClient, AdminError};
use highwater_common::NodeId;

use super::witness;
use crate::output::{self, Output, count};
use crate::target::Target;

const PAUSE: Duration = Duration::from_millis(200);
/// While waiting, a node that takes longer is given up for another.
const ATTEMPT: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Health {
    /// Ask again until both planes are healthy, or --timeout has passed
    #[arg(long)]
    wait: bool,
}

#[derive(Args)]
pub struct CanStop {
    /// The id of a broker or a controller
    #[arg(env = "HIGHWATER_NODE_ID", value_parser = value_parser!(i32).range(0..))]
    node: i32,
    /// Ask again until it can stop, or --timeout has passed
    #[arg(long)]
    wait: bool,
}

/// Asks once or, with `wait`, until an answer has no `obstacle` left. Gives the last answer.
async fn ask<T>(
    target: &Target,
    wait: bool,
    question: impl AsyncFn(AdminClient, Instant) -> Result<T, AdminError>,
    obstacle: impl Fn(&T) -> Option<&String>,
) -> Result<T> {
    let attempt = async |deadline| anyhow::Ok(question(witness(target, deadline).await?, deadline).await?);
    if !wait {
        return attempt(target.deadline()).await;
    }
    let (mut last, mut told) = (Err(anyhow!("no node answered in time")), HashSet::new());
    let waiting = async {
        loop {
            last = attempt(Instant::now() + ATTEMPT).await;
            let why = match &last {
                Ok(answer) => obstacle(answer).cloned(),
                Err(error) if matches!(error.downcast_ref(), Some(AdminError::NotFound(_) | AdminError::Denied(_))) => {
                    None
                }
                Err(error) => Some(error.to_string()),
            };
            let Some(why) = why else { break };
            // Nodes are asked in turn, and each may have its own words.
            if told.insert(why.clone()) {
                output::say(format!("Waiting: {why}"));
            }
            tokio::time::sleep(PAUSE).await;
        }
    };
    tokio::time::timeout(target.timeout, waiting).await.ok();
    last
}

fn bullets(reasons: &[String]) -> String {
    reasons.iter().map(|reason| format!("\n  - {}", output::word(reason))).collect()
}

impl Health {
    pub async fn run(self, target: &Target, out: Output) -> Result<()> {
        let question = async |admin: AdminClient, deadline| admin.health(deadline).await;
        let health =
            ask(target, self.wait, question, |it| it.control_plane.reasons.first().or(it.data_plane.reasons.first()))
                .await?;
        // The exit code is the answer, also for a reader that has left.
        let shown = out.show(&health, health_text);
        ensure!(health.healthy, "the cluster is not healthy");
        shown
    }
}

fn health_text(ClusterHealth { control_plane: control, data_plane: data, problems, .. }: &ClusterHealth) -> String {
    let word = |verdict| match verdict {
        Verdict::Healthy => "healthy",
        Verdict::Degraded => "degraded",
        Verdict::Down => "down",
        Verdict::Unknown => "unknown",
    };
    let (reachable, voters) = (control.voters.iter().filter(|it| it.reachable).count(), control.voters.len());
    let quorum = match control.leader_id.zip(control.can_lose) {
        Some((id, spare)) => format!("Leader {id}; {reachable} of {voters} voters reachable; can lose {spare} more"),
        None => format!("No leader; {reachable} of {voters} voters reachable"),
    };
    let serving = data.brokers.iter().filter(|it| it.reachable && !it.fenced).count();
    let PartitionCounts { total, offline, under_replicated, under_min_isr } = data.partitions;
    let brokers = under_min_isr.zip(data.unclean_elections).map_or(String::new(), |(under_min_isr, unclean)| {
        format!(
            "\n  {serving} of {} brokers serving; {} so far\n  \
             {}: {offline} offline, {under_min_isr} under min ISR, {under_replicated} under-replicated",
            data.brokers.len(),
            count(unclean, "unclean election"),
            count(total, "partition"),
        )
    });
    format!(
        "Control plane: {}\n  {quorum}{}\nData plane: {}{brokers}{}",
        word(control.verdict),
        remedied(problems, Plane::Control),
        word(data.verdict),
        remedied(problems, Plane::Data),
    )
}

/// A plane's problems. A run of one kind has its remedy once.
fn remedied(problems: &[Trouble], plane: Plane) -> String {
    let problems = Vec::from_iter(problems.iter().filter(|it| it.plane == plane));
    let runs = problems.chunk_by(|a, b| a.remedy.advice == b.remedy.advice).map(|run| {
        let Remedy { advice, runbook, .. } = &run[0].remedy;
        let summaries = Vec::from_iter(run.iter().map(|it| it.summary.clone()));
        format!("{}\n    {advice} See {runbook}", bullets(&summaries))
    });
    runs.collect()
}

impl CanStop {
    pub async fn run(self, target: &Target, out: Output) -> Result<()> {
        let node = self.node;
        let question = async |admin: AdminClient, deadline| admin.can_stop(NodeId(node), deadline).await;
        let answer = ask(target, self.wait, question, |it| it.reasons.first().filter(|_| !it.never)).await?;
        let shown = out.show(&answer, |report::CanStop { ok, never, reasons, .. }| match (ok, never) {
            (true, _) => format!("Node {node} can stop."),
            (_, true) => {
                format!("Node {node} cannot stop without an outage, and waiting will not help:{}", bullets(reasons))
            }
            _ => format!("Node {node} cannot stop now:{}", bullets(reasons)),
        });
        ensure!(answer.ok, "node {node} cannot be spared");
        shown
    }
}
