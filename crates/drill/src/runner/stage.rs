//! A drill's cluster: who plays which part, what is broken at present, and the doing of faults and cures.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::time::{Duration, Instant};

use highwater_admin::report::{Partition, Verification};
use highwater_admin::words::list;
use highwater_admin::{AdminClient, AdminError};
use highwater_client::{Cluster, ConfigResource, NewTopic};
use highwater_common::authorize::{Acl, Operation, Pattern, Permission, Principal, Resource};
use highwater_common::control::Election;
use highwater_common::metadata::METADATA_TOPIC;
use highwater_common::{Address, AdminAddress, NodeId};

use super::disks::{self, Filler, Flip};
use super::{PATIENCE, TOPIC, Trouble, soon, until};
use crate::launcher::{LocalCluster, Node, Plan, User};
use crate::links::Fault;
use crate::script::{Action, Script, Verb, Who};

/// The nodes that a drill's names stand for. They keep their names while anything is broken.
#[derive(Debug, Default)]
pub struct Cast {
    pub leader: Option<NodeId>,
    followers: Vec<NodeId>,
    pub active: Option<NodeId>,
    standbys: Vec<NodeId>,
}

pub struct Stage {
    cluster: LocalCluster,
    spare: Option<NodeId>,
    seed: u64,
    /// The partition whose leader and followers the drill names.
    pub watched: i32,
    pub cast: Cast,
    paused: BTreeSet<NodeId>,
    /// The nodes with a fault on their links.
    hampered: BTreeSet<NodeId>,
    /// When a node's last pause or broken link ended. For a while after that it may still tell of the time before.
    returned: BTreeMap<NodeId, Instant>,
    /// The nodes with a fault on their disks.
    ailing: BTreeSet<NodeId>,
    /// The latest.
    pub flip: Option<Flip>,
    /// What the first reader that was sent a damaged batch said of it.
    pub served_damage: OnceCell<String>,
    pub filler: Filler,
    /// The nodes that the drill has started since the cluster first stood.
    started: BTreeSet<NodeId>,
    /// What the nodes that ended by themselves ended with.
    ended: Vec<String>,
}

impl Stage {
    pub fn create(mut plan: Plan, script: &Script, seed: u64) -> Result<Self, Trouble> {
        let has_spare = script.actions().any(|action| action.nodes.contains(&Who::Spare));
        plan.spare_brokers = has_spare.into();
        plan.proxied = script.actions().any(|action| action.verb.needs_proxies());
        if script.actions().any(|action| action.verb.needs_disk_faults()) {
            plan.settings.retain(|(key, _)| key != "drill.disk.faults");
            plan = plan.with_disk_faults();
        }
        let cluster = LocalCluster::create(plan)?;
        Ok(Self {
            spare: cluster.brokers().pop().filter(|_| has_spare),
            cluster,
            seed,
            watched: (seed % u64::from(script.topic.partitions.0)) as i32,
            cast: Cast::default(),
            paused: BTreeSet::new(),
            hampered: BTreeSet::new(),
            returned: BTreeMap::new(),
            ailing: BTreeSet::new(),
            flip: None,
            served_damage: OnceCell::new(),
            filler: Filler::default(),
            started: BTreeSet::new(),
            ended: Vec::new(),
        })
    }

    /// Starts the cluster, and gives it the drill's topic.
    pub async fn open(&mut self, script: &Script) -> Result<(), Trouble> {
        self.members().try_for_each(|node| self.cluster.start(node.id))?;
        self.cluster.keys().map_or(Ok(()), |keys| keys.dial_as(User::Admin))?;
        self.settle().await?;
        self.step_down().await?;
        let topic = NewTopic {
            name: TOPIC.into(),
            partitions: Some(script.topic.partitions.0 as i32),
            replication_factor: script.topic.replication_factor.as_ref().map(|it| it.get_ref().0 as i16),
            assignments: Vec::new(),
            configs: script.topic.settings.clone(),
        };
        self.client().create_topic(&topic, Instant::now() + PATIENCE).await?;
        self.settle().await?;
        self.recast().await
    }

    /// In a secured cluster, goes on as a user who is no super user, so that the ACLs decide on each of its requests.
    async fn step_down(&self) -> Result<(), Trouble> {
        let Some(keys) = self.cluster.keys() else { return Ok(()) };
        let all = [Resource::Topic("*"), Resource::Group("*"), Resource::TransactionalId("*"), Resource::Cluster];
        let acls = all.into_iter().flat_map(|resource| {
            let operations = resource.operations().iter().filter(|it| **it != Operation::ClusterAction);
            operations.map(move |&operation| Acl {
                resource_type: resource.parts().0,
                pattern: Pattern::Literal,
                name: resource.parts().1.into(),
                principal: Principal::user(User::Client.name()).to_string(),
                host: "*".into(),
                operation,
                permission: Permission::Allow,
            })
        });
        keys.dial_as(User::Client)?;
        if !matches!(self.admin()?.cluster(soon()).await, Err(AdminError::Denied(_))) {
            return Err(Trouble::new("a user without ACLs is not refused"));
        }
        keys.dial_as(User::Admin)?;
        self.client().create_acls(&Vec::from_iter(acls), Instant::now() + PATIENCE).await?;
        keys.dial_as(User::Client)?;
        for node in self.members() {
            until(PATIENCE, async || Ok(self.cluster.admin_of(node.id).cluster(soon()).await?)).await?;
        }
        Ok(())
    }

    /// The nodes of the topology, which the spare broker is not among.
    fn members(&self) -> impl Iterator<Item = &Node> {
        self.cluster.nodes().iter().filter(|node| Some(node.id) != self.spare)
    }

    pub fn bootstrap(&self) -> Vec<Address> {
        self.members().filter_map(|node| node.broker.clone()).collect()
    }

    pub fn admins(&self) -> Vec<AdminAddress> {
        self.members().map(|node| node.admin.clone()).collect()
    }

    /// The brokers of the topology.
    pub fn brokers(&self) -> impl Iterator<Item = &Node> {
        self.members().filter(|node| node.broker.is_some())
    }

    fn runs(&self, id: NodeId) -> bool {
        self.cluster.pid(id).is_some()
    }

    /// The node whose word counts: one that can answer, if possible one that is not cut off, and then a broker.
    fn witness(&self) -> Result<&Node, Trouble> {
        let awake = self.members().filter(|node| self.runs(node.id) && !self.paused.contains(&node.id));
        let best = awake.min_by_key(|node| {
            let id = &node.id;
            (self.hampered.contains(id), node.broker.is_none(), self.ailing.contains(id), self.returned.get(id))
        });
        best.ok_or_else(|| Trouble::new("no node is running"))
    }

    pub fn admin(&self) -> Result<AdminClient, Trouble> {
        Ok(self.cluster.admin_of(self.witness()?.id))
    }

    /// A new client, which tries the witness first.
    pub fn client(&self) -> Cluster {
        let first = self.witness().ok().and_then(|node| node.broker.clone());
        let others = self.bootstrap().into_iter().filter(|address| Some(address) != first.as_ref());
        Cluster::new(first.clone().into_iter().chain(others), "drill")
    }

    pub async fn partitions(&self) -> Result<Vec<Partition>, Trouble> {
        Ok(self.admin()?.topic(TOPIC, soon()).await?.partitions)
    }

    pub async fn partition(&self) -> Result<Partition, Trouble> {
        let partitions = self.partitions().await?;
        partitions.into_iter().nth(self.watched as usize).ok_or_else(|| Trouble::new("the partition is missing"))
    }

    /// Whether every running broker that the drill has started is ready, which takes a registration.
    pub async fn registered(&self) -> Result<String, Trouble> {
        let brokers = self.cluster.brokers().into_iter().filter(|id| self.started.contains(id) && self.runs(*id));
        let brokers = Vec::from_iter(brokers);
        if brokers.is_empty() {
            return Err(Trouble::new("no broker that the drill has started is running"));
        }
        for &id in &brokers {
            self.cluster.admin_of(id).ready(soon()).await.map_err(|why| Trouble::new(format!("broker {id}: {why}")))?;
        }
        Ok(format!("registered: {}", list(&brokers)))
    }

    pub fn is_whole(&self) -> bool {
        [&self.paused, &self.hampered, &self.ailing].iter().all(|it| it.is_empty())
            && self.members().all(|node| self.runs(node.id))
    }

    /// Gives the names to the nodes that have those parts now. The seed orders followers and standbys.
    pub async fn recast(&mut self) -> Result<(), Trouble> {
        let besides = |one: NodeId, mut others: Vec<NodeId>| {
            others.retain(|&id| id != one);
            let turns = self.seed.checked_rem(others.len() as u64).unwrap_or(0);
            others.rotate_left(turns as usize);
            others
        };
        let look = async || {
            let partition = self.partition().await?;
            let leader = NodeId(partition.leader_id.ok_or_else(|| Trouble::new("the partition has no leader"))?);
            let followers = besides(leader, partition.replicas.iter().map(|it| NodeId(it.node_id)).collect());
            let active = NodeId(self.admin()?.quorum(soon()).await?.leader_id);
            let standbys = besides(active, self.cluster.controllers());
            Ok(Cast { leader: Some(leader), followers, active: Some(active), standbys })
        };
        self.cast = until(PATIENCE, look).await?;
        Ok(())
    }

    pub fn nodes_of(&self, action: &Action) -> Result<Vec<NodeId>, Trouble> {
        let members = |is: fn(&Node) -> bool| self.members().filter(|node| is(node)).map(|node| node.id).collect();
        let mut all = Vec::new();
        for who in &action.nodes {
            let found: Vec<_> = match *who {
                Who::Id(id) => vec![id],
                Who::Leader => self.cast.leader.into_iter().collect(),
                Who::Follower(rank) => self.cast.followers.get(rank).copied().into_iter().collect(),
                Who::ActiveController => self.cast.active.into_iter().collect(),
                Who::Standby(rank) => self.cast.standbys.get(rank).copied().into_iter().collect(),
                Who::Spare => self.spare.into_iter().collect(),
                Who::Brokers => members(|node| node.broker.is_some()),
                Who::Controllers => members(|node| node.controller.is_some()),
                Who::All => members(|_| true),
            };
            if found.is_empty() {
                return Err(Trouble::new(format!("the replica count is only {}", self.cast.followers.len() + 1)));
            }
            all.extend(Vec::from_iter(found.into_iter().filter(|id| !all.contains(id))));
        }
        Ok(all)
    }

    /// Does an action that names a node.
    pub async fn apply(&mut self, action: &Action, id: NodeId) -> Result<(), Trouble> {
        self.note_endings();
        let node = self.cluster.node(id).clone();
        let require =
            |holds: bool, state| holds.then_some(()).ok_or_else(|| Trouble::new(format!("node {id} {state}")));
        if matches!(action.verb, Verb::EraseMetadata | Verb::ForceRecovery | Verb::AddVoter | Verb::StallMetadata) {
            require(node.controller.is_some(), "is no controller")?;
        }
        if matches!(action.verb, Verb::LimitDisk | Verb::StallData) {
            require(node.broker.is_some(), "is no broker")?;
        }
        match action.verb {
            Verb::Kill => self.cluster.kill(id),
            Verb::Stop => self.cluster.terminate(id).await?,
            Verb::Start => self.start(id)?,
            Verb::Restart => {
                self.cluster.terminate(id).await?;
                self.start(id)?;
                self.cluster.wait_in_sync(id).await?;
            }
            Verb::Pause => {
                require(self.runs(id), "is not running")?;
                self.cluster.pause(id);
                self.paused.insert(id);
            }
            Verb::Resume => self.resume(id),
            Verb::Isolate => self.cluster.links().isolate(id, Fault::BlackHole),
            Verb::Disconnect => self.cluster.links().isolate(id, Fault::Cut),
            Verb::Delay => self.cluster.links().isolate(id, Fault::Delay(action.time)),
            Verb::Slow => self.cluster.links().hamper_replication(id, Fault::Delay(action.time)),
            Verb::LimitDisk => {
                let capacity = disks::capacity_leaving(&node, action.bytes);
                self.cluster.set_disk_faults(&node.data_dir, |faults| faults.capacity_bytes = Some(capacity))?;
            }
            Verb::StallData => self.cluster.set_disk_faults(&node.data_dir, |faults| faults.data.stall = true)?,
            Verb::StallMetadata => {
                self.cluster.set_disk_faults(&node.data_dir, |faults| faults.metadata.stall = true)?
            }
            Verb::EraseMetadata => {
                require(!self.runs(id), "is running")?;
                fs::remove_dir_all(node.data_dir.join(METADATA_TOPIC))?;
            }
            Verb::ForceRecovery => {
                let config = node.config_file.to_string_lossy();
                self.cluster.operate(id, &["quorum", "recover", "--accept-loss", "--config", &config]).await?;
            }
            Verb::AddVoter => {
                let voter = format!("{id}@{}", node.controller.expect("it is a controller"));
                let admin = self.witness()?.admin.to_string();
                // The command refuses a controller that has yet to listen.
                until(PATIENCE, async || {
                    Ok(self.cluster.operate(id, &["quorum", "add", &voter, "--admin", &admin]).await?)
                })
                .await?;
            }
            other => unreachable!("{other:?} is not done to one node after another"),
        }
        self.ailing.extend(action.verb.needs_disk_faults().then_some(id));
        self.hampered.extend(action.verb.needs_proxies().then_some(id));
        self.paused.retain(|&id| self.cluster.pid(id).is_some());
        Ok(())
    }

    /// Stops the nodes where they stand, so that none sees the death of another that is killed with it.
    pub fn freeze(&self, nodes: &[NodeId]) {
        nodes.iter().filter(|&&id| self.runs(id)).for_each(|&id| self.cluster.pause(id));
    }

    fn start(&mut self, id: NodeId) -> Result<(), Trouble> {
        if !self.runs(id) {
            self.cluster.start(id)?;
            self.started.insert(id);
        }
        Ok(())
    }

    fn resume(&mut self, id: NodeId) {
        if self.paused.remove(&id) && self.runs(id) {
            self.returned.insert(id, Instant::now());
            self.cluster.resume(id);
        }
    }

    pub fn heal_links_and_disks(&mut self) -> Result<(), Trouble> {
        self.returned.extend(self.hampered.iter().map(|&id| (id, Instant::now())));
        if !std::mem::take(&mut self.hampered).is_empty() {
            self.cluster.links().heal();
        }
        Ok(std::mem::take(&mut self.ailing).into_iter().try_for_each(|id| self.cluster.clear_disk_faults(id))?)
    }

    pub fn node(&self, id: NodeId) -> &Node {
        self.cluster.node(id)
    }

    /// Changes a setting, and waits until it is read back.
    pub async fn set(&self, of: ConfigResource, (key, value): (&str, &str)) -> Result<(), Trouble> {
        let attempt = async || {
            let client = self.client();
            client.alter_configs(&of, &[(key.into(), Some(value.into()))], false, soon()).await?;
            let found = client.configs(&of, soon()).await?.into_iter().find(|entry| entry.name == key);
            match found.and_then(|entry| entry.value) {
                Some(found) if found == value => Ok(()),
                found => Err(Trouble::new(format!("{key} of {of} is {}", found.as_deref().unwrap_or("not set")))),
            }
        };
        until(PATIENCE, attempt).await
    }

    /// An unclean election is repeated until it has taken place, since it needs an offline partition and a replica.
    pub async fn elect(&self, election: Election) -> Result<(), Trouble> {
        let attempt = async || {
            let outcomes = self.client().elect_leaders(election, None, soon()).await?;
            let mut elected = false;
            for (_, outcome) in outcomes.into_iter().filter(|((topic, _), _)| topic == TOPIC) {
                elected |= outcome?;
            }
            let is_done = elected || election != Election::Unclean;
            is_done.then_some(()).ok_or_else(|| Trouble::new("no partition of the topic is offline"))
        };
        until(PATIENCE, attempt).await
    }

    /// Undoes every fault, and waits until the cluster is healthy.
    pub async fn heal(&mut self) -> Result<(), Trouble> {
        self.note_endings();
        self.heal_links_and_disks()?;
        for id in Vec::from_iter(self.members().map(|node| node.id).chain(self.started.iter().copied())) {
            self.resume(id);
            self.start(id)?;
        }
        self.settle().await
    }

    async fn settle(&self) -> Result<(), Trouble> {
        for node in self.members() {
            self.cluster.wait_in_sync(node.id).await?;
        }
        let look = async || {
            let health = self.admin()?.health(soon()).await?;
            let (control, data) = (health.control_plane, health.data_plane);
            if data.brokers.len() < self.bootstrap().len() {
                return Err(Trouble::new(format!("only {} brokers have registered", data.brokers.len())));
            }
            health
                .healthy
                .then_some(())
                .ok_or_else(|| Trouble::new([control.reasons, data.reasons].concat().join("; ")))
        };
        until(PATIENCE, look).await
    }

    /// Fails if the cluster's parts disagree, or cannot all be compared.
    pub async fn verify(&self) -> Result<String, Trouble> {
        const STEP_TIMEOUT: Duration = Duration::from_secs(30);
        let (admin, mut sum) = (self.admin()?, Verification::default());
        loop {
            sum.add(admin.verify(None, sum.next.as_deref(), Instant::now() + STEP_TIMEOUT).await?);
            if sum.next.is_none() {
                break;
            }
        }
        let found = sum.disagreements.iter().map(|it| match it.topic.as_ref().zip(it.partition) {
            Some((topic, partition)) => format!("{topic}-{partition}: {}", it.detail),
            None => it.detail.clone(),
        });
        let found = Vec::from_iter(found.chain(sum.unreachable.iter().map(|it| it.reason.clone())).take(5));
        if !found.is_empty() {
            return Err(Trouble::new(found.join("; ")));
        }
        Ok(format!("{} partitions and {} groups agree", sum.partitions, sum.groups))
    }

    fn note_endings(&mut self) {
        for (id, status) in self.cluster.exited() {
            self.cluster.kill(id);
            self.ended.push(format!("node {id} ended ({status})"));
        }
    }

    /// Fails if a node has ended that the drill did not end.
    pub fn survival(&mut self) -> Result<String, Trouble> {
        self.note_endings();
        if self.ended.is_empty() { Ok("none did".into()) } else { Err(Trouble::new(self.ended.join("; "))) }
    }
}
