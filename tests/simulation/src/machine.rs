//! One broker's machine: its disks, and the starts, pauses and deaths of its process.

use std::collections::BTreeSet;
use std::time::Duration;

use highwater_common::disk::{Disk, SimDisk};
use highwater_common::metadata::Image;
use highwater_common::{BrokerEpoch, DirectoryId, NodeId, PartitionId};
use rand::Rng;
use uuid::Uuid;

use crate::broker::{Broker, DATA_FOLDER, Fatal};
use crate::check::Rule;
use crate::env::{Env, Event, ms};
use crate::message::{Actor, Message};
use crate::plan::Plan;
use crate::reached::Path;
use crate::story::tell;

/// How a process ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Death {
    CleanStop,
    Kill,
    /// One write finds no room. The broker goes on, and is killed a while later.
    DiskFull,
    /// Of one disk. A broker that has another goes on without it, until it is restarted.
    FailedSync,
    /// The same, and the disk is replaced by an empty one.
    DeadDisk,
    PowerCut,
    Wipe,
}

impl Death {
    pub fn may_lose_records(self) -> bool {
        matches!(self, Self::FailedSync | Self::DeadDisk | Self::PowerCut | Self::Wipe)
    }

    /// Whether what it takes counts towards the promise's limit.
    pub fn may_lose_committed(self, plan: &Plan) -> bool {
        self.may_lose_records() && !(plan.syncs && self == Self::PowerCut)
    }
}

/// A death to come: at `at`, or sooner if the disk gets there first.
struct Doom {
    death: Death,
    at: Duration,
    restart_at: Duration,
    /// The disk that it strikes first, or alone.
    disk: usize,
}

pub struct Machine {
    pub id: NodeId,
    pub process: Option<Broker>,
    pub paused_until: Duration,
    disks: Vec<(SimDisk, DirectoryId)>,
    doom: Option<Doom>,
    restart_at: Duration,
    last_epoch: Option<BrokerEpoch>,
}

fn format(env: &mut Env) -> (SimDisk, DirectoryId) {
    let disk = SimDisk::new(env.rng.random());
    disk.create_folder(DATA_FOLDER.as_ref()).and_then(|()| disk.sync_folder("/".as_ref())).expect("a new disk works");
    (disk, DirectoryId(Uuid::from_u128(env.mint().into())))
}

impl Machine {
    pub fn new(env: &mut Env, id: NodeId) -> Self {
        let (disks, zero) = ((0..env.plan.folders).map(|_| format(env)).collect(), Duration::ZERO);
        Self { id, process: None, paused_until: zero, disks, doom: None, restart_at: zero, last_epoch: None }
    }

    pub fn handle(&mut self, env: &mut Env, event: Event) {
        let me = Actor::Broker(self.id);
        if env.now < self.paused_until {
            // What has piled up is then taken in any order, as by threads that wake together.
            let at = self.paused_until + (env.later(ms(0)..ms(5)) - env.now);
            return env.schedule(at, me, event);
        }
        let result = match event {
            Event::Tick => {
                env.tick_within(me, ms(20)..ms(60));
                self.tick(env)
            }
            Event::Message(call, message) => self.process.as_mut().map_or(Ok(()), |it| it.receive(env, call, message)),
        };
        match result {
            Ok(()) => return,
            Err(Fatal::Replaced) => tell!(env, "broker {} finds that another folder has its id", self.id),
            Err(Fatal::Disk(_) | Fatal::Full) if self.doom.is_some() => env.checker.reached.note(Path::DiedAtTheDisk),
            Err(Fatal::Full) => env.checker.object(Rule::Progress, "a disk with room is called full".into()),
            Err(Fatal::Disk(why)) => env.checker.object(Rule::Progress, format!("a sound disk has failed: {why}")),
        }
        self.die(env);
    }

    fn tick(&mut self, env: &mut Env) -> Result<(), Fatal> {
        if let Some(doom) = self.doom.as_ref().filter(|doom| doom.at <= env.now) {
            if let (Death::CleanStop, Some(process)) = (doom.death, &mut self.process) {
                if env.one_in(8) {
                    self.disks[doom.disk].0.kill_after(env.rng.random_range(0..60));
                }
                process.close(env)?;
            }
            self.die(env);
        }
        if self.process.is_none() && env.now >= self.restart_at {
            tell!(env, "broker {} starts", self.id);
            self.process = Some(Broker::start(env, self.id, &self.disks, self.last_epoch)?);
        }
        self.process.as_mut().map_or(Ok(()), |process| process.tick(env))
    }

    /// It strikes within moments, perhaps in the middle of disk work. A machine that is down may meet it as it starts.
    pub fn doom(&mut self, env: &mut Env, death: Death, restart_at: Duration) {
        if self.doom.is_some() {
            return;
        }
        let operations = env.rng.random_range(0..40);
        let at_once = matches!(death, Death::Kill | Death::PowerCut | Death::Wipe) && env.one_in(2);
        let disk = env.rng.random_range(0..self.disks.len());
        let loses_a_folder = matches!(death, Death::FailedSync | Death::DeadDisk) && self.disks.len() > 1;
        let may_go_on = loses_a_folder || death == Death::DiskFull;
        let at = env.later(ms(0)..ms(if may_go_on { 3_000 } else { 300 }));
        self.doom = Some(Doom { death, at, restart_at, disk });
        let disk = self.disks[disk].0.clone();
        match death {
            _ if at_once => self.die(env),
            Death::CleanStop => self.process.iter_mut().for_each(|process| process.say_farewell(env)),
            Death::Kill | Death::Wipe => disk.kill_after(operations),
            Death::PowerCut => disk.cut_power_after(operations),
            Death::DiskFull => disk.fail_write_after(operations / 8),
            Death::FailedSync | Death::DeadDisk => disk.fail_sync_after(operations / 8),
        }
    }

    fn die(&mut self, env: &mut Env) {
        let unforeseen = Doom { death: Death::Kill, at: env.now, restart_at: env.now, disk: 0 };
        let Doom { death, restart_at, disk: struck, .. } = self.doom.take().unwrap_or(unforeseen);
        tell!(env, "broker {} ends: {death:?}", self.id);
        (self.restart_at, self.paused_until) = (restart_at, Duration::ZERO);
        if let Some(epoch) = self.process.take().and_then(|process| process.end(env)) {
            self.last_epoch = Some(epoch);
            // A machine without power refuses no dial.
            if death != Death::PowerCut && !env.one_in(4) {
                env.call(Actor::Broker(self.id), Actor::Controller, Message::NotListening(self.id, epoch));
            }
        }
        for (nth, disk) in self.disks.iter_mut().enumerate() {
            match death {
                Death::PowerCut => disk.0.cut_power(),
                Death::Wipe => *disk = format(env),
                Death::DeadDisk if nth == struck => *disk = format(env),
                _ => disk.0.restart(),
            }
        }
        if death.may_lose_records() {
            env.checker.disk_harmed(self.id, death.may_lose_committed(&env.plan));
        }
    }

    /// A partition's folder that is still on a disk, though the metadata gives the broker no such replica.
    pub fn stray_folder(&self, image: &Image) -> Option<String> {
        let name = |id: PartitionId| format!("{}-{}", image.topic(id.topic).expect("it is hosted").name, id.index);
        let mut wanted = BTreeSet::from_iter(image.hosted_on(self.id).map(name));
        let list = |(disk, _): &(SimDisk, _)| disk.list(DATA_FOLDER.as_ref()).expect("no disk fails once it is calm");
        // Recovery sets aside a folder whose label a power cut took, and leaves it to the operator.
        let folders = self.disks.iter().flat_map(list).filter(|it| it.is_folder && !it.name.ends_with(".aside"));
        folders.map(|it| it.name).find(|name| !wanted.remove(name))
    }

    pub fn is_doomed(&self) -> bool {
        self.doom.is_some()
    }

    /// Whether it is on its way to a death that may lose committed records.
    pub fn is_at_risk(&self, plan: &Plan) -> bool {
        self.doom.as_ref().is_some_and(|doom| doom.death.may_lose_committed(plan))
    }
}
