//! One broker process: the shipped `core`, `partition` and `log`, driven as `crates/broker/src/drivers` drives them.
//!
//! This file routes messages and ticks, and starts and stops. The files beside it are named for what they drive.

mod chores;
mod folders;
mod groups;
mod hosted;
mod isr;
mod membership;
mod replication;
mod roles;
mod transactions;
mod writes;

use std::collections::BTreeMap;
use std::time::Duration;

use highwater_broker::core::Session;
use highwater_common::disk::SimDisk;
use highwater_common::metadata::Image;
use highwater_common::{BrokerEpoch, DirectoryId, NodeId, Offset, PartitionId};
use highwater_log::{Fault, ReadError};
use kafka_protocol::ResponseError;

use self::folders::Folders;
pub use self::hosted::Hosted;
use self::membership::Membership;
use crate::env::{Env, Pending, ms, offsets_partition, transactions_partition};
use crate::message::{Actor, Call, Fetch, Message, Write};
use crate::plan::Bug;
use crate::reached::Path;

pub const DATA_FOLDER: &str = "/data";

const BALLAST_BYTES: u64 = 1024;

/// Why a process cannot go on.
pub enum Fatal {
    Disk(String),
    /// The step has left things as they were, so a broker that has recovered its logs goes on.
    Full,
    Replaced,
}

impl From<Fault> for Fatal {
    fn from(fault: Fault) -> Self {
        if fault.is_full() { Self::Full } else { Self::Disk(fault.to_string()) }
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
    folders: Folders,
    hosted: BTreeMap<PartitionId, Hosted>,
    next_checkpoint: Duration,
}

impl Broker {
    pub fn start(
        env: &mut Env,
        id: NodeId,
        disks: &[(SimDisk, DirectoryId)],
        last_epoch: Option<BrokerEpoch>,
    ) -> Result<Self, Fatal> {
        let folders = Folders::scan(disks)?;
        env.checker.reached.note_if(folders.clean_stop().is_some(), Path::CleanStart);
        let clean_stop = if env.bug == Some(Bug::TrustUncleanRestart) { last_epoch } else { folders.clean_stop() };
        Ok(Self {
            node: Node { id, image: Image::default(), session: None, acting_as: None },
            membership: Membership::new(env, id, disks.iter().map(|(_, directory)| *directory).collect(), clean_stop),
            metadata_poll: None,
            folders,
            hosted: BTreeMap::new(),
            next_checkpoint: env.now,
        })
    }

    pub fn hosted(&self, id: PartitionId) -> Option<&Hosted> {
        self.hosted.get(&id)
    }

    pub fn tick(&mut self, env: &mut Env) -> Step {
        self.do_chores(env).or_else(|fatal| self.survive(env, fatal))
    }

    pub fn receive(&mut self, env: &mut Env, call: Call, message: Message) -> Step {
        self.route(env, call, message).or_else(|fatal| self.survive(env, fatal))
    }

    fn do_chores(&mut self, env: &mut Env) -> Step {
        self.keep_membership(env);
        if self.metadata_poll.is_some_and(|poll| poll.deadline <= env.now) {
            self.poll_metadata(env);
        }
        self.hosted.values_mut().try_for_each(|hosted| hosted.tick(env, &self.node))?;
        if env.now >= self.next_checkpoint {
            self.next_checkpoint = env.later(ms(200)..ms(3_000));
            self.save_high_watermarks()?;
            self.folders.working().try_for_each(|(_, dir)| dir.keep_ballast(BALLAST_BYTES).map(drop))?;
        }
        self.folders.run_a_removal()
    }

    fn route(&mut self, env: &mut Env, call: Call, message: Message) -> Step {
        let node = &self.node;
        let asked = match &message {
            Message::Registered(_) | Message::Heard(_) => return self.on_membership(env, call, message),
            Message::Commits(_) | Message::Snapshot(_) => return self.on_metadata(env, call, message),
            Message::Produce { partition, .. }
            | Message::DeleteRecords { partition, .. }
            | Message::Write(Write { partition, .. })
            | Message::Mark(partition, _)
            | Message::Fetch(Fetch { partition, .. }) => Some(*partition),
            Message::CommitOffset(_) | Message::FetchOffset | Message::FetchStableOffset(..) => {
                offsets_partition(&node.image)
            }
            Message::Coordinate { .. } => transactions_partition(&node.image),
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
        for (nth, dir) in self.folders.working() {
            let here = self.hosted.iter().filter(|(id, _)| self.folders.places[id] == nth);
            let marks = here.map(|(id, hosted)| (*id, hosted.partition.replica.high_watermark()));
            dir.save_high_watermarks(&Vec::from_iter(marks.filter(|(_, mark)| *mark > Offset(0))))?;
        }
        Ok(())
    }

    /// The end of a clean stop.
    pub fn close(&mut self, env: &mut Env) -> Step {
        let Some(epoch) = self.node.acting_as else { return Ok(()) };
        let mut closed = vec![Vec::new(); self.folders.dirs.len()];
        for (id, hosted) in &mut self.hosted {
            hosted.assign(env, &self.node, None)?;
            closed[self.folders.places[id]].push(hosted.partition.log.close()?);
        }
        self.save_high_watermarks()?;
        Ok(self.folders.working().try_for_each(|(nth, dir)| dir.mark_clean(epoch, closed[nth].clone()))?)
    }

    /// Shows the checkers what the logs held at the last, and gives the last registration.
    pub fn end(self, env: &mut Env) -> Option<BrokerEpoch> {
        self.hosted.values().for_each(|hosted| env.checker.distrust(self.node.id, &hosted.partition.log));
        self.node.session.map(|session| session.epoch)
    }
}
