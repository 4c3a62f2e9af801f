//! Runs the shipped [`Shard`] on the offsets partition: loads it, appends its records, and holds its replies.

use std::net::Ipv4Addr;

use bytes::Bytes;
use highwater_broker::partition::{Partition, WriteError};
use highwater_common::config::GroupConfig;
use highwater_common::metadata::{Image, OFFSETS_TOPIC};
use highwater_common::{LeaderEpoch, Offset};
use highwater_coordinator::{Caller, Effects, Loader, Now, Replay, Request, Response, Shard};
use highwater_log::Log;
use highwater_wire::batch::{self, BatchBuilder, Codec, Marker};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use kafka_protocol::messages::{GroupId, OffsetCommitRequest, TopicName};
use kafka_protocol::protocol::StrBytes;
use rand::Rng;

use super::hosted::Waiter;
use super::{Hosted, Node, Step};
use crate::check::read_log;
use crate::env::Env;
use crate::message::{Call, Message, Turn, Write};
use crate::reached::Path;

/// One leader epoch's shard.
pub struct Coordinator {
    epoch: LeaderEpoch,
    shard: Shard,
    /// Where each write ends, by its id. The first is what was loaded, and nothing is served until that has committed.
    ends: Vec<Offset>,
}

pub(super) fn now(env: &Env) -> Now {
    Now { instant: env.instant(), wall: env.wall() }
}

pub(super) fn replay(log: &Log, loader: &mut impl Replay) -> Step {
    for batch in batch::batches(&read_log(log, log.start(), log.end())?) {
        loader
            .replay_batch(&batch.expect("a log gives out only sound batches"))
            .expect("a shard reads what a shard wrote");
    }
    Ok(())
}

/// Appends a shard's write, if there is one, and notes where it ends. After an error the shard is ahead of its log.
pub(super) fn append(
    env: &Env,
    partition: &mut Partition<Waiter>,
    mut builder: BatchBuilder,
    records: &[(Bytes, Option<Bytes>)],
    ends: &mut Vec<Offset>,
) -> Step {
    if !records.is_empty() {
        records.iter().for_each(|(key, value)| builder.push(env.wall(), Some(key), value.as_deref(), &[]));
        match partition.append(env.instant(), env.wall(), builder.into_valid(), false, None) {
            Ok(appended) => ends.push(appended.next),
            Err(WriteError::Fault(fault)) => return Err(fault.into()),
            Err(WriteError::Refused(error, _)) => unreachable!("a leader refuses its own shard: {error}"),
        }
    }
    Ok(())
}

fn caller() -> Caller {
    Caller { client_id: "simulated".into(), host: Ipv4Addr::LOCALHOST.into(), version: 8, viewer: None }
}

/// A commit of an offset, or else a fetch of it. It is of the one topic that is never deleted.
fn request(group: StrBytes, commit: Option<i64>) -> Request {
    let (group, name) = (GroupId(group), TopicName(OFFSETS_TOPIC.into()));
    let Some(offset) = commit else {
        let topic = OffsetFetchRequestTopics::default().with_name(name).with_partition_indexes(vec![0]);
        let request = OffsetFetchRequestGroup::default().with_group_id(group);
        return Request::OffsetFetch(request.with_topics(Some(vec![topic])));
    };
    let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
    let topic = OffsetCommitRequestTopic::default().with_name(name).with_partitions(vec![partition]);
    Request::OffsetCommit(OffsetCommitRequest::default().with_group_id(group).with_topics(vec![topic]))
}

fn answer(turn: Turn, response: &Response) -> Message {
    let (code, answer) = match response {
        Response::OffsetCommit(it) => (it.topics[0].partitions[0].error_code, Message::OffsetCommitted(turn)),
        Response::OffsetFetch(it) => {
            let partition = &it.topics[0].partitions[0];
            (it.error_code | partition.error_code, Message::OffsetFetched(turn, partition.committed_offset))
        }
        other => unreachable!("{other:?} was not asked for"),
    };
    ResponseError::try_from_code(code).map_or(answer, Message::Refused)
}

impl Hosted {
    pub(super) fn assign_coordinator(&mut self, env: &mut Env, image: &Image) -> Step {
        let led = self.partition.replica.leading(None).ok().map(|leading| leading.epoch());
        self.coordinator.take_if(|coordinator| Some(coordinator.epoch) != led);
        let Some(epoch) = led.filter(|_| self.coordinator.is_none()) else { return Ok(()) };
        let (log, mut loader) = (&self.partition.log, Loader::new(GroupConfig::default(), env.rng.random()));
        replay(log, &mut loader)?;
        loader.keep_open(|producer| log.open_transaction(producer).is_some());
        env.checker.reached.note_if(log.end() > log.start(), Path::ShardReloaded);
        self.coordinator = Some(Coordinator { epoch, shard: loader.finish(now(env), image), ends: vec![log.end()] });
        Ok(())
    }

    /// Whether the shard may be asked, for a request that `writes` or not.
    pub(super) fn coordinates(&self, writes: bool) -> bool {
        let replica = &self.partition.replica;
        let is_loaded = self.coordinator.as_ref().is_some_and(|it| it.ends[0] <= replica.high_watermark());
        is_loaded && (!writes || replica.admit_write(true).is_ok())
    }

    pub(super) fn coordinate(&mut self, env: &mut Env, node: &Node, call: Call, commit: Option<i64>) -> Step {
        let Some(epoch) = self.partition.replica.epoch().filter(|_| self.coordinates(commit.is_some())) else {
            env.answer(node.actor(), call, Message::Refused(ResponseError::CoordinatorNotAvailable));
            return Ok(());
        };
        let turn = (epoch, env.mint());
        commit.into_iter().for_each(|offset| env.checker.commits.offered(turn, offset));
        self.ask_shard(env, node, call, request("billing".into(), commit), |response, _| answer(turn, response))
    }

    pub(super) fn fetch_stable_offset(
        &mut self,
        env: &mut Env,
        node: &Node,
        call: Call,
        group: StrBytes,
        epoch: LeaderEpoch,
    ) -> Step {
        if !self.coordinates(false) || self.partition.replica.epoch() != Some(epoch) {
            env.answer(node.actor(), call, Message::Refused(ResponseError::NotCoordinator));
            return Ok(());
        }
        let Request::OffsetFetch(asked) = request(group, None) else { unreachable!("it is no commit") };
        self.ask_shard(env, node, call, Request::StableOffsetFetch(asked), |response, _| answer((epoch, 0), response))
    }

    /// The write has been admitted.
    pub(super) fn commit_in_transaction(
        &mut self,
        env: &mut Env,
        node: &Node,
        call: Call,
        write: &Write,
        offset: i64,
    ) -> Step {
        let Request::OffsetCommit(commit) = request(write.id.clone(), Some(offset)) else { unreachable!("it is one") };
        self.ask_shard(env, node, call, Request::TxnOffsetCommit(write.producer, commit), |_, end| Message::Produced {
            base: end + -1,
        })
    }

    /// Has the shard, if this partition has one, take in a marker that has just been appended.
    pub(super) fn note_marker(&mut self, marker: Marker, end: Offset) {
        if let Some(Coordinator { shard, ends, .. }) = &mut self.coordinator {
            shard.end_transaction(marker.producer_id, marker.commits);
            ends.push(end);
        }
    }

    /// `answer` is also told where the write ends that the response waits for.
    fn ask_shard(
        &mut self,
        env: &mut Env,
        node: &Node,
        call: Call,
        request: Request,
        answer: impl Fn(&Response, Offset) -> Message,
    ) -> Step {
        let Coordinator { shard, ends, .. } = self.coordinator.as_mut().expect("the caller has checked");
        let Effects { records, transaction, replies, .. } = shard.handle(now(env), &node.image, &caller(), 0, request);
        let builder = match transaction {
            Some(producer) => BatchBuilder::new(Codec::None).producer(producer.id, producer.epoch, -1).transactional(),
            None => BatchBuilder::new(Codec::None),
        };
        if let Err(fatal) = append(env, &mut self.partition, builder, &records, ends) {
            self.coordinator = None;
            return Err(fatal);
        }
        for reply in replies {
            let end = ends[reply.after as usize];
            self.partition.replica.await_commit(end, (call, answer(&reply.response, end)));
        }
        Ok(())
    }
}
