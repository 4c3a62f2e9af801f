//! One broker process: the shipped `core`, `partition` and `log`, driven as `crates/broker/src/drivers` drives them.
//!
//! This file routes messages and ticks, and starts and stops. The files beside it are named for what they drive.

mod groups;
mod hosted;
mod isr;
mod membership;
mod replication;
mod roles;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use highwater_broker::core::Session;
use highwater_common::disk::SimDisk;
use highwater_common::metadata::Image;
use highwater_common::{BrokerEpoch, DirectoryId, NodeId, Offset, PartitionId};
use highwater_log::{DirOptions, Fault, LogDir, ReadError, Scanned};
use kafka_protocol::ResponseError;

pub use self::hosted::Hosted;
use self::membership::Membership;
use crate::env::{Env, Pending, ms, offsets_partition};
use crate::message::{Actor, Call, Fetch, Message};
use crate::plan::Bug;
use crate::reached::Path;

pub const DATA_FOLDER: &str = "/data";

/// Why a process cannot go on.
pub enum Fatal {
    Disk(String),
    Replaced,
}

impl From<Fault> for Fatal {
    fn from(fault: Fault) -> Self {
        Self::Disk(fault.to_string())
    }
}

impl From<ReadError> for Fatal {
    fn from(error: ReadError) -> Self {
        Self::Disk(error.to_string())
    }
}

type Step = Result<(), Fatal>;

/// What all of a broker's partitions know of it.
struct Node {
    id: NodeId,
    image: Image,
    session: Option<Session>,
    /// The registration whose roles the replicas have taken.
    acting_as: Option<BrokerEpoch>,
}

impl Node {
    fn actor(&self) -> Actor {
        Actor::Broker(self.id)
    }
}

pub struct Broker {
    node: Node,
    membership: Membership,
    metadata_poll: Option<Pending>,
    /// Until the logs are recovered.
    scanned: Option<Scanned>,
    dir: Option<LogDir>,
    hosted: BTreeMap<PartitionId, Hosted>,
    next_checkpoint: Duration,
}

impl Broker {
    pub fn start(
        env: &mut Env,
        id: NodeId,
        directory: DirectoryId,
        disk: &SimDisk,
        last_epoch: Option<BrokerEpoch>,
    ) -> Result<Self, Fatal> {
        let options = DirOptions { max_open_files: 4, producer_id_expiration: Duration::from_hours(24) };
        let scanned = LogDir::scan(Arc::new(disk.clone()), DATA_FOLDER.as_ref(), options)?;
        env.checker.reached.note_if(scanned.clean_stop().is_some(), Path::CleanStart);
        let clean_stop = if env.bug == Some(Bug::TrustUncleanRestart) { last_epoch } else { scanned.clean_stop() };
        Ok(Self {
            node: Node { id, image: Image::default(), session: None, acting_as: None },
            membership: Membership::new(env, id, directory, clean_stop),
            metadata_poll: None,
            scanned: Some(scanned),
            dir: None,
            hosted: BTreeMap::new(),
            next_checkpoint: env.now,
        })
    }

    pub fn hosted(&self, id: PartitionId) -> Option<&Hosted> {
        self.hosted.get(&id)
    }

    pub fn tick(&mut self, env: &mut Env) -> Step {
        self.keep_membership(env);
        if self.metadata_poll.is_some_and(|poll| poll.deadline <= env.now) {
            self.poll_metadata(env);
        }
        self.hosted.values_mut().try_for_each(|hosted| hosted.tick(env, &self.node))?;
        if env.now >= self.next_checkpoint {
            self.next_checkpoint = env.later(ms(200)..ms(3_000));
            self.save_high_watermarks()?;
        }
        Ok(())
    }

    pub fn receive(&mut self, env: &mut Env, call: Call, message: Message) -> Step {
        let node = &self.node;
        let asked = match &message {
            Message::Registered(_) | Message::Heard(_) => return self.on_membership(env, call, message),
            Message::Commits(_) | Message::Snapshot(_) => return self.on_metadata(env, call, message),
            Message::Produce { partition, .. } | Message::Fetch(Fetch { partition, .. }) => Some(*partition),
            Message::CommitOffset(_) | Message::FetchOffset => offsets_partition(&node.image),
            _ => {
                let awaiting = self.hosted.values_mut().find(|hosted| hosted.awaits(call));
                return awaiting.map_or(Ok(()), |hosted| hosted.receive(env, node, call, message));
            }
        };
        match asked.and_then(|id| self.hosted.get_mut(&id)) {
            Some(hosted) => hosted.receive(env, node, call, message)?,
            None => env.answer(node.actor(), call, Message::Refused(ResponseError::NotLeaderOrFollower)),
        }
        Ok(())
    }

    fn save_high_watermarks(&self) -> Step {
        let marks = self.hosted.iter().map(|(id, hosted)| (*id, hosted.partition.replica.high_watermark()));
        let marks: Vec<_> = marks.filter(|(_, mark)| *mark > Offset(0)).collect();
        Ok(self.dir.iter().try_for_each(|dir| dir.save_high_watermarks(&marks))?)
    }

    /// The end of a clean stop.
    pub fn close(&mut self, env: &mut Env) -> Step {
        let (Some(dir), Some(epoch)) = (&self.dir, self.node.acting_as) else { return Ok(()) };
        let mut closed = Vec::new();
        for hosted in self.hosted.values_mut() {
            hosted.assign(env, &self.node, None)?;
            closed.push(hosted.partition.log.close()?);
        }
        self.save_high_watermarks()?;
        Ok(dir.mark_clean(epoch, closed)?)
    }

    /// Shows the checkers what the logs held at the last, and gives the last registration.
    pub fn end(self, env: &mut Env) -> Option<BrokerEpoch> {
        self.hosted.values().for_each(|hosted| env.checker.process_ended(self.node.id, &hosted.partition.log));
        self.node.session.map(|session| session.epoch)
    }
}
