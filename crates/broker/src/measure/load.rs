//! Reads the counters twelve times in `load.window.ms`, and tells the controller the load.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_common::Offset;
use highwater_common::control::ReportLoad;
use highwater_common::load::BrokerLoad;
use kafka_protocol::messages::ApiKey;
use prometheus::core::Metric;
use tokio::runtime::Handle;
use tokio::task::block_in_place;
use tracing::debug;

use super::Timed;
use super::window::{READINGS_IN_WINDOW, Reading, Totals, Window};
use crate::hosted::Chore;
use crate::node::{Node, Phase};
use crate::progress::politely;

const REPORT_TIMEOUT: Duration = Duration::from_secs(2);
/// At up to 110 bytes each, this many fit in a request to the controller. The lightest are left out.
const MAX_PARTITIONS_IN_REPORT: usize = 140_000;
/// A reading costs what has changed, but a report lists every replica. So with very many it follows only every few.
const REPLICAS_FOR_EACH_READING: usize = 25_000;
const MAX_READINGS_IN_REPORT: usize = 4;

pub async fn run(node: Arc<Node>) {
    node.reached(Phase::Fenced).await;
    let controller = node.controller.lane();
    let (mut window, mut last) = (Window::new(block_in_place(|| read(&node))), Instant::now());
    loop {
        let load = Arc::new(block_in_place(|| work_out(&node, &window)));
        *node.meters.load.lock() = load.clone();
        let epoch = node.broker_epoch().expect("it has registered");
        let report = ReportLoad { broker: node.id, epoch, load: block_in_place(|| heaviest(load)) };
        if let Err(error) = controller.call(&report, Instant::now() + REPORT_TIMEOUT).await {
            debug!("the load is not reported: {error}");
        }

        for _ in 0..window.replica_count().div_ceil(REPLICAS_FOR_EACH_READING).clamp(1, MAX_READINGS_IN_REPORT) {
            node.pause(last, |live| live.load_window / READINGS_IN_WINDOW).await;
            let now = Instant::now();
            block_in_place(|| window.advance(now - std::mem::replace(&mut last, now), read(&node)));
        }
    }
}

fn work_out(node: &Node, window: &Window) -> BrokerLoad {
    let mut load = window.load();
    (load.disk_capacity_bytes, load.disk_free_bytes) = node.folders.capacity_and_free_bytes();
    load.window_ms = node.live().load_window.as_millis() as u64;
    node.folders.note_load(&load, |id| node.hosted(id));
    load
}

fn heaviest(mut load: Arc<BrokerLoad>) -> Arc<BrokerLoad> {
    if load.partitions.len() > MAX_PARTITIONS_IN_REPORT {
        let partitions = &mut Arc::make_mut(&mut load).partitions;
        partitions.sort_unstable_by_key(|it| std::cmp::Reverse(it.size_bytes + it.consume_bytes_per_sec));
        partitions.truncate(MAX_PARTITIONS_IN_REPORT);
    }
    load
}

fn read(node: &Node) -> Reading {
    let (now, runtime) = (Instant::now(), Handle::current().metrics());
    let busy: Duration = (0..runtime.num_workers()).map(|worker| runtime.worker_total_busy_duration(worker)).sum();
    let mut changed = BTreeSet::from_iter(node.chores.take(Chore::Measure).iter().map(|hosted| hosted.id));
    // A copy's progress is no change of the leader's replica.
    changed.extend(node.image.read().reassigning());
    let mut reading = Reading {
        replicas: Vec::new(),
        copies: Default::default(),
        busy_seconds: busy.as_secs_f64() / runtime.num_workers() as f64,
        disk_seconds: node.folders.iter().map(|folder| folder.times.total_seconds()).collect(),
        produce_times: Vec::new(),
    };
    if let Some((_, times)) = node.meters.requests().find(|(timed, _)| *timed == Timed::Api(ApiKey::Produce)) {
        let metric = times.metric();
        let times = metric.get_histogram();
        let buckets = times.get_bucket().iter().map(|bucket| (bucket.upper_bound(), bucket.cumulative_count()));
        reading.produce_times = buckets.chain([(f64::INFINITY, times.get_sample_count())]).collect();
    }
    for id in politely(changed) {
        let Some(hosted) = node.hosted(id) else {
            reading.replicas.push((id, Totals::default()));
            continue;
        };
        let totals = hosted.look(|partition| {
            let lags = partition.replica.leading(None).into_iter().flat_map(|leading| leading.lags(now));
            for lag in lags.filter(|lag| lag.is_being_added) {
                let behind = partition.log.bytes_from(lag.log_end.unwrap_or(Offset(0)));
                reading.copies.insert((id, lag.id), behind);
            }
            let config = Some(partition.log.config()).filter(|config| config.deletes);
            Totals {
                size_bytes: partition.log.size_bytes(),
                traffic: hosted.traffic.read(),
                retention_ms: config.and_then(|config| config.retention_ms).map(|ms| ms as u64),
                retention_bytes: config.and_then(|config| config.retention_bytes),
            }
        });
        reading.replicas.push((id, totals));
    }
    reading
}
