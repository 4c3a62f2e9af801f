//! What the metrics and the timeline are told of the groups that this broker coordinates.

use std::time::Instant;

use highwater_common::Timestamp;
use highwater_common::events::{Event, Kind, Severity, Subject};
use highwater_coordinator::{GroupFigures, Rebalanced};
use tokio::task::JoinSet;

use super::Message;
use crate::Broker;

/// How many groups and committed offsets one scrape reads, over all shards.
const MAX_FIGURES: usize = 200_000;
const MAX_ID_CHARS: usize = 200;

impl Broker {
    /// The groups by id, and how many there was no room for. A shard that is loading, or is late, tells of none.
    pub async fn group_figures(&self, deadline: Instant) -> (Vec<GroupFigures>, usize) {
        let doors = self.node.groups.all();
        let room = MAX_FIGURES / doors.len().max(1);
        let mut asked = JoinSet::from_iter(
            doors
                .into_iter()
                .map(|door| async move { door.ask(|answer| Message::Figures(room, answer)).await.answer().await }),
        );
        let (mut groups, mut omitted) = (Vec::new(), 0);
        while let Ok(Some(answer)) = tokio::time::timeout_at(deadline.into(), asked.join_next()).await {
            if let Ok(Ok((figures, left))) = answer {
                groups.extend(figures);
                omitted += left;
            }
        }
        groups.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        (groups, omitted)
    }
}

pub(super) fn event(at: Timestamp, Rebalanced { group, members, rebalance }: Rebalanced) -> Event {
    let (id, millis) = (String::from_iter(group.chars().take(MAX_ID_CHARS)), rebalance.duration.as_millis());
    let what = format!("group {id:?} rebalanced in {millis} ms (members: {members})");
    let (subject, cause) = (Subject::Group(group), Some(rebalance.cause));
    Event { at, kind: Kind::Rebalance, severity: Severity::Info, subject, what, cause }
}
