//! One broker's machine: its disk, and the starts, pauses and deaths of its process.

use std::time::Duration;

use highwater_common::disk::{Disk, SimDisk};
use highwater_common::{BrokerEpoch, DirectoryId, NodeId};
use rand::Rng;
use uuid::Uuid;

use crate::broker::{Broker, DATA_FOLDER, Fatal};
use crate::check::Rule;
use crate::env::{Env, Event, ms};
use crate::message::{Actor, Message};
use crate::reached::Path;
use crate::story::tell;

/// How a process ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Death {
    CleanStop,
    Kill,
    DiskFull,
    FailedSync,
    PowerCut,
    Wipe,
}

impl Death {
    pub fn may_lose_records(self) -> bool {
        matches!(self, Self::FailedSync | Self::PowerCut | Self::Wipe)
    }
}

/// A death to come: at `at`, or sooner if the disk gets there first.
struct Doom {
    death: Death,
    at: Duration,
    restart_at: Duration,
}

pub struct Machine {
    pub id: NodeId,
    pub process: Option<Broker>,
    pub paused_until: Duration,
    disk: SimDisk,
    directory: DirectoryId,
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
        let ((disk, directory), zero) = (format(env), Duration::ZERO);
        Self { id, process: None, paused_until: zero, disk, directory, doom: None, restart_at: zero, last_epoch: None }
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
            Err(Fatal::Disk(_)) if self.doom.is_some() => env.checker.reached.note(Path::DiedAtTheDisk),
            Err(Fatal::Disk(why)) => env.checker.object(Rule::Progress, format!("a sound disk has failed: {why}")),
        }
        self.die(env);
    }

    fn tick(&mut self, env: &mut Env) -> Result<(), Fatal> {
        if let Some(doom) = self.doom.as_ref().filter(|doom| doom.at <= env.now) {
            if let (Death::CleanStop, Some(process)) = (doom.death, &mut self.process) {
                if env.one_in(8) {
                    self.disk.kill_after(env.rng.random_range(0..60));
                }
                process.close(env)?;
            }
            self.die(env);
        }
        if self.process.is_none() && env.now >= self.restart_at {
            tell!(env, "broker {} starts", self.id);
            self.process = Some(Broker::start(env, self.id, self.directory, &self.disk, self.last_epoch)?);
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
        self.doom = Some(Doom { death, at: env.later(ms(0)..ms(300)), restart_at });
        match death {
            _ if at_once => self.die(env),
            Death::CleanStop => self.process.iter_mut().for_each(|process| process.say_farewell(env)),
            Death::Kill | Death::Wipe => self.disk.kill_after(operations),
            Death::PowerCut => self.disk.cut_power_after(operations),
            Death::DiskFull => self.disk.fail_write_after(operations / 8),
            Death::FailedSync => self.disk.fail_sync_after(operations / 8),
        }
    }

    fn die(&mut self, env: &mut Env) {
        let (death, restart_at) = self.doom.take().map_or((Death::Kill, env.now), |it| (it.death, it.restart_at));
        tell!(env, "broker {} ends: {death:?}", self.id);
        (self.restart_at, self.paused_until) = (restart_at, Duration::ZERO);
        if let Some(epoch) = self.process.take().and_then(|process| process.end(env)) {
            self.last_epoch = Some(epoch);
            // A machine without power refuses no dial.
            if death != Death::PowerCut && !env.one_in(4) {
                env.call(Actor::Broker(self.id), Actor::Controller, Message::NotListening(self.id, epoch));
            }
        }
        match death {
            Death::PowerCut => self.disk.cut_power(),
            Death::Wipe => (self.disk, self.directory) = format(env),
            _ => self.disk.restart(),
        }
        if death.may_lose_records() {
            env.checker.disk_harmed(self.id);
        }
    }

    pub fn is_doomed(&self) -> bool {
        self.doom.is_some()
    }

    /// Whether it is on its way to a death that may lose records.
    pub fn is_at_risk(&self) -> bool {
        self.doom.as_ref().is_some_and(|doom| doom.death.may_lose_records())
    }
}
