//! What the stories share: a cluster of real processes with one topic, and ways to wait for it and look into it.

use std::fmt::Debug;
use std::fs;
use std::ops::Deref;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use bytes::Bytes;
use highwater_admin::report::Partition;
use highwater_client::{
    Acks, Cluster, Consumer, ConsumerOptions, Error, Message, NewTopic, Outcome, Producer, ProducerOptions,
};
use highwater_common::{NodeId, Offset};
use highwater_drill::launcher::{LocalCluster, Plan, Shape};
use highwater_drill::ledger::{Ledger, Load, LoadOptions};
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use tempfile::TempDir;

pub const TOPIC: &str = "story";
pub const SPLIT: Shape = Shape::Split { controllers: 3, brokers: 3 };
pub const COMBINED: Shape = Shape::Combined { nodes: 3 };
/// Far beyond what anything should take, so that only a real fault reaches it.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn deadline() -> Instant {
    Instant::now() + PATIENCE
}

/// Polls `look` until it gives `Ok`. The last `Err` says what was seen instead.
pub async fn until<T, E: Debug>(what: &str, look: impl AsyncFn() -> Result<T, E>) -> T {
    let deadline = deadline();
    loop {
        match look().await {
            Ok(value) => return value,
            Err(seen) if Instant::now() > deadline => panic!("gave up waiting until {what}; last saw {seen:#?}"),
            Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
}

pub struct Scene {
    cluster: LocalCluster,
    _folder: TempDir,
}

impl Deref for Scene {
    type Target = LocalCluster;

    fn deref(&self) -> &LocalCluster {
        &self.cluster
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.nodes().iter().for_each(|node| eprintln!("--- node {} ---\n{}", node.id, self.log(node.id)));
        }
    }
}

impl Scene {
    /// A cluster that is formatted, and not started.
    pub fn stopped(shape: Shape, settings: &[(&str, &str)]) -> Self {
        Self::planned(shape, |plan| settings.iter().fold(plan, |plan, (key, value)| plan.with(key, value)))
    }

    pub fn planned(shape: Shape, adjust: impl FnOnce(Plan) -> Plan) -> Self {
        let folder = TempDir::new().unwrap();
        let plan = adjust(Plan::new(env!("CARGO_BIN_EXE_highwater"), folder.path(), shape));
        Self { cluster: LocalCluster::create(plan).unwrap(), _folder: folder }
    }

    /// A running cluster whose topic has a replica on every broker.
    pub async fn new(shape: Shape, partitions: i32, settings: &[(&str, &str)]) -> Self {
        Self::stopped(shape, settings).open(partitions).await
    }

    /// The same, with links between its nodes that can be broken.
    pub async fn with_links(shape: Shape, partitions: i32) -> Self {
        Self::planned(shape, |plan| Plan { proxied: true, ..plan }).open(partitions).await
    }

    pub async fn open(self, partitions: i32) -> Self {
        self.start_all().unwrap();
        self.wait_all_ready().await.unwrap();
        self.create_topic(TOPIC, partitions, deadline()).await.unwrap();
        self.settle().await;
        self
    }

    pub fn client(&self) -> Cluster {
        Cluster::new(self.bootstrap(), "story")
    }

    /// A client that starts from one broker, and so is not held up by a paused one.
    pub fn client_of(&self, broker: NodeId) -> Cluster {
        Cluster::new(self.node(broker).broker.clone(), "story")
    }

    pub async fn create_topic(&self, name: &str, partitions: i32, deadline: Instant) -> Result<(), Error> {
        let topic = NewTopic {
            name: name.into(),
            partitions: Some(partitions),
            replication_factor: None,
            assignments: Vec::new(),
            configs: vec![("segment.bytes".into(), (1 << 20).to_string())],
        };
        self.client().create_topic(&topic, deadline).await.map(drop)
    }

    pub async fn active_controller(&self) -> NodeId {
        until("there is an active controller", async || {
            self.admin().quorum(deadline()).await.map(|it| NodeId(it.leader_id))
        })
        .await
    }

    /// Waits until the first partition, as `witness` sees it, meets a condition.
    pub async fn partition_until(&self, witness: NodeId, what: &str, holds: impl Fn(&Partition) -> bool) -> Partition {
        until(what, async || {
            let topic = self.admin_of(witness).topic(TOPIC, deadline()).await.map_err(|error| error.to_string())?;
            let partition = topic.partitions.into_iter().next().unwrap();
            if holds(&partition) { Ok(partition) } else { Err(format!("{partition:?}")) }
        })
        .await
    }

    /// Waits until every broker sees every partition with a full ISR, and gives the first partition's leader.
    pub async fn settle(&self) -> NodeId {
        let mut leaders = Vec::new();
        for broker in self.brokers() {
            self.wait_in_sync(broker).await.unwrap();
            let is_whole = |partition: &Partition| partition.isr.len() == partition.replicas.len();
            leaders.push(self.partition_until(broker, "the ISR is whole", is_whole).await.leader_id.unwrap());
        }
        NodeId(leaders[0])
    }

    /// The other brokers.
    pub fn besides(&self, broker: NodeId) -> Vec<NodeId> {
        self.brokers().into_iter().filter(|&other| other != broker).collect()
    }

    pub async fn load(&self) -> Load {
        let producer = ProducerOptions { delivery_timeout: PATIENCE, ..Default::default() };
        let options = LoadOptions { records_per_second: 1000, record_bytes: 500, max_records: 200_000, producer };
        let load = Load::start(self.bootstrap(), TOPIC, options).await.unwrap();
        assert!(load.makes_progress(PATIENCE).await);
        load
    }

    /// Sends one record to the first partition, and retries for no longer than `within`.
    pub async fn send(&self, through: NodeId, acks: Acks, value: &str, within: Duration) -> Outcome {
        let options = ProducerOptions { acks, idempotent: false, delivery_timeout: within, ..Default::default() };
        let producer = Producer::open(&self.client_of(through), TOPIC, options).await.unwrap();
        let message = Message { partition: Some(0), value: Some(value.as_bytes()), ..Default::default() };
        producer.send(message).await.unwrap().await
    }

    /// Asks for these bytes to be appended to the first partition, with `acks=all`.
    pub async fn produce_request(&self, through: NodeId, records: Bytes) -> ProduceRequest {
        let topic = self.client_of(through).topic(TOPIC, deadline()).await.unwrap().id;
        let data = PartitionProduceData::default().with_records(Some(records));
        let data = TopicProduceData::default().with_topic_id(topic.0).with_partition_data(vec![data]);
        ProduceRequest::default().with_acks(-1).with_timeout_ms(PATIENCE.as_millis() as i32).with_topic_data(vec![data])
    }

    /// All that a consumer can read of the first partition now.
    pub async fn readable(&self, through: NodeId) -> Vec<String> {
        let options =
            ConsumerOptions { max_wait: Duration::from_millis(10), retry_for: PATIENCE, ..Default::default() };
        let mut consumer = Consumer::open(&self.client_of(through), TOPIC, options).await.unwrap();
        consumer.assign(0, Offset(0)).unwrap();
        let (mut values, deadline) = (Vec::new(), deadline());
        while consumer.high_watermark(0).is_none_or(|end| consumer.position(0) < Some(end)) {
            assert!(Instant::now() < deadline, "the partition cannot be read");
            let records = consumer.poll(Instant::now() + Duration::from_millis(200)).await.unwrap();
            values.extend(records.into_iter().map(|record| String::from_utf8(record.value.unwrap().into()).unwrap()));
        }
        values
    }

    /// Every acknowledged record is there once, in order and at its offset, and the replicas hold the same bytes.
    pub async fn assert_intact(&self, ledger: &Ledger) {
        self.settle().await;
        let findings = ledger.verify(self.bootstrap(), deadline()).await.unwrap();
        assert!(findings.passed(), "{findings}");
        self.assert_replicas_identical().await;
    }

    pub async fn assert_replicas_identical(&self) {
        let partitions = self.client().topic(TOPIC, deadline()).await.unwrap().partitions.len() as i32;
        for index in 0..partitions {
            until("the replicas' logs are identical", async || {
                let logs: Vec<_> = self.brokers().into_iter().map(|broker| self.stored(broker, index)).collect();
                let sizes = || logs.iter().map(Vec::len).collect::<Vec<_>>();
                if logs.iter().all(|log| *log == logs[0]) { Ok(()) } else { Err((index, sizes())) }
            })
            .await;
        }
    }

    /// A replica's segment files, oldest first.
    pub fn segments(&self, broker: NodeId, index: i32) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.node(broker).data_dir.join(format!("{TOPIC}-{index}")));
        let paths = entries.into_iter().flatten().map(|entry| entry.unwrap().path());
        let mut segments: Vec<_> = paths.filter(|path| path.extension().is_some_and(|it| it == "log")).collect();
        segments.sort();
        segments
    }

    pub fn stored(&self, broker: NodeId, index: i32) -> Vec<u8> {
        self.segments(broker, index).into_iter().flat_map(|path| fs::read(path).unwrap_or_default()).collect()
    }
}
