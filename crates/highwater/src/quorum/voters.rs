//! `quorum add` and `quorum remove`.

use anyhow::Result;
use clap::Args;
use highwater_admin::operate::voters;
use highwater_admin::report::VotersChanged;
use highwater_common::NodeId;
use highwater_common::control::{AddVoter, DescribeQuorum};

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
        let progress = |holds, needs| output::say(format!("It is at offset {} of {needs}.", or_dash(holds)));
        let done = voters::add(&client, &before, &self.controller, progress, deadline).await?;
        show(out, &done, if done.changed { "is now a voter" } else { "is a voter already" })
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
        show(out, &voters::remove(&client, &before, node, deadline).await?, "is removed, and can be stopped")
    }
}

fn show(out: Output, done: &VotersChanged, outcome: &str) -> Result<()> {
    out.show(done, |VotersChanged { node_id, leader_id, voters, .. }| {
        let spare = output::count(voters.len().saturating_sub(1) / 2, "failure");
        let voters = output::list(voters);
        format!("Controller {node_id} {outcome}. The voters are {voters}, led by {leader_id}, and survive {spare}.")
    })
}
