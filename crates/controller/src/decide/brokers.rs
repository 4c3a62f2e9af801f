//! A broker's life as the controller sees it: registration, sessions, fencing, and its blocks of producer ids.
//!
//! Safety never rests on a session: fencing a live broker costs it its leaderships, and nothing else.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use highwater_common::control::{
    AllocateProducerIds, Heartbeat, MAX_LOG_REPORTS, PRODUCER_ID_BLOCK, ProducerIdBlock, Reason, Refusal, Register,
    UnregisterBroker,
};
use highwater_common::metadata::{Broker, Cause, Image, Record};
use highwater_common::{BrokerEpoch, NodeId, ProducerId};

use super::Decider;
use super::partition::Event;

/// Ticks that are closer than this are never a stall, however short the session timeout.
const SHORTEST_STALL: Duration = Duration::from_millis(500);

/// When each broker that is thought to be alive was last heard from. It is never written to the log.
pub(super) struct Sessions {
    heard: BTreeMap<NodeId, Instant>,
    timeout: Duration,
    last_tick: Instant,
}

impl Sessions {
    pub(super) fn new(image: &Image, timeout: Duration, now: Instant) -> Self {
        let heard = image.brokers().filter(|broker| !broker.fenced).map(|broker| (broker.registration.id, now));
        Self { heard: heard.collect(), timeout, last_tick: now }
    }

    /// Ends the sessions that have run out, and names their brokers.
    fn expire(&mut self, now: Instant) -> Vec<NodeId> {
        let gap = now.saturating_duration_since(std::mem::replace(&mut self.last_tick, now));
        if gap > SHORTEST_STALL.max(self.timeout / 3) {
            // The silence is our own: the heartbeats may be waiting in a socket.
            self.heard.values_mut().for_each(|heard| *heard = now);
        }
        let expired = self.heard.extract_if(.., |_, heard| now.saturating_duration_since(*heard) >= self.timeout);
        expired.map(|(broker, _)| broker).collect()
    }
}

impl Decider {
    /// Ends the previous incarnation's leaderships and ISR places in the same entry. The broker starts out fenced.
    ///
    /// A delayed request of an earlier incarnation cannot be told from a restart. It counts as an unclean one, which
    /// only ever takes trust away, and the live broker then registers again.
    pub fn register(&mut self, now: Instant, request: &Register) -> Result<BrokerEpoch, Refusal> {
        let Register { registration, clean_stop, holdings } = request;
        let id = registration.id;
        if id.0 < 0 {
            return Err(Refusal::new(Reason::InvalidRequest, format!("node.id is {id}; expected 0 or more")));
        }
        if registration.feature_level < self.image.feature_level() {
            let (level, known) = (self.image.feature_level(), registration.feature_level);
            let message = format!("the cluster is at feature level {level}, and broker {id} knows up to {known}");
            return Err(Refusal::new(Reason::UnsupportedVersion, message));
        }
        let mut clean = false;
        if let Some(Broker { registration: previous, epoch, .. }) = self.image.broker(id) {
            if previous.incarnation == registration.incarnation {
                self.sessions.heard.insert(id, now);
                return Ok(*epoch);
            }
            // A folder is locked while it is in use, so whoever has one of the same has outlived the old process.
            let is_kept = |directory| registration.directories.contains(directory);
            if !previous.directories.iter().any(is_kept) && self.sessions.heard.contains_key(&id) {
                let message = format!(
                    "a running broker already has node.id {id}, with directory {:?}; this one has {:?}",
                    previous.directories, registration.directories
                );
                return Err(Refusal::new(Reason::DuplicateBrokerRegistration, message));
            }
            // A folder that is no longer listed has taken its replicas with it.
            clean = previous.directories.iter().all(is_kept) && *clean_stop == Some(*epoch);
        }

        let epoch = BrokerEpoch(self.image.last_broker_epoch().0 + 1);
        let is_last_awaited = self.image.awaited_brokers().eq([id]);
        self.sessions.heard.insert(id, now);
        self.emit(Record::RegisterBroker { registration: Box::new(registration.clone()), epoch, clean });
        let cause = if clean { Cause::Restarted(id) } else { Cause::RestartedUncleanly(id) };
        for partition in self.hosted_on(id) {
            self.change(partition, Event::Restarted { replica: id, clean }, cause);
        }
        for &partition in holdings {
            if self.image.partition(partition).is_some_and(|it| it.recovering && !it.replicas.contains(&id)) {
                self.change(partition, Event::FoundOn(id), Cause::FoundOn(id));
            }
        }
        self.update_default_min_isr();
        // The partitions that it has no part in have waited for it too.
        if is_last_awaited {
            self.count_ballots(now, None);
        }
        Ok(epoch)
    }

    /// Renews the session, fences or unfences the broker as it asks, and takes in what it says of its logs.
    pub fn heartbeat(&mut self, now: Instant, heartbeat: &Heartbeat) -> Result<(), Refusal> {
        let id = heartbeat.broker;
        let fenced = self.current_broker(id, heartbeat.epoch)?.fenced;
        self.sessions.heard.insert(id, now);
        // Before it is unfenced, or it could be elected for a log that it cannot read.
        for &partition in heartbeat.offline.iter().take(MAX_LOG_REPORTS) {
            if self.image.partition(partition).is_some_and(|it| it.replicas.contains(&id) && !it.offline.contains(&id))
            {
                self.change(partition, Event::FolderFailed(id), Cause::FolderFailed(id));
                self.count_ballot(now, partition);
            }
        }
        if !heartbeat.serving {
            self.fence(&[id], Cause::NotServing);
        } else if fenced {
            self.unfence(now, id);
        }
        self.take_log_reports(now, heartbeat);
        Ok(())
    }

    /// Forgets a broker. Its replicas stay assigned to it, and one that still runs registers again.
    pub fn unregister_broker(&mut self, now: Instant, request: &UnregisterBroker) -> Result<(), Refusal> {
        let id = request.broker;
        if self.image.broker(id).is_none() && !self.image.awaited_brokers().any(|awaited| awaited == id) {
            return Err(Refusal::new(Reason::BrokerIdNotRegistered, format!("broker {id} is not registered")));
        }
        self.sessions.heard.remove(&id);
        self.emit(Record::UnregisterBroker { broker: id });
        for partition in self.hosted_on(id) {
            self.change(partition, Event::Forgotten(id), Cause::NotServing(id));
        }
        self.update_default_min_isr();
        // After a forced recovery, every election may have been waiting for it.
        self.count_ballots(now, None);
        Ok(())
    }

    /// Nothing listens where this registration of the broker said it would, so there is no need to wait for silence.
    pub fn connection_refused(&mut self, broker: NodeId, epoch: BrokerEpoch) {
        if self.current_broker(broker, epoch).is_ok() {
            self.sessions.heard.remove(&broker);
            self.fence(&[broker], Cause::ConnectionRefused);
        }
    }

    pub fn allocate_producer_ids(&mut self, request: &AllocateProducerIds) -> Result<ProducerIdBlock, Refusal> {
        self.current_broker(request.broker, request.epoch)?;
        let first = self.image.next_producer_id();
        let next = ProducerId(first.0 + PRODUCER_ID_BLOCK);
        self.emit(Record::AllocateProducerIds { broker: request.broker, next });
        Ok(ProducerIdBlock(first..next))
    }

    pub(super) fn current_broker(&self, id: NodeId, epoch: BrokerEpoch) -> Result<&Broker, Refusal> {
        let stale = |message| Err(Refusal::new(Reason::StaleBrokerEpoch, message));
        match self.image.broker(id) {
            Some(broker) if broker.epoch == epoch => Ok(broker),
            Some(broker) => stale(format!("broker {id} is registered under epoch {}, not {epoch}", broker.epoch)),
            None => stale(format!("broker {id} is not registered")),
        }
    }

    pub(super) fn expire_sessions(&mut self, now: Instant) {
        let expired = self.sessions.expire(now);
        self.fence(&expired, Cause::SessionExpired);
    }

    /// Fences all of `brokers` before any election, so that none of them is elected in another's place, and those that
    /// leave an ISR together are all still eligible.
    fn fence(&mut self, brokers: &[NodeId], cause: fn(NodeId) -> Cause) {
        let brokers: Vec<_> = brokers.iter().copied().filter(|broker| self.image.is_unfenced(*broker)).collect();
        for &broker in &brokers {
            self.emit(Record::FenceBroker { broker, cause: cause(broker) });
        }
        for broker in brokers {
            for partition in self.hosted_on(broker) {
                self.change(partition, Event::Review, cause(broker));
            }
        }
    }

    fn unfence(&mut self, now: Instant, broker: NodeId) {
        self.emit(Record::UnfenceBroker { broker });
        for partition in self.hosted_on(broker) {
            self.change(partition, Event::Review, Cause::Unfenced(broker));
            self.count_ballot(now, partition);
        }
        self.provide_internal_topics();
    }
}
