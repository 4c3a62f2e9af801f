//! What the balancing routes take and give. Scripts read these names: add fields, and never rename or remove one.

use highwater_balancer::{Assignment, Proposal, RelativeLoad, Survey};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

macro_rules! reports {
    ($($report:item)*) => {$(
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
        $report
    )*};
}

reports! {
    pub struct BalanceStatus {
        #[serde(flatten)]
        pub survey: Survey,
        /// The time over which rates are averaged.
        pub window_ms: u64,
        pub automatic: Automatic,
        /// The one that runs, or else the last.
        pub plan: Option<PlanProgress>,
    }

    pub struct Automatic {
        /// `off`, `leaders` or `all`.
        pub mode: String,
        /// What it is waiting for.
        pub state: String,
    }

    #[serde(deny_unknown_fields)]
    pub struct AutomaticMode {
        /// `off`, `leaders` or `all`.
        pub mode: String,
    }

    pub struct LatestPlan {
        pub plan: Option<PlanProgress>,
    }

    pub struct Started {
        /// Null if the plan was running already.
        pub proposal: Option<Proposal>,
        /// Null if there was nothing to do.
        pub plan: Option<PlanProgress>,
    }

    pub struct PlanProgress {
        pub id: String,
        /// `balance`, `automatic`, `decommission` or `replication_factor`.
        pub purpose: String,
        /// The broker or the topic.
        pub subject: Option<String>,
        pub state: PlanState,
        pub started_at_ms: i64,
        pub ended_at_ms: Option<i64>,
        pub bytes_per_second: Option<u64>,
        pub concurrent_moves: u16,
        pub counts: MoveCounts,
        /// As they were when the plan was made.
        pub bytes_total: u64,
        pub bytes_copied: u64,
        /// At the rate at which the running copies gain.
        pub seconds_left: Option<u64>,
        /// At most 200: the running, the skipped, the waiting, and then those that are done.
        pub moves: Vec<MoveProgress>,
        pub brokers: Vec<BrokerOutcome>,
        pub before: ClientHealth,
        /// As of now. Null until `settled`.
        pub after: Option<ClientHealth>,
        /// Whether a whole window has been measured since it ended.
        pub settled: bool,
        pub window_ms: u64,
    }

    #[derive(Copy, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum PlanState {
        Running,
        Finished,
        Cancelled,
    }

    #[derive(Copy, Default)]
    pub struct MoveCounts {
        pub total: usize,
        pub waiting: usize,
        pub running: usize,
        pub done: usize,
        pub skipped: usize,
        /// Among the running.
        pub not_gaining: usize,
    }

    pub struct MoveProgress {
        /// Its id, once it has been deleted.
        pub topic: String,
        pub partition: i32,
        pub from: Vec<i32>,
        pub to: Vec<i32>,
        pub bytes: u64,
        pub state: MoveStage,
        pub behind_bytes: Option<u64>,
        /// How fast `behind_bytes` falls.
        pub gain_bytes_per_sec: Option<i64>,
        pub not_gaining: bool,
        /// Why it waits, does not gain, or was skipped.
        pub note: Option<String>,
    }

    #[derive(Copy, Eq, PartialOrd, Ord)]
    #[serde(rename_all = "snake_case")]
    pub enum MoveStage {
        Running,
        Skipped,
        Waiting,
        Done,
    }

    pub struct BrokerOutcome {
        pub id: i32,
        pub before: RelativeLoad,
        pub predicted: RelativeLoad,
        /// The bytes that the broker itself has counted, copies included.
        pub measured: RelativeLoad,
    }

    #[derive(Copy, Default)]
    pub struct ClientHealth {
        /// Of the slowest broker.
        pub produce_p99_micros: Option<u64>,
        /// Over all groups, in records.
        pub consumer_lag: Option<u64>,
    }

    pub struct Decommissioning {
        pub node_id: i32,
        pub state: Departure,
        pub replicas: usize,
        pub message: String,
    }

    #[derive(Copy, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum Departure {
        Serving,
        Draining,
        /// It is cordoned and has replicas, and no plan moves them.
        Stalled,
        /// Its broker is empty, but the node is a controller too.
        StillAVoter,
        SafeToStop,
        /// It is about to be unregistered.
        Stopped,
        Gone,
    }
}

/// How a plan is made and carried out.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Pace {
    /// -1 is without limit. The default is `balance.throttle.bytes.per.second`.
    pub bytes_per_second: Option<i64>,
    /// The default is `balance.concurrent.moves`.
    pub concurrent_moves: Option<u16>,
    /// How much growth a disk must have room for. The default is 7.
    pub growth_days: Option<u16>,
}

/// See `Pace` for the fields that it has too.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ApplyPlan {
    #[serde(default)]
    pub leaders_only: bool,
    /// The `partitions` of a proposal, to apply just those. Without them, a plan is made.
    pub partitions: Option<Vec<Assignment>>,
    pub bytes_per_second: Option<i64>,
    pub concurrent_moves: Option<u16>,
    pub growth_days: Option<u16>,
}

/// See `Pace` for the fields that it has too.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ChangeFactor {
    pub topic: String,
    pub replication_factor: u16,
    pub bytes_per_second: Option<i64>,
    pub concurrent_moves: Option<u16>,
    pub growth_days: Option<u16>,
}

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct PlanQuery {
    /// Copy nothing.
    #[serde(default)]
    pub leaders_only: bool,
    /// Plan to empty this broker, and not to balance.
    pub decommission: Option<i32>,
    /// With `replication_factor`: plan to change that, and not to balance.
    pub topic: Option<String>,
    pub replication_factor: Option<u16>,
    /// -1 is without limit. The default is `balance.throttle.bytes.per.second`.
    pub bytes_per_second: Option<i64>,
    /// How much growth a disk must have room for. The default is 7.
    pub growth_days: Option<u16>,
}
