//! Random histories, over a model of one partition's logs.

use highwater_common::control::{CreatePartitions, MorePartitions};
use highwater_common::metadata::{Cause, Record};
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

/// Each record's leader epoch. With its offset, that names the record.
type Log = Vec<i32>;

fn epochs(log: &Log) -> Vec<(i32, i64)> {
    BTreeMap::from_iter(log.iter().copied().zip(1..)).into_iter().collect()
}

const BROKERS: i32 = 5;

struct World {
    cluster: Cluster,
    random: ChaCha8Rng,
    /// Built from the records alone.
    replayed: Image,
    partition: PartitionId,
    logs: BTreeMap<i32, Log>,
    committed: Log,
    /// The one broker whose crashes lose records. A minimum of two covers that.
    forgetful: i32,
    /// How often each thing of interest has happened.
    reached: BTreeMap<&'static str, usize>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut cluster = Cluster::with(Settings { offsets_topic: InternalTopic::new(1, 3), ..settings() }, BROKERS);
        cluster.create("t", placed(1, 3)).unwrap();
        Self {
            partition: cluster.partitions("t")[0],
            cluster,
            random: ChaCha8Rng::seed_from_u64(seed),
            replayed: Image::default(),
            logs: (1..=BROKERS).map(|broker| (broker, Log::new())).collect(),
            committed: Log::new(),
            forgetful: seed as i32 % BROKERS + 1,
            reached: BTreeMap::new(),
        }
    }

    fn step(&mut self) {
        let Self { cluster, random, partition, logs, .. } = self;
        let replica = cluster.state(*partition).replicas.choose(random).unwrap().0;
        let broker = if random.random_bool(0.8) { replica } else { random.random_range(1..=BROKERS) };
        if cluster.image().broker(NodeId(broker)).is_none() {
            return cluster.start(broker, false);
        }
        match random.random_range(0..20) {
            0 => cluster.kill(broker),
            1 => cluster.pass(SESSION, &[broker]),
            2 => cluster.start_with(broker, true, |broker| broker.min_isr = random.random_bool(0.2).then_some(3)),
            3 | 4 => {
                let log = logs.get_mut(&broker).unwrap();
                if broker == self.forgetful {
                    log.truncate(random.random_range(0..=log.len()));
                }
                let request = cluster.registration(broker, false);
                cluster.register(&request).unwrap();
            }
            5..=8 => {
                let report = cluster.log_report(*partition, &epochs(&logs[&broker]));
                cluster.beat(broker, random.random_bool(0.9), vec![report]);
            }
            9 if random.random_bool(0.3) => {
                cluster.decider =
                    Decider::new(cluster.image().clone(), cluster.decider.settings.clone(), 1, cluster.now);
            }
            10 | 11 => self.administer(broker),
            12 if random.random_bool(0.3) => {
                cluster.fail_folder(broker, *partition);
                if broker == self.forgetful && cluster.state(*partition).offline.contains(&NodeId(broker)) {
                    logs.get_mut(&broker).unwrap().clear();
                }
            }
            _ => self.replicate(broker),
        }
    }

    /// An operator does something, which may be refused. The minimum stays at two or more.
    fn administer(&mut self, broker: i32) {
        let Self { cluster, random, partition, .. } = self;
        let mut to = Vec::from_iter(1..=BROKERS);
        to.shuffle(random);
        to.truncate(random.random_range(3..=4));
        let _ = match random.random_range(0..12) {
            0..=3 => cluster.reassign(*partition, Some(&to)),
            4 => cluster.decider.start_move(*partition, &nodes(&to), Some(1000)),
            5 => cluster.reassign(*partition, None),
            6 => {
                cluster.decider.cancel_move(*partition);
                Ok(())
            }
            7..=9 => {
                let of = if random.random() { Configured::AllBrokers } else { Configured::Topic("t".into()) };
                let edits = [Edit::Delete, Edit::Set("2".into()), Edit::Set("3".into()), Edit::Set("4".into())];
                cluster.edit(of, &[("min.insync.replicas", edits.choose(random).unwrap().clone())])
            }
            10 => {
                let topics =
                    vec![MorePartitions { topic: "t".into(), count: random.random_range(1..4), assignments: None }];
                let request = CreatePartitions { request: cluster.mint(), topics, validate_only: false };
                cluster.decider.create_partitions(&request).remove(0)
            }
            _ => cluster.unregister(broker),
        };
    }

    /// With every broker back and in sync, nothing is left to wait for.
    fn heal(&mut self) {
        (1..=BROKERS).for_each(|broker| self.cluster.start(broker, false));
        (1..=BROKERS).for_each(|broker| self.cluster.report(broker, self.partition, &epochs(&self.logs[&broker])));
        self.check();
        let source = self.logs[&self.cluster.leader(self.partition).expect("all have reported")].clone();
        let replicas = self.cluster.replicas(self.partition);
        self.logs.extend(replicas.iter().map(|replica| (*replica, source.clone())));
        self.cluster.propose(self.partition, &replicas).unwrap();
        self.check();
        assert_eq!(self.cluster.state(self.partition).reassignment, None);
    }

    /// The leader appends, `follower` fetches, the ISR may change, and the high watermark moves if it may.
    fn replicate(&mut self, follower: i32) {
        let Self { cluster, random, partition, logs, committed, .. } = self;
        let Some(leader) = cluster.leader(*partition) else { return };
        logs.get_mut(&leader).unwrap().push(cluster.state(*partition).leader_epoch.0);
        let source = logs[&leader].clone();
        let before = cluster.state(*partition).clone();
        let mut isr = ids(&before.isr);

        if follower != leader && random.random_bool(0.2) {
            isr.retain(|member| *member != follower);
            cluster.propose(*partition, &isr).unwrap();
        } else if cluster.image().is_unfenced(NodeId(follower))
            && before.replicas.contains(&NodeId(follower))
            && !before.offline.contains(&NodeId(follower))
        {
            let log = logs.get_mut(&follower).unwrap();
            let shared = log.iter().zip(&source).take_while(|(own, leaders)| own == leaders).count();
            let end = if random.random_bool(0.6) { source.len() } else { random.random_range(shared..=source.len()) };
            *log = source[..end].to_vec();
            if end == source.len() && !isr.contains(&follower) {
                isr.push(follower);
                cluster.propose(*partition, &isr).unwrap();
            }
        }
        // The leader may go on under the state before, for as long as it has not heard of the next.
        let state = if random.random() { &before } else { cluster.state(*partition) };
        if state.leader != before.leader {
            return;
        }
        let isr = if *state == before { [ids(&before.isr), isr].concat() } else { ids(&state.isr) };
        let held = |member: &i32| logs[member].iter().zip(&source).take_while(|(own, leaders)| own == leaders).count();
        let high_watermark = isr.iter().map(held).min().unwrap();
        if !state.is_under_min_isr() && high_watermark > committed.len() {
            *committed = source[..high_watermark].to_vec();
        }
    }

    fn check(&mut self) {
        for record in self.cluster.decider.take_records() {
            if let Record::ChangePartition { id, state, cause } = &record {
                let before = self.replayed.partition(*id).unwrap();
                let removed: Vec<_> = before.replicas.iter().filter(|it| !state.replicas.contains(it)).collect();
                assert_eq!(
                    state.leader_epoch > before.leader_epoch,
                    state.leader != before.leader || !removed.is_empty()
                );
                if matches!(cause, Cause::Reassignment | Cause::ReassignmentCancelled) {
                    let original = before.reassignment.as_ref().map_or(&before.replicas, |it| &it.original);
                    let in_sync = before.isr.iter().filter(|member| original.contains(member)).count();
                    assert!(state.isr.len() >= in_sync.min(state.replicas.len()), "a move shrank the ISR");
                }
                if *id == self.partition {
                    removed.iter().for_each(|replica| self.logs.get_mut(&replica.0).unwrap().clear());
                    let is_cancel = *cause == Cause::ReassignmentCancelled;
                    for (what, happened) in [
                        ("best log", *cause == Cause::BestLog),
                        ("removal", !removed.is_empty()),
                        ("removal under the minimum", !removed.is_empty() && state.is_under_min_isr()),
                        ("cancel at once", is_cancel && state.reassignment.is_none()),
                        ("cancel that waits", is_cancel && state.reassignment.is_some()),
                        ("another minimum", state.min_isr != before.min_isr),
                        ("failed folder", matches!(cause, Cause::FolderFailed(_))),
                    ] {
                        *self.reached.entry(what).or_default() += usize::from(happened);
                    }
                }
            }
            self.replayed.apply(&record);
        }
        let image = self.cluster.image();
        assert_eq!(self.replayed, *image);

        for partition in image.topics().flat_map(|topic| &topic.partitions) {
            let Partition { replicas, leader, isr, elr, last_known, offline, .. } = partition;
            let listed: Vec<_> = isr.iter().chain(elr).chain(last_known).collect();
            assert_eq!(replicas.iter().filter(|replica| listed.contains(replica)).count(), listed.len());
            assert!(isr.iter().all(|member| image.is_unfenced(*member)));
            assert!(offline.iter().all(|it| replicas.contains(it) && !isr.contains(it) && !elr.contains(it)));
            assert!(partition.is_under_min_isr() || listed.len() == isr.len());
            match leader {
                Some(leader) => assert!(isr.contains(leader)),
                None => assert!(isr.is_empty() && elr.iter().all(|member| !image.is_unfenced(*member))),
            }
        }
        let state = self.cluster.state(self.partition);
        for safe in state.isr.iter().chain(&state.elr) {
            assert!(self.logs[&safe.0].starts_with(&self.committed), "broker {safe} lacks committed records");
        }
    }
}

#[test]
fn no_history_loses_a_committed_record_or_breaks_an_invariant() {
    let (mut committed, mut reached) = (0, BTreeMap::<_, usize>::new());
    for seed in 0..200 {
        println!("seed {seed}");
        let mut world = World::new(seed);
        for _ in 0..400 {
            world.check();
            world.step();
        }
        world.check();
        world.heal();
        committed += world.committed.len();
        world.reached.into_iter().for_each(|(what, times)| *reached.entry(what).or_default() += times);
    }
    assert!(committed > 1000 && reached.values().all(|times| *times > 20), "{committed} records, {reached:?}");
}
