//! One spell as the active controller: it starts the [`Desk`], commits what that decides, and ends on the first doubt.
//!
//! Nothing outlives a spell. The next one rebuilds from the committed image, and counts every session afresh.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use highwater_common::config::{ControllerConfig, LiveConfig};
use highwater_common::control::QuorumMember;
use highwater_common::metadata::Image;
use highwater_common::users::Users;
use highwater_common::{BrokerEpoch, MetadataOffset, NodeId, Timestamp};
use highwater_net::protocol::{FetchMetadata, Response};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{self, MissedTickBehavior};

use super::desk::{Desk, Event, Job, Proposal};
use super::loads::Loads;
use super::mutations::Mutations;
use super::probe::Probes;
use crate::decide::{Decider, Settings};
use crate::quorum::{Deposed, Quorum};

const TICK: Duration = Duration::from_millis(100);
const MAX_QUEUED_EVENTS: usize = 4096;
const MAX_OBSERVERS: usize = 10_000;
/// As in Kafka, a broker that has not fetched for this long is no longer listed.
const OBSERVER_LIFETIME_MS: i64 = 5 * 60 * 1000;

pub struct Active {
    events: mpsc::Sender<Event>,
    observers: Mutex<BTreeMap<NodeId, QuorumMember>>,
    pub loads: Arc<Loads>,
    pub mutations: Mutex<Mutations>,
}

impl Active {
    /// The future is the spell. It gives an error only for a fault.
    pub fn begin(
        quorum: &Arc<Quorum>,
        config: &ControllerConfig,
        live: &LiveConfig,
        first_users: Users,
        term: u64,
    ) -> io::Result<(Self, impl Future<Output = io::Result<Deposed>>)> {
        let (events, inbox) = mpsc::channel(MAX_QUEUED_EVENTS);
        let (outbox, proposals) = mpsc::channel(1);
        let (settings, started) = (Settings::new(config, quorum.voter_count()), live.clone());
        let (source, probes) = (quorum.clone(), Probes::new(Handle::current(), events.clone()));
        thread::Builder::new().name("decider".into()).spawn(move || {
            let decider = Decider::new(source.with_image(Image::clone), settings, rand::random(), Instant::now());
            drop(source);
            let mut decider = decider.with_live(started);
            decider.add_first_users(&first_users);
            Desk::new(decider, term, outbox, probes).run(inbox);
        })?;

        let loads = Arc::new(Loads::new(live.clone()));
        let active = Self {
            events: events.clone(),
            observers: Mutex::default(),
            loads: loads.clone(),
            mutations: Mutex::default(),
        };
        let mut spell = Spell { events, proposals };
        Ok((active, async move {
            let Spell { events, proposals } = &mut spell;
            let events = &*events;
            let commit = async {
                while let Some(proposal) = proposals.recv().await {
                    let outcome = match proposal {
                        Proposal::Commit(decision) => quorum.propose(decision).await,
                        Proposal::Confirm => quorum.confirm(term).await,
                    };
                    match outcome {
                        Ok(offset) => drop(events.send(Event::Committed(offset)).await),
                        Err(deposed) => return Ok(deposed),
                    }
                }
                Err(io::Error::other("the thread that decides has ended"))
            };
            // Ticks come from the thread that reads heartbeats, so that the decider notices when that one stalls.
            let tick = async {
                let mut ticks = time::interval(TICK);
                ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
                loop {
                    ticks.tick().await;
                    let _ = events.send(Event::Tick).await;
                }
            };
            tokio::select! {
                deposed = quorum.deposed(term) => Ok(deposed),
                ended = commit => ended,
                never = tick => never,
                never = loads.balance_automatically(quorum, events) => match never {},
            }
        }))
    }

    /// `None` if the spell ends first.
    pub async fn decide(&self, job: Job) -> Option<Response> {
        let (reply, response) = oneshot::channel();
        self.events.send(Event::Request(job, reply)).await.ok()?;
        response.await.ok()
    }

    /// The connection that carried this broker's heartbeats has ended.
    pub async fn suspect(&self, broker: NodeId, epoch: BrokerEpoch) {
        let _ = self.events.send(Event::Suspect(broker, epoch)).await;
    }

    pub fn observe(&self, fetch: FetchMetadata, committed: MetadataOffset) {
        let now = Some(Timestamp::now());
        let mut observers = self.observers.lock();
        let earlier = observers.remove(&fetch.broker).and_then(|observer| observer.last_caught_up);
        if fetch.broker.0 >= 0 && observers.len() < MAX_OBSERVERS {
            let observer = QuorumMember {
                id: fetch.broker,
                directory: Some(fetch.directory),
                offset: Some(fetch.after),
                last_contact: now,
                last_caught_up: if fetch.after >= committed { now } else { earlier },
            };
            observers.insert(fetch.broker, observer);
        }
    }

    pub fn observers(&self) -> Vec<QuorumMember> {
        let cutoff = Some(Timestamp(Timestamp::now().0 - OBSERVER_LIFETIME_MS));
        let mut observers = self.observers.lock();
        observers.retain(|_, observer| observer.last_contact > cutoff);
        observers.values().cloned().collect()
    }
}

/// The runtime's ends of the desk's two queues. Dropping them ends the desk.
struct Spell {
    events: mpsc::Sender<Event>,
    proposals: mpsc::Receiver<Proposal>,
}

impl Drop for Spell {
    fn drop(&mut self) {
        self.proposals.close();
        // Any event wakes the desk to see that, so a full queue does as well.
        let _ = self.events.try_send(Event::Tick);
    }
}
