//! Dials a broker that may have died. A refusal is reported; anything else is left to its session.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::time::Duration;

use highwater_common::NodeId;
use highwater_common::metadata::Broker;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::desk::Event;

/// A dying process may close its connection to the controller a moment before its listener.
const PAUSES_MS: [u64; 6] = [0, 10, 30, 60, 150, 250];
const DIAL_TIMEOUT: Duration = Duration::from_millis(500);

pub struct Probes {
    runtime: Handle,
    events: mpsc::Sender<Event>,
    /// At most one for each broker.
    running: BTreeMap<NodeId, AbortOnDropHandle<()>>,
}

impl Probes {
    pub fn new(runtime: Handle, events: mpsc::Sender<Event>) -> Self {
        Self { runtime, events, running: BTreeMap::new() }
    }

    pub fn start(&mut self, broker: &Broker) {
        let Some(address) = broker.registration.inter_broker_address().cloned() else { return };
        let (id, epoch, events) = (broker.registration.id, broker.epoch, self.events.clone());
        let probe = self.runtime.spawn(async move {
            for pause in PAUSES_MS {
                tokio::time::sleep(Duration::from_millis(pause)).await;
                let failure = highwater_net::dial(&address, DIAL_TIMEOUT).await.err();
                if failure.is_some_and(|error| error.kind() == ErrorKind::ConnectionRefused) {
                    let _ = events.send(Event::Refused(id, epoch)).await;
                    return;
                }
            }
        });
        self.running.insert(id, AbortOnDropHandle::new(probe));
    }
}
