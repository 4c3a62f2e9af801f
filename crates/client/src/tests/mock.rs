//! Two brokers that share one topic, "t", of two partitions, and fail as a test tells them to.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use highwater_common::{Address, LeaderEpoch, Offset, TopicId};
use highwater_wire::batch::{BatchHeader, Rules, validate};
use highwater_wire::{RequestHead, decode_request, encode_response, parse_head, versions};
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use parking_lot::{Mutex, MutexGuard};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

use crate::{Cluster, text};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Answers with this code, and does nothing.
    Refuse(ResponseError),
    /// Does what is asked, and closes the connection instead of answering.
    HangUp,
    /// Does nothing and says nothing.
    Ignore,
}

#[derive(Default)]
pub struct Log {
    pub leader: i32,
    pub batches: Vec<Bytes>,
}

#[derive(Default)]
pub struct World {
    pub logs: [Log; 2],
    /// For the next requests of each API. `Metadata` can only be ignored or hung up on.
    pub faults: HashMap<ApiKey, VecDeque<Fault>>,
    /// Whether each API is offered only up to an old version.
    pub old: bool,
    pub coordinator: i32,
    /// Each request, with the broker that got it.
    pub seen: Vec<(i32, RequestHead)>,
    addresses: Vec<Address>,
}

pub struct Mock {
    world: Arc<Mutex<World>>,
    brokers: Vec<JoinHandle<()>>,
    pub cluster: Cluster,
}

pub const MAX_MESSAGE_BYTES: u32 = 20_000;

pub fn topic_id() -> TopicId {
    "MkU3OEVBNTcwNTJENDM2Qg".parse().unwrap()
}

pub async fn listen() -> (TcpListener, Address) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string().parse().unwrap();
    (listener, address)
}

impl Mock {
    /// Broker 0 leads partition 0, and broker 1 partition 1. Only broker 0 is in the bootstrap list.
    pub async fn start() -> Self {
        let (world, mut brokers) = (Arc::new(Mutex::new(World::default())), Vec::new());
        for id in 0..2 {
            let ((listener, address), world) = (listen().await, world.clone());
            world.lock().addresses.push(address);
            world.lock().logs[id as usize].leader = id;
            brokers.push(tokio::spawn(async move {
                let mut connections = JoinSet::new();
                while let Ok((stream, _)) = listener.accept().await {
                    connections.spawn(serve(stream, id, world.clone()));
                }
            }));
        }
        let cluster = Cluster::new([world.lock().addresses[0].clone()], "test");
        Self { world, brokers, cluster }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock()
    }

    pub fn address(&self, broker: usize) -> Address {
        self.world().addresses[broker].clone()
    }

    pub fn fail(&self, api: ApiKey, faults: impl IntoIterator<Item = Fault>) {
        self.world().faults.insert(api, faults.into_iter().collect());
    }

    pub async fn kill(&mut self, broker: usize) {
        self.brokers[broker].abort();
        assert!((&mut self.brokers[broker]).await.is_err());
    }

    pub fn headers(&self, partition: usize) -> Vec<BatchHeader> {
        self.world().logs[partition].headers().collect()
    }
}

async fn serve(mut stream: TcpStream, id: i32, world: Arc<Mutex<World>>) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    loop {
        let mut frame = vec![0; stream.read_u32().await? as usize];
        stream.read_exact(&mut frame).await?;
        let mut body = Bytes::from(frame);
        let head = parse_head(&mut body).unwrap();
        if head.api == ApiKey::Fetch {
            // Stands in for the long poll.
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        let fault = world.lock().faults.entry(head.api).or_default().pop_front();
        let code = match fault {
            Some(Fault::Ignore) => continue,
            Some(Fault::Refuse(error)) => error.code(),
            _ => 0,
        };
        let answer = world.lock().answer(id, &head, body, code);
        if matches!(fault, Some(Fault::HangUp)) {
            return Ok(());
        }
        stream.write_all(&answer).await?;
    }
}

fn reply<R: Request>(head: &RequestHead, body: Bytes, answer: impl FnOnce(R, &mut R::Response)) -> Bytes
where
    R::Response: Default,
{
    let mut response = R::Response::default();
    answer(decode_request(head, body).unwrap(), &mut response);
    encode_response(head, &response).unwrap()
}

/// Adds an entry with its defaults, to be filled in.
fn add<T: Default>(entries: &mut Vec<T>) -> &mut T {
    entries.push_mut(T::default())
}

impl Log {
    fn headers(&self) -> impl DoubleEndedIterator<Item = BatchHeader> {
        self.batches.iter().map(|batch| BatchHeader::parse(batch).unwrap())
    }

    fn end(&self) -> Offset {
        self.headers().next_back().map_or(Offset(0), |last| last.next_offset())
    }

    /// Checks sequences as a broker does that knows every producer from its first batch.
    pub fn append(&mut self, records: Bytes) -> Result<Offset, ResponseError> {
        let rules = Rules { max_batch_bytes: MAX_MESSAGE_BYTES, ..Rules::UNLIMITED };
        let mut batch = validate(records, &rules).map_err(|invalid| invalid.error)?;
        let new = *batch.header();
        if new.is_idempotent() {
            match self.headers().rfind(|old| old.producer_epoch == new.producer_epoch) {
                Some(last) if last.base_sequence == new.base_sequence => return Ok(last.base_offset),
                last if last.map_or(0, |last| last.last_sequence() + 1) == new.base_sequence => {}
                _ => return Err(OutOfOrderSequenceNumber),
            }
        }
        batch.assign(self.end(), LeaderEpoch(0));
        self.batches.push(batch.parts().concat().into());
        Ok(batch.header().base_offset)
    }
}

impl World {
    /// The log, if this broker leads it and no fault is due.
    fn led(&mut self, id: i32, partition: i32, code: i16) -> Result<&mut Log, ResponseError> {
        let log = Some(&mut self.logs[partition as usize]).filter(|log| log.leader == id);
        ResponseError::try_from_code(code).map_or(log.ok_or(NotLeaderOrFollower), Err)
    }

    fn answer(&mut self, id: i32, head: &RequestHead, body: Bytes, code: i16) -> Bytes {
        self.seen.push((id, head.clone()));
        match head.api {
            ApiKey::ApiVersions => reply(head, body, |_: ApiVersionsRequest, out| {
                *out = versions::api_versions_response();
                out.api_keys.retain(|api| api.api_key != ListGroupsRequest::KEY);
                for api in &mut out.api_keys {
                    let old = if api.api_key == FindCoordinatorRequest::KEY { 3 } else { 5 };
                    api.max_version = if self.old { api.max_version.min(old) } else { 99 };
                }
            }),
            ApiKey::Metadata => reply(head, body, |request, out| self.metadata(request, out)),
            ApiKey::Produce => {
                let mut silent = false;
                let answer = reply(head, body, |mut request: ProduceRequest, out| {
                    silent = request.acks == 0;
                    let topic = &mut request.topic_data[0];
                    assert!(topic.name.as_str() == "t" || topic.topic_id == topic_id().0);
                    let (data, part) = (topic.partition_data.remove(0), add(&mut out.responses));
                    match self.led(id, data.index, code).and_then(|log| log.append(data.records.unwrap())) {
                        Ok(base) => add(&mut part.partition_responses).base_offset = base.0,
                        Err(error) => add(&mut part.partition_responses).error_code = error.code(),
                    }
                });
                if silent { Bytes::new() } else { answer }
            }
            ApiKey::Fetch => reply(head, body, |request, out| self.fetch(id, code, request, out)),
            ApiKey::ListOffsets => reply(head, body, |request: ListOffsetsRequest, out| {
                let topic = add(&mut out.topics);
                topic.name = request.topics[0].name.clone();
                for wanted in &request.topics[0].partitions {
                    let part = add(&mut topic.partitions);
                    part.partition_index = wanted.partition_index;
                    match (self.led(id, wanted.partition_index, code), wanted.timestamp) {
                        (Err(error), _) => part.error_code = error.code(),
                        (Ok(_), -2) => part.offset = 0,
                        (Ok(log), -1) => part.offset = log.end().0,
                        (Ok(log), time) => {
                            let found = log.headers().find(|batch| batch.base_timestamp.0 >= time);
                            (part.offset, part.timestamp) =
                                found.map_or((-1, -1), |b| (b.base_offset.0, b.base_timestamp.0));
                        }
                    }
                }
            }),
            ApiKey::InitProducerId => reply(head, body, |request: InitProducerIdRequest, out| {
                assert_eq!(request.transactional_id, None);
                (out.error_code, out.producer_id.0) = (code, 77);
            }),
            ApiKey::CreateTopics => reply(head, body, |request: CreateTopicsRequest, out| {
                let made = add(&mut out.topics);
                (made.error_code, made.error_message) = (code, Some("no \x1b[31mway".into()));
                (made.num_partitions, made.topic_id) = (request.topics[0].num_partitions, topic_id().0);
            }),
            ApiKey::DeleteTopics => reply(head, body, |request: DeleteTopicsRequest, out| {
                let names = request.topics.into_iter().filter_map(|topic| topic.name).chain(request.topic_names);
                for name in names {
                    add(&mut out.responses).error_code =
                        if name.as_str() == "t" { 0 } else { UnknownTopicOrPartition.code() };
                }
            }),
            ApiKey::DescribeConfigs => reply(head, body, |_: DescribeConfigsRequest, out| {
                let entry = add(&mut add(&mut out.results).configs);
                (entry.name, entry.config_source) = (text("max.message.bytes"), 1);
                entry.value = Some(text(&MAX_MESSAGE_BYTES.to_string()));
            }),
            ApiKey::DescribeCluster => reply(head, body, |_: DescribeClusterRequest, out| {
                (out.cluster_id, out.controller_id.0) = (text("mock"), id);
            }),
            ApiKey::FindCoordinator => reply(head, body, |_: FindCoordinatorRequest, out| {
                let Address { host, port } = &self.addresses[self.coordinator as usize];
                if head.version >= 4 {
                    let found = add(&mut out.coordinators);
                    (found.host, found.port) = (text(host), (*port).into());
                } else {
                    (out.host, out.port) = (text(host), (*port).into());
                }
            }),
            ApiKey::Heartbeat => reply(head, body, |request: HeartbeatRequest, out| {
                out.error_code = if id == self.coordinator { code } else { NotCoordinator.code() };
                out.throttle_time_ms = request.generation_id;
            }),
            other => panic!("the mock does not serve {other:?}"),
        }
    }

    fn metadata(&self, request: MetadataRequest, out: &mut MetadataResponse) {
        for (id, address) in (0..).zip(&self.addresses) {
            let broker = add(&mut out.brokers);
            (broker.node_id.0, broker.host, broker.port) = (id, text(&address.host), address.port.into());
        }
        for name in request.topics.map_or(vec![Some(text("t"))], |asked| asked.into_iter().map(|t| t.name).collect()) {
            let topic = add(&mut out.topics);
            (topic.name, topic.topic_id) = (name, topic_id().0);
            if topic.name != Some(text("t")) {
                topic.error_code = UnknownTopicOrPartition.code();
                continue;
            }
            // In no order, as Kafka lists them.
            for (index, log) in self.logs.iter().enumerate().rev() {
                let partition = add(&mut topic.partitions);
                (partition.partition_index, partition.leader_id.0) = (index as i32, log.leader);
            }
        }
    }

    fn fetch(&mut self, id: i32, code: i16, request: FetchRequest, out: &mut FetchResponse) {
        let topic = add(&mut out.responses);
        for wanted in &request.topics[0].partitions {
            let part = add(&mut topic.partitions);
            part.partition_index = wanted.partition;
            match self.led(id, wanted.partition, code) {
                Err(error) => part.error_code = error.code(),
                Ok(log) if wanted.fetch_offset > log.end().0 => part.error_code = OffsetOutOfRange.code(),
                Ok(log) => {
                    let before = log.headers().take_while(|batch| batch.last_offset().0 < wanted.fetch_offset).count();
                    let mut records = log.batches[before..].concat();
                    let first = log.batches.get(before).map_or(0, Bytes::len);
                    records.truncate(first.max(wanted.partition_max_bytes as usize));
                    (part.high_watermark, part.records) = (log.end().0, Some(records.into()));
                }
            }
        }
    }
}
