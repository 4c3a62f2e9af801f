//! Finds the active controller, and repeats a call until it is answered or its deadline passes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_common::config::Voter;
use highwater_common::control::{Reason, Refusal};
use highwater_common::{Address, ClusterId, NodeId, QuorumId};
use parking_lot::Mutex;
use tokio::time;

use crate::LinkError;
use crate::connection::{self, Connection};
use crate::protocol::{Affiliation, Call, Declined, MAX_REQUEST_BYTES};

/// The pause between attempts is this fraction of the time spent so far, so waiting adds little to an outage.
const PAUSE_DIVISOR: u32 = 8;
const MIN_PAUSE: Duration = Duration::from_millis(1);
const MAX_PAUSE: Duration = Duration::from_millis(50);
/// The rotation passes over a silent controller for this long, or a call would be waiting on it again just as its
/// successor is elected. A hint still leads there.
const SILENCE_REMEMBERED: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    #[error(transparent)]
    Refused(Refusal),
    /// The outcome is unknown.
    #[error("{0}")]
    Unavailable(String),
    /// Most of the controllers are of another cluster or another quorum, and no other answers. Repeating will not help.
    #[error("{0}")]
    Foreign(String),
}

/// A handle. Its clones share one connection, dialled when a call needs it, on the runtime of that call.
#[derive(Clone, Debug)]
pub struct ControllerClient {
    route: Arc<Mutex<Route>>,
    connection: Arc<Mutex<Option<(Voter, Connection)>>>,
}

/// Whom to ask, and as who. All lanes share it.
#[derive(Debug)]
struct Route {
    /// `controller.quorum.voters`.
    configured: Vec<Voter>,
    /// The voters, as the active controller last named them. Empty until it has.
    learnt: Vec<Voter>,
    /// Whom the rotation asks: both of those. A forced recovery may start from a controller that was no voter.
    voters: Vec<Voter>,
    affiliation: Affiliation,
    target: Voter,
    /// Whether `target` answered as the active controller, and has not failed since.
    confirmed: bool,
    /// Where the rotation stands. Hints leave it alone, so a wrong hint cannot keep a voter from its turn.
    turn: usize,
    /// When each voter was last found silent.
    silent: BTreeMap<Address, Instant>,
}

impl Route {
    /// Moves on from `voter`, unless another call already has.
    fn leave(&mut self, voter: &Voter, hint: Option<(NodeId, Address)>) {
        if self.target != *voter {
            return;
        }
        self.confirmed = false;
        self.target = match hint {
            // The configured address wins: it is the one known to work from here.
            Some((id, address)) => self.voters.iter().find(|v| v.id == id).cloned().unwrap_or(Voter { id, address }),
            None => {
                let count = self.voters.len();
                let is_worth_asking = |turn: &usize| {
                    let next = &self.voters[*turn];
                    next != voter
                        && self.silent.get(&next.address).is_none_or(|since| since.elapsed() > SILENCE_REMEMBERED)
                };
                let mut turns = (1..=count).map(|step| (self.turn + step) % count);
                self.turn = turns.find(is_worth_asking).unwrap_or((self.turn + 1) % count);
                self.voters[self.turn].clone()
            }
        };
    }

    fn failed(&mut self, voter: &Voter, error: &LinkError) {
        if *error == LinkError::Silent && self.voters.contains(voter) {
            self.silent.insert(voter.address.clone(), Instant::now());
        }
        self.leave(voter, None);
    }
}

impl ControllerClient {
    pub fn new(voters: Vec<Voter>, cluster: ClusterId, pinned: Option<QuorumId>) -> Self {
        let target = voters.first().expect("the configuration lists a voter").clone();
        let affiliation = Affiliation { cluster, quorum: pinned };
        let route = Route {
            configured: voters.clone(),
            learnt: Vec::new(),
            voters,
            affiliation,
            target,
            confirmed: false,
            turn: 0,
            silent: BTreeMap::new(),
        };
        Self { route: Arc::new(Mutex::new(route)), connection: Arc::default() }
    }

    /// From now on, no clone or lane is served by any other quorum.
    pub fn pin(&self, quorum: QuorumId) {
        self.route.lock().affiliation.quorum = Some(quorum);
    }

    /// The voters as last heard of, each at its configured address if it has one.
    pub fn voters(&self) -> Vec<Voter> {
        let Route { configured, learnt, .. } = &*self.route.lock();
        let known = if learnt.is_empty() { configured } else { learnt };
        known.iter().map(|voter| configured.iter().find(|it| it.id == voter.id).unwrap_or(voter).clone()).collect()
    }

    pub(crate) fn learn(&self, voters: Vec<(NodeId, Address)>) {
        let learnt: Vec<_> = voters.into_iter().map(|(id, address)| Voter { id, address }).collect();
        let route = &mut *self.route.lock();
        if learnt != route.learnt {
            let is_new = |voter: &&Voter| route.configured.iter().all(|it| it.address != voter.address);
            route.voters = route.configured.iter().chain(learnt.iter().filter(is_new)).cloned().collect();
            route.silent.clear();
            route.learnt = learnt;
        }
    }

    /// A client with a connection of its own, so that its calls never queue behind this one's.
    pub fn lane(&self) -> Self {
        Self { route: self.route.clone(), connection: Arc::default() }
    }

    /// The controller that last answered, unless it has failed since.
    pub fn active_controller(&self) -> Option<NodeId> {
        let route = self.route.lock();
        route.confirmed.then_some(route.target.id)
    }

    /// Asks the active controller. Safe to cancel, which leaves the outcome unknown.
    pub async fn call<C: Call>(&self, request: &C, deadline: Instant) -> Result<C::Reply, CallError> {
        let mut troubles = BTreeMap::new();
        if let Ok(outcome) = time::timeout_at(deadline.into(), self.repeat(request, &mut troubles)).await {
            return outcome;
        }
        Err(CallError::Unavailable(format!("no active controller answered in time ({})", list(&troubles))))
    }

    /// Keeps in `troubles` the last thing that went wrong with each controller.
    async fn repeat<C: Call>(
        &self,
        request: &C,
        troubles: &mut BTreeMap<NodeId, String>,
    ) -> Result<C::Reply, CallError> {
        let request = connection::encode(request.clone());
        if request.len() > MAX_REQUEST_BYTES {
            let size = request.len();
            let message = format!("the request takes {size} bytes, and the controller's limit is {MAX_REQUEST_BYTES}");
            return Err(CallError::Refused(Refusal::new(Reason::InvalidRequest, message)));
        }
        let started = Instant::now();
        let (mut foreign, mut has_met_own) = (BTreeSet::new(), false);
        let mut followed_hint = false;
        loop {
            let (voter, ours, connection) = self.connect();
            let describe = |trouble: &str| format!("controller {} at {}: {trouble}", voter.id, voter.address);
            troubles.entry(voter.id).or_insert_with(|| describe("no answer yet"));
            let (trouble, hint) = match connection.call_encoded::<C>(request.clone()).await {
                Ok(Ok(reply)) => return self.confirm(voter, Ok(reply)),
                // Any controller may say this, active or not.
                Ok(Err(Declined::Refused(refusal))) if refusal.reason == Reason::ClusterAuthorizationFailed => {
                    self.route.lock().leave(&voter, None);
                    return Err(CallError::Refused(refusal));
                }
                Ok(Err(Declined::Refused(refusal))) => return self.confirm(voter, Err(CallError::Refused(refusal))),
                Ok(Err(Declined::NotActive { leader, why })) => {
                    has_met_own = true;
                    (why.escape_debug().to_string(), leader)
                }
                Ok(Err(Declined::Superseded(quorum))) => (format!("it is of the later quorum {quorum}"), None),
                Ok(Err(Declined::Foreign(theirs))) => {
                    foreign.insert(voter.id);
                    (ours.conflict(&theirs).unwrap_or_else(|| "it is of another cluster".into()), None)
                }
                Err(error) => (error.to_string(), None),
            };
            troubles.insert(voter.id, describe(&trouble));
            // A hint is followed at once, but two in a row may be going round in a circle.
            followed_hint = hint.is_some() && !followed_hint;
            let (voter_count, has_asked_all) = {
                let mut route = self.route.lock();
                route.leave(&voter, hint);
                let ids: BTreeSet<_> = route.voters.iter().map(|voter| voter.id).collect();
                (ids.len(), ids.iter().all(|id| troubles.contains_key(id)))
            };
            // Stray controllers, such as those that a forced recovery left behind, must not stop a broker whose own
            // quorum is there.
            if foreign.len() > voter_count / 2 && has_asked_all && !has_met_own {
                troubles.retain(|id, _| foreign.contains(id));
                return Err(CallError::Foreign(format!("the controllers are not this node's ({})", list(troubles))));
            }
            if !followed_hint {
                time::sleep((started.elapsed() / PAUSE_DIVISOR).clamp(MIN_PAUSE, MAX_PAUSE)).await;
            }
        }
    }

    fn confirm<T>(&self, voter: Voter, outcome: T) -> T {
        let mut route = self.route.lock();
        (route.target, route.confirmed) = (voter, true);
        outcome
    }

    fn connect(&self) -> (Voter, Affiliation, Connection) {
        let mut slot = self.connection.lock();
        let (target, ours) = {
            let route = self.route.lock();
            (route.target.clone(), route.affiliation)
        };
        slot.take_if(|(voter, connection)| *voter != target || !connection.is_usable_as(&ours));
        let (_, connection) = slot.get_or_insert_with(|| {
            let (route, voter) = (self.route.clone(), target.clone());
            let on_failure = move |error: &LinkError| route.lock().failed(&voter, error);
            (target.clone(), Connection::open_watched(target.address.clone(), ours, on_failure))
        });
        (target, ours, connection.clone())
    }
}

fn list(troubles: &BTreeMap<NodeId, String>) -> String {
    troubles.values().map(String::as_str).collect::<Vec<_>>().join("; ")
}
