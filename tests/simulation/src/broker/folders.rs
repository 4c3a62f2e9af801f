//! A broker's data folders: where each replica lives, deleting those that are gone, and going on without a failed one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use highwater_common::disk::SimDisk;
use highwater_common::{BrokerEpoch, DirectoryId, PartitionId};
use highwater_log::{DirOptions, Log, LogDir, Removal, Scanned};
use rand::seq::IteratorRandom;

use super::{Broker, DATA_FOLDER, Fatal, Node, Step};
use crate::check::{Rule, read_log};
use crate::env::Env;
use crate::plan::Bug;
use crate::reached::Path;
use crate::story::tell;

pub struct Folders {
    disks: Vec<SimDisk>,
    /// Until the logs are recovered.
    pub scanned: Option<Vec<Scanned>>,
    /// `None` for one that has failed.
    pub dirs: Vec<Option<LogDir>>,
    /// Where each replica is or was. It never goes elsewhere, so that no two folders hold one partition.
    pub places: BTreeMap<PartitionId, usize>,
    removals: Vec<Removal>,
    /// [`Bug::ReuseFolderByName`]: the batches of a deleted topic, by partition index.
    pub leftovers: BTreeMap<i32, Vec<u8>>,
}

impl Folders {
    pub fn scan(disks: &[(SimDisk, DirectoryId)]) -> Result<Self, Fatal> {
        let options =
            DirOptions { max_open_files: 4, producer_id_expiration: Duration::from_hours(24), max_producers: 1000 };
        let disks = Vec::from_iter(disks.iter().map(|(disk, _)| disk.clone()));
        let scan = |disk: &SimDisk| LogDir::scan(Arc::new(disk.clone()), DATA_FOLDER.as_ref(), options);
        let scanned = Some(disks.iter().map(scan).collect::<Result<_, _>>()?);
        let (dirs, places, removals, leftovers) = Default::default();
        Ok(Self { disks, scanned, dirs, places, removals, leftovers })
    }

    /// The last stop was clean only if every folder says so.
    pub fn clean_stop(&self) -> Option<BrokerEpoch> {
        let markers = self.scanned.iter().flatten().map(Scanned::clean_stop);
        markers.reduce(|first, other| first.filter(|_| first == other))?
    }

    pub fn working(&self) -> impl Iterator<Item = (usize, &LogDir)> {
        self.dirs.iter().enumerate().filter_map(|(nth, dir)| Some((nth, dir.as_ref()?)))
    }

    pub fn is_offline(&self, id: PartitionId) -> bool {
        self.places.get(&id).is_some_and(|nth| self.dirs[*nth].is_none())
    }

    /// The folder for a replica, unless that has failed.
    pub fn place(&mut self, env: &mut Env, id: PartitionId) -> Option<&LogDir> {
        if !self.places.contains_key(&id) {
            let (nth, _) = self.working().choose(&mut env.rng).expect("a broker stops with its last folder");
            self.places.insert(id, nth);
        }
        self.dirs[self.places[&id]].as_ref()
    }

    /// Deletes a log that the metadata has taken away.
    pub fn discard(&mut self, env: &mut Env, node: &Node, log: &mut Log) -> Step {
        let (id, is_deleted) = (log.id(), node.image.is_deleted(log.id().topic));
        tell!(env, "{}-{}: broker {} deletes its log", log.topic(), id.index, node.id);
        env.checker.replica_removed(node.id, id);
        env.checker.reached.note_if(!is_deleted, Path::ReplicaDeleted);
        if is_deleted && env.bug == Some(Bug::ReuseFolderByName) {
            self.leftovers.insert(id.index, read_log(log, log.start(), log.end())?);
        }
        if !(is_deleted || node.image.has_departed(node.id, id)) {
            env.checker.object(Rule::Progress, format!("no record lets broker {} delete its log of {id:?}", node.id));
        }
        self.removals.extend(log.delete()?);
        Ok(())
    }

    pub fn run_a_removal(&mut self) -> Step {
        Ok(self.removals.pop().map_or(Ok(()), Removal::run)?)
    }
}

impl Broker {
    /// Goes on after `fatal` if it is a full disk, or the fault of one folder while another is left.
    pub(super) fn survive(&mut self, env: &mut Env, fatal: Fatal) -> Step {
        if matches!(fatal, Fatal::Full) && self.folders.working().next().is_some() {
            env.checker.reached.note(Path::FullSurvived);
            return self.take_roles(env, None);
        }
        let Self { node, folders, hosted, .. } = self;
        let failed = folders.working().find(|(_, dir)| dir.fault().is_some()).map(|(nth, _)| nth);
        let is_dying = folders.disks.iter().any(SimDisk::is_down);
        let Some(failed) = failed.filter(|_| !is_dying && folders.working().count() > 1) else { return Err(fatal) };

        tell!(env, "broker {} goes on without its folder {failed}", node.id);
        env.checker.reached.note(Path::FolderFailed);
        folders.dirs[failed] = None;
        folders.removals.drain(..).for_each(|removal| drop(removal.run()));
        for (id, mut hosted) in hosted.extract_if(.., |id, _| folders.places[id] == failed).collect::<Vec<_>>() {
            env.checker.distrust(node.id, &hosted.partition.log);
            hosted.retire(env, node);
            if env.bug == Some(Bug::HideFailedFolder) {
                folders.places.remove(&id);
            }
        }
        self.take_roles(env, None)?;
        self.beat_soon(env);
        Ok(())
    }
}
