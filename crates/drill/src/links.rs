//! Faults on the links between nodes, made by TCP proxies that each node is told to dial in place of its peers.
//!
//! Clients and admin listeners are not proxied, so an isolated node can still be written to and asked.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::thread;
use std::time::Duration;

use highwater_common::{Address, NodeId};
use highwater_net::{Bound, accept, dial};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};

const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
/// How often a target that is down is tried.
const TARGET_POLL: Duration = Duration::from_millis(5);
const CHUNK_BYTES: usize = 64 << 10;
/// How many reads one direction of one connection holds back. Beyond it, the sender is made to wait.
const MAX_CHUNKS_IN_FLIGHT: usize = 64;

/// What is wrong with the way from one node to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The connections that the first node has dialled are closed, and new ones are refused.
    Cut,
    /// Nothing that the first node sends arrives, on any connection, and neither node is told. As with TCP's
    /// retransmissions, it all arrives once the link heals.
    BlackHole,
    /// All that the first node sends arrives this much later, or once the link heals.
    Delay(Duration),
}

type Faults = BTreeMap<(NodeId, NodeId), Fault>;

/// One node's way to one listener of another.
#[derive(Clone, Debug)]
pub struct Route {
    pub from: NodeId,
    pub to: NodeId,
    /// What `from` dials.
    pub proxy: Address,
    pub target: Address,
    /// Whether the target is a broker's listener, and not a controller's.
    pub carries_records: bool,
}

/// Dropping it closes every proxy.
#[derive(Debug)]
pub struct Links {
    /// Those on the ways to controller listeners, and those on the ways to brokers'.
    faults: [watch::Sender<Faults>; 2],
    nodes: Vec<NodeId>,
    _stop: oneshot::Sender<()>,
}

impl Links {
    /// The proxies have a thread of their own, so that a busy caller is not itself a fault.
    pub fn start(routes: Vec<Route>) -> io::Result<Self> {
        let (faults, (stop, stopped)) = ([(); 2].map(|()| watch::Sender::new(Faults::new())), oneshot::channel());
        let mut nodes: Vec<_> = routes.iter().flat_map(|route| [route.from, route.to]).collect();
        nodes.sort();
        nodes.dedup();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        for route in routes {
            runtime.spawn(Proxy { faults: faults[usize::from(route.carries_records)].subscribe(), route }.run());
        }
        thread::Builder::new().name("links".into()).spawn(move || runtime.block_on(stopped))?;
        Ok(Self { faults, nodes, _stop: stop })
    }

    pub fn one_way(&self, from: NodeId, to: NodeId, fault: Fault) {
        self.change(|faults| _ = faults.insert((from, to), fault));
    }

    pub fn both_ways(&self, one: NodeId, other: NodeId, fault: Fault) {
        self.change(|faults| faults.extend([((one, other), fault), ((other, one), fault)]));
    }

    /// Puts the fault on every link of `node`, both ways.
    pub fn isolate(&self, node: NodeId, fault: Fault) {
        self.nodes.iter().filter(|&&other| other != node).for_each(|&other| self.both_ways(node, other, fault));
    }

    /// Puts the fault on all that `node` sends to and as a broker, and leaves its heartbeats and votes alone.
    pub fn hamper_replication(&self, node: NodeId, fault: Fault) {
        self.faults[1].send_modify(|faults| faults.extend(self.nodes.iter().map(|&other| ((node, other), fault))));
    }

    pub fn heal(&self) {
        self.change(Faults::clear);
    }

    fn change(&self, change: impl Fn(&mut Faults)) {
        self.faults.iter().for_each(|faults| faults.send_modify(&change));
    }
}

#[derive(Clone)]
struct Proxy {
    route: Route,
    faults: watch::Receiver<Faults>,
}

/// What a proxied connection found out.
enum Ending {
    TargetIsDown,
    Other,
}

impl Proxy {
    /// Listens only while a dial would get through, since controllers take a refusal for a dead broker.
    async fn run(self) {
        let mut connections = JoinSet::new();
        loop {
            while !self.takes_connections().await {
                sleep(TARGET_POLL).await;
            }
            let listener = match Bound::new(&self.route.proxy).and_then(Bound::listen) {
                Ok(listener) => listener,
                Err(error) => panic!("a proxy cannot listen on its own port, {}: {error}", self.route.proxy),
            };
            loop {
                tokio::select! {
                    () = self.until(|fault| fault == Some(Fault::Cut), self.outward()) => break,
                    Some(Ok(ending)) = connections.join_next() => if matches!(ending, Ending::TargetIsDown) {
                        break;
                    },
                    (client, _) = accept(&listener) => drop(connections.spawn(self.clone().serve(client))),
                }
            }
        }
    }

    fn outward(&self) -> (NodeId, NodeId) {
        (self.route.from, self.route.to)
    }

    fn inward(&self) -> (NodeId, NodeId) {
        (self.route.to, self.route.from)
    }

    fn fault(&self, way: (NodeId, NodeId)) -> Option<Fault> {
        self.faults.borrow().get(&way).copied()
    }

    async fn until(&self, holds: impl Fn(Option<Fault>) -> bool, way: (NodeId, NodeId)) {
        if self.faults.clone().wait_for(|faults| holds(faults.get(&way).copied())).await.is_err() {
            std::future::pending().await
        }
    }

    async fn takes_connections(&self) -> bool {
        match [self.fault(self.outward()), self.fault(self.inward())] {
            [Some(Fault::Cut), _] => false,
            // Through a black hole, a dead node looks like any other.
            faults if faults.contains(&Some(Fault::BlackHole)) => true,
            _ => dial(&self.route.target, DIAL_TIMEOUT).await.is_ok(),
        }
    }

    async fn serve(self, mut client: TcpStream) -> Ending {
        let relay = async {
            for way in [self.outward(), self.inward()] {
                self.until(|fault| fault != Some(Fault::BlackHole), way).await;
            }
            let mut server = dial(&self.route.target, DIAL_TIMEOUT).await?;
            let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
            tokio::try_join!(
                self.carry(self.outward(), from_client, to_server),
                self.carry(self.inward(), from_server, to_client)
            )
        };
        tokio::select! {
            () = self.until(|fault| fault == Some(Fault::Cut), self.outward()) => Ending::Other,
            relayed = relay => match relayed {
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => Ending::TargetIsDown,
                _ => Ending::Other,
            },
        }
    }

    /// Carries one direction, and its end, which a fault holds back like any bytes.
    async fn carry(&self, way: (NodeId, NodeId), mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
        let (in_flight, mut arrivals) = mpsc::channel(MAX_CHUNKS_IN_FLIGHT);
        let read = async move {
            loop {
                let mut chunk = Vec::with_capacity(CHUNK_BYTES);
                let is_end = from.read_buf(&mut chunk).await.map_or(true, |read| read == 0);
                let delay = if let Some(Fault::Delay(delay)) = self.fault(way) { delay } else { Duration::ZERO };
                if in_flight.send((Instant::now() + delay, chunk)).await.is_err() || is_end {
                    return Ok(());
                }
            }
        };
        let write = async {
            while let Some((due, chunk)) = arrivals.recv().await {
                if due > Instant::now() {
                    _ = timeout_at(due, self.until(|fault| fault.is_none(), way)).await;
                }
                self.until(|fault| fault != Some(Fault::BlackHole), way).await;
                to.write_all(&chunk).await?;
            }
            to.shutdown().await
        };
        tokio::try_join!(read, write).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;

    const DIALLER: NodeId = NodeId(1);
    const TARGET: NodeId = NodeId(2);
    const PATIENCE: Duration = Duration::from_secs(30);
    /// Long enough for bytes that are not held back to show themselves.
    const A_WHILE: Duration = Duration::from_millis(200);

    struct Pair {
        links: Links,
        route: Route,
        _ports: [Bound; 2],
    }

    impl Pair {
        fn new() -> Self {
            let any = Address { host: "127.0.0.1".into(), port: 0 };
            let ports = [(); 2].map(|()| Bound::new(&any).unwrap());
            let [proxy, target] = ports.each_ref().map(|bound| Address { port: bound.port(), ..any.clone() });
            let route = Route { from: DIALLER, to: TARGET, proxy, target, carries_records: true };
            Self { links: Links::start(vec![route.clone()]).unwrap(), route, _ports: ports }
        }

        /// Starts a target that tells of each byte, and sends it back.
        fn start_target(&self) -> (JoinSet<()>, mpsc::UnboundedReceiver<u8>) {
            let listener = Bound::new(&self.route.target).unwrap().listen().unwrap();
            let ((seen, received), mut task) = (mpsc::unbounded_channel(), JoinSet::new());
            task.spawn(async move {
                let mut connections = JoinSet::new();
                loop {
                    let (mut stream, seen) = (accept(&listener).await.0, seen.clone());
                    connections.spawn(async move {
                        while let Ok(byte) = stream.read_u8().await {
                            let _ = (seen.send(byte), stream.write_u8(byte).await);
                        }
                    });
                }
            });
            (task, received)
        }

        async fn dial_until<T>(&self, wanted: impl Fn(io::Result<TcpStream>) -> Option<T>) -> T {
            let attempts = async {
                loop {
                    match wanted(dial(&self.route.proxy, PATIENCE).await) {
                        Some(found) => return found,
                        None => sleep(TARGET_POLL).await,
                    }
                }
            };
            timeout(PATIENCE, attempts).await.unwrap()
        }

        async fn connect(&self) -> TcpStream {
            let mut stream = self.dial_until(Result::ok).await;
            stream.write_u8(0).await.unwrap();
            assert_eq!(stream.read_u8().await.unwrap(), 0);
            stream
        }

        async fn until_refused(&self) {
            self.dial_until(|dialled| dialled.err().filter(|error| error.kind() == ErrorKind::ConnectionRefused)).await;
        }
    }

    #[tokio::test]
    async fn a_proxy_refuses_connections_while_its_target_is_down_or_its_link_is_cut() {
        let pair = Pair::new();
        pair.until_refused().await;
        let (mut target, _seen) = pair.start_target();
        let mut stream = pair.connect().await;
        pair.links.one_way(DIALLER, TARGET, Fault::Cut);
        assert!(stream.read_u8().await.is_err());
        pair.until_refused().await;

        pair.links.heal();
        let mut stream = pair.connect().await;
        target.shutdown().await;
        assert!(stream.read_u8().await.is_err());
        pair.until_refused().await;
    }

    #[tokio::test]
    async fn a_black_hole_holds_back_one_direction_until_it_heals() {
        let pair = Pair::new();
        let (_target, mut seen) = pair.start_target();
        let mut stream = pair.connect().await;
        pair.links.one_way(TARGET, DIALLER, Fault::BlackHole);
        stream.write_u8(1).await.unwrap();
        assert_eq!([seen.recv().await, seen.recv().await], [Some(0), Some(1)]);
        assert!(timeout(A_WHILE, stream.read_u8()).await.is_err());

        pair.links.isolate(TARGET, Fault::BlackHole);
        stream.write_u8(2).await.unwrap();
        assert!(timeout(A_WHILE, seen.recv()).await.is_err());
        pair.links.heal();
        assert_eq!(stream.read_u16().await.unwrap().to_be_bytes(), [1, 2]);
    }

    #[tokio::test]
    async fn a_delay_applies_to_each_direction_that_has_it() {
        let pair = Pair::new();
        let _target = pair.start_target();
        let mut stream = pair.connect().await;
        pair.links.both_ways(DIALLER, TARGET, Fault::Delay(A_WHILE));
        let sent = Instant::now();
        stream.write_u8(1).await.unwrap();
        assert_eq!(stream.read_u8().await.unwrap(), 1);
        assert!(sent.elapsed() >= 2 * A_WHILE);
    }
}
