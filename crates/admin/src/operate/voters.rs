//! Adds and removes voters. `before` is the quorum as it was just before, which tells a repeated request's effect.

use std::time::Instant;

use highwater_common::control::{AddVoter, DescribeQuorum, QuorumStatus, RemoveVoter, VoterChange};
use highwater_common::{MetadataOffset, NodeId};
use highwater_net::{CallError, ControllerClient};

use crate::AdminError;
use crate::report::VotersChanged;

/// While the controller catches up, `progress` is told the offset that it holds and the one that it needs.
pub async fn add(
    client: &ControllerClient,
    before: &QuorumStatus,
    request: &AddVoter,
    mut progress: impl FnMut(Option<MetadataOffset>, MetadataOffset),
    deadline: Instant,
) -> Result<VotersChanged, AdminError> {
    let change = loop {
        match client.call(request, deadline).await.map_err(|error| failure(request.node, "added", error))? {
            VoterChange::CatchingUp { holds, needs } => progress(holds, needs),
            change => break change,
        }
    };
    // A request that is repeated after its first attempt committed finds nothing to do.
    let is_new = change == VoterChange::Committed || !ids(before).contains(&request.node.0);
    outcome(client, request.node, is_new, "is a voter", deadline).await
}

pub async fn remove(
    client: &ControllerClient,
    before: &QuorumStatus,
    node: NodeId,
    deadline: Instant,
) -> Result<VotersChanged, AdminError> {
    let change = client.call(&RemoveVoter { node }, deadline).await.map_err(|error| failure(node, "removed", error))?;
    // The answer is also that to a repeated request whose first attempt committed.
    if change == VoterChange::Needless && !ids(before).contains(&node.0) {
        let voters = Vec::from_iter(ids(before).iter().map(i32::to_string)).join(",");
        return Err(AdminError::NotFound(format!("controller {node} is not a voter; the voters are {voters}")));
    }
    outcome(client, node, true, "is removed", deadline).await
}

fn ids(quorum: &QuorumStatus) -> Vec<i32> {
    quorum.voters.iter().map(|voter| voter.member.id.0).collect()
}

fn failure(node: NodeId, done: &str, error: CallError) -> AdminError {
    match error {
        CallError::Unavailable(why) => AdminError::Uncertain(format!(
            "controller {node} may or may not be {done}, and the command is safe to repeat: {why}"
        )),
        refused => AdminError::Conflict(format!("controller {node} was not {done}: {refused}")),
    }
}

async fn outcome(
    client: &ControllerClient,
    node: NodeId,
    changed: bool,
    state: &str,
    deadline: Instant,
) -> Result<VotersChanged, AdminError> {
    let status = client.call(&DescribeQuorum, deadline).await;
    let status =
        status.map_err(|error| AdminError::Uncertain(format!("controller {node} {state}, but then {error}")))?;
    Ok(VotersChanged { node_id: node.0, changed, leader_id: status.leader.0, voters: ids(&status) })
}
