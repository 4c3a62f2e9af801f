//! Founds a quorum: only when every listed voter is blank, and all have durably agreed on one charter.
//!
//! Each blank controller asks all the others where they stand, and takes the [`next_step`]. The one with the lowest id
//! drafts the charter, which mints the quorum id. A controller joins only a quorum whose charter it agreed to, so one
//! that lost its files never comes back as the voter that it was, even under its old directory id. The only other way
//! in is an invitation from the active controller, which [`super::membership`] sends.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use highwater_common::config::Voter;
use highwater_common::disk::Disk;
use highwater_common::sealed::Format;
use highwater_common::{Address, QuorumId};
use serde::{Deserialize, Serialize};

use super::messages::{Message, Report};
use super::peers::Line;
use super::types::{Content, Entry, Members, Position, VoterId};
use super::{Quorum, blocking};

pub(super) const STANDING_FORMAT: Format = Format { name: "quorum charter", kind: *b"CHTR", version: 1 };
pub(super) const STANDING_FILE: &str = "charter";
const MIN_PAUSE: Duration = Duration::from_millis(5);
const MAX_PAUSE: Duration = Duration::from_millis(200);
/// Controllers that start together wait for each other without a word.
const QUIET_PERIOD: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Charter {
    pub quorum: QuorumId,
    /// The founders. The log says who votes now.
    pub voters: BTreeMap<VoterId, Address>,
    /// The quorums that forced recoveries have replaced, oldest first.
    pub predecessors: Vec<QuorumId>,
}

impl Charter {
    pub fn founders(&self) -> Members {
        let addresses = self.voters.iter().map(|(voter, address)| (*voter, Some(address.clone()))).collect();
        Members { voters: vec![self.voters.keys().copied().collect()], addresses }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Standing {
    Blank,
    Agreed(Charter),
    /// Final.
    Founded(Charter),
    /// It follows the log, and becomes `Founded` once it holds `committed`. It may have been a voter under the same id
    /// and forgotten so. Until then it therefore does not stand, and serves no leader or candidate from before that entry.
    Invited {
        charter: Charter,
        committed: Position,
    },
}

impl Standing {
    pub fn read(disk: &dyn Disk, folder: &Path, me: VoterId) -> io::Result<Self> {
        let path = folder.join(STANDING_FILE);
        match STANDING_FORMAT.read::<(VoterId, Standing)>(disk, &path).map_err(io::Error::other)? {
            None => Ok(Self::Blank),
            Some((owner, standing)) if owner == me => Ok(standing),
            Some((owner, _)) => Err(io::Error::other(format!("{} is that of {owner}, not of {me}", path.display()))),
        }
    }

    /// That of the quorum that it is in.
    pub fn charter(&self) -> Option<&Charter> {
        if let Self::Founded(charter) | Self::Invited { charter, .. } = self { Some(charter) } else { None }
    }

    pub fn quorum(&self) -> Option<QuorumId> {
        self.charter().map(|charter| charter.quorum)
    }

    /// The entry that an invited controller has yet to reach.
    pub fn awaited(&self) -> Option<Position> {
        if let Self::Invited { committed, .. } = self { Some(*committed) } else { None }
    }
}

#[derive(Debug, PartialEq, Eq)]
enum Step {
    Become(Standing),
    /// For something that passes by itself as the controllers start.
    Wait(String),
    /// For an operator.
    Stuck(String),
}

/// `reports` has an answer, or the lack of one, for each of `listed` and in their order; ours among them.
fn next_step(own: &Report, listed: &[Voter], reports: &[Result<Report, String>], fresh: QuorumId) -> Step {
    let founded = reports.iter().flatten().filter_map(|report| Some((report.voter.node, report.standing.charter()?)));
    let agreed = if let Standing::Agreed(charter) = &own.standing { Some(charter) } else { None };
    if let Some((peer, charter)) = founded.max_by_key(|(_, charter)| Some(*charter) == agreed) {
        return if Some(charter) == agreed {
            Step::Become(Standing::Founded(charter.clone()))
        } else {
            Step::Stuck(format!(
                "this controller is blank, and controller {peer} is already in quorum {}. A blank controller has \
                 forgotten its votes, so it waits to be added as a new voter, with directory id {}: run \
                 `highwater quorum add`, after `highwater quorum remove` if its node id is a voter's",
                charter.quorum, own.voter.directory
            ))
        };
    }
    if !own.listed.contains(&own.voter.node) {
        return Step::Stuck(format!("controller.quorum.voters does not list this controller, {}", own.voter.node));
    }
    let mut present = BTreeMap::new();
    for (Voter { id, address }, report) in listed.iter().zip(reports) {
        match report {
            Err(why) => {
                return Step::Wait(format!("founding the quorum takes every voter, and {id} is missing: {why}"));
            }
            Ok(Report { voter, .. }) if voter.node != *id => {
                return Step::Stuck(format!("controller.quorum.voters has {id} at {address}, but {voter} is there"));
            }
            Ok(report) if report.listed != own.listed => {
                return Step::Stuck(format!("controller {id} has other ids in controller.quorum.voters than this one"));
            }
            Ok(report) => present.insert(report.voter, (address, &report.standing)),
        };
    }
    let (drafter, (_, drafted)) = present.first_key_value().expect("this controller is present");
    match drafted {
        Standing::Agreed(charter) if charter.voters.keys().eq(present.keys()) => {
            if agreed != Some(charter) {
                Step::Become(Standing::Agreed(charter.clone()))
            } else if present.values().all(|(_, standing)| *standing == &own.standing) {
                Step::Become(Standing::Founded(charter.clone()))
            } else {
                Step::Wait("not every voter has agreed to found the quorum yet".into())
            }
        }
        _ if *drafter == own.voter => {
            let voters = present.iter().map(|(voter, (address, _))| (*voter, (*address).clone())).collect();
            let charter = Charter { quorum: fresh, voters, predecessors: Vec::new() };
            // A sole voter has nobody to keep a promise to, and is spared two syncs.
            Step::Become(if present.len() == 1 { Standing::Founded(charter) } else { Standing::Agreed(charter) })
        }
        _ => Step::Wait(format!("controller {} has not proposed to found the quorum yet", drafter.node)),
    }
}

impl Quorum {
    pub(super) fn report(&self) -> Report {
        let (me, listed) = (&self.peers.me, self.peers.listed.iter().map(|voter| voter.id).collect());
        Report { voter: me.voter, listed, standing: self.standing.lock().clone(), feature_level: me.feature_level }
    }

    /// Returns once this controller is a member of a quorum.
    pub(super) async fn found(&self) -> io::Result<()> {
        let (me, listed) = (self.peers.me.voter, &self.peers.listed);
        let line = |voter: &Voter| Line::new(Some(voter.address.clone()), self.affiliation());
        let mut lines: Vec<_> = listed.iter().map(line).collect();
        let started = Instant::now();
        let mut pause = MIN_PAUSE;
        let mut logged = String::new();
        loop {
            let own = self.report();
            if own.standing.quorum().is_some() {
                return Ok(());
            }
            let invitation = self.invitation.lock().take();
            if let Some(invited) = invitation.filter(|_| own.standing == Standing::Blank) {
                return self.take_standing(invited).await;
            }
            let inquiries = listed.iter().zip(&mut lines).map(async |(voter, line)| {
                if voter.id == me.node { Ok(own.clone()) } else { line.ask(&Message::Inquire).await }
            });
            let reports = join_all(inquiries).await;
            let (why, worth_logging) = match next_step(&own, listed, &reports, QuorumId::random()) {
                Step::Become(standing) => {
                    self.take_standing(standing).await?;
                    pause = MIN_PAUSE;
                    continue;
                }
                Step::Wait(why) => (why, started.elapsed() > QUIET_PERIOD),
                Step::Stuck(why) => (why, true),
            };
            if worth_logging && why != logged {
                tracing::warn!("waiting: {why}");
                logged.clone_from(&why);
            }
            *self.waiting.lock() = Some(why);
            // Once all are there, the rest takes a few round trips.
            let all_there = reports.iter().all(Result::is_ok) && !worth_logging;
            pause = if all_there { MIN_PAUSE } else { MAX_PAUSE.min(pause + MIN_PAUSE) };
            tokio::time::sleep(pause).await;
        }
    }

    async fn take_standing(&self, standing: Standing) -> io::Result<()> {
        if let Standing::Founded(charter) = &standing {
            // Every founder writes the same first entry, before its charter: a founded log is never empty.
            let content = Content::Members(charter.founders());
            self.log.begin(Entry { position: Position { term: 0, index: 0 }, content }).await?;
        }
        self.store_standing(standing.clone()).await?;
        match standing {
            Standing::Founded(charter) => tracing::info!("founded quorum {}", charter.quorum),
            Standing::Invited { charter, .. } => tracing::info!("joining quorum {}", charter.quorum),
            Standing::Blank | Standing::Agreed(_) => {}
        }
        Ok(())
    }

    /// Makes an invited controller a member like any other, once it durably holds what it was invited to.
    pub(super) async fn settle_in(&self) -> io::Result<()> {
        let Standing::Invited { charter, committed } = self.standing.lock().clone() else { return Ok(()) };
        if self.applied().0 >= committed.index && self.log.last() >= Some(committed) {
            self.log.sync().await?;
            self.store_standing(Standing::Founded(charter)).await?;
        }
        Ok(())
    }

    async fn store_standing(&self, standing: Standing) -> io::Result<()> {
        let (disk, path) = (self.disk.clone(), self.folder.join(STANDING_FILE));
        let stored = (self.peers.me.voter, standing.clone());
        blocking(move || {
            let written = STANDING_FORMAT.write(&*disk, &path, &stored);
            written.map_err(|error| io::Error::other(format!("cannot write {}: {error}", path.display())))
        })
        .await?;
        *self.standing.lock() = standing;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use highwater_common::NodeId;

    use super::*;
    use crate::quorum::tests::voter;

    fn listed() -> Vec<Voter> {
        (1..=3).map(|id| Voter { id: NodeId(id), address: format!("host{id}:9093").parse().unwrap() }).collect()
    }

    fn charter() -> Charter {
        let voters = listed().into_iter().map(|listed| (voter(listed.id.0), listed.address)).collect();
        Charter { quorum: QuorumId::random(), voters, predecessors: Vec::new() }
    }

    fn reports(standings: [&Standing; 3]) -> Vec<Result<Report, String>> {
        let listed: BTreeSet<_> = listed().iter().map(|voter| voter.id).collect();
        let report = |(id, standing): (i32, &Standing)| {
            Ok(Report { voter: voter(id), listed: listed.clone(), standing: standing.clone(), feature_level: 1 })
        };
        (1..).zip(standings).map(report).collect()
    }

    fn step_of(id: usize, reports: &[Result<Report, String>]) -> Step {
        next_step(reports[id - 1].as_ref().unwrap(), &listed(), reports, QuorumId::random())
    }

    #[test]
    fn nobody_founds_until_all_have_agreed_to_the_same_charter() {
        let ours = charter();
        let (agreed, other) = (Standing::Agreed(ours.clone()), Standing::Agreed(charter()));
        for laggard in [&Standing::Blank, &other] {
            let reports = reports([&agreed, &agreed, laggard]);
            assert!(matches!(step_of(1, &reports), Step::Wait(_)));
            assert_eq!(step_of(3, &reports), Step::Become(agreed.clone()));
        }
        assert_eq!(step_of(2, &reports([&agreed; 3])), Step::Become(Standing::Founded(ours)));
    }

    #[test]
    fn a_founder_that_crashed_after_agreeing_joins_on_the_word_of_one_peer() {
        let charter = charter();
        let (agreed, founded) = (Standing::Agreed(charter.clone()), Standing::Founded(charter));
        let mut reports = reports([&founded, &founded, &agreed]);
        reports[0] = Err("down".into());
        assert_eq!(step_of(3, &reports), Step::Become(founded));
    }

    #[test]
    fn a_blank_majority_does_not_found_a_second_quorum() {
        let reports = reports([&Standing::Blank, &Standing::Blank, &Standing::Founded(charter())]);
        assert!(matches!(step_of(1, &reports), Step::Stuck(_)));
    }

    #[test]
    fn a_disk_replaced_before_founding_gets_a_new_charter() {
        let agreed = Standing::Agreed(charter());
        let mut reports = reports([&agreed, &agreed, &Standing::Blank]);
        let replaced = VoterId { node: NodeId(3), directory: highwater_common::DirectoryId::random() };
        reports[2].as_mut().unwrap().voter = replaced;
        assert!(matches!(step_of(3, &reports), Step::Wait(_)));
        assert!(
            matches!(step_of(1, &reports), Step::Become(Standing::Agreed(new)) if new.voters.contains_key(&replaced))
        );
    }

    #[test]
    fn voters_that_list_different_sets_found_nothing() {
        let mut reports = reports([&Standing::Blank; 3]);
        reports[1].as_mut().unwrap().listed.insert(NodeId(4));
        assert!(matches!(step_of(1, &reports), Step::Stuck(why) if why.contains("controller 2")));
    }
}
