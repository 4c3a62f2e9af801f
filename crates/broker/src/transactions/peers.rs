//! Carries markers and verifications to other brokers.
//!
//! A broker answers a connection's requests one at a time, and these wait for replication. So each kind has a few
//! connections to each peer: a call leaves at once while one is free, and those that queue up leave together. The
//! kinds share none, since a verification may wait for a marker.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use highwater_client::Connection;
use highwater_common::{NodeId, TopicId};
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction;
use kafka_protocol::messages::write_txn_markers_request::WritableTxnMarker;
use kafka_protocol::protocol::Request;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tracing::debug;
use uuid::Uuid;

use crate::drivers::connect;
use crate::node::Node;

const MAX_CONNECTIONS: usize = 8;
const MAX_CALLS_IN_REQUEST: usize = 64;
/// Longer than the other broker holds either kind of request.
const REPLY_TIMEOUT: Duration = Duration::from_secs(8);

/// Highwater's own tagged field beside a topic's name in either request: its id. Without it, a broker that is behind in
/// the metadata would take a new topic for the deleted one of its name, and its transaction would get no marker.
pub(super) const TOPIC_ID_TAG: i32 = 10_001;

pub(super) fn tagged_topic(fields: &BTreeMap<i32, Bytes>) -> Option<TopicId> {
    Uuid::from_slice(fields.get(&TOPIC_ID_TAG)?).ok().map(TopicId)
}

/// One entry of a request that takes many, and answers them in order.
pub trait Call: Send + Sized + 'static {
    type Request: Request<Response: Send> + Send + Sync;
    type Result: Send;

    fn request(calls: Vec<Self>) -> Self::Request;
    fn results(response: <Self::Request as Request>::Response) -> Vec<Self::Result>;
}

#[derive(Default)]
pub struct Peers {
    pub(super) markers: Links<WritableTxnMarker>,
    pub(super) claims: Links<AddPartitionsToTxnTransaction>,
}

pub(super) struct Links<C: Call>(Mutex<HashMap<NodeId, Arc<Mutex<Link<C>>>>>);

impl<C: Call> Default for Links<C> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

struct Link<C: Call> {
    queue: VecDeque<(C, oneshot::Sender<C::Result>)>,
    idle: Vec<Connection>,
    /// The tasks that work on the queue, and whether one of them is yet to look at it.
    carriers: usize,
    is_one_starting: bool,
}

impl<C: Call> Links<C> {
    /// The receiver fails if the broker cannot be reached, or does not answer. The call may have had its effect.
    pub fn call(&self, node: &Arc<Node>, to: NodeId, call: C) -> oneshot::Receiver<C::Result> {
        let new = || Link { queue: VecDeque::new(), idle: Vec::new(), carriers: 0, is_one_starting: false };
        let shared = self.0.lock().entry(to).or_insert_with(|| Arc::new(Mutex::new(new()))).clone();
        let (link, (answer, result)) = (&mut *shared.lock(), oneshot::channel());
        // Callers give up in about the order in which they came, which bounds the queue to a broker that hangs.
        while link.queue.pop_front_if(|(_, answer)| answer.is_closed()).is_some() {}
        link.queue.push_back((call, answer));
        if !link.is_one_starting && link.carriers < MAX_CONNECTIONS {
            (link.carriers, link.is_one_starting) = (link.carriers + 1, true);
            tokio::spawn(carry(node.clone(), to, shared.clone()));
        }
        result
    }
}

async fn carry<C: Call>(node: Arc<Node>, to: NodeId, link: Arc<Mutex<Link<C>>>) {
    link.lock().is_one_starting = false;
    loop {
        let ((calls, answers), connection): ((Vec<_>, Vec<_>), _) = {
            let link = &mut *link.lock();
            if link.queue.is_empty() {
                return link.carriers -= 1;
            }
            (link.queue.drain(..link.queue.len().min(MAX_CALLS_IN_REQUEST)).unzip(), link.idle.pop())
        };
        match exchange(&node, to, connection.filter(Connection::is_idle), &C::request(calls)).await {
            Ok((connection, response)) => {
                link.lock().idle.push(connection);
                answers.into_iter().zip(C::results(response)).for_each(|(answer, result)| drop(answer.send(result)));
            }
            Err(why) => debug!("cannot reach broker {to} about transactions: {why}"),
        }
    }
}

async fn exchange<R: Request>(
    node: &Node,
    to: NodeId,
    connection: Option<Connection>,
    request: &R,
) -> Result<(Connection, R::Response), String> {
    let mut connection = match connection {
        Some(connection) => connection,
        None => connect(node, to).await?.0,
    };
    let response = connection.call(request, Instant::now() + REPLY_TIMEOUT).await.map_err(|error| error.to_string())?;
    Ok((connection, response))
}
