//! Many brokers as a controller sees them: each listens, registers, sends heartbeats and follows the metadata log, on
//! connections of its own. They hold no records and keep no image.
//!
//! `tests/bench/run controller` starts it as `simulated_brokers CONTROLLER CLUSTER_ID BROKERS`. It obeys the lines
//! `create PARTITIONS` and `kill`, and answers each with a line of JSON. It fails if a live broker is fenced.

use std::collections::{BTreeMap, BTreeSet};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{env, io, panic, process, thread};

use highwater_common::config::Voter;
use highwater_common::control::{CreateTopics, Heartbeat, Layout, NewTopic, Register};
use highwater_common::metadata::{Commit, Endpoint, FEATURE_LEVEL, Record, Registration};
use highwater_common::{ClusterId, DirectoryId, IncarnationId, MetadataOffset, NodeId, TopicId};
use highwater_net::ControllerClient;
use highwater_net::protocol::{FetchMetadata, Fetched};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

const PATIENCE: Duration = Duration::from_secs(600);
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
const PARTITIONS_IN_TOPIC: usize = 1000;
const TOPICS_IN_REQUEST: usize = 10;
const FIRST_BROKER: i32 = 1001;
const LISTENER: &str = "PLAINTEXT";

/// A broker's fencing, as the first follower to learn of it saw it.
#[derive(Clone, Copy)]
struct Fencing {
    seen_at: Instant,
    offset: MetadataOffset,
    partitions: usize,
}

#[derive(Default)]
struct News {
    unfenced: BTreeSet<NodeId>,
    fenced: BTreeMap<NodeId, Fencing>,
}

impl News {
    fn note(&mut self, commit: &Commit) {
        for record in &commit.records {
            match record {
                Record::UnfenceBroker { broker } => drop(self.unfenced.insert(*broker)),
                Record::FenceBroker { broker, .. } => {
                    let changes = commit.records.iter().filter(|it| matches!(it, Record::ChangePartition { .. }));
                    self.fenced.entry(*broker).or_insert_with(|| Fencing {
                        seen_at: Instant::now(),
                        offset: commit.offset,
                        partitions: changes.count(),
                    });
                }
                _ => {}
            }
        }
    }
}

struct Broker {
    id: NodeId,
    /// While it is open, the controller's probe is not refused.
    listener: TcpListener,
    applied: Arc<AtomicU64>,
    tasks: [JoinHandle<()>; 2],
}

struct Simulation {
    /// Heartbeats have a thread of their own, as in a real broker, so that decoding does not hold them up.
    control: Runtime,
    following: Runtime,
    controller: Voter,
    cluster: ClusterId,
    admin: ControllerClient,
    news: Arc<Mutex<News>>,
    live: Vec<Broker>,
    topics: usize,
}

fn deadline() -> Instant {
    Instant::now() + PATIENCE
}

fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let give_up = deadline();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < give_up, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

async fn send_heartbeats(client: ControllerClient, beat: Heartbeat) {
    loop {
        client.call(&beat, deadline()).await.expect("a heartbeat is taken");
        tokio::time::sleep(HEARTBEAT_INTERVAL).await;
    }
}

async fn follow(client: ControllerClient, mut fetch: FetchMetadata, applied: Arc<AtomicU64>, news: Arc<Mutex<News>>) {
    loop {
        fetch.after = match client.call(&fetch, deadline()).await.expect("the metadata log can be followed") {
            Fetched::Commits { commits, through, .. } => {
                commits.iter().for_each(|commit| news.lock().note(commit));
                through
            }
            // It is not fetched: one machine has no room for an image for each broker.
            Fetched::Snapshot { offset, .. } => offset,
        };
        applied.store(fetch.after.0, Ordering::Relaxed);
    }
}

impl Simulation {
    fn new(controller: Voter, cluster: ClusterId) -> Self {
        let runtime = || Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a runtime starts");
        let admin = ControllerClient::new(vec![controller.clone()], cluster, None);
        let (control, following) = (runtime(), runtime());
        Self { control, following, controller, cluster, admin, news: Arc::default(), live: Vec::new(), topics: 0 }
    }

    fn add_broker(&mut self, id: NodeId) {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a port is free");
        let address = listener.local_addr().expect("it is bound").to_string().parse().expect("it is an address");
        let directory = DirectoryId::random();
        let registration = Registration {
            id,
            incarnation: IncarnationId::random(),
            directories: vec![directory],
            rack: Some(format!("rack-{}", id.0 % 5)),
            endpoints: vec![Endpoint { listener: LISTENER.into(), address }],
            inter_broker_listener: LISTENER.into(),
            admin: None,
            min_isr: None,
            feature_level: FEATURE_LEVEL,
        };
        let client = ControllerClient::new(vec![self.controller.clone()], self.cluster, None);
        let register = Register { registration, clean_stop: None, holdings: Vec::new() };
        let epoch = self.control.block_on(client.call(&register, deadline())).expect("a broker registers").epoch;
        let beat = Heartbeat { broker: id, epoch, serving: true, logs: vec![], offline: vec![] };
        let fetch = FetchMetadata { broker: id, directory, after: MetadataOffset(0) };
        let (applied, lane) = (Arc::<AtomicU64>::default(), client.lane());
        let tasks = [
            self.control.spawn(send_heartbeats(client, beat)),
            self.following.spawn(follow(lane, fetch, applied.clone(), self.news.clone())),
        ];
        self.live.push(Broker { id, listener, applied, tasks });
    }

    fn await_all(&self, offset: MetadataOffset) {
        for broker in &self.live {
            wait_for("every broker knows", || (broker.applied.load(Ordering::Relaxed) >= offset.0).then_some(()));
            assert!(!self.news.lock().fenced.contains_key(&broker.id), "broker {} lives, and is fenced", broker.id);
        }
    }

    fn new_topic(&mut self, partitions: usize) -> NewTopic {
        self.topics += 1;
        NewTopic {
            id: TopicId::random(),
            name: format!("topic-{}", self.topics),
            layout: Layout::Placed { partitions: Some(partitions as i32), replication_factor: Some(3) },
            settings: BTreeMap::new(),
        }
    }

    /// Brokers catch up after each request. On one machine they would otherwise fall behind the log's start.
    fn create(&mut self, partitions: usize) -> String {
        let started = Instant::now();
        let firsts = (0..partitions).step_by(PARTITIONS_IN_TOPIC);
        let topics: Vec<_> = firsts.map(|first| self.new_topic(PARTITIONS_IN_TOPIC.min(partitions - first))).collect();
        for some in topics.chunks(TOPICS_IN_REQUEST) {
            let request = CreateTopics { topics: some.to_vec(), validate_only: false };
            let decided = self.control.block_on(self.admin.call(&request, deadline())).expect("it is answered");
            for outcome in decided.value {
                outcome.expect("a topic is created");
            }
            self.await_all(decided.visible_at);
        }
        format!(r#"{{"seconds": {}}}"#, started.elapsed().as_secs_f64())
    }

    /// Closes a broker's listener and connections, as the death of its process would.
    fn kill(&mut self) -> String {
        let Broker { id, listener, tasks, .. } = self.live.pop().expect("a broker is left");
        let killed_at = Instant::now();
        drop(listener);
        tasks.iter().for_each(JoinHandle::abort);
        let fencing = wait_for("the broker is fenced", || self.news.lock().fenced.get(&id).copied());
        self.await_all(fencing.offset);
        let (first, last) = ((fencing.seen_at - killed_at).as_secs_f64(), killed_at.elapsed().as_secs_f64());
        format!(r#"{{"first_seconds": {first}, "last_seconds": {last}, "partitions": {}}}"#, fencing.partitions)
    }
}

fn main() {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [controller, cluster, brokers] = &arguments[..] else {
        // Cargo runs every benchmark, and has no controller to offer.
        eprintln!("this benchmark needs a controller: run `tests/bench/run controller`");
        return;
    };
    // A task's failure must end the run.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |failure| {
        report(failure);
        process::exit(1);
    }));
    let controller = Voter { id: NodeId(1), address: controller.parse().expect("CONTROLLER is HOST:PORT") };
    let mut simulation = Simulation::new(controller, cluster.parse().expect("CLUSTER_ID is a cluster's id"));
    for id in (FIRST_BROKER..).take(brokers.parse().expect("BROKERS is a number")) {
        simulation.add_broker(NodeId(id));
    }
    wait_for("every broker serves", || (simulation.news.lock().unfenced.len() == simulation.live.len()).then_some(()));
    for line in io::stdin().lines() {
        let line = line.expect("orders are text");
        let answer = match line.split_once(' ') {
            Some(("create", partitions)) => simulation.create(partitions.parse().expect("PARTITIONS is a number")),
            None if line == "kill" => simulation.kill(),
            _ => panic!("no order is called {line:?}"),
        };
        println!("{answer}");
    }
}
