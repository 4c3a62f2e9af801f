//! Nodes with made-up state, asked over real sockets.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_common::config::Voter;
use highwater_common::config::security::SecurityConfig;
use highwater_common::load::{BrokerLoad, PartitionLoad};
use highwater_common::metadata::{Image, Nodes, Partition, Record, Registration, Topic};
use highwater_common::{
    Address, BrokerEpoch, DirectoryId, IncarnationId, LeaderEpoch, NodeId, Offset, PartitionEpoch, PartitionId,
    Timestamp, TopicId,
};
use highwater_coordinator::{GroupFigures, GroupInsight};
use highwater_net::{Bound, ControllerClient};
use prometheus::proto::MetricFamily;

use crate::events::Events;
use crate::metrics::Measure;
use crate::report::{self, Checksum, Condition, Follower, Holdings, LocalReplica, Node, WaitingFor};
use crate::{AdminClient, AdminError, Inspect, Memory, serve};

pub(crate) struct Fake {
    pub id: i32,
    pub image: Option<Image>,
    memory: Memory,
    pub events: Events,
}

impl Fake {
    pub fn new(id: i32, image: Option<Image>) -> Self {
        Self { id, image, memory: Memory::default(), events: Events::in_memory(NodeId(id)) }
    }
}

impl Inspect for Fake {
    fn node(&self) -> Node {
        let (ready, in_sync) = (Ok(()).into(), Err("still catching up".to_owned()).into());
        Node { cluster_id: "ours".into(), node_id: self.id, ready, in_sync, ..Node::default() }
    }

    fn voters(&self) -> Vec<Voter> {
        vec![Voter { id: NodeId(9), address: "localhost:9093".parse().unwrap() }]
    }

    fn with_image<T>(&self, read: impl FnOnce(&Image) -> T) -> Result<T, String> {
        self.image.as_ref().map(read).ok_or_else(|| "no metadata yet".into())
    }

    /// Broker 1 leads partition 0, and the log of broker N ends at 100 - N.
    fn replicas(&self, _: TopicId) -> Vec<LocalReplica> {
        let followers = vec![Follower { node_id: 3, log_end_offset: Some(40) }];
        let (is_leader, log_end_offset) = (self.id == 1, 100 - i64::from(self.id));
        vec![LocalReplica { is_leader, log_end_offset, high_watermark: 50, followers, ..LocalReplica::default() }]
    }

    fn holdings(&self, _: Option<&str>) -> Result<Holdings, String> {
        Err("no broker".into())
    }

    fn checksum(&self, _: PartitionId, _: Offset, _: Offset) -> Result<Checksum, String> {
        Err("no broker".into())
    }

    fn set_aside(&self, _: Option<&str>) -> Result<Vec<String>, String> {
        Ok(Vec::new())
    }

    fn condition(&self) -> Condition {
        Condition { node: self.node(), ..Condition::default() }
    }

    /// Broker N holds 10 * N bytes of partition 0 of each topic, and its consumers take N bytes a second.
    fn load(&self) -> Result<Arc<BrokerLoad>, String> {
        let load = |topic: &Topic| PartitionLoad {
            partition: PartitionId { topic: topic.id, index: 0 },
            size_bytes: 10 * self.id as u64,
            growth_bytes_per_sec: 0,
            produce_bytes_per_sec: 0,
            consume_bytes_per_sec: self.id as u64,
            replication_in_bytes_per_sec: 0,
            replication_out_bytes_per_sec: 0,
            retention_ms: None,
            retention_bytes: None,
        };
        self.with_image(|image| {
            Arc::new(BrokerLoad { partitions: image.topics().map(load).collect(), ..Default::default() })
        })
    }

    fn readers(&self, _: PartitionId) -> Vec<(String, IpAddr, Timestamp)> {
        Vec::new()
    }

    async fn group(&self, _: &str) -> Result<Option<GroupInsight>, String> {
        Err("not the coordinator".into())
    }

    fn controller(&self) -> Result<ControllerClient, String> {
        Err("no active controller".into())
    }

    fn host_names(&self) -> Vec<String> {
        vec!["Broker-1.example.com".into()]
    }

    fn memory(&self) -> &Memory {
        &self.memory
    }
}

impl Measure for Fake {
    fn events(&self) -> &Events {
        &self.events
    }

    fn metrics(&self) -> Vec<MetricFamily> {
        Vec::new()
    }

    fn totals(&self) -> Vec<MetricFamily> {
        Vec::new()
    }

    async fn group_figures(&self, _: Instant) -> Option<(Vec<GroupFigures>, usize)> {
        None
    }

    fn max_partition_series(&self) -> usize {
        0
    }
}

pub(crate) fn soon() -> Instant {
    Instant::now() + Duration::from_secs(20)
}

pub(crate) fn bind() -> (Bound, Address) {
    let bound = Bound::new(&"127.0.0.1:0".parse().unwrap()).unwrap();
    let address = Address { host: "127.0.0.1".into(), port: bound.port() };
    (bound, address)
}

pub(crate) fn start(id: i32, image: Option<Image>) -> Address {
    let (bound, address) = bind();
    tokio::spawn(serve(bound.listen().unwrap(), Arc::new(Fake::new(id, image)), &SecurityConfig::default()).unwrap());
    address
}

/// Brokers 1 to 3 at these admin addresses, and `orders`: one partition that is led, and two that are not.
pub(crate) fn image(admins: [Address; 3]) -> Image {
    let mut image = Image::default();
    for (id, admin) in (1..).zip(admins) {
        let registration = Box::new(Registration {
            id: NodeId(id),
            incarnation: IncarnationId::random(),
            directories: vec![DirectoryId::random()],
            rack: None,
            endpoints: vec![],
            inter_broker_listener: String::new(),
            admin: Some(admin.into()),
            min_isr: None,
            feature_level: 1,
        });
        image.apply(&Record::RegisterBroker { registration, epoch: BrokerEpoch(id.into()), clean: true });
    }
    let nodes = |ids: &[i32]| ids.iter().copied().map(NodeId).collect::<Nodes>();
    let partition = |isr: &[i32], elr, last_known| Partition {
        replicas: nodes(&[1, 2, 3]),
        leader: isr.first().copied().map(NodeId),
        leader_epoch: LeaderEpoch(7),
        partition_epoch: PartitionEpoch(8),
        isr: nodes(isr),
        elr: nodes(elr),
        last_known: nodes(last_known),
        min_isr: 2,
        reassignment: None,
        recovering: false,
        offline: Default::default(),
    };
    let partitions = vec![partition(&[1, 2], &[], &[]), partition(&[], &[3], &[2]), partition(&[], &[], &[2, 3])];
    image.apply(&Record::CreateTopic { id: TopicId::random(), name: "orders".into(), settings: [].into(), partitions });
    image
}

#[tokio::test]
async fn a_node_without_replicas_asks_the_brokers_and_marks_the_one_it_cannot_reach() {
    let (_closed, down) = bind();
    let client = AdminClient::new(vec![start(9, Some(image([start(1, None), start(2, None), down])))]);
    let topic = client.topic("orders", soon()).await.unwrap();
    let led = &topic.partitions[0];
    assert_eq!((led.leader_id, led.leader_epoch, led.high_watermark), (Some(1), 7, Some(50)));
    let ends: Vec<_> = led.replicas.iter().map(|it| (it.log_end_offset.unwrap(), it.reported_by.unwrap())).collect();
    assert_eq!(ends, [(99, 1), (98, 2), (40, 1)]);
    assert_eq!(topic.unreachable.iter().map(|it| it.node_id).collect::<Vec<_>>(), [Some(3)]);

    let waits: Vec<_> = topic.partitions.iter().map(|partition| partition.waiting_for.clone()).collect();
    let any = WaitingFor { node_ids: vec![3], needs_all: false };
    assert_eq!(waits, [None, Some(any), Some(WaitingFor { node_ids: vec![2, 3], needs_all: true })]);
    assert!(matches!(client.topic("other", soon()).await, Err(AdminError::NotFound(_))));
}

#[tokio::test]
async fn an_answer_from_the_wrong_node_is_not_taken_for_a_replicas() {
    let shared = start(1, None);
    let client = AdminClient::new(vec![start(9, Some(image([shared.clone(), shared.clone(), shared])))]);
    let topic = client.topic("orders", soon()).await.unwrap();
    assert_eq!(topic.partitions[0].replicas[1].log_end_offset, None);
    assert!(topic.unreachable[0].reason.contains("another node answers"));
}

#[tokio::test]
async fn the_cluster_is_described_while_the_quorum_is_down() {
    let broker = start(1, None);
    let client = AdminClient::new(vec![start(9, Some(image([broker.clone(), broker.clone(), broker])))]);
    let cluster = client.cluster(soon()).await.unwrap();
    assert_eq!((cluster.active_controller_id, cluster.controllers[0].node_id), (None, 9));
    assert_eq!(cluster.unreachable[0].reason, "no active controller");
    assert_eq!((cluster.brokers[0].leader_count, cluster.brokers[0].replica_count), (1, 3));
    let counts = serde_json::json!({"total": 3, "offline": 2, "under_replicated": 3, "under_min_isr": 2});
    assert_eq!(serde_json::to_value(cluster.partitions).unwrap(), counts);
    assert!(matches!(client.quorum(soon()).await, Err(AdminError::Unavailable(_))));
}

#[tokio::test]
async fn a_topic_is_filtered_and_paged_and_still_counts_all_its_partitions() {
    let client = AdminClient::new(vec![start(9, Some(image([1, 2, 3].map(|id| start(id, None)))))]);
    for (query, total, indexes) in [
        ("offset=1&limit=1", 3, &[1][..]),
        ("desc=true&limit=2", 3, &[2, 1]),
        ("sort=lag&desc=true&limit=1", 3, &[0]),
        ("partition=2", 1, &[2]),
        ("broker=4", 0, &[]),
        ("offset=18446744073709551615", 3, &[]),
    ] {
        let topic: report::Topic = client.get(&format!("/api/v1/topics/orders?{query}"), soon()).await.unwrap();
        assert_eq!(Vec::from_iter(topic.partitions.iter().map(|it| it.partition)), indexes, "{query}");
        assert_eq!((topic.total, topic.counts.total, topic.counts.offline), (total, 3, 2));
    }
}

#[tokio::test]
async fn load_is_added_up_over_the_brokers_that_answer_without_a_quorum() {
    let (bound, admins): (Vec<_>, Vec<_>) = (0..3).map(|_| bind()).unzip();
    let (image, mut bound) = (image(admins.try_into().unwrap()), bound.into_iter());
    for (id, bound) in (1..3).zip(&mut bound) {
        let node = Fake::new(id, Some(image.clone()));
        tokio::spawn(serve(bound.listen().unwrap(), Arc::new(node), &SecurityConfig::default()).unwrap());
    }
    let client = AdminClient::new(vec![start(9, Some(image))]);
    let said: report::Brokers = client.get("/api/v1/brokers", soon()).await.unwrap();
    let loads = said.brokers.iter().map(|it| (it.broker.leader_count, it.load.as_ref().map(|it| it.size_bytes)));
    assert_eq!(Vec::from_iter(loads), [(1, Some(10)), (0, Some(20)), (0, None)]);
    assert_eq!((said.hottest[0].bytes_out_per_sec, said.largest[0].size_bytes), (3, 20));
    assert_eq!(said.unreachable[0].node_id, Some(3));
    let listed: report::Topics = client.get("/api/v1/topics?filter=ORD&load=true", soon()).await.unwrap();
    assert_eq!((listed.topics[0].size_bytes, listed.unreachable.len()), (Some(30), 1));
}

#[tokio::test]
async fn an_unhealthy_node_says_why() {
    let client = AdminClient::new(vec![start(1, None)]);
    client.ready(soon()).await.unwrap();
    let Err(AdminError::Unavailable(why)) = client.in_sync(soon()).await else { panic!("it is not in sync") };
    assert!(why.ends_with("still catching up"));
}

#[tokio::test]
async fn the_client_passes_over_nodes_that_are_down_silent_or_starting() {
    let ((_closed, down), (bound, silent)) = (bind(), bind());
    let _listener = bound.listen().unwrap();
    let failing = vec![down, silent, start(1, None)];
    let client = AdminClient::new([failing.clone(), vec![start(2, Some(Image::default()))]].concat());
    client.topics(Instant::now() + Duration::from_secs(6)).await.unwrap();

    let client = AdminClient::new(failing[..2].to_vec());
    let error = client.topics(Instant::now() + Duration::from_millis(200)).await.unwrap_err();
    assert!(matches!(&error, AdminError::Unreachable(why) if why.ends_with("no answer in time")), "{error}");
}
