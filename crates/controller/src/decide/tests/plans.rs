use std::time::Duration;

use highwater_balancer::Snapshot;
use highwater_common::config::{AutomaticBalance, BalanceConfig, LiveConfig};
use highwater_common::control::{CancelPlan, Configured, DeleteTopics, Layout, Reason, ReportLoad, TopicRef};
use highwater_common::load::{BrokerLoad, PartitionLoad};
use highwater_common::metadata::MoveState::{self, Done, Running, Skipped, Waiting};
use highwater_common::metadata::{Move, Plan, Purpose, Skip};
use highwater_common::{NodeId, PartitionId, Timestamp};

use super::{Cluster, SESSION, TICK, ids, nodes, placed, reason, settings};
use crate::decide::Decider;
use crate::decide::automatic::{self, Autopilot};
use crate::decide::plans::PATIENCE;

const NOW: Timestamp = Timestamp(0);
const MINUTE: i64 = 60_000;

impl Cluster {
    /// Broker 1 has the offsets topic, and the topic `t` has its partitions on brokers 2 and 3.
    fn with_partitions(count: i32) -> (Self, Vec<PartitionId>) {
        let mut cluster = Self::of(5);
        cluster.create("t", Layout::Assigned((0..count).map(|index| (index, nodes(&[2, 3]))).collect())).unwrap();
        let partitions = cluster.partitions("t");
        (cluster, partitions)
    }

    fn plan(&mut self, purpose: Purpose, concurrent_moves: u16, moves: &[(PartitionId, &[i32])]) -> Plan {
        let moves = moves.iter().map(|(partition, to)| {
            let from = self.state(*partition).replicas.clone();
            Move { partition: *partition, from, to: nodes(to).into(), bytes: 0, waits_for_room: false }
        });
        Plan {
            moves: moves.collect(),
            id: self.mint(),
            purpose,
            started: NOW,
            bytes_per_second: Some(1000),
            concurrent_moves,
            forecast: Vec::new(),
            health_before: Default::default(),
        }
    }

    fn apply(&mut self, purpose: Purpose, concurrent_moves: u16, moves: &[(PartitionId, &[i32])]) -> Plan {
        let plan = self.plan(purpose, concurrent_moves, moves);
        self.decider.start_plan(&plan, NOW).unwrap();
        plan
    }

    fn step(&mut self, time: Duration) -> Vec<MoveState> {
        self.now += time;
        self.decider.carry_out_plan(self.now, NOW);
        self.image().move_states().to_vec()
    }

    fn catch_up(&mut self, id: PartitionId) {
        self.propose(id, &self.replicas(id)).unwrap();
    }
}

#[test]
fn a_plan_runs_in_order_a_few_at_a_time_and_a_new_controller_goes_on_with_it() {
    let (mut cluster, p) = Cluster::with_partitions(4);
    cluster.apply(Purpose::Balance, 2, &[(p[0], &[3, 2]), (p[1], &[4, 3]), (p[2], &[2, 5]), (p[3], &[5, 2])]);
    assert_eq!(cluster.step(TICK), [Done, Running, Running, Waiting]);
    assert_eq!(cluster.leader(p[0]), Some(3));
    assert_eq!(cluster.state(p[1]).reassignment.as_ref().unwrap().bytes_per_second, Some(1000));
    cluster.decider.take_records();
    cluster.step(TICK);
    assert_eq!(cluster.decider.take_records(), [], "waiting writes nothing");

    cluster.catch_up(p[2]);
    cluster.decider = Decider::new(cluster.image().clone(), settings(), 8, cluster.now);
    assert_eq!(cluster.step(TICK), [Done, Running, Done, Running]);
    [p[1], p[3]].into_iter().for_each(|id| cluster.catch_up(id));
    assert_eq!(cluster.step(TICK), [Done; 4]);
    assert!(!cluster.image().plan().unwrap().1.unwrap().cancelled);
    assert_eq!(Vec::from_iter(p.iter().map(|id| cluster.leader(*id).unwrap())), [3, 4, 2, 5]);
    assert_eq!(cluster.image().reassigning().count(), 0);
}

#[test]
fn a_stale_or_second_plan_is_refused_and_a_repeated_one_is_not() {
    let (mut cluster, p) = Cluster::with_partitions(2);
    let reordered = cluster.plan(Purpose::Balance, 1, &[(p[0], &[4, 3])]);
    let to_the_dead = cluster.plan(Purpose::Balance, 1, &[(p[1], &[5, 3])]);
    let leaving_one = cluster.plan(Purpose::Decommission(NodeId(2)), 1, &[(p[1], &[4, 3])]);
    cluster.reassign(p[0], Some(&[3, 2])).unwrap();
    cluster.kill(5);
    for plan in [reordered, to_the_dead, leaving_one] {
        assert_eq!(reason(cluster.decider.start_plan(&plan, NOW)), Reason::InvalidUpdateVersion);
    }
    assert!(cluster.image().plan().is_none() && !cluster.image().is_cordoned(NodeId(2)));

    let (first, second) =
        (cluster.apply(Purpose::Balance, 1, &[(p[1], &[4, 3])]), cluster.plan(Purpose::Balance, 1, &[]));
    cluster.step(TICK);
    assert_eq!(cluster.decider.start_plan(&first, NOW), Ok(()));
    assert_eq!(reason(cluster.decider.start_plan(&second, NOW)), Reason::ReassignmentInProgress);
}

#[test]
fn a_plan_gives_way_to_other_reassignments_and_to_a_deleted_topic() {
    let (mut cluster, p) = Cluster::with_partitions(4);
    cluster.apply(Purpose::Balance, 2, &Vec::from_iter(p.iter().map(|id| (*id, &[4, 3][..]))));
    cluster.step(TICK);
    cluster.reassign(p[0], None).unwrap();
    cluster.reassign(p[1], Some(&[5, 3])).unwrap();
    cluster.reassign(p[2], Some(&[3, 2])).unwrap();
    let overridden = Skipped(Skip::Overridden);
    assert_eq!(cluster.step(TICK), [overridden, overridden, overridden, Running]);
    assert_eq!((cluster.replicas(p[0]), ids(&cluster.state(p[1]).target())), (vec![2, 3], vec![5, 3]));

    let request = DeleteTopics { request: cluster.mint(), topics: vec![TopicRef::Name("t".into())] };
    cluster.decider.delete_topics(&request);
    assert_eq!(cluster.step(TICK)[3], Skipped(Skip::TopicDeleted));
    assert!(cluster.image().running_plan().is_none());
}

#[test]
fn a_move_waits_out_a_restart_and_is_given_up_if_its_broker_stays_away() {
    let (mut cluster, p) = Cluster::with_partitions(3);
    cluster.apply(Purpose::Balance, 2, &[(p[0], &[4, 3]), (p[1], &[4, 3]), (p[2], &[5, 3])]);
    cluster.kill(4);
    assert_eq!(cluster.step(TICK), [Waiting, Waiting, Running]);
    cluster.step(PATIENCE - TICK);
    cluster.start(4, false);
    assert_eq!(cluster.step(TICK), [Running, Waiting, Running]);

    cluster.kill(4);
    cluster.step(TICK);
    assert_eq!(cluster.step(PATIENCE), [Skipped(Skip::BrokerAway), Skipped(Skip::BrokerAway), Running]);
    assert_eq!(cluster.replicas(p[0]), [2, 3]);
}

#[test]
fn a_move_that_could_not_let_its_old_replica_go_is_never_started() {
    let (mut cluster, p) = Cluster::with_partitions(1);
    cluster.set(Configured::Topic("t".into()), "min.insync.replicas", "2").unwrap();
    cluster.kill(3);
    cluster.apply(Purpose::Balance, 1, &[(p[0], &[4, 3])]);
    assert_eq!(cluster.step(TICK), [Waiting]);
    assert_eq!(cluster.step(PATIENCE), [Skipped(Skip::BrokerAway)]);
    assert_eq!(cluster.image().reassigning().count(), 0);
}

#[test]
fn a_plan_may_keep_a_replica_on_an_unregistered_broker_and_may_not_copy_at_no_rate() {
    let (mut cluster, p) = Cluster::with_partitions(1);
    cluster.kill(3);
    cluster.unregister(3).unwrap();
    let plan = cluster.plan(Purpose::Balance, 1, &[(p[0], &[4, 3])]);
    let motionless = Plan { bytes_per_second: Some(0), ..plan.clone() };
    assert_eq!(reason(cluster.decider.start_plan(&motionless, NOW)), Reason::InvalidRequest);
    cluster.decider.start_plan(&plan, NOW).unwrap();
    assert_eq!(cluster.step(TICK), [Running]);
}

#[test]
fn a_move_that_needs_freed_room_waits_for_it_and_never_starts_without_it() {
    for is_freed in [true, false] {
        let (mut cluster, p) = Cluster::with_partitions(1);
        cluster.create("u", Layout::Assigned(vec![(0, nodes(&[5]))])).unwrap();
        let mut plan = cluster.plan(Purpose::Balance, 8, &[(p[0], &[4, 3]), (cluster.partitions("u")[0], &[2])]);
        plan.moves[1].waits_for_room = true;
        cluster.decider.start_plan(&plan, NOW).unwrap();
        assert_eq!(cluster.step(TICK), [Running, Waiting]);
        match is_freed {
            true => cluster.catch_up(p[0]),
            false => cluster.reassign(p[0], None).unwrap(),
        }
        assert_eq!(cluster.step(TICK)[1], if is_freed { Running } else { Skipped(Skip::NoRoom) });
    }
}

#[test]
fn cancelling_keeps_what_is_done_takes_back_what_runs_and_lifts_the_cordon() {
    let (mut cluster, p) = Cluster::with_partitions(3);
    let plan =
        cluster.apply(Purpose::Decommission(NodeId(2)), 2, &Vec::from_iter(p.iter().map(|id| (*id, &[4, 3][..]))));
    cluster.step(TICK);
    cluster.catch_up(p[0]);
    let another = cluster.mint();
    cluster.decider.cancel_plan(CancelPlan::Plan(another), NOW);
    assert!(cluster.image().is_cordoned(NodeId(2)) && cluster.image().running_plan().is_some());

    (0..2).for_each(|_| cluster.decider.cancel_plan(CancelPlan::Plan(plan.id), NOW));
    assert_eq!(cluster.step(TICK), [Done, Skipped(Skip::Cancelled), Skipped(Skip::Cancelled)]);
    assert_eq!(Vec::from_iter(p.iter().map(|id| cluster.replicas(*id))), [[4, 3], [2, 3], [2, 3]]);
    assert!(cluster.image().plan().unwrap().1.unwrap().cancelled && !cluster.image().is_cordoned(NodeId(2)));
}

#[test]
fn a_decommissioned_broker_is_unregistered_once_it_is_empty_and_has_stayed_down() {
    let (mut cluster, p) = Cluster::with_partitions(1);
    let is_registered = |cluster: &Cluster| cluster.image().broker(NodeId(3)).is_some();
    cluster.apply(Purpose::Decommission(NodeId(3)), 1, &[(p[0], &[2, 4])]);
    cluster.kill(3);
    [TICK, 9 * SESSION].into_iter().for_each(|time| _ = cluster.step(time));
    assert!(is_registered(&cluster), "it is not empty");

    cluster.propose(p[0], &[2, 4]).unwrap();
    [TICK, SESSION].into_iter().for_each(|time| _ = cluster.step(time));
    cluster.start(3, true);
    cluster.step(9 * SESSION);
    assert!(is_registered(&cluster) && cluster.image().is_cordoned(NodeId(3)), "it runs");
    cluster.kill(3);
    [TICK, 2 * SESSION].into_iter().for_each(|time| _ = cluster.step(time));
    assert!(!is_registered(&cluster));
}

fn load(partitions: &[PartitionId], consume_bytes_per_sec: u64) -> BrokerLoad {
    let partitions = partitions.iter().map(|partition| PartitionLoad {
        partition: *partition,
        size_bytes: 100,
        growth_bytes_per_sec: 0,
        produce_bytes_per_sec: 0,
        consume_bytes_per_sec,
        replication_in_bytes_per_sec: 0,
        replication_out_bytes_per_sec: 0,
        retention_ms: None,
        retention_bytes: None,
    });
    BrokerLoad {
        measured_ms: MINUTE as u64,
        window_ms: MINUTE as u64,
        disk_capacity_bytes: 10_000,
        disk_free_bytes: 5000,
        partitions: partitions.collect(),
        ..BrokerLoad::default()
    }
}

#[test]
fn new_partitions_go_to_brokers_with_room_while_there_are_enough() {
    let (mut cluster, p) = Cluster::with_partitions(1);
    let mut growing = load(&p, 0);
    growing.partitions[0].growth_bytes_per_sec = 1;
    let full = BrokerLoad { disk_free_bytes: 10, ..load(&p, 0) };
    for (broker, load) in [(3, growing), (4, full), (5, BrokerLoad { busy_permille: 900, ..load(&[], 0) })] {
        cluster
            .decider
            .note_load(&ReportLoad { broker: NodeId(broker), epoch: cluster.epoch(broker), load: load.into() })
            .unwrap();
    }
    let mut holders = |name, factor| {
        cluster.create(name, placed(9, factor)).unwrap();
        let mut holders = Vec::from_iter(cluster.partitions(name).into_iter().flat_map(|id| cluster.replicas(id)));
        holders.sort_unstable();
        holders.dedup();
        holders
    };
    assert_eq!(holders("two", 2), [1, 2]);
    assert_eq!(holders("three", 3), [1, 2, 3, 4, 5]);
}

fn config(automatic: AutomaticBalance) -> BalanceConfig {
    BalanceConfig { automatic, ..LiveConfig::default().balance }
}

#[test]
fn automatic_balancing_pauses_for_each_of_its_reasons() {
    let (mut cluster, p) = Cluster::with_partitions(1);
    let (on, measured, young) =
        (config(AutomaticBalance::All), load(&[], 0), BrokerLoad { measured_ms: 1, ..load(&[], 0) });
    let pause = |cluster: &Cluster, config: &BalanceConfig, reports: &[&BrokerLoad], minutes: i64| {
        automatic::pause(cluster.image(), config, reports, Timestamp(minutes * MINUTE)).unwrap_or_default()
    };
    let all = [&measured; 5];
    assert_eq!(pause(&cluster, &on, &all, 0), "");
    assert_eq!(pause(&cluster, &config(AutomaticBalance::Off), &all, 0), "it is off");
    assert!(pause(&cluster, &on, &all[1..], 0).contains("whole window"));
    assert!(pause(&cluster, &on, &[&young; 5], 0).contains("whole window"));
    let at_two = BalanceConfig { allowed_hours: 1 << 2, ..on.clone() };
    assert_eq!(
        [119, 120, 179, 180].map(|at| pause(&cluster, &at_two, &all, at).contains("hours")),
        [true, false, false, true]
    );

    cluster.apply(Purpose::Balance, 1, &[(p[0], &[3, 2])]);
    assert_eq!(pause(&cluster, &on, &all, 0), "a plan is running");
    cluster.step(TICK);
    assert_eq!(
        [29, 30].map(|at| pause(&cluster, &on, &all, at)),
        ["it rests for 1 min 0 s more after the last plan", ""]
    );
    assert!(pause(&cluster, &BalanceConfig { cool_down: Duration::ZERO, ..on.clone() }, &all, 0).contains("rests"));
    cluster.kill(2);
    assert!(pause(&cluster, &on, &all, 30).contains("broker 2 is down"));
    cluster.start(2, false);
    assert!(pause(&cluster, &on, &all, 30).contains("under-replicated"));
}

#[test]
fn automatic_balancing_acts_only_on_a_wide_gap_that_lasts_and_that_a_plan_narrows() {
    let mut cluster = Cluster::of(2);
    cluster.create("t", placed(100, 2)).unwrap();
    let led_by = |id| Vec::from_iter(cluster.partitions("t").into_iter().filter(|it| cluster.leader(*it) == Some(id)));
    let snapshot = |hot: &[PartitionId], rate| {
        let (first, second) = (load(hot, rate), load(&led_by(2), 85_000));
        Snapshot::of(cluster.image(), [(NodeId(1), &first), (NodeId(2), &second)])
    };
    let (mild, wide, one_hot) =
        (snapshot(&led_by(1), 115_000), snapshot(&led_by(1), 200_000), snapshot(&led_by(1)[..1], 1 << 30));
    let (mut autopilot, window) = (Autopilot::default(), Duration::from_mins(1));
    let mut look = |snapshot, minutes: i64| {
        autopilot.look(snapshot, &config(AutomaticBalance::Leaders), window, Timestamp(minutes * MINUTE))
    };
    assert!(look(&wide, 0).unwrap_err().contains("whether that lasts"));
    assert!(look(&mild, 1).unwrap_err().contains("it watches"));
    assert!(look(&wide, 2).unwrap_err().contains("whether that lasts"));
    assert!(look(&one_hot, 3).unwrap_err().contains("no plan would help"));
    let proposal = look(&wide, 4).unwrap();
    assert!(proposal.after.outbound.unwrap() <= 1.1 && proposal.replica_moves == 0);
}
