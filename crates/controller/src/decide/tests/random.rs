//! Random histories, over a model of one partition's logs.

use highwater_common::metadata::{Cause, Record};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

/// Each record's leader epoch. With its offset, that names the record.
type Log = Vec<i32>;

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
    best_log_elections: usize,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut cluster = Cluster::with(Settings { offsets_topic_replication_factor: 3, ..settings() }, 3);
        cluster.create("t", placed(1, 3)).unwrap();
        Self {
            partition: cluster.partitions("t")[0],
            cluster,
            random: ChaCha8Rng::seed_from_u64(seed),
            replayed: Image::default(),
            logs: (1..=3).map(|broker| (broker, Log::new())).collect(),
            committed: Log::new(),
            forgetful: seed as i32 % 3 + 1,
            best_log_elections: 0,
        }
    }

    fn step(&mut self) {
        let Self { cluster, random, partition, logs, .. } = self;
        let broker = random.random_range(1..=3);
        match random.random_range(0..16) {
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
                let ends: BTreeMap<i32, i64> = logs[&broker].iter().copied().zip(1..).collect();
                let report = cluster.log_report(*partition, &Vec::from_iter(ends));
                cluster.beat(broker, random.random_bool(0.9), vec![report]);
            }
            9 if random.random_bool(0.3) => {
                cluster.decider =
                    Decider::new(cluster.image().clone(), cluster.decider.settings.clone(), 1, cluster.now);
            }
            _ => self.replicate(broker),
        }
    }

    /// The leader appends, `follower` fetches, the ISR may change, and the high watermark moves if it may.
    fn replicate(&mut self, follower: i32) {
        let Self { cluster, random, partition, logs, committed, .. } = self;
        let Some(leader) = cluster.leader(*partition) else { return };
        logs.get_mut(&leader).unwrap().push(cluster.state(*partition).leader_epoch.0);
        let source = logs[&leader].clone();
        let mut isr = ids(&cluster.state(*partition).isr);

        if follower != leader && random.random_bool(0.2) {
            isr.retain(|member| *member != follower);
            cluster.propose(*partition, &isr).unwrap();
        } else if cluster.image().is_unfenced(NodeId(follower)) {
            let log = logs.get_mut(&follower).unwrap();
            let shared = log.iter().zip(&source).take_while(|(own, leaders)| own == leaders).count();
            let end = if random.random_bool(0.6) { source.len() } else { random.random_range(shared..=source.len()) };
            *log = source[..end].to_vec();
            if end == source.len() && !isr.contains(&follower) {
                isr.push(follower);
                cluster.propose(*partition, &isr).unwrap();
            }
        }
        let held = |member: &i32| logs[member].iter().zip(&source).take_while(|(own, leaders)| own == leaders).count();
        let high_watermark = isr.iter().map(held).min().unwrap();
        if !cluster.state(*partition).is_under_min_isr() && high_watermark > committed.len() {
            *committed = source[..high_watermark].to_vec();
        }
    }

    fn check(&mut self) {
        for record in self.cluster.decider.take_records() {
            if let Record::ChangePartition { id, state, cause } = &record {
                let before = self.replayed.partition(*id).unwrap();
                assert_eq!(state.leader_epoch > before.leader_epoch, state.leader != before.leader);
                self.best_log_elections += usize::from(*cause == Cause::BestLog);
            }
            self.replayed.apply(&record);
        }
        let image = self.cluster.image();
        assert_eq!(self.replayed, *image);

        for partition in image.topics().flat_map(|topic| &topic.partitions) {
            let Partition { replicas, leader, isr, elr, last_known, .. } = partition;
            let listed: Vec<_> = isr.iter().chain(elr).chain(last_known).collect();
            assert_eq!(replicas.iter().filter(|replica| listed.contains(replica)).count(), listed.len());
            assert!(isr.iter().all(|member| image.is_unfenced(*member)));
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
    let (mut committed, mut best_log_elections) = (0, 0);
    for seed in 0..200 {
        println!("seed {seed}");
        let mut world = World::new(seed);
        for _ in 0..400 {
            world.check();
            world.step();
        }
        committed += world.committed.len();
        best_log_elections += world.best_log_elections;
    }
    assert!(committed > 1000 && best_log_elections > 200, "{committed} records, {best_log_elections} elections");
}
