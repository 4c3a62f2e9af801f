//! Groups, their commits, and how far behind those are.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Holdup, Unreachable};
use crate::groups::Unread;

reports! {
    pub struct Groups {
        /// By id.
        pub groups: Vec<GroupSummary>,
        /// How many there are on all pages.
        pub total: usize,
        /// How many partitions of `__consumer_offsets` have no leader. Their groups are missing.
        pub offline_partitions: usize,
        pub unreachable: Vec<Unreachable>,
    }

    pub struct GroupSummary {
        pub group_id: String,
        pub state: String,
        pub protocol: String,
        pub protocol_type: String,
        pub member_count: usize,
        pub coordinator_id: i32,
        /// These four are null unless the lag is asked for. They are as in a group's own report, but that
        /// `not-committing` is told as `stuck`.
        pub status: Option<Progress>,
        pub lag: Option<i64>,
        pub lag_seconds: Option<f64>,
        pub topics: Option<Vec<String>>,
    }

    /// A group in one line, as its coordinator judges it.
    pub struct Standing {
        pub group_id: String,
        pub members: usize,
        pub status: Progress,
        pub lag: Option<i64>,
        pub lag_seconds: Option<f64>,
        pub expired: i64,
        /// The sum of its committed offsets, and the time of the latest.
        pub committed: i64,
        pub committed_at_ms: Option<i64>,
        pub topics: Vec<String>,
    }

    /// A group by its commits, which do not say whether a record was processed. Its ids may hold any text.
    pub struct Group {
        pub group_id: String,
        /// Under Kafka's name for it.
        pub state: String,
        /// `classic` or `consumer`.
        pub protocol: String,
        /// Such as `consumer` or `connect`. Empty if the group only stores offsets.
        pub protocol_type: String,
        pub assignor: Option<String>,
        /// The generation, or the group epoch.
        pub epoch: Option<i32>,
        pub coordinator_id: Option<i32>,
        /// When the commits were read. Ages are as of then.
        pub observed_at_ms: i64,
        /// The worst of its assigned partitions, or of all if none is assigned.
        pub status: Progress,
        /// The sum over the partitions with a commit. Null if one of them is not known.
        pub lag: Option<i64>,
        /// The greatest among them.
        pub lag_seconds: Option<f64>,
        /// The sum of those that are known.
        pub consume_rate: Option<f64>,
        pub produce_rate: Option<f64>,
        /// When the last late partition would be caught up. Null unless `status` is `catching-up` or `caught-up`.
        pub catch_up_seconds: Option<f64>,
        pub members: Vec<Member>,
        /// Those with a commit or a member, by topic and index.
        pub partitions: Vec<GroupPartition>,
        /// How many partitions there are on all pages.
        pub total: usize,
        /// The latest ten under this coordinator, oldest first.
        pub rebalances: Option<Vec<Rebalance>>,
        pub unreachable: Vec<Unreachable>,
    }

    pub struct Member {
        pub member_id: String,
        pub instance_id: Option<String>,
        pub client_id: String,
        pub host: String,
        /// Each topic's partitions.
        pub assignment: BTreeMap<String, Vec<i32>>,
    }

    pub struct GroupPartition {
        pub topic: String,
        pub partition: i32,
        pub member_id: Option<String>,
        pub status: Progress,
        /// The committed offset.
        pub current_offset: Option<i64>,
        pub log_start_offset: Option<i64>,
        /// The high watermark, as in Kafka's tools.
        pub log_end_offset: Option<i64>,
        /// `log_end_offset` less `current_offset`, and less the markers and aborted records that come before the first
        /// unread one. In a compacted log, fewer records than that are left.
        pub lag: Option<i64>,
        /// The part of `lag` that lies before the log's start, and so was deleted unread.
        pub expired: Option<i64>,
        /// The age of the first record at or after `current_offset`, by its timestamp. 0 if there is none.
        pub lag_seconds: Option<f64>,
        /// Null unless no committed record is left to read before an open transaction.
        pub held_by: Option<Holdup>,
        pub committed_at_ms: Option<i64>,
        /// The commit that `consume_rate` starts from.
        pub earlier_commit: Option<Commit>,
        /// The member's last fetch, if it can be told from those of others.
        pub fetched_at_ms: Option<i64>,
        /// How many records a second the commits have passed, over about the last minute.
        pub consume_rate: Option<f64>,
        /// How many records a second have a timestamp in the last minute.
        pub produce_rate: Option<f64>,
        /// When the lag would be gone at these rates. Null if never, or if that is not known.
        pub catch_up_seconds: Option<f64>,
        /// Why the log could not be measured, unless its leader is among the unreachable.
        pub error: Option<String>,
    }

    /// How a partition is read, from best to worst.
    #[derive(Copy, Eq, PartialOrd, Ord)]
    #[serde(rename_all = "kebab-case")]
    pub enum Progress {
        /// It has a member, and nothing is committed yet.
        NoCommit,
        CaughtUp,
        /// No unread record is older than 15 s.
        KeepingUp,
        /// The commits move faster than records arrive.
        CatchingUp,
        /// It has no member while the group rebalances.
        Rebalancing,
        /// The log could not be measured.
        #[default]
        Unknown,
        /// Records wait, and too little is known to say why.
        Behind,
        /// It has read all that lies before an open transaction, whose first record is older than 15 s.
        HeldUp,
        /// The commits move, but no faster than records arrive.
        Slow,
        /// The member fetches, but its commit has not moved for 15 s.
        NotCommitting,
        /// The member's commit has not moved for 15 s, and no fetch of its own is known in that time.
        Stuck,
        /// It has no member.
        Gone,
    }

    pub struct Commit {
        pub offset: i64,
        pub at_ms: i64,
    }

    pub struct Rebalance {
        pub started_at_ms: i64,
        /// So far, unless it has finished.
        pub duration_ms: i64,
        pub finished: bool,
        pub cause: String,
    }

    /// A group as the answering node stores it.
    pub struct LocalGroup {
        pub cluster_id: String,
        pub node_id: i32,
        pub group: Option<Group>,
    }

    /// The consumers that have lately fetched from the answering node.
    pub struct LocalReaders {
        pub cluster_id: String,
        pub node_id: i32,
        pub readers: Vec<Reader>,
    }

    pub struct Reader {
        pub topic: String,
        pub partition: i32,
        pub client_id: String,
        pub host: String,
        pub fetched_at_ms: i64,
    }
}

impl GroupPartition {
    /// Takes the log's start and its high watermark.
    pub(crate) fn set_bounds(&mut self, start: i64, end: i64) {
        (self.log_start_offset, self.log_end_offset) = (Some(start), Some(end));
        self.lag = self.current_offset.map(|committed| end.saturating_sub(committed));
        self.expired = self.current_offset.map(|committed| start.saturating_sub(committed.max(0)).max(0));
    }

    /// Takes what lies after the commit, once the bounds are set.
    pub(crate) fn set_unread(&mut self, unread: &Unread, now_ms: i64) {
        self.lag = self.lag.map(|lag| lag.saturating_sub(unread.skipped));
        self.lag_seconds = unread.age_seconds(now_ms);
        self.held_by = unread.held_at.map(|offset| Holdup { offset: offset.0, ..Holdup::default() });
    }

    /// The lag that is still there to be read.
    pub(crate) fn readable(&self) -> Option<i64> {
        Some(self.lag?.saturating_sub(self.expired.unwrap_or(0)))
    }
}
