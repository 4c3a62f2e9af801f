//! The dialling end of one connection to one controller: many calls at once, and a watch for silence.
//!
//! It never redials, and does not know which controller is active.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use highwater_common::{Address, codec};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{self, Instant};

use crate::frames::{self, Frames, LinkError, MAX_CALLS_IN_FLIGHT, MAX_FRAME_BYTES, OWN_ID};
use crate::protocol::{Affiliation, Answer, Call, Request};
use crate::{dial, diallers, login};

const DIAL_TIMEOUT: Duration = Duration::from_millis(600);
/// For TLS and SASL together. A frozen controller still has the kernel accept connections for it.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(1);
/// A call may take long for good reasons, so quiet only prompts a ping. The echo needs no disk and no quorum.
const PING_AFTER: Duration = Duration::from_millis(200);
/// Counted from the ping, so that a stall of this process is not held against the peer.
const ECHO_TIMEOUT: Duration = Duration::from_millis(450);

type Outgoing = (Bytes, oneshot::Sender<Bytes>);

/// A handle. The connection closes when its last handle is dropped.
#[derive(Clone, Debug)]
pub struct Connection {
    calls: mpsc::Sender<Outgoing>,
    greeting: Affiliation,
    failure: Arc<OnceLock<LinkError>>,
}

impl Connection {
    /// Starts to dial, on the runtime that calls this. Calls can be made at once.
    pub fn open(address: Address, greeting: Affiliation) -> Self {
        Self::open_watched(address, greeting, |_| ())
    }

    /// `on_failure` runs before any caller learns of the failure, and also if none is waiting.
    pub(crate) fn open_watched(
        address: Address,
        greeting: Affiliation,
        on_failure: impl FnOnce(&LinkError) + Send + 'static,
    ) -> Self {
        let (calls, queue) = mpsc::channel(MAX_CALLS_IN_FLIGHT);
        let connection = Self { calls, greeting, failure: Arc::default() };
        let failure = connection.failure.clone();
        tokio::spawn(async move {
            let mut driver = Driver { queue, unanswered: BTreeMap::new(), last_id: OWN_ID };
            if let Err(error) = driver.run(&address, &greeting).await {
                on_failure(&error);
                failure.get_or_init(|| error);
            }
        });
        connection
    }

    /// Whether it still works, and was opened with this greeting.
    pub fn is_usable_as(&self, greeting: &Affiliation) -> bool {
        self.greeting == *greeting && self.failure.get().is_none() && !self.calls.is_closed()
    }

    /// Asks once. It waits for as long as the controller shows life.
    pub async fn call<C: Call>(&self, call: C) -> Result<Answer<C::Reply>, LinkError> {
        self.call_encoded::<C>(encode(call)).await
    }

    pub(crate) async fn call_encoded<C: Call>(&self, request: Bytes) -> Result<Answer<C::Reply>, LinkError> {
        let failure = || self.failure.get().cloned().unwrap_or(LinkError::Closed);
        let (reply, answer) = oneshot::channel();
        self.calls.send((request, reply)).await.map_err(|_| failure())?;
        let body = answer.await.map_err(|_| failure())?;
        codec::decode(&body).map_err(|error| LinkError::Malformed(error.to_string()))
    }
}

pub(crate) fn encode(call: impl Into<Request>) -> Bytes {
    codec::encode(&call.into()).into()
}

async fn open(address: &Address) -> Result<Frames, LinkError> {
    let socket = match dial(address, DIAL_TIMEOUT).await {
        Err(error) if error.kind() == io::ErrorKind::TimedOut => return Err(LinkError::Silent),
        socket => socket?,
    };
    let handshake = async {
        let dialler = &diallers().controllers;
        let mut stream = if dialler.has_tls() { dialler.secure(socket, &address.host).await? } else { socket.into() };
        if let Some(login) = dialler.login() {
            login::log_in(&mut stream, login).await?;
        }
        Frames::new(stream).await
    };
    time::timeout(HANDSHAKE_TIMEOUT, handshake).await.map_err(|_| LinkError::Silent)?
}

struct Driver {
    queue: mpsc::Receiver<Outgoing>,
    /// A call stays here after its caller has given up, so that short deadlines do not hide a silent peer.
    unanswered: BTreeMap<u32, oneshot::Sender<Bytes>>,
    last_id: u32,
}

impl Driver {
    async fn run(&mut self, address: &Address, greeting: &Affiliation) -> Result<(), LinkError> {
        let mut frames = Box::pin(open(address)).await?;
        frames.push(OWN_ID, &codec::encode(greeting));
        let mut alarm = Instant::now() + PING_AFTER;
        let mut pinged = false;
        loop {
            let has_room = self.unanswered.len() < MAX_CALLS_IN_FLIGHT && !frames.is_backlogged();
            tokio::select! {
                biased;
                alive = frames.exchange(true) => {
                    if alive? {
                        (alarm, pinged) = (Instant::now() + PING_AFTER, false);
                    }
                    while let Some(frame) = frames.pop(MAX_FRAME_BYTES)? {
                        if let Some(caller) = self.unanswered.remove(&frame.id) {
                            let _ = caller.send(frame.body);
                        }
                    }
                }
                call = self.queue.recv(), if has_room || self.queue.is_closed() => match call {
                    None => return Ok(()),
                    Some((_, caller)) if caller.is_closed() => {}
                    Some((request, caller)) => {
                        if self.unanswered.is_empty() {
                            (alarm, pinged) = (Instant::now() + PING_AFTER, false);
                        }
                        self.last_id = self.last_id.checked_add(1).unwrap_or(OWN_ID + 1);
                        self.unanswered.insert(self.last_id, caller);
                        frames.push(self.last_id, &request);
                    }
                },
                () = frames::sleep_until((!self.unanswered.is_empty()).then_some(alarm)) => {
                    if pinged {
                        return Err(LinkError::Silent);
                    }
                    frames.push(OWN_ID, &[]);
                    (alarm, pinged) = (Instant::now() + ECHO_TIMEOUT, true);
                }
            }
        }
    }
}
