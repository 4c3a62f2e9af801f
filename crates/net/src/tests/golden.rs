//! The bytes of every message, record and image. A change to `golden.txt` is a change of format: it needs a new
//! version, unless it only adds a line.

use std::fmt::Debug;

use bytes::Bytes;
use highwater_common::authorize::{Acl, AclFilter, Operation, Pattern, PatternFilter, Permission, ResourceType};
use highwater_common::control::*;
use highwater_common::load::{BrokerLoad, CopyProgress, Health, PartitionLoad, Weight};
use highwater_common::metadata::{
    AccessChange, Cause, Commit, Endpoint, Image, Move, MoveState, Partition, Plan, PlanEnd, Purpose, Reassignment,
    Record, Registration, Skip,
};
use highwater_common::quota::{Entity, QuotaKind};
use highwater_common::users::{Credential, ScramHash};
use highwater_common::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncReadExt;

use super::{cluster, listen};
use crate::protocol::*;
use crate::{Connection, accept};

#[derive(Default)]
struct Listing(Vec<String>);

impl Listing {
    fn bytes(&mut self, name: &str, bytes: &[u8]) {
        self.0.push(bytes.iter().fold(format!("{name} "), |line, byte| line + &format!("{byte:02x}")));
    }

    fn value<T: Serialize + DeserializeOwned + PartialEq + Debug>(&mut self, name: &str, value: T) {
        let bytes = codec::encode(&value);
        assert_eq!(codec::decode::<T>(&bytes).unwrap(), value);
        self.bytes(name, &bytes);
    }

    fn call<C: Call<Reply: PartialEq + Debug>>(&mut self, name: &str, request: C, reply: C::Reply) {
        self.value(name, request.into());
        self.value(&format!("{name}.reply"), Answer::Ok(reply));
    }
}

fn id<T: std::str::FromStr<Err: Debug>>(letter: char) -> T {
    format!("{}A", letter.to_string().repeat(21)).parse().unwrap()
}

fn address() -> Address {
    "host:9092".parse().unwrap()
}

fn endpoint() -> Endpoint {
    Endpoint { listener: "IN".into(), address: address() }
}

fn registration() -> Registration {
    Registration {
        id: NodeId(1),
        incarnation: id('I'),
        directories: vec![id('D')],
        rack: Some("a".into()),
        endpoints: vec![endpoint()],
        inter_broker_listener: "IN".into(),
        admin: Some("admin:9644".parse().unwrap()),
        min_isr: Some(2),
        feature_level: 1,
    }
}

fn nodes(ids: &[i32]) -> metadata::Nodes {
    ids.iter().copied().map(NodeId).collect()
}

fn partition(partition_epoch: i32) -> Partition {
    Partition {
        replicas: nodes(&[1, 2, 3, 4]),
        leader: Some(NodeId(1)),
        leader_epoch: LeaderEpoch(5),
        partition_epoch: PartitionEpoch(partition_epoch),
        isr: nodes(&[1]),
        elr: nodes(&[2]),
        last_known: nodes(&[3]),
        min_isr: 2,
        reassignment: Some(Box::new(Reassignment {
            adding: nodes(&[4]),
            removing: nodes(&[3]),
            original: nodes(&[1, 2, 3]),
            bytes_per_second: Some(1000),
            elects_first: true,
        })),
        recovering: true,
        offline: nodes(&[3]),
    }
}

fn plan() -> Plan {
    let weight = |n| Weight { outbound_bytes_per_sec: n, inbound_bytes_per_sec: n + 1, disk_bytes: n + 2 };
    let partition = PartitionId { topic: id('T'), index: 1 };
    Plan {
        id: id::<TopicId>('R').0,
        purpose: Purpose::Decommission(NodeId(3)),
        started: Timestamp(11),
        bytes_per_second: Some(1000),
        concurrent_moves: 8,
        moves: vec![Move { partition, from: nodes(&[1, 3]), to: nodes(&[1, 4]), bytes: 500, waits_for_room: true }],
        forecast: vec![(NodeId(3), weight(10), weight(20))],
        health_before: Health { produce_p99_micros: Some(30), consumer_lag: Some(40) },
    }
}

/// One of each variant, in an order that applies.
fn records() -> Vec<Record> {
    let create = |id, name: &str| {
        let settings = [("segment.bytes".into(), "2000000".into())].into();
        Record::CreateTopic { id, name: name.into(), settings, partitions: vec![partition(6)] }
    };
    let changed = PartitionId { topic: id('T'), index: 0 };
    let moved = Partition { replicas: nodes(&[1, 2, 4]), reassignment: None, ..partition(9) };
    vec![
        Record::RegisterBroker { registration: Box::new(registration()), epoch: BrokerEpoch(7), clean: true },
        Record::FenceBroker { broker: NodeId(1), cause: Cause::SessionExpired(NodeId(1)) },
        Record::UnfenceBroker { broker: NodeId(1) },
        create(id('T'), "kept"),
        create(id('U'), "gone"),
        Record::DeleteTopic { id: id('U') },
        Record::ChangePartition { id: changed, state: partition(8), cause: Cause::BestLog },
        Record::AllocateProducerIds { broker: NodeId(1), next: ProducerId(1_000_000) },
        Record::SetDefaultMinIsr { min_isr: Some(2) },
        Record::SetFeatureLevel { level: 1 },
        Record::AddPartitions { topic: id('T'), partitions: vec![partition(0)] },
        Record::ChangePartition { id: changed, state: moved, cause: Cause::Reassignment },
        Record::SetTopicSettings { topic: id('T'), settings: [("retention.ms".into(), "5".into())].into() },
        Record::SetBrokerSettings { broker: Some(NodeId(1)), settings: [("log.roll.ms".into(), "6".into())].into() },
        Record::SetGroupSettings { group: "g".into(), settings: [("k".into(), "7".into())].into() },
        Record::UnregisterBroker { broker: NodeId(2) },
        Record::CordonBroker { broker: NodeId(1), cordoned: true },
        Record::StartPlan { plan: Box::new(plan()) },
        Record::AdvancePlan { index: 0, state: MoveState::Done },
        Record::EndPlan { end: PlanEnd { at: Timestamp(12), cancelled: true } },
    ]
    .into_iter()
    .chain(access_changes().map(|change| Record::ChangeAccess(Box::new(change))))
    .collect()
}

fn acl(name: &str) -> Acl {
    Acl {
        resource_type: ResourceType::Topic,
        pattern: Pattern::Prefixed,
        name: name.into(),
        principal: "User:u".into(),
        host: "*".into(),
        operation: Operation::Write,
        permission: Permission::Allow,
    }
}

fn credential() -> Credential {
    Credential { iterations: 4096, salt: vec![1], stored_key: vec![2], server_key: vec![3] }
}

fn entity() -> Entity {
    Entity::of([("user", Some("u")), ("client-id", None)]).unwrap()
}

fn access_changes() -> [AccessChange; 4] {
    [
        AccessChange::AddAcl(acl("a")),
        AccessChange::RemoveAcl(acl("b")),
        AccessChange::SetCredential { user: "u".into(), hash: ScramHash::Sha512, credential: Some(credential()) },
        AccessChange::SetQuota { entity: entity(), kind: QuotaKind::FetchBytes, rate: 1.5.try_into().ok() },
    ]
}

fn list_access(listing: &mut Listing) {
    let (request, visible_at, rate) = (id::<TopicId>('R').0, MetadataOffset(9), 1.5.try_into().unwrap());
    let done = Decided { value: vec![Ok(())], visible_at };
    listing.value("Acl.parts", (ResourceType::ALL.to_vec(), Operation::ALL.to_vec(), Permission::ALL.to_vec()));
    listing.call("CreateAcls", CreateAcls { acls: vec![acl("a")] }, done.clone());
    let filters = vec![acl("a").into(), AclFilter { pattern: PatternFilter::Applying, ..AclFilter::default() }];
    listing.call(
        "DeleteAcls",
        DeleteAcls { request, filters },
        Decided { value: vec![Ok(vec![acl("a")])], visible_at },
    );
    let changes = vec![("u".into(), ScramHash::Sha256, Some(credential()))];
    listing.call("AlterUsers", AlterUsers { request, changes }, done.clone());
    let changes = vec![QuotaChange { entity: entity(), rates: QuotaKind::ALL.map(|kind| (kind, Some(rate))).into() }];
    listing.call("AlterQuotas", AlterQuotas { changes, validate_only: true }, done);
    let charge = ChargeMutations { entity: entity(), rate, partitions: vec![Some(2), None], is_strict: true };
    listing.call("ChargeMutations", charge, Charged { admitted: 1, debt_ms: 2 });
}

/// It has no catch-all, so a new variant does not compile until it is here, and in `records`.
fn name_of(record: &Record) -> &'static str {
    match record {
        Record::RegisterBroker { .. } => "Record.RegisterBroker",
        Record::FenceBroker { .. } => "Record.FenceBroker",
        Record::UnfenceBroker { .. } => "Record.UnfenceBroker",
        Record::CreateTopic { .. } => "Record.CreateTopic",
        Record::DeleteTopic { .. } => "Record.DeleteTopic",
        Record::ChangePartition { .. } => "Record.ChangePartition",
        Record::AllocateProducerIds { .. } => "Record.AllocateProducerIds",
        Record::SetDefaultMinIsr { .. } => "Record.SetDefaultMinIsr",
        Record::SetFeatureLevel { .. } => "Record.SetFeatureLevel",
        Record::AddPartitions { .. } => "Record.AddPartitions",
        Record::SetTopicSettings { .. } => "Record.SetTopicSettings",
        Record::SetBrokerSettings { .. } => "Record.SetBrokerSettings",
        Record::SetGroupSettings { .. } => "Record.SetGroupSettings",
        Record::UnregisterBroker { .. } => "Record.UnregisterBroker",
        Record::CordonBroker { .. } => "Record.CordonBroker",
        Record::StartPlan { .. } => "Record.StartPlan",
        Record::EndPlan { .. } => "Record.EndPlan",
        Record::AdvancePlan { .. } => "Record.AdvancePlan",
        Record::ChangeAccess(_) => "Record.ChangeAccess",
    }
}

fn list_metadata(listing: &mut Listing) {
    records().into_iter().for_each(|record| listing.value(name_of(&record), record));
    let of_a_broker = [
        Cause::SessionExpired,
        Cause::ConnectionRefused,
        Cause::NotServing,
        Cause::Restarted,
        Cause::RestartedUncleanly,
        Cause::Unfenced,
        Cause::FoundOn,
        Cause::FolderFailed,
    ];
    listing.value("Cause.of_a_broker", of_a_broker.map(|cause| cause(NodeId(1))));
    listing.value("Cause.others", [Cause::LeaderProposed, Cause::BestLog, Cause::MinIsrChanged, Cause::Reassignment]);
    listing.value("Cause.elections", [Cause::Preferred, Cause::UncleanElection { lost_from: Offset(5) }]);
    listing.value("Cause.ReassignmentCancelled", Cause::ReassignmentCancelled);
    let purposes = [
        Purpose::Balance,
        Purpose::AutomaticBalance,
        Purpose::Decommission(NodeId(1)),
        Purpose::ReplicationFactor(id('T')),
    ];
    listing.value("Purpose", purposes);
    listing.value("MoveState", [MoveState::Waiting, MoveState::Running, MoveState::Done]);
    let skips = [Skip::Cancelled, Skip::TopicDeleted, Skip::Overridden, Skip::BrokerAway, Skip::NoRoom];
    listing.value("MoveState.Skipped", skips.map(MoveState::Skipped));

    let mut image = Image::default();
    image.apply_commit(&Commit { offset: MetadataOffset(9), at: Timestamp(10), records: records() });
    let sealed = SNAPSHOT_FORMAT.seal(&image);
    assert_eq!(SNAPSHOT_FORMAT.unseal::<Image>(&sealed).unwrap(), image);
    listing.bytes("Image.sealed", &sealed);
}

fn list_decisions(listing: &mut Listing) {
    let (broker, epoch, visible_at) = (NodeId(1), BrokerEpoch(7), MetadataOffset(9));
    let partition = PartitionId { topic: id('T'), index: 3 };
    let refusal = Refusal::new(Reason::InvalidTopic, "no");

    let register =
        Register { registration: registration(), clean_stop: Some(BrokerEpoch(6)), holdings: vec![partition] };
    listing.call("Register", register, Registered { epoch, quorum: id('Q') });

    let epochs = vec![EpochEnd { epoch: LeaderEpoch(4), end: Offset(300) }];
    let logs = vec![LogReport { partition, leader_epoch: LeaderEpoch(5), committed: Some(epochs[0]), epochs }];
    listing.call("Heartbeat", Heartbeat { broker, epoch, serving: true, logs, offline: vec![partition] }, ());

    let proposals = vec![IsrProposal {
        partition,
        leader_epoch: LeaderEpoch(5),
        partition_epoch: PartitionEpoch(6),
        keep: nodes(&[1]),
        admit: vec![(NodeId(2), BrokerEpoch(8))],
    }];
    let altered = Decided { value: vec![Ok(()), Err(refusal.clone())], visible_at };
    listing.call("AlterIsr", AlterIsr { broker, epoch, proposals }, altered);

    let layouts = [
        Layout::Placed { partitions: Some(4), replication_factor: Some(3) },
        Layout::Assigned(vec![(0, vec![broker])]),
    ];
    let topic =
        |layout| NewTopic { id: id('T'), name: "t".into(), layout, settings: [("k".into(), "v".into())].into() };
    let value = vec![Ok(CreatedTopic { partitions: 4, replication_factor: 3, min_isr: 1 }), Err(refusal.clone())];
    let create = CreateTopics { topics: layouts.map(topic).into(), validate_only: true };
    listing.call("CreateTopics", create, Decided { value, visible_at });

    let topics = vec![TopicRef::Name("t".into()), TopicRef::Id(id('U'))];
    let value = vec![Ok(DeletedTopic { id: id('T'), name: "t".into() }), Err(refusal)];
    listing.call("DeleteTopics", DeleteTopics { request: id::<TopicId>('R').0, topics }, Decided { value, visible_at });

    let elect = ElectLeaders { election: Election::Unclean, partitions: Some(vec![("t".into(), vec![3])]) };
    let value = vec![ElectionResult { topic: "t".into(), partitions: vec![(3, Ok(()))] }];
    listing.call("ElectLeaders", elect, Decided { value, visible_at });

    let block = ProducerIdBlock(ProducerId(1)..ProducerId(2));
    listing.call("AllocateProducerIds", AllocateProducerIds { broker, epoch }, block);
}

fn list_administration(listing: &mut Listing) {
    let (broker, request, visible_at) = (NodeId(1), id::<TopicId>('R').0, MetadataOffset(9));
    let answers = Decided { value: vec![Ok(()), Err(Refusal::new(Reason::InvalidConfig, "no"))], visible_at };

    let edits = [Edit::Set("a".into()), Edit::Delete, Edit::Append("b".into()), Edit::Subtract("c".into())];
    let change = |of| SettingsChange { of, replace: true, edits: edits.clone().map(|edit| ("k".into(), edit)).into() };
    let changes = [
        Configured::Topic("t".into()),
        Configured::Broker(broker),
        Configured::AllBrokers,
        Configured::Group("g".into()),
    ]
    .map(change)
    .into();
    listing.call("AlterSettings", AlterSettings { changes, validate_only: false }, answers.clone());

    let topics = vec![MorePartitions { topic: "t".into(), count: 5, assignments: Some(vec![vec![broker]]) }];
    listing.call("CreatePartitions", CreatePartitions { request, topics, validate_only: true }, answers.clone());

    let moves = vec![("t".into(), 3, Some(vec![broker])), ("t".into(), 4, None)];
    listing.call("Reassign", Reassign { request, moves, may_change_replication_factor: true }, answers);
    listing.call("UnregisterBroker", UnregisterBroker { broker }, Decided { value: (), visible_at });

    let partition = PartitionId { topic: id('T'), index: 3 };
    let load = BrokerLoad {
        measured_ms: 1,
        window_ms: 17,
        disk_capacity_bytes: 2,
        disk_free_bytes: 3,
        busy_permille: 4,
        disk_busy_permille: 5,
        produce_p99_micros: Some(6),
        partitions: vec![PartitionLoad {
            partition,
            size_bytes: 7,
            growth_bytes_per_sec: -8,
            produce_bytes_per_sec: 9,
            consume_bytes_per_sec: 10,
            replication_in_bytes_per_sec: 11,
            replication_out_bytes_per_sec: 12,
            retention_ms: Some(15),
            retention_bytes: Some(16),
        }],
        copies: vec![CopyProgress { partition, replica: NodeId(2), behind_bytes: 13, gain_bytes_per_sec: Some(-14) }],
    };
    listing.call("ReportLoad", ReportLoad { broker, epoch: BrokerEpoch(7), load: load.clone().into() }, ());
    let described = ClusterLoad {
        committed: visible_at,
        reports: vec![(broker, 18, load.into())],
        bytes_per_second: Some(19),
        concurrent_moves: 20,
        automatic: "all".into(),
        automatic_state: "resting".into(),
    };
    listing.call("DescribeLoad", DescribeLoad, described);
    listing.call("StartPlan", StartPlan { plan: plan() }, Decided { value: (), visible_at });
    listing.call("CancelPlan", CancelPlan::Plan(request), Decided { value: (), visible_at });
    listing.value("CancelPlan.Decommission", CancelPlan::Decommission(broker));
}

fn list_reads(listing: &mut Listing) {
    let (broker, offset) = (NodeId(1), MetadataOffset(9));
    let member = QuorumMember {
        id: broker,
        directory: Some(id('D')),
        offset: Some(offset),
        last_contact: Some(Timestamp(11)),
        last_caught_up: Some(Timestamp(10)),
    };
    let voters = vec![Voter {
        member: member.clone(),
        endpoint: Some(endpoint()),
        admin: Some("https://admin:9644".parse().unwrap()),
        feature_level: Some(1),
    }];
    let status =
        QuorumStatus { quorum: id('Q'), leader: broker, term: 3, committed: offset, voters, observers: vec![member] };
    listing.call("DescribeQuorum", DescribeQuorum, status);

    let commits = vec![Commit { offset, at: Timestamp(10), records: vec![Record::UnfenceBroker { broker }] }];
    let fetch = FetchMetadata { broker, directory: id('D'), after: MetadataOffset(8) };
    listing.call(
        "FetchMetadata",
        fetch,
        Fetched::Commits { commits, through: MetadataOffset(12), voters: vec![(broker, address())] },
    );
    listing.value("Fetched.Snapshot", Fetched::Snapshot { offset, size: 300 });
    listing.call("FetchSnapshot", FetchSnapshot { offset, position: 4 }, Some(Bytes::from("chunk")));
    listing.call("PeerMessage", PeerMessage("asked".into()), "answered".into());
    let catching_up = VoterChange::CatchingUp { holds: Some(MetadataOffset(8)), needs: offset };
    listing.call("AddVoter", AddVoter { node: broker, address: Some(address()) }, catching_up);
    listing.call("RemoveVoter", RemoveVoter { node: broker }, VoterChange::Committed);
    listing.call("ListPredecessors", ListPredecessors, vec![id('P')]);
    listing.value("VoterChange.Needless", VoterChange::Needless);
}

fn list_declines(listing: &mut Listing) {
    use Reason::*;
    let reasons = [
        DuplicateBrokerRegistration,
        StaleBrokerEpoch,
        UnknownTopicOrPartition,
        UnknownTopicId,
        FencedLeaderEpoch,
        InvalidUpdateVersion,
        IneligibleReplica,
        InvalidRequest,
        InvalidTopic,
        TopicAlreadyExists,
        InvalidPartitions,
        InvalidReplicationFactor,
        InvalidReplicaAssignment,
        InvalidConfig,
        PolicyViolation,
        AwaitingBrokers,
        UnsupportedVersion,
        ElectionNotNeeded,
        PreferredLeaderNotAvailable,
        EligibleLeadersNotAvailable,
        NoReassignmentInProgress,
        ReassignmentInProgress,
        BrokerIdNotRegistered,
        ClusterAuthorizationFailed,
        ResourceNotFound,
        UnacceptableCredential,
    ];
    listing.value("Reason", reasons);
    for (name, declined) in [
        ("Declined.Refused", Declined::Refused(Refusal::new(InvalidTopic, "no"))),
        ("Declined.NotActive", Declined::NotActive { leader: Some((NodeId(2), address())), why: "no".into() }),
        ("Declined.Superseded", Declined::Superseded(id('Q'))),
        ("Declined.Foreign", Declined::Foreign(Affiliation { cluster: cluster(), quorum: Some(id('Q')) })),
    ] {
        listing.bytes(name, &Response::declined(declined).0);
    }
}

/// All that a dialler writes to a listener that says nothing: preamble, greeting, a call and a ping.
async fn opening() -> Vec<u8> {
    let (listener, address) = listen();
    let connection = Connection::open(address, Affiliation { cluster: cluster(), quorum: Some(id('Q')) });
    let mut bytes = Vec::new();
    let read = async { accept(&listener).await.0.read_to_end(&mut bytes).await.unwrap() };
    assert!(tokio::join!(connection.call(DescribeQuorum), read).0.is_err());
    bytes
}

#[tokio::test]
async fn the_formats_are_as_they_were() {
    let mut listing = Listing::default();
    listing.bytes("opening", &opening().await);
    for list in [list_metadata, list_decisions, list_administration, list_reads, list_declines, list_access] {
        list(&mut listing);
    }
    let found = listing.0.join("\n") + "\n";
    assert!(found == include_str!("golden.txt"), "the bytes are now:\n{found}");
}
