//! The figures of both planes, by phase and over time. `observe` measures them.

use serde::{Deserialize, Serialize};

use super::Check;

macro_rules! figures {
    ($($figure:item)*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        $figure
    )*};
}

figures! {
    pub struct Timeline {
        /// Since the Unix epoch.
        pub started_at_ms: i64,
        pub duration_ms: u64,
        pub phases: Vec<Phase>,
        pub marks: Vec<Mark>,
        pub series: Vec<Point>,
    }

    /// A fault, or its repair.
    pub struct Mark {
        pub at_ms: u64,
        pub text: String,
    }

    pub struct Phase {
        pub name: String,
        pub at_ms: u64,
        pub duration_ms: u64,
        pub control: ControlPlane,
        pub data: DataPlane,
        pub expectations: Vec<Check>,
    }

    /// A metadata request is one that needs the active controller. It counts in the phase in which it was sent.
    pub struct ControlPlane {
        pub metadata_answers: u64,
        pub metadata_errors: u64,
        pub metadata_p50_ms: Option<f64>,
        pub metadata_p99_ms: Option<f64>,
        /// The first and the last that were seen.
        pub first_term: Option<u64>,
        pub term: Option<u64>,
        pub max_quorum_lag: Option<u64>,
    }

    /// The worst that was seen of each of a [`Reading`]'s figures.
    pub struct DataPlane {
        /// One for each load.
        pub produce: Vec<Produce>,
        pub min_isr_size: Option<u64>,
        pub max_leaderless: Option<u64>,
        pub max_replica_lag: Option<u64>,
        pub max_leo_minus_hw: Option<u64>,
        pub max_consumer_lag: Option<u64>,
        /// The longest from a leader's failure until a broker named the next, among those named in this phase.
        pub new_leader_ms: Option<u64>,
    }

    /// What became of the records that one load sent in a phase. Times run from sending to the acknowledgement.
    pub struct Produce {
        pub load: String,
        pub acknowledged: u64,
        pub refused: u64,
        pub unknown: u64,
        pub p50_ms: Option<f64>,
        pub p99_ms: Option<f64>,
        pub max_ms: Option<f64>,
    }

    /// The cluster at one moment. Of a stretch of time, it holds the worst of each figure.
    pub struct Reading {
        /// How long the latest metadata request took, if it was answered.
        pub metadata_ms: Option<f64>,
        /// Whether it failed.
        pub metadata_failed: bool,
        /// Null while there is no active controller.
        pub term: Option<u64>,
        pub active_controller_id: Option<i32>,
        /// How many committed entries the voter that is furthest behind lacks.
        pub quorum_lag: Option<u64>,
        /// The smallest among the partitions.
        pub isr_size: Option<u64>,
        /// How many partitions have no leader that answers.
        pub leaderless: Option<u64>,
        /// How many records the follower that is furthest behind lacks of one partition.
        pub replica_lag: Option<u64>,
        /// How many records the leaders have appended and not committed, over all partitions.
        pub leo_minus_hw: Option<u64>,
        /// How many committed records lie beyond the group's commits, over all partitions.
        pub consumer_lag: Option<u64>,
    }

    /// It covers the time from the point before it.
    pub struct Point {
        pub at_ms: u64,
        #[serde(flatten)]
        pub reading: Reading,
        /// One for each load.
        pub produce: Vec<Traffic>,
    }

    pub struct Traffic {
        /// By when the acknowledgements came.
        pub acknowledged_per_second: f64,
        /// These are by when the records were sent.
        pub errors: u64,
        pub p50_ms: Option<f64>,
        pub p99_ms: Option<f64>,
    }
}
