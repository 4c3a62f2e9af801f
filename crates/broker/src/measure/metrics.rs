//! The broker's Prometheus series. A name that starts with `kafka_` is kafka_exporter's, or that of Strimzi's rules.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_common::load::{BrokerLoad, PartitionLoad};
use highwater_common::{PartitionId, Timestamp};
use kafka_protocol::messages::ApiKey;
use prometheus::proto::MetricFamily;

use super::families::Families;
use super::tally::{is_at_min_isr, is_under_replicated};
use super::{Timed, Traffic};
use crate::Broker;
use crate::hosted::Hosted;
use crate::node::Node;
use crate::progress::politely;

/// For all partitions together. One that is stuck on its disk has no series.
const MAX_LOCK_WAIT: Duration = Duration::from_millis(250);

/// A row is `name = value, meaning;`.
macro_rules! series {
    ($out:expr, $labels:expr; $($name:literal = $value:expr, $help:literal;)*) => {{
        $($out.put($name, $labels, ($value) as f64, $help);)*
    }};
}

impl Broker {
    pub fn metrics(&self) -> Vec<MetricFamily> {
        self.series(true)
    }

    /// The series that are not of one topic, partition or client.
    pub fn totals(&self) -> Vec<MetricFamily> {
        self.series(false)
    }

    fn series(&self, in_detail: bool) -> Vec<MetricFamily> {
        let (node, mut out, load) = (&*self.node, Families::default(), self.load());
        replication(node, &mut out);
        traffic(node, &mut out);
        requests(node, &load, &mut out);
        if in_detail {
            let replicas = traffic_by_topic(node, &mut out);
            open_transactions(&replicas, &mut out);
            partitions(node, replicas, &load, &mut out);
            topics_and_clients(node, &mut out);
        }
        self.storage(&mut out);
        limits(node, &mut out);
        coordinators(node, &mut out);
        for (kind, rate, bytes) in node.throttles.readings(node) {
            series! { out, &[("kind", kind)];
                "highwater_throttle_bytes_total" = bytes, "Bytes that have counted against a replication throttle.";
            }
            if let Some(rate) = rate {
                series! { out, &[("kind", kind)];
                    "highwater_throttle_bytes_per_second" = rate, "A replication throttle that is in force.";
                }
            }
        }
        out.finish()
    }

    fn storage(&self, out: &mut Families) {
        let (meters, folders, damage) = (&self.node.meters, self.folders(), self.damage());
        for (status, folder) in folders.iter().zip(self.node.folders.iter()) {
            let path = &*status.path.to_string_lossy();
            series! { out, &[("folder", path)];
                "highwater_disk_total_bytes" = status.total_bytes, "The size of the folder's file system.";
                "highwater_disk_free_bytes" = status.free_bytes, "What is free on the folder's file system.";
                "highwater_disk_reserve_bytes" = status.reserve_bytes, "Produce is refused while less is free.";
                "highwater_disk_log_bytes" = status.log_bytes, "The size of the logs in the folder.";
                "highwater_disk_growth_bytes_per_second" = status.growth_bytes_per_sec, "How fast those logs grow.";
                "highwater_disk_full" = u8::from(status.is_full), "1 while produce is refused for lack of room.";
            }
            for (operation, times) in folder.times.by_operation() {
                let (labels, help) = ([("folder", path), ("operation", operation)], "How long the disk took.");
                out.histogram("highwater_disk_operation_duration_seconds", &labels, times, help);
            }
        }
        let lost = damage.iter().filter(|it| it.is_lost).map(|it| it.until - it.from);
        series! { out, &[];
            "kafka_log_logmanager_offlinelogdirectorycount" = folders.iter().filter(|it| it.failure.is_some()).count(),
                "Data folders that have failed.";
            "highwater_log_damaged_ranges" = damage.iter().filter(|it| !it.is_lost).count(),
                "Damaged ranges that wait for repair.";
            "highwater_log_lost_records" = lost.sum::<i64>(), "Offsets that were damaged on every replica.";
            "highwater_log_repairs_total" = meters.repairs.get(), "Damaged ranges replaced from another replica.";
            "highwater_log_scrubbed_bytes_total" = meters.scrubbed_bytes.get(), "Bytes read back and checked.";
            "highwater_log_compactions_total" = meters.compactions.get(), "Passes of compaction that have ended.";
            "highwater_log_compaction_read_bytes_total" = meters.compaction_read_bytes.get(),
                "Bytes that compaction has read.";
            "highwater_log_compaction_seconds_total" = meters.compaction_micros.get() as f64 / 1e6,
                "The time that those passes took.";
            "highwater_log_uncleanable_partitions" = self.compaction_failures().len(),
                "Partitions whose last compaction failed.";
        }
    }
}

fn limits(node: &Node, out: &mut Families) {
    series! { out, &[];
        "highwater_connections" = node.connections.total(), "Open connections that count against max.connections.";
        "highwater_requests_denied_total" = node.meters.refusals.get(), "Requests of which the ACLs refused some part.";
    }
    for (reason, count) in node.closures.counts() {
        series! { out, &[("reason", reason)];
            "highwater_connections_closed_total" = count, "Connections that the broker refused or closed.";
        }
    }
    for (held_for, bytes) in node.memory.held() {
        series! { out, &[("use", held_for)];
            "highwater_request_memory_bytes" = bytes, "What requests and replies hold of the memory that they share.";
        }
    }
    for (quota, time) in node.quotas.throttled() {
        series! { out, &[("quota", quota)];
            "highwater_quota_throttled_seconds_total" = time.as_secs_f64(), "How long clients were made to wait.";
        }
    }
}

fn replication(node: &Node, out: &mut Families) {
    let (me, image) = (node.id, node.image.read());
    let tally = node.tally(&image);
    series! { out, &[];
        "kafka_brokers" = image.brokers().filter(|broker| !broker.fenced).count(), "Brokers that serve.";
        "kafka_server_replicamanager_leadercount" = tally.led, "Partitions that this broker leads.";
        "kafka_server_replicamanager_partitioncount" = image.replica_count_on(me), "Replicas on this broker.";
        "kafka_server_replicamanager_underreplicatedpartitions" = tally.under_replicated,
            "Partitions led here that have a replica out of sync.";
        "kafka_server_replicamanager_underminisrpartitioncount" = tally.under_min_isr,
            "Partitions led here that cannot commit.";
        "kafka_server_replicamanager_atminisrpartitioncount" = tally.at_min_isr,
            "Partitions led here that cannot spare another replica.";
        "kafka_server_replicamanager_reassigningpartitions" = tally.reassigning,
            "Partitions led here whose replicas are being changed.";
        "kafka_server_replicamanager_offlinereplicacount" = tally.offline,
            "Replicas in this broker's failed folders.";
        "kafka_server_replicamanager_isrshrinks_total" = node.meters.isr_shrinks.get(),
            "Times that a replica left the ISR of a partition led here.";
        "kafka_server_replicamanager_isrexpands_total" = node.meters.isr_expands.get(),
            "Times that a replica joined the ISR of a partition led here.";
        "highwater_broker_offline_partitions" = tally.leaderless,
            "Partitions of the whole cluster without a leader, by this broker's metadata.";
        "highwater_broker_unclean_elections_total" = image.unclean_elections(),
            "Unclean elections of the whole cluster, by this broker's metadata.";
    }
}

fn coordinators(node: &Node, out: &mut Families) {
    series! { out, &[];
        "highwater_coordinator_groups" = node.groups.weight(), "What counts against max.groups.per.broker.";
        "highwater_coordinator_transactional_ids" = node.transactions.weight(),
            "What counts against max.transactional.ids.per.broker.";
    }
    for (outcome, count) in ["committed", "aborted", "fenced", "timed_out"].into_iter().zip(&node.meters.transactions) {
        series! { out, &[("outcome", outcome)];
            "highwater_transactions_total" = count.get(), "Transactions that this broker has decided.";
        }
    }
}

fn open_transactions(replicas: &[Arc<Hosted>], out: &mut Families) {
    let (deadline, now) = (Instant::now() + MAX_LOCK_WAIT, Timestamp::now());
    let starts = replicas.iter().filter_map(|hosted| {
        hosted.glance(deadline, |it, _| it.replica.leading(None).ok().and(it.log.open_transactions().next()))?
    });
    let oldest_ms = starts.map(|open| now.0.saturating_sub(open.since.0)).fold(0, i64::max);
    series! { out, &[];
        "highwater_oldest_open_transaction_seconds" = oldest_ms as f64 / 1000.0,
            "The age of the oldest transaction that holds back a partition led here.";
    }
}

fn topics_and_clients(node: &Node, out: &mut Families) {
    for (client_id, bytes) in node.meters.fetched_by_client() {
        series! { out, &[("client_id", &client_id)];
            "highwater_client_fetched_bytes_total" = bytes, "Bytes sent to the consumers with this client id.";
        }
    }
    let (me, image) = (node.id, node.image.read());
    let max_topics = node.live().max_partition_series;
    for topic in image.topics().filter(|topic| topic.partitions[0].leader == Some(me)).take(max_topics) {
        series! { out, &[("topic", &topic.name)];
            "kafka_topic_partitions" = topic.partitions.len(), "The topic's partitions.";
        }
    }
}

/// Gives the replicas that it has counted.
fn traffic_by_topic(node: &Node, out: &mut Families) -> Vec<Arc<Hosted>> {
    let (replicas, retired) = {
        let replicas = node.replicas.read();
        (Vec::from_iter(replicas.values().cloned()), node.meters.retired.lock().clone())
    };
    let mut topics = BTreeMap::<&str, Traffic<u64>>::new();
    let gone = retired.values().map(|(name, traffic)| (&**name, *traffic));
    for (topic, traffic) in politely(&replicas).map(|hosted| (&*hosted.topic, hosted.traffic.read())).chain(gone) {
        *topics.entry(topic).or_default() += traffic;
    }
    for (topic, traffic) in topics {
        series! { out, &[("topic", topic)];
            "kafka_server_brokertopicmetrics_bytesin_total" = traffic.bytes_in, "Bytes produced.";
            "kafka_server_brokertopicmetrics_bytesout_total" = traffic.consumer_bytes_out, "Bytes sent to consumers.";
            "kafka_server_brokertopicmetrics_messagesin_total" = traffic.records_in, "Records produced.";
        }
    }
    replicas
}

fn traffic(node: &Node, out: &mut Families) {
    let mut all = Traffic::default();
    node.folders.iter().for_each(|folder| all += folder.traffic.read());
    series! { out, &[];
        "highwater_broker_bytes_in_total" = all.bytes_in, "Bytes produced.";
        "highwater_broker_records_in_total" = all.records_in, "Records produced.";
        "highwater_broker_consumer_bytes_out_total" = all.consumer_bytes_out, "Bytes sent to consumers.";
        "kafka_server_brokertopicmetrics_replicationbytesin_total" = all.follower_bytes_in, "Bytes fetched from leaders.";
        "kafka_server_brokertopicmetrics_replicationbytesout_total" = all.follower_bytes_out, "Bytes sent to followers.";
    }
}

fn load_of(load: &BrokerLoad, id: PartitionId) -> Option<&PartitionLoad> {
    load.partitions.binary_search_by_key(&id, |it| it.partition).ok().map(|nth| &load.partitions[nth])
}

fn partitions(node: &Node, mut replicas: Vec<Arc<Hosted>>, load: &BrokerLoad, out: &mut Families) {
    let limit = node.live().max_partition_series;
    series! { out, &[];
        "highwater_partition_series_omitted" = replicas.len().saturating_sub(limit),
            "Replicas here that metrics.max.partitions leaves without series.";
    }
    if replicas.len() > limit {
        let weight = |it: &PartitionLoad| {
            (it.produce_bytes_per_sec + it.consume_bytes_per_sec + it.replication_in_bytes_per_sec, it.size_bytes)
        };
        replicas.sort_by_cached_key(|hosted| (Reverse(load_of(load, hosted.id).map(weight)), hosted.id));
        replicas.truncate(limit);
    }
    replicas.sort_by(|a, b| (&a.topic, a.id.index).cmp(&(&b.topic, b.id.index)));
    let deadline = Instant::now() + MAX_LOCK_WAIT;
    replicas.iter().for_each(|hosted| partition(node, hosted, load, deadline, out));
    for copy in &load.copies {
        let Some(hosted) = node.hosted(copy.partition) else { continue };
        let (index, replica) = (hosted.id.index.to_string(), copy.replica.to_string());
        let labels = &[("topic", &*hosted.topic), ("partition", &*index), ("replica", &*replica)];
        series! { out, labels;
            "highwater_move_behind_bytes" = copy.behind_bytes, "What a replica that is being added still lacks.";
        }
        if let Some(gain) = copy.gain_bytes_per_sec {
            series! { out, labels;
                "highwater_move_gain_bytes_per_second" = gain, "How fast that falls. At 0 or below, it never ends.";
            }
        }
    }
}

fn partition(node: &Node, hosted: &Hosted, load: &BrokerLoad, deadline: Instant, out: &mut Families) {
    let seen = hosted.glance(deadline, |it, _| {
        let lags = it.replica.leading(None).ok().map(|leading| Vec::from_iter(leading.lags(Instant::now())));
        (it.log.start(), it.replica.high_watermark(), it.log.end(), it.log.size_bytes(), lags)
    });
    let Some((start, high_watermark, end, size, lags)) = seen else { return };
    let (index, traffic) = (hosted.id.index.to_string(), hosted.traffic.read());
    let labels = &[("topic", &*hosted.topic), ("partition", &*index)];
    series! { out, labels;
        "kafka_log_log_logstartoffset" = start.0, "The first offset that the replica holds.";
        "kafka_log_log_logendoffset" = end.0, "The replica's log end offset.";
        "kafka_log_log_size" = size, "The replica's size in bytes.";
        "highwater_partition_high_watermark" = high_watermark.0, "The high watermark, as the replica knows it.";
        "highwater_partition_uncommitted_records" = end - high_watermark, "The log end less the high watermark.";
        "highwater_partition_growth_bytes_per_second" = load_of(load, hosted.id).map_or(0, |it| it.growth_bytes_per_sec),
            "How fast the replica grows.";
        "highwater_partition_leader_changes_total" = hosted.leader_changes.get(), "New leaders that the replica has seen.";
        "highwater_partition_records_in_total" = traffic.records_in, "Records produced.";
        "highwater_partition_bytes_in_total" = traffic.bytes_in, "Bytes produced.";
        "highwater_partition_consumer_bytes_out_total" = traffic.consumer_bytes_out, "Bytes sent to consumers.";
        "highwater_partition_follower_bytes_out_total" = traffic.follower_bytes_out, "Bytes sent to followers.";
    }
    let Some((lags, state)) = lags.zip(node.image.read().partition(hosted.id).cloned()) else { return };
    series! { out, labels;
        "kafka_topic_partition_current_offset" = high_watermark.0, "The high watermark.";
        "kafka_topic_partition_oldest_offset" = start.0, "The first offset that can be read.";
        "kafka_topic_partition_leader" = node.id.0, "The leader's node id.";
        "kafka_topic_partition_leader_is_preferred" = u8::from(state.replicas[0] == node.id),
            "1 if the first replica leads.";
        "kafka_topic_partition_replicas" = state.replicas.len(), "The partition's replicas.";
        "kafka_topic_partition_in_sync_replica" = state.isr.len(), "The size of the ISR.";
        "kafka_topic_partition_under_replicated_partition" = u8::from(is_under_replicated(&state)),
            "1 if a replica is out of sync.";
        "kafka_cluster_partition_underminisr" = u8::from(state.is_under_min_isr()), "1 if nothing can commit.";
        "kafka_cluster_partition_atminisr" = u8::from(is_at_min_isr(&state)), "1 if no other replica can be spared.";
    }
    for lag in lags {
        let replica = lag.id.to_string();
        series! { out, &[labels[0], labels[1], ("replica", &replica)];
            "highwater_replica_lag_records" = end - lag.log_end.unwrap_or(start),
                "What a follower lacks. Before it has fetched from this leader, that is taken to be all.";
            "highwater_replica_lag_seconds" = lag.time.as_secs_f64(), "For how long a follower has lacked something.";
        }
    }
}

fn requests(node: &Node, load: &BrokerLoad, out: &mut Families) {
    for (timed, times) in node.meters.requests() {
        let api = &match timed {
            Timed::Api(ApiKey::Fetch) => "FetchConsumer".to_owned(),
            Timed::Api(api) => format!("{api:?}"),
            Timed::FetchFollower => "FetchFollower".to_owned(),
        };
        let help = "From reading a request to its reply, with any wait for records or for replication.";
        out.histogram("highwater_request_duration_seconds", &[("api", api)], times, help);
        series! { out, &[("request", api)];
            "kafka_network_requestmetrics_requests_total" = times.get_sample_count(), "Requests answered.";
        }
    }
    let busy = f64::from(load.busy_permille) / 1000.0;
    series! { out, &[];
        "highwater_request_threads_busy_ratio" = busy, "The share of load.window.ms that the request threads worked.";
        "kafka_server_kafkarequesthandlerpool_requesthandleravgidle_percent" = 1.0 - busy,
            "The share that they were idle, from 0 to 1.";
    }
}
