// The HTTP API's types, written from its OpenAPI description by `tests/console/run --write-types`.

declare namespace Api {
  /** An offset, or a distance between two. It is a bigint where a double would round it. */
  type Int64 = number | bigint;
  interface Automatic {
    mode: string;
    state: string;
  }
  type BalanceStatus = Survey & { automatic: Automatic; plan: null | PlanProgress; window_ms: number; };
  type BalanceVerdict = "balanced" | "unbalanced" | "idle" | "measuring";
  interface Broker {
    admin_address: string | null;
    broker_epoch: number | null;
    fenced: boolean;
    leader_count: number;
    listeners: Listener[];
    node_id: number;
    rack: string | null;
    replica_count: number;
  }
  interface BrokerForecast {
    after: RelativeLoad;
    before: RelativeLoad;
    id: number;
    leaders_after: number;
    leaders_before: number;
    replicas_after: number;
    replicas_before: number;
  }
  interface BrokerHealth {
    fenced: boolean;
    node_id: number;
    reachable: boolean;
  }
  interface BrokerOutcome {
    before: RelativeLoad;
    id: number;
    measured: RelativeLoad;
    predicted: RelativeLoad;
  }
  interface BrokerStanding {
    busy: number;
    cordoned: boolean;
    disk_busy: number;
    disk_capacity_bytes: number;
    disk_in_a_week_bytes: number;
    id: number;
    leaders: number;
    live: boolean;
    load: RelativeLoad;
    rack: string | null;
    replicas: number;
    saturated: boolean;
  }
  interface BrokerTraffic {
    busy: number;
    bytes_in_per_sec: number;
    bytes_out_per_sec: number;
    disk_busy: number;
    disk_capacity_bytes: number;
    disk_free_bytes: number;
    measured_ms: number;
    produce_p99_ms: number | null;
    replication_in_per_sec: number;
    replication_out_per_sec: number;
    size_bytes: number;
  }
  interface Brokers {
    brokers: LoadedBroker[];
    hottest: PartitionTraffic[];
    largest: PartitionTraffic[];
    unreachable: Unreachable[];
  }
  interface CanStop {
    never: boolean;
    node_id: number;
    ok: boolean;
    reasons: string[];
  }
  interface Candidate {
    log_end_offset: Int64 | null;
    node_id: number;
  }
  interface Certificate {
    expires_at_ms: number;
    listener: string;
  }
  interface Checked {
    check: string;
    summary: string;
  }
  interface ClientHealth {
    consumer_lag: Int64 | null;
    produce_p99_micros: number | null;
  }
  interface Cluster {
    active_controller_id: number | null;
    brokers: Broker[];
    cluster_id: string;
    controllers: Controller[];
    metadata_offset: Int64 | null;
    partitions: PartitionCounts;
    topic_count: number;
    unreachable: Unreachable[];
  }
  interface ClusterHealth {
    cluster_id: string;
    control_plane: ControlPlane;
    data_plane: DataPlane;
    healthy: boolean;
    problems: Trouble[];
    unreachable: Unreachable[];
  }
  interface Commit {
    at_ms: number;
    offset: Int64;
  }
  interface Consumers {
    groups: number;
    lag: Int64;
    troubled: number;
    verdict: Verdict;
  }
  interface ControlPlane {
    can_lose: number | null;
    leader_id: number | null;
    reasons: string[];
    verdict: Verdict;
    voters: VoterHealth[];
  }
  interface Controller {
    address: string | null;
    admin_address: string | null;
    node_id: number;
  }
  type Data = string | { base64: string; } | { hex: string; } | { json: unknown; };
  interface DataPlane {
    brokers: BrokerHealth[];
    partitions: PartitionCounts;
    reasons: string[];
    unclean_elections: number | null;
    verdict: Verdict;
  }
  interface Decommissioning {
    message: string;
    node_id: number;
    replicas: number;
    state: Departure;
  }
  type Departure = "serving" | "draining" | "stalled" | "still_a_voter" | "safe_to_stop" | "stopped" | "gone";
  interface Diagnosis {
    checked: Checked[];
    findings: Finding[];
    ok: boolean;
    unreachable: Unreachable[];
  }
  interface Disagreement {
    detail: string;
    group_id: string | null;
    kind: Subject;
    node_ids: number[];
    offset: Int64 | null;
    partition: number | null;
    topic: string | null;
  }
  type ElectionEffect = "none" | "helps" | "hurts" | "neutral";
  interface ElectionLoss {
    live: Candidate[];
    may_lose_from: Int64 | null;
    partition: number;
    topic: string;
    waiting_for: number[];
  }
  interface ElectionOutcome {
    elected: boolean;
    error: string | null;
    leader_id: number | null;
    partition: number;
    topic: string;
  }
  interface Elections {
    losses: ElectionLoss[];
    partitions: ElectionOutcome[];
  }
  interface EventPage {
    events: EventReport[];
    next: string | null;
    unreachable: Unreachable[];
  }
  interface EventReport {
    at_ms: number;
    cause: string | null;
    group: string | null;
    id: string;
    kind: string;
    nodes: number[];
    partition: number | null;
    seen_by: number[];
    severity: string;
    topic_count: number;
    topics: string[];
    what: string;
  }
  interface Evidence {
    group_id: string | null;
    href: string;
    kind: EvidenceKind;
    node_id: number | null;
    partition: number | null;
    topic: string | null;
  }
  type EvidenceKind = "quorum" | "broker" | "partition" | "group";
  type Fate = "acknowledged" | "refused" | "unknown";
  interface Finding {
    check: string;
    fix: string;
    node_id: number | null;
    severity: Gravity;
    summary: string;
  }
  interface Folder {
    failure: string | null;
    free_bytes: number;
    full: boolean;
    growth_bytes_per_sec: number;
    log_bytes: number;
    path: string;
    replicas: number;
    reserve_bytes: number;
    total_bytes: number;
  }
  type Gravity = "critical" | "warning" | "note";
  interface Group {
    assignor: string | null;
    catch_up_seconds: number | null;
    consume_rate: number | null;
    coordinator_id: number | null;
    epoch: number | null;
    group_id: string;
    lag: Int64 | null;
    lag_seconds: number | null;
    members: Member[];
    observed_at_ms: number;
    partitions: GroupPartition[];
    produce_rate: number | null;
    protocol: string;
    protocol_type: string;
    rebalances: Rebalance[] | null;
    state: string;
    status: Progress;
    total: number;
    unreachable: Unreachable[];
  }
  interface GroupHistory {
    samples: GroupSample[];
  }
  interface GroupPartition {
    catch_up_seconds: number | null;
    committed_at_ms: number | null;
    consume_rate: number | null;
    current_offset: Int64 | null;
    earlier_commit: null | Commit;
    error: string | null;
    expired: number | null;
    fetched_at_ms: number | null;
    held_by: null | Holdup;
    lag: Int64 | null;
    lag_seconds: number | null;
    log_end_offset: Int64 | null;
    log_start_offset: Int64 | null;
    member_id: string | null;
    partition: number;
    produce_rate: number | null;
    status: Progress;
    topic: string;
  }
  interface GroupSample {
    at_ms: number;
    committed: Int64;
    committed_at_ms: number | null;
    lag: Int64 | null;
    members: number;
  }
  interface GroupSummary {
    coordinator_id: number;
    group_id: string;
    lag: Int64 | null;
    lag_seconds: number | null;
    member_count: number;
    protocol: string;
    protocol_type: string;
    state: string;
    status: null | Progress;
    topics: string[] | null;
  }
  interface Groups {
    groups: GroupSummary[];
    offline_partitions: number;
    total: number;
    unreachable: Unreachable[];
  }
  interface Health {
    ok: boolean;
    reason: string | null;
  }
  interface HeavyPartition {
    consume_bytes_per_sec: number;
    leader: number | null;
    outbound_bytes_per_sec: number;
    partition: number;
    produce_bytes_per_sec: number;
    replicas: number[];
    size_bytes: number;
    topic: string;
  }
  interface History {
    series: { [key: string]: (number | null)[] };
    start_ms: number;
    step_ms: number;
    unreachable: Unreachable[];
  }
  interface Holdup {
    offset: Int64;
    producer_id: number | null;
    transactional_id: string | null;
  }
  interface LatestPlan {
    plan: null | PlanProgress;
  }
  interface Listener {
    address: string;
    name: string | null;
  }
  type LoadedBroker = Broker & { folders: Folder[] | null; load: null | BrokerTraffic; };
  interface Member {
    assignment: { [key: string]: number[] };
    client_id: string;
    host: string;
    instance_id: string | null;
    member_id: string;
  }
  interface MoveCounts {
    done: number;
    not_gaining: number;
    running: number;
    skipped: number;
    total: number;
    waiting: number;
  }
  interface MoveProgress {
    behind_bytes: number | null;
    bytes: number;
    from: number[];
    gain_bytes_per_sec: number | null;
    not_gaining: boolean;
    note: string | null;
    partition: number;
    state: MoveStage;
    to: number[];
    topic: string;
  }
  type MoveStage = "running" | "skipped" | "waiting" | "done";
  interface NewOffset {
    new_offset: Int64;
    note: string | null;
    old_offset: Int64 | null;
    partition: number;
    read_again: number | null;
    skipped: Int64 | null;
    topic: string;
  }
  interface NewStart {
    error: string | null;
    new_start_offset: Int64 | null;
    old_start_offset: Int64;
    partition: number;
  }
  interface Node {
    admin_address: string | null;
    certificates: Certificate[];
    cluster_id: string;
    in_sync: Health;
    listeners: Listener[];
    node_id: number;
    ready: Health;
    roles: string[];
    started_at_ms: number;
    version: string;
  }
  interface OffsetsReset {
    applied: boolean;
    creates_group: boolean;
    group_id: string;
    partitions: NewOffset[];
  }
  interface Partition {
    elr: number[] | null;
    high_watermark: Int64 | null;
    isr: number[];
    leader_epoch: number;
    leader_id: number | null;
    log_start_offset: Int64 | null;
    min_isr: number | null;
    partition: number;
    partition_epoch: number | null;
    replicas: Replica[];
    waiting_for: null | WaitingFor;
  }
  interface PartitionCounts {
    offline: number;
    total: number;
    under_min_isr: number | null;
    under_replicated: number;
  }
  interface PartitionOffsets {
    at_time: number | null;
    earliest: Int64 | null;
    error: string | null;
    latest: Int64 | null;
    partition: number;
  }
  interface PartitionTraffic {
    bytes_in_per_sec: number;
    bytes_out_per_sec: number;
    leader_id: number | null;
    partition: number;
    size_bytes: number;
    topic: string;
  }
  interface PlanProgress {
    after: null | ClientHealth;
    before: ClientHealth;
    brokers: BrokerOutcome[];
    bytes_copied: number;
    bytes_per_second: number | null;
    bytes_total: number;
    concurrent_moves: number;
    counts: MoveCounts;
    ended_at_ms: number | null;
    id: string;
    moves: MoveProgress[];
    purpose: string;
    seconds_left: number | null;
    settled: boolean;
    started_at_ms: number;
    state: PlanState;
    subject: string | null;
    window_ms: number;
  }
  type PlanState = "running" | "finished" | "cancelled";
  type Plane = "control" | "data" | "consumer";
  interface PreferredElection {
    effect: ElectionEffect;
    outbound_after: number | null;
    outbound_now: number | null;
    partitions: number;
  }
  interface Problems {
    consumers: Consumers;
    health: ClusterHealth;
    problems: Trouble[];
    unreachable: Unreachable[];
  }
  interface Produced {
    error: string | null;
    records: Receipt[];
  }
  type Progress = "no-commit" | "caught-up" | "keeping-up" | "catching-up" | "rebalancing" | "unknown" | "behind" | "held-up" | "slow" | "not-committing" | "stuck" | "gone";
  interface Proposal {
    after: WorstLoads;
    before: WorstLoads;
    brokers: BrokerForecast[];
    bytes_per_second: number | null;
    bytes_to_copy: number;
    complete: boolean;
    leader_moves: number;
    notes: string[];
    partitions: ProposedMove[];
    replica_moves: number;
    seconds: number | null;
    summary: string;
    version: number;
  }
  interface ProposedMove {
    bytes: number;
    from: number[];
    partition: number;
    reason: string;
    replicas: number[];
    topic: string;
    waits_for_room: boolean;
  }
  interface Quorum {
    committed_offset: Int64;
    leader_id: number;
    observers: QuorumMember[];
    quorum_id: string | null;
    term: number;
    voters: QuorumMember[];
  }
  interface QuorumMember {
    address: string | null;
    directory_id: string | null;
    lag: Int64 | null;
    last_caught_up_at_ms: number | null;
    last_contact_at_ms: number | null;
    node_id: number;
    offset: Int64 | null;
  }
  interface ReadPosition {
    error: string | null;
    high_watermark: Int64 | null;
    log_start_offset: Int64 | null;
    next_offset: Int64 | null;
    partition: number;
  }
  interface Rebalance {
    cause: string;
    duration_ms: number;
    finished: boolean;
    started_at_ms: number;
  }
  interface Receipt {
    error: string | null;
    offset: Int64 | null;
    outcome: Fate;
    partition: number | null;
  }
  interface RecordHeader {
    key: Data;
    value: null | Data;
  }
  interface Records {
    next: string;
    partitions: ReadPosition[];
    records: StoredRecord[];
  }
  interface RecordsDeleted {
    applied: boolean;
    error: string | null;
    partitions: NewStart[];
  }
  interface RelativeLoad {
    disk_bytes: number;
    disk_ratio: number | null;
    inbound_bytes_per_sec: number;
    inbound_ratio: number | null;
    outbound_bytes_per_sec: number;
    outbound_ratio: number | null;
  }
  interface Remedy {
    advice: string;
    command: string | null;
    runbook: string;
  }
  interface Replica {
    adding: boolean;
    high_watermark: Int64 | null;
    in_sync: boolean;
    log_end_offset: Int64 | null;
    log_start_offset: Int64 | null;
    node_id: number;
    offline: boolean;
    removing: boolean;
    reported_by: number | null;
    size_bytes: number | null;
  }
  interface Session {
    by: null | SignedInBy;
    ends_at_ms: number | null;
    needs_certificate: boolean;
    needs_login: boolean;
    on_cluster: string[];
    read_only: boolean;
    user: string | null;
  }
  interface SetAside {
    node_id: number;
    path: string;
  }
  interface Setting {
    doc: string | null;
    inherited: string | null;
    name: string;
    read_only: boolean;
    source: SettingSource;
    value: string | null;
  }
  type SettingSource = "topic" | "broker" | "all-brokers" | "file" | "default";
  interface Settings {
    settings: Setting[];
  }
  type SignedInBy = "password" | "certificate" | "session";
  interface Started {
    plan: null | PlanProgress;
    proposal: null | Proposal;
  }
  interface StoredRecord {
    headers: RecordHeader[];
    key: null | Data;
    key_bytes: number | null;
    offset: Int64;
    partition: number;
    timestamp_ms: number;
    truncated: boolean;
    value: null | Data;
    value_bytes: number | null;
  }
  type Subject = "registration" | "assignment" | "leader" | "isr" | "high-watermark" | "damage" | "log" | "commit";
  interface Survey {
    brokers: BrokerStanding[];
    hottest: HeavyPartition[];
    largest: HeavyPartition[];
    notes: string[];
    preferred_election: PreferredElection;
    verdict: BalanceVerdict;
    worst: WorstLoads;
  }
  interface Topic {
    configs: { [key: string]: string };
    counts: PartitionCounts;
    internal: boolean;
    name: string;
    partitions: Partition[];
    topic_id: string;
    total: number;
    unreachable: Unreachable[];
  }
  interface TopicOffsets {
    partitions: PartitionOffsets[];
    unreachable: Unreachable[];
  }
  interface TopicSummary {
    bytes_in_per_sec: number | null;
    bytes_out_per_sec: number | null;
    internal: boolean;
    name: string;
    partitions: PartitionCounts;
    replication_factor: number;
    size_bytes: number | null;
    topic_id: string;
  }
  interface Topics {
    topics: TopicSummary[];
    total: number;
    unreachable: Unreachable[];
  }
  interface Transaction {
    coordinator_id: number | null;
    open: boolean;
    partitions: { [key: string]: number[] };
    producer_epoch: number;
    producer_id: number;
    started_at_ms: number | null;
    state: string;
    timeout_ms: number;
    transactional_id: string;
  }
  interface Transactions {
    observed_at_ms: number;
    offline_partitions: number;
    omitted: number;
    total: number;
    transactions: Transaction[];
    unreachable: Unreachable[];
  }
  interface Trouble {
    count: number;
    evidence: Evidence[];
    id: string;
    plane: Plane;
    remedy: Remedy;
    severity: Gravity;
    summary: string;
  }
  interface Unreachable {
    node_id: number | null;
    reason: string;
  }
  type Verdict = "healthy" | "degraded" | "down" | "unknown";
  interface Verification {
    disagreements: Disagreement[];
    groups: number;
    log_bytes: number;
    next: string | null;
    partitions: number;
    partitions_left: number;
    set_aside: SetAside[];
    unreachable: Unreachable[];
  }
  interface VoterHealth {
    caught_up: boolean | null;
    node_id: number;
    reachable: boolean;
  }
  interface WaitingFor {
    needs_all: boolean;
    node_ids: number[];
  }
  interface WorstLoads {
    disk: number | null;
    inbound: number | null;
    outbound: number | null;
  }
}
