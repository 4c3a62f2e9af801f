//! `cluster decommission`.

use anyhow::Result;
use clap::{Args, value_parser};
use highwater_admin::balance::{Decommissioning, PlanQuery, Started};
use highwater_common::NodeId;
use serde::Serialize;

use super::follow::{Until, follow};
use super::{Pace, text};
use crate::output::Output;
use crate::target::Target;

#[derive(Args)]
pub struct Decommission {
    /// The broker's node.id
    #[arg(value_parser = value_parser!(i32).range(0..))]
    node: i32,
    /// Show the moves, and make none
    #[arg(long, group = "instead")]
    dry_run: bool,
    /// Show how far it has come
    #[arg(long, group = "instead")]
    status: bool,
    /// Stop emptying the broker, and let it take replicas again
    #[arg(long, group = "instead")]
    cancel: bool,
    #[command(flatten)]
    pace: Pace,
}

#[derive(Serialize)]
struct Outcome<'a> {
    #[serde(flatten)]
    broker: Decommissioning,
    #[serde(flatten)]
    started: &'a Started,
}

impl Decommission {
    pub async fn run(self, target: &Target, out: Output) -> Result<()> {
        let (node, deadline) = (NodeId(self.node), target.deadline());
        let admin = target.admin(deadline).await?;
        if self.dry_run {
            let query = PlanQuery { decommission: Some(self.node), ..self.pace.limits.query() };
            return out.show(&admin.propose(&query, deadline).await?, text::proposal);
        } else if self.status {
            return out.show(&admin.decommissioning(node, deadline).await?, |it| it.message.clone());
        } else if self.cancel {
            return out.show(&admin.cancel_decommission(node, deadline).await?, |it| it.message.clone());
        }
        let started = admin.decommission(node, self.pace.asked(), deadline).await?;
        let followed = follow(&admin, target, started, &self.pace, Until::Ended).await?;
        let outcome =
            Outcome { broker: admin.decommissioning(node, target.deadline()).await?, started: &followed.started };
        out.show(&outcome, |it| format!("{}\n{}", text::started(it.started), it.broker.message))?;
        followed.verdict()
    }
}
