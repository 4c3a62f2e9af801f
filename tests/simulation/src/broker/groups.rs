//! Runs the shipped [`Shard`] on the offsets partition: loads it, appends its records, and holds its replies.

use std::net::Ipv4Addr;

use highwater_broker::partition::WriteError;
use highwater_common::config::GroupConfig;
use highwater_common::metadata::OFFSETS_TOPIC;
use highwater_common::{LeaderEpoch, Offset};
use highwater_coordinator::{Caller, Effects, Loader, Now, Request, Response, Shard};
use highwater_wire::batch::{self, BatchBuilder, Codec, Rules};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use kafka_protocol::messages::{GroupId, OffsetCommitRequest, TopicName};
use rand::Rng;

use super::{Hosted, Node, Step};
use crate::check::{each_record, read_log};
use crate::env::Env;
use crate::message::{Call, Message, Turn};
use crate::reached::Path;

/// One leader epoch's shard.
pub struct Coordinator {
    epoch: LeaderEpoch,
    shard: Shard,
    /// Where each write ends, by its id. The first is what was loaded, and nothing is served until that has committed.
    ends: Vec<Offset>,
}

fn now(env: &Env) -> Now {
    Now { instant: env.instant(), wall: env.wall() }
}

/// A commit of an offset, or else a fetch of it. It is of the one topic that is never deleted.
fn request(commit: Option<i64>) -> Request {
    let (group, name) = (GroupId("billing".into()), TopicName(OFFSETS_TOPIC.into()));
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
            (it.error_code, Message::OffsetFetched(turn, it.topics[0].partitions[0].committed_offset))
        }
        other => unreachable!("{other:?} was not asked for"),
    };
    ResponseError::try_from_code(code).map_or(answer, Message::Refused)
}

impl Hosted {
    pub(super) fn assign_coordinator(&mut self, env: &mut Env) -> Step {
        let led = self.partition.replica.leading(None).ok().map(|leading| leading.epoch());
        self.coordinator.take_if(|coordinator| Some(coordinator.epoch) != led);
        let Some(epoch) = led.filter(|_| self.coordinator.is_none()) else { return Ok(()) };
        let (log, mut loader) = (&self.partition.log, Loader::new(GroupConfig::default(), env.rng.random()));
        each_record(&read_log(log, log.start(), log.end())?, |_, record| {
            loader.replay(record.key.unwrap_or_default(), record.value).expect("a shard reads what a shard wrote");
        });
        env.checker.reached.note_if(log.end() > log.start(), Path::ShardReloaded);
        self.coordinator = Some(Coordinator { epoch, shard: loader.finish(now(env)), ends: vec![log.end()] });
        Ok(())
    }

    pub(super) fn coordinate(&mut self, env: &mut Env, node: &Node, call: Call, commit: Option<i64>) -> Step {
        let replica = &self.partition.replica;
        let may_write = commit.is_none() || replica.admit_write(true).is_ok();
        let ready = self.coordinator.as_mut().filter(|it| may_write && it.ends[0] <= replica.high_watermark());
        let Some(Coordinator { epoch, shard, ends }) = ready else {
            env.answer(node.actor(), call, Message::Refused(ResponseError::CoordinatorNotAvailable));
            return Ok(());
        };
        let turn = (*epoch, env.mint());
        commit.into_iter().for_each(|offset| env.checker.commits.offered(turn, offset));
        let caller =
            Caller { client_id: "simulated".into(), host: Ipv4Addr::LOCALHOST.into(), version: 8, viewer: None };
        let Effects { records, replies, .. } = shard.handle(now(env), &node.image, &caller, turn.1, request(commit));
        if !records.is_empty() {
            let mut builder = BatchBuilder::new(Codec::None);
            records.iter().for_each(|(key, value)| builder.push(env.wall(), Some(key), value.as_deref(), &[]));
            let batch = batch::validate(builder.finish(), &Rules::UNLIMITED).expect("a shard's batch is valid");
            match self.partition.append(env.instant(), env.wall(), batch, false, None) {
                Ok(appended) => ends.push(appended.next),
                Err(WriteError::Fault(fault)) => {
                    // The shard is ahead of its log.
                    self.coordinator = None;
                    return Err(fault.into());
                }
                Err(WriteError::Refused(error, _)) => unreachable!("a leader refuses its own shard: {error}"),
            }
        }
        for reply in replies {
            self.partition.replica.await_commit(ends[reply.after as usize], (call, answer(turn, &reply.response)));
        }
        Ok(())
    }
}
