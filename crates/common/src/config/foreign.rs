//! What becomes of the keys that Kafka knows and Highwater does not implement.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Treatment {
    /// It tunes the JVM, or threads and buffers that Highwater does not have.
    Tuning,
    /// Nothing is lost or exposed without it. Carries what happens instead.
    NoEffect(&'static str),
    /// Running without it would be less safe than the operator asked for. Carries what it asks for.
    Refused(&'static str),
}

/// Names are separated by white space, and `*` at either end of one matches anything. The first match counts.
const CLASSES: &[(Treatment, &str)] = &[
    (
        Treatment::Tuning,
        "num.network.threads num.io.threads num.recovery.threads.per.data.dir num.replica.fetchers background.threads
         *.threads *.thread.pool.size *.purgatory.purge.interval.requests *.buffer.bytes *.buffer.size
         *.buffer.max.bytes *.buffer.load.factor *.append.linger.ms queued.max.requests socket.listen.backlog.size
         log.flush.offset.checkpoint.interval.ms log.flush.start.offset.checkpoint.interval.ms log.preallocate
         log.index.size.max.bytes metric.reporters metrics.* kafka.metrics.* auto.include.jmx.reporter
         controller.performance.* log.segment.delete.delay.ms log.initial.task.delay.ms",
    ),
    (Treatment::NoEffect("ssl.enabled.protocols chooses the versions"), "ssl.protocol"),
    (Treatment::Refused("a kind of TLS"), "ssl.*"),
    (
        Treatment::Refused("a kind of authentication"),
        "sasl.* security.providers principal.builder.class delegation.token.*",
    ),
    (
        Treatment::Refused("a kind of authorization"),
        "authorizer.* create.topic.policy.class.name alter.config.policy.class.name",
    ),
    (Treatment::Refused("reading secrets through providers"), "config.providers config.providers.*"),
    (Treatment::Refused("tiered storage"), "remote.log.storage.system.enable"),
    (Treatment::Refused("leaving compacted topics uncompacted"), "log.cleaner.enable"),
    (Treatment::NoEffect("Highwater's lz4 has one level"), "compression.lz4.level"),
    (
        Treatment::NoEffect("log.message.timestamp.before.max.ms and .after.max.ms have replaced it"),
        "log.message.timestamp.difference.max.ms",
    ),
    (
        Treatment::NoEffect("replicas do not move between the folders of a broker"),
        "replica.alter.log.dirs.io.max.bytes.per.second",
    ),
    (
        Treatment::NoEffect("each transaction has a timer of its own, and requests wait for it without polling"),
        "transaction.abort.timed.out.transaction.cleanup.interval.ms
         transaction.remove.expired.transaction.cleanup.interval.ms add.partitions.to.txn.*",
    ),
    (
        Treatment::NoEffect("a transaction's partitions are always verified"),
        "transaction.partition.verification.enable",
    ),
    (Treatment::NoEffect("two-phase commit is not implemented"), "transaction.two.phase.commit.enable"),
    (
        Treatment::NoEffect("share groups and streams groups are not implemented"),
        "share.* group.share.* group.streams.* errors.deadletterqueue.*",
    ),
    (
        Treatment::NoEffect("quotas are token buckets, set for users, client ids and addresses"),
        "client.quota.callback.class *quota.window.num *quota.window.size.seconds max.connection.creation.rate",
    ),
    (
        Treatment::NoEffect("tiered storage is not implemented"),
        "remote.* rsm.config.* rlmm.config.* log.local.* log.remote.* follower.fetch.last.tiered.offset.enable",
    ),
    (Treatment::NoEffect("the controllers hold the metadata"), "zookeeper.*"),
    (
        Treatment::NoEffect("the quorum has its own timing and storage"),
        "controller.quorum.election.* controller.quorum.fetch.* controller.quorum.request.timeout.ms
         controller.quorum.retry.backoff.ms controller.quorum.auto.join.enable controller.socket.timeout.ms
         metadata.log.segment.* metadata.log.max.snapshot.interval.ms metadata.max.* internal.metadata.*",
    ),
    (
        Treatment::NoEffect("Highwater does not implement it"),
        "leader.imbalance.per.broker.percentage controlled.shutdown.max.retries controlled.shutdown.retry.backoff.ms
         unclean.leader.election.interval.ms
         cordoned.log.dirs log.dir.failure.timeout.ms early.start.listeners initial.broker.registration.timeout.ms
         server.max.startup.time.ms socket.connection.setup.*
         request.timeout.ms replica.fetch.backoff.ms replica.fetch.min.bytes
         replica.socket.timeout.ms max.decompressed.message.bytes producer.id.expiration.check.interval.ms
         group.consumer.min.assignment.interval.ms
         group.consumer.max.assignment.interval.ms group.consumer.assign* group.consumer.migration.policy
         group.consumer.regex.* group.coordinator.* offsets.topic.compression.codec offsets.topic.segment.bytes
         offsets.commit.required.acks telemetry.max.bytes unstable.* inter.broker.protocol.version
         log.message.format.version log.message.downconversion.enable broker.id.generation.enable
         reserved.broker.max.id",
    ),
];

/// Values that ask for what Highwater does anyway.
const ALREADY_SO: &[(&str, &str)] = &[
    ("principal.builder.class", "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder"),
    ("ssl.keymanager.algorithm", "SunX509"),
    ("ssl.trustmanager.algorithm", "PKIX"),
    ("log.cleaner.enable", "true"),
    ("remote.log.storage.system.enable", "false"),
];

pub(super) fn treatment(key: &str) -> Option<Treatment> {
    // `listener.name.NAME.[MECHANISM.]KEY` sets KEY for one listener.
    if let Some(mut rest) = key.strip_prefix("listener.name.") {
        while let Some((_, tail)) = rest.split_once('.') {
            match class_of(tail) {
                None if tail == "max.connections" => return Some(Treatment::NoEffect("the limit is the broker's")),
                Some(treatment) => return Some(treatment),
                None => rest = tail,
            }
        }
    }
    class_of(key)
}

fn class_of(key: &str) -> Option<Treatment> {
    let matches = |pattern: &str| match (pattern.strip_prefix('*'), pattern.strip_suffix('*')) {
        (Some(end), _) => key.ends_with(end),
        (_, Some(start)) => key.starts_with(start),
        _ => key == pattern,
    };
    CLASSES.iter().find(|(_, patterns)| patterns.split_whitespace().any(matches)).map(|(treatment, _)| *treatment)
}

pub(super) fn asks_for_nothing(key: &str, value: &str) -> bool {
    value.is_empty() || ALREADY_SO.iter().any(|(name, usual)| *name == key && usual.eq_ignore_ascii_case(value))
}

/// The keys that are listed in full, for suggestions.
pub(super) fn names() -> impl Iterator<Item = &'static str> {
    CLASSES.iter().flat_map(|(_, patterns)| patterns.split_whitespace()).filter(|name| !name.contains('*'))
}
