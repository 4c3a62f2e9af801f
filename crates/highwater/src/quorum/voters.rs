//! `quorum add` and `quorum remove`.

use std::time::Instant;

use anyhow::{Result, anyhow, bail};
use clap::Args;
use highwater_common::NodeId;
use highwater_common::control::{AddVoter, DescribeQuorum, RemoveVoter, VoterChange};
use highwater_net::{CallError, ControllerClient};
use serde_json::json;

use super::connect;
use crate::output::{self, Output, or_dash};
use crate::target::Target;

#[derive(Args)]
pub struct Add {
    /// Its node id, and its controller listener unless the voters' controller.quorum.voters has that
    #[arg(value_name = "ID[@HOST:PORT]", value_parser = newcomer)]
    controller: AddVoter,
    #[command(flatten)]
    target: Target,
}

#[derive(Args)]
pub struct Remove {
    /// The controller's node id
    #[arg(value_name = "ID", value_parser = clap::value_parser!(i32).range(0..))]
    node: i32,
    #[command(flatten)]
    target: Target,
}

fn newcomer(text: &str) -> Result<AddVoter, &'static str> {
    const EXPECTED: &str = "expected a node id, or ID@HOST:PORT";
    let (id, address) = text.split_once('@').map_or((text, None), |(id, address)| (id, Some(address)));
    let node = id.parse().ok().filter(|id| *id >= 0).map(NodeId).ok_or(EXPECTED)?;
    Ok(AddVoter { node, address: address.map(str::parse).transpose().map_err(|_| EXPECTED)? })
}

impl Add {
    pub async fn run(self, out: Output) -> Result<()> {
        let (deadline, node) = (self.target.deadline(), self.controller.node);
        let (client, _) = connect(&self.target, deadline).await?;
        let before = client.call(&DescribeQuorum, deadline).await?;
        output::say(format!("Adding controller {node}. It votes once it has caught up."));
        let change = loop {
            match client.call(&self.controller, deadline).await.map_err(|error| failure(node, "added", error))? {
                VoterChange::CatchingUp { holds, needs } => {
                    output::say(format!("It is at offset {} of {needs}.", or_dash(holds)));
                }
                change => break change,
            }
        };
        // A request that is repeated after its first attempt committed finds nothing to do.
        let is_new = change == VoterChange::Committed || before.voters.iter().all(|voter| voter.member.id != node);
        show(out, &client, node, is_new, if is_new { "is now a voter" } else { "is a voter already" }, deadline).await
    }
}

impl Remove {
    pub async fn run(self, out: Output) -> Result<()> {
        let (deadline, node) = (self.target.deadline(), NodeId(self.node));
        let (client, _) = connect(&self.target, deadline).await?;
        let before = client.call(&DescribeQuorum, deadline).await?;
        if before.leader == node && before.voters.len() > 1 {
            output::say(format!("Controller {node} is the active one, so it has to hand over first."));
        }
        let change = client.call(&RemoveVoter { node }, deadline).await;
        let change = change.map_err(|error| failure(node, "removed", error))?;
        // The answer is also that to a repeated request whose first attempt committed.
        let voters = || before.voters.iter().map(|voter| voter.member.id);
        if change == VoterChange::Needless && voters().all(|voter| voter != node) {
            bail!("controller {node} is not a voter; the voters are {}", output::list(voters()));
        }
        show(out, &client, node, true, "is removed, and can be stopped", deadline).await
    }
}

fn failure(node: NodeId, done: &str, error: CallError) -> anyhow::Error {
    match error {
        CallError::Unavailable(why) => {
            anyhow!("controller {node} may or may not be {done}, and the command is safe to repeat: {why}")
        }
        refused => anyhow!("controller {node} was not {done}: {refused}"),
    }
}

async fn show(
    out: Output,
    client: &ControllerClient,
    node: NodeId,
    changed: bool,
    outcome: &str,
    deadline: Instant,
) -> Result<()> {
    let status = client.call(&DescribeQuorum, deadline).await;
    let status = status.map_err(|error| anyhow!("controller {node} {outcome}, but then {error}"))?;
    let voters = Vec::from_iter(status.voters.iter().map(|voter| voter.member.id));
    out.show(&json!({ "node_id": node, "changed": changed, "leader_id": status.leader, "voters": voters }), |_| {
        let spare = output::count((voters.len().saturating_sub(1) / 2) as i64, "failure");
        let voters = output::list(&voters);
        format!("Controller {node} {outcome}. The voters are {voters}, led by {}, and survive {spare}.", status.leader)
    })
}
