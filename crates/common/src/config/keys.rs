//! The table of the keys that a node implements: their forms, defaults and meanings.
//!
//! Checking values, `NodeConfig::settings` and the table in `docs/configuration.md` all come from it.

use super::{LIVE_KEYS, LiveConfig, LiveKey, SYNONYMS, Synonym, TOPIC_KEYS, TopicConfig, TopicKey, ValueType};

#[derive(Clone, Copy)]
pub(super) struct Key {
    pub name: &'static str,
    pub role: Role,
    pub form: Form,
    pub default: Option<&'static str>,
    pub doc: &'static str,
}

/// The nodes on which a key has its effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Any,
    Broker,
    Controller,
}

#[derive(Clone, Copy)]
pub(super) enum Form {
    Boolean,
    /// Numbers carry their least value.
    Short(i64),
    Int(i64),
    Long(i64),
    /// Text and lists are checked where they are taken apart.
    Text,
    List,
    /// Text that is never shown.
    Secret,
    /// The default of a topic's setting.
    Topic(&'static TopicKey),
    Live(&'static LiveKey),
    Synonym(&'static Synonym),
}

impl Form {
    /// Gives the accepted form if `text` does not have it.
    pub fn check(self, text: &str) -> Result<(), String> {
        let (least, most) = match self {
            Self::Boolean if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") => return Ok(()),
            Self::Boolean => return Err("true or false".into()),
            Self::Text | Self::List | Self::Secret => return Ok(()),
            Self::Topic(key) => return key.set_default(&mut TopicConfig::default(), text),
            Self::Synonym(key) => return key.millis(text).map(drop),
            Self::Live(key) => return key.set(&mut LiveConfig::default(), text),
            Self::Short(least) => (least, i16::MAX.into()),
            Self::Int(least) => (least, i32::MAX.into()),
            Self::Long(least) => (least, i64::MAX),
        };
        let fits = text.parse().is_ok_and(|number| (least..=most).contains(&number));
        if fits { Ok(()) } else { Err(format!("a whole number from {least} to {most}")) }
    }

    pub fn value_type(self) -> ValueType {
        match self {
            Self::Boolean => ValueType::Boolean,
            Self::Short(_) => ValueType::Short,
            Self::Int(_) => ValueType::Int,
            Self::Long(_) => ValueType::Long,
            Self::Text => ValueType::String,
            Self::List => ValueType::List,
            Self::Secret => ValueType::Password,
            Self::Topic(key) => key.value_type,
            Self::Live(key) => key.value_type,
            Self::Synonym(key) => key.value_type,
        }
    }
}

/// Every key, in no order.
pub(super) fn all() -> impl Iterator<Item = Key> {
    let topic_defaults = TOPIC_KEYS.iter().filter_map(|key| {
        let role = match key.name {
            // The controller's planner caps a partition's growth by its retention.
            "min.insync.replicas" | "retention.bytes" | "retention.ms" | "cleanup.policy" => Role::Any,
            "unclean.leader.election.enable" => Role::Controller,
            _ => Role::Broker,
        };
        Some(Key { name: key.node_key?, role, form: Form::Topic(key), default: Some(key.default), doc: key.doc })
    });
    let live = LIVE_KEYS.iter().map(|key| Key {
        name: key.name,
        role: key.role,
        form: Form::Live(key),
        default: Some(key.default),
        doc: key.doc,
    });
    let synonyms = SYNONYMS.iter().map(|key| Key {
        name: key.name,
        role: if key.of == "log.retention.ms" { Role::Any } else { Role::Broker },
        form: Form::Synonym(key),
        default: key.default,
        doc: key.doc,
    });
    NODE_KEYS.iter().chain(SECURITY_KEYS).copied().chain(topic_defaults).chain(live).chain(synonyms)
}

pub(super) fn find(name: &str) -> Option<Key> {
    all().find(|key| key.name == name)
}

impl Key {
    /// Whether it is about TLS, SASL, authorization or the audit log.
    pub fn guards(&self) -> bool {
        SECURITY_KEYS.iter().any(|key| key.name == self.name)
    }
}

/// Whether the value of a setting, with a listener's prefix or without, must never be shown.
pub fn is_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    SECURITY_KEYS.iter().any(|key| matches!(key.form, Form::Secret) && name.ends_with(key.name))
}

/// A row is `name: role, form, default, meaning;` with `_` for no default.
macro_rules! keys {
    (@default _) => { None };
    (@default $text:literal) => { Some($text) };
    ($($name:literal: $role:ident, $form:ident $(($least:expr))?, $default:tt, $doc:literal;)*) => {
        &[$(Key {
            name: $name,
            role: Role::$role,
            form: Form::$form $(($least))?,
            default: keys!(@default $default),
            doc: $doc,
        }),*]
    };
}

const NODE_KEYS: &[Key] = keys! {
    "process.roles": Any, List, _, "Required: broker, controller, or broker,controller.";
    "node.id": Any, Int(0), _, "Required: this node's number, which no other node of the cluster has.";
    "broker.id": Any, Int(-1), _, "An older name for node.id.";
    "controller.quorum.voters": Any, List, _, "Required: every controller, as ID@HOST:PORT.";
    "controller.quorum.bootstrap.servers": Any, List, _,
        "Stands in for controller.quorum.voters where there is a single controller, as HOST:PORT.";
    "controller.listener.names": Any, List, _, "Required: the name of the controllers' listener.";
    "listeners": Any, List, "PLAINTEXT://:9092",
        "Where the node listens, as NAME://HOST:PORT. An empty host is every interface, and port 0 a free port.";
    "advertised.listeners": Any, List, _,
        "Where clients are told to connect, if not at listeners. An empty host is this machine's name.";
    "listener.security.protocol.map": Any, List,
        "PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL",
        "Each listener's protocol, as NAME:PROTOCOL.";
    "inter.broker.listener.name": Any, Text, _, "The listener that followers fetch from. Unset, it is PLAINTEXT.";
    "log.dirs": Any, List, _, "The folders that hold the node's data, best one on each disk. Unset, it is log.dir.";
    "log.dir": Any, List, "/tmp/kafka-logs", "The folder that holds the node's data, where log.dirs is unset.";
    "metadata.log.dir": Controller, Text, _, "The folder that holds the metadata log. Unset, it is the first of log.dirs.";
    "admin.listener": Any, Text, "127.0.0.1:9644",
        "Where the node serves HTTP, as HOST:PORT. If the default port is taken, the node warns and runs without.";
    "admin.advertised.listener": Any, Text, _,
        "Where other nodes and the command line reach admin.listener, as HOST:PORT.";
    "admin.allowed.hosts": Any, List, _,
        "Further host names by which admin.listener is reached, such as a proxy's. * is any name.";
    "peer.address.overrides": Any, List, _,
        "Addresses that this node dials in place of other nodes' own, as HOST:PORT=HOST:PORT: for a proxy, or after a move.";
    "drill.disk.faults": Any, Boolean, "false",
        "For drills only: the node obeys a file in its data folder that makes its disk stall, fail or fill.";
    "auto.leader.rebalance.enable": Controller, Boolean, "true", "Whether leadership returns to preferred leaders.";
    "leader.imbalance.check.interval.seconds": Controller, Long(1), "300", "The time between those returns.";
    "controlled.shutdown.enable": Broker, Boolean, "true", "Whether a stopping broker first hands over its partitions.";
    "broker.rack": Broker, Text, _, "The broker's rack or zone. A partition's replicas are spread over racks.";
    "replica.selector.class": Broker, Text, _,
        "Kafka's RackAwareReplicaSelector sends a consumer to an in-sync replica in its rack. Unset, all read leaders.";
    "broker.heartbeat.interval.ms": Broker, Int(1), "500", "The time between a broker's heartbeats.";
    "broker.session.timeout.ms": Controller, Int(1), "3000", "How long a broker may be silent before it is fenced.";
    "metadata.log.max.record.bytes.between.snapshots": Controller, Long(1), "20971520",
        "How much the metadata log grows between snapshots.";
    "num.partitions": Any, Int(1), "1", "A new topic's partitions, where its creator does not say.";
    "default.replication.factor": Any, Short(1), _,
        "A new topic's replicas, where its creator does not say. Unset, it is the number of brokers up to 3, and \
         always 3 with three or more controllers.";
    "auto.create.topics.enable": Broker, Boolean, "true", "Whether asking for an unknown topic creates it.";
    "delete.topic.enable": Broker, Boolean, "true", "Whether topics may be deleted.";
    "replica.lag.time.max.ms": Broker, Long(1), "30000",
        "How long a follower may go without catching up before it leaves the ISR.";
    "replica.fetch.wait.max.ms": Broker, Int(0), "500", "How long a follower's fetch waits for records.";
    "replica.fetch.max.bytes": Broker, Int(0), "1048576", "The most that a follower fetches of one partition at once.";
    "replica.fetch.response.max.bytes": Broker, Int(0), "10485760", "The most that a follower fetches at once.";
    "replica.high.watermark.checkpoint.interval.ms": Broker, Long(1), "5000",
        "The time between saves of the high watermarks.";
    "fetch.max.bytes": Broker, Int(1024), "57671680", "The most that one fetch returns, past its first batch.";
    "max.incremental.fetch.session.cache.slots": Broker, Int(0), "1000", "The most fetch sessions that a broker keeps.";
    "socket.request.max.bytes": Broker, Int(1), "104857600", "The largest request.";
    "queued.max.request.bytes": Broker, Long(-1), "268435456",
        "What clients' requests may hold in memory while they are read. -1 is the default; it is never less than one \
         largest request.";
    "connections.max.idle.ms": Broker, Long(-1), "600000", "How long a connection may be idle. -1 is without limit.";
    "max.request.partition.size.limit": Broker, Int(1), "2000",
        "The most partitions in one DescribeTopicPartitions reply.";
    "producer.id.expiration.ms": Broker, Int(1), "86400000", "How long a partition remembers an idle producer.";
    "max.producers.per.partition": Broker, Int(10), "10000",
        "The most producers that a partition remembers, and the most transactions that may be open in it.";
    "transaction.max.timeout.ms": Broker, Int(1), "900000", "The longest transaction.timeout.ms that a producer may ask for.";
    "transactional.id.expiration.ms": Broker, Int(1), "604800000",
        "How long a transactional id is remembered after its last transaction.";
    "max.transactional.ids.per.broker": Broker, Int(1), "1000000",
        "The most transactional ids that a broker coordinates before it refuses new ones.";
    "max.partitions.per.transaction": Broker, Int(1), "10000", "The most partitions that one transaction may write to.";
    "transaction.state.log.num.partitions": Controller, Int(1), _,
        "The partitions that __transaction_state is created with. Unset, it is offsets.topic.num.partitions.";
    "transaction.state.log.replication.factor": Controller, Short(1), _,
        "The replicas that __transaction_state grows to. Unset, it is offsets.topic.replication.factor.";
    "transaction.state.log.min.isr": Controller, Short(1), _,
        "The min.insync.replicas that __transaction_state is created with. Unset, it has the default of all topics.";
    "transaction.state.log.segment.bytes": Controller, Int(1048576), "104857600",
        "The segment.bytes that __transaction_state is created with.";
    "max.groups.per.broker": Broker, Int(1), "1000000",
        "The most groups that a broker coordinates before it refuses new ones.";
    "group.initial.rebalance.delay.ms": Broker, Int(0), "3000",
        "How long a new classic group waits for more members, though never less than 100 ms.";
    "group.min.session.timeout.ms": Broker, Int(0), "6000", "The least session timeout of a classic group's member.";
    "group.max.session.timeout.ms": Broker, Int(0), "1800000",
        "The greatest session timeout of a classic group's member.";
    "group.max.size": Broker, Int(1), "2147483647", "The most members of a classic group.";
    "group.consumer.session.timeout.ms": Broker, Int(1), "45000",
        "How long a member may be silent, under the consumer protocol.";
    "group.consumer.heartbeat.interval.ms": Broker, Int(1), "5000",
        "The time between a member's heartbeats, under the consumer protocol.";
    "group.consumer.min.session.timeout.ms": Broker, Int(1), "45000", "The shortest session that a group may be given.";
    "group.consumer.max.session.timeout.ms": Broker, Int(1), "60000", "The longest session that a group may be given.";
    "group.consumer.min.heartbeat.interval.ms": Broker, Int(1), "5000",
        "The shortest time between heartbeats that a group may be given.";
    "group.consumer.max.heartbeat.interval.ms": Broker, Int(1), "15000",
        "The longest time between heartbeats that a group may be given.";
    "group.consumer.max.size": Broker, Int(1), "2147483647", "The most members of a group under the consumer protocol.";
    "offset.metadata.max.bytes": Broker, Int(0), "4096", "The most metadata that a committed offset may carry.";
    "offsets.retention.minutes": Broker, Int(1), "10080", "How long offsets are kept once no group needs them.";
    "offsets.retention.check.interval.ms": Broker, Long(1), "600000", "The time between checks for expired offsets.";
    "offsets.commit.timeout.ms": Broker, Int(1), "5000", "How long a commit waits to be replicated.";
    "offsets.topic.num.partitions": Controller, Int(1), "50", "The partitions that __consumer_offsets is created with.";
    "offsets.topic.replication.factor": Controller, Short(1), "3",
        "The replicas that __consumer_offsets grows to as brokers join.";
};

const SECURITY_KEYS: &[Key] = keys! {
    "ssl.keystore.location": Any, Text, _, "A PEM file with the node's private key and its certificates.";
    "ssl.keystore.key": Any, Secret, _, "The private key itself, in PEM.";
    "ssl.keystore.certificate.chain": Any, Secret, _, "The certificates themselves, in PEM, the node's own first.";
    "ssl.key.location": Any, Text, _, "A PEM file with the private key alone.";
    "ssl.certificate.location": Any, Text, _, "A PEM file with the certificates alone.";
    "ssl.key.password": Any, Secret, _, "The password of a private key in encrypted PKCS #8.";
    "ssl.keystore.type": Any, Text, "PEM", "Not consulted: a file is PEM, or the error says how to convert it.";
    "ssl.keystore.password": Any, Secret, _, "Not consulted: only a Java key store has one.";
    "ssl.truststore.location": Any, Text, _,
        "A PEM file with the authorities that the node trusts. Unset, it dials by those of the system.";
    "ssl.truststore.certificates": Any, Secret, _, "The authorities' certificates themselves, in PEM.";
    "ssl.ca.location": Any, Text, _, "Another name for ssl.truststore.location.";
    "ssl.truststore.type": Any, Text, "PEM", "Not consulted: a file is PEM, or the error says how to convert it.";
    "ssl.truststore.password": Any, Secret, _, "Not consulted: only a Java trust store has one.";
    "ssl.client.auth": Any, Text, "none", "Whether a client's certificate is none, requested or required.";
    "ssl.enabled.protocols": Any, List, "TLSv1.2,TLSv1.3", "The versions of TLS. Older ones are never spoken.";
    "ssl.cipher.suites": Any, List, _, "The cipher suites, by their IANA names. Unset, it is all that rustls has.";
    "ssl.endpoint.identification.algorithm": Any, Text, "https",
        "With no value, a node takes another's certificate whichever host it names.";
    "ssl.principal.mapping.rules": Any, Text, "DEFAULT",
        "What makes a user's name of a certificate's subject: RULE:PATTERN/REPLACEMENT/[L or U], or DEFAULT.";
    "sasl.enabled.mechanisms": Any, List, "SCRAM-SHA-256,SCRAM-SHA-512", "Some of PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512.";
    "sasl.jaas.config": Any, Secret, _, "The node's own username and password, and user_NAME for each user of PLAIN.";
    "sasl.mechanism.inter.broker.protocol": Any, Text, _, "How a node logs in at brokers.";
    "sasl.mechanism.controller.protocol": Any, Text, _, "How a node logs in at controllers.";
    "sasl.server.max.receive.size": Broker, Int(1024), "16384", "The largest request before authentication.";
    "security.inter.broker.protocol": Any, Text, _, "Stands in for inter.broker.listener.name, if that is a protocol's name.";
    "connections.max.reauth.ms": Any, Text, "0", "How long a SASL session lasts until it is renewed. 0 is without limit.";
    "connection.failed.authentication.delay.ms": Any, Int(0), "100", "How long a failed login waits for its answer.";
    "authorizer.class.name": Any, Text, _,
        "org.apache.kafka.metadata.authorizer.StandardAuthorizer has the node enforce the ACLs.";
    "super.users": Any, Text, _, "Who may do everything, as User:NAME, separated by semicolons.";
    "allow.everyone.if.no.acl.found": Any, Boolean, "false", "Whether a resource that has no ACL is open to everyone.";
    "admin.security.protocol": Any, Text, _,
        "PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL. Unset, admin.listener has TLS if another listener has, and a \
         login if another authenticates.";
    "admin.allow.remote.changes": Any, Boolean, "false",
        "Whether admin.listener makes changes for callers beyond loopback who have not logged in.";
    "admin.metrics.token": Any, Secret, _, "A bearer token that opens /metrics, which it also closes to the anonymous.";
    "audit.log.file": Any, Text, _, "Where changes and refusals are written. Unset, it is audit.log in the first folder.";
    "audit.log.max.bytes": Any, Long(4096), "16777216", "The size at which the audit log is rotated. Four older files stay.";
};
