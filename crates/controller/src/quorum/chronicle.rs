//! Tells the timeline how the quorum fares: who leads, when nobody does, and who the voters are.

use std::time::{Duration, Instant};

use highwater_common::events::{Event, Kind, Severity, Subject};
use highwater_common::{NodeId, Timestamp};

use super::Quorum;

/// An election takes less, so that an ordinary failover is one event and not three.
const LEADERLESS_AFTER: Duration = Duration::from_secs(2);
/// A follower that has been away for longer cannot tell when the leader that it finds was elected.
const WITNESS_WITHIN: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Chronicle {
    /// The last leader that had a majority, its term, and when it was last known to have it.
    reign: Option<(NodeId, u64, Instant)>,
    leaderless_since: Option<Instant>,
    is_loss_told: bool,
}

pub(super) fn event(severity: Severity, node: NodeId, what: String, cause: Option<String>) -> Event {
    Event { at: Timestamp::now(), kind: Kind::Quorum, severity, subject: Subject::Node(node), what, cause }
}

impl Quorum {
    pub(super) fn note_leadership(&self, chronicle: &mut Chronicle) {
        // The last word from a leader may be older than the vote.
        let leader = self.leader();
        match self.log.state().vote.filter(|vote| vote.elected && Some(vote.candidate.node) == leader) {
            Some(vote) => self.note_leader(chronicle, vote.candidate.node, vote.term),
            None if chronicle.reign.is_some() && self.waiting.lock().is_none() => self.note_no_leader(chronicle),
            None => {}
        }
    }

    fn note_leader(&self, chronicle: &mut Chronicle, leader: NodeId, term: u64) {
        let (me, timeline) = (self.peers.me.voter.node, &self.peers.timeline);
        let before = chronicle.reign.replace((leader, term, Instant::now()));
        if before.is_none_or(|(_, last_term, _)| last_term != term) {
            self.metrics.leader_changes.inc_by(before.is_some().into());
            if leader == me || before.is_some_and(|(.., seen)| seen.elapsed() < WITNESS_WITHIN) {
                let (severity, cause) = match before {
                    None => (Severity::Info, "it has started, and found no leader".into()),
                    Some((last, term, _)) if self.has_resigned(term) => {
                        (Severity::Info, format!("controller {last} handed the leadership over"))
                    }
                    Some((last, ..)) => (Severity::Warning, format!("controller {last} lost contact with a majority")),
                };
                let quorum = self.affiliation().quorum.map_or(0, |quorum| quorum.0.as_u64_pair().1);
                let what = format!("controller {leader} became the active controller in term {term}");
                timeline.witness(quorum.wrapping_add(term), event(severity, leader, what, Some(cause)));
            }
        }
        if let (Some(since), true) = (chronicle.leaderless_since.take(), std::mem::take(&mut chronicle.is_loss_told)) {
            let what = format!("controller {me} is in a majority again, after {} s", since.elapsed().as_secs());
            timeline.record(event(Severity::Info, me, what, Some(format!("controller {leader} leads"))));
        }
    }

    fn note_no_leader(&self, chronicle: &mut Chronicle) {
        let since = *chronicle.leaderless_since.get_or_insert_with(Instant::now);
        if since.elapsed() >= LEADERLESS_AFTER && !std::mem::replace(&mut chronicle.is_loss_told, true) {
            let (me, voters) = (self.peers.me.voter.node, self.voter_count());
            let what = format!("controller {me} is in no majority, and knows of no active controller");
            let cause =
                format!("it is not in contact with {} of the {voters} voters that can elect one", voters / 2 + 1);
            self.peers.timeline.record(event(Severity::Error, me, what, Some(cause)));
        }
    }

    pub(super) fn note_voters(&self, node: NodeId, what: String, command: &str) {
        self.peers.timeline.record(event(Severity::Info, node, what, Some(format!("`{command}` asked for it"))));
    }
}
