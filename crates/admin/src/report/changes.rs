//! The changes that can be asked for, and what came of them. A request with a field that is not known is refused.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Unreachable;

reports! {
    #[serde(deny_unknown_fields)]
    pub struct CreateTopic {
        pub name: String,
        /// Without it, the cluster's `num.partitions`.
        pub partitions: Option<u32>,
        /// Without it, the cluster's `default.replication.factor`.
        pub replication_factor: Option<u16>,
        #[serde(default)]
        pub configs: BTreeMap<String, String>,
    }

    pub struct TopicCreated {
        pub name: String,
        pub topic_id: String,
        pub partition_count: i32,
        pub replication_factor: i16,
        pub created: bool,
    }

    pub struct TopicDeleted {
        pub name: String,
        pub deleted: bool,
    }

    #[serde(deny_unknown_fields)]
    pub struct GrowTopic {
        /// How many partitions the topic is to have in all. Keys then go to other partitions than before.
        pub count: i32,
    }

    pub struct TopicGrown {
        pub name: String,
        pub partition_count: i32,
    }

    pub struct TopicOffsets {
        pub partitions: Vec<PartitionOffsets>,
        pub unreachable: Vec<Unreachable>,
    }

    pub struct PartitionOffsets {
        pub partition: i32,
        pub earliest: Option<i64>,
        /// The high watermark.
        pub latest: Option<i64>,
        /// The first record at or after the time that was asked for, if there is one.
        pub at_time: Option<i64>,
        pub error: Option<String>,
    }

    #[serde(deny_unknown_fields)]
    pub struct DeleteRecords {
        pub partitions: Vec<DeleteBefore>,
        #[serde(default)]
        pub dry_run: bool,
    }

    #[serde(deny_unknown_fields)]
    pub struct DeleteBefore {
        pub partition: i32,
        /// The first offset to keep. -1 is the high watermark.
        pub before: i64,
    }

    pub struct RecordsDeleted {
        pub applied: bool,
        pub partitions: Vec<NewStart>,
        /// The first of the partitions' errors.
        pub error: Option<String>,
    }

    pub struct NewStart {
        pub partition: i32,
        pub old_start_offset: i64,
        pub new_start_offset: Option<i64>,
        pub error: Option<String>,
    }

    pub struct Settings {
        /// By name.
        pub settings: Vec<Setting>,
    }

    pub struct Setting {
        pub name: String,
        pub value: Option<String>,
        pub source: SettingSource,
        /// What applies if it is not set here.
        pub inherited: Option<String>,
        /// It changes only with a restart.
        pub read_only: bool,
        pub doc: Option<String>,
    }

    /// Each lies over those that follow it.
    #[derive(Copy, Eq)]
    #[serde(rename_all = "kebab-case")]
    pub enum SettingSource {
        Topic,
        Broker,
        AllBrokers,
        /// The node's file, environment or command line.
        File,
        #[default]
        Default,
    }

    /// All of it takes effect, or none.
    #[serde(default, deny_unknown_fields)]
    pub struct ChangeSettings {
        pub set: BTreeMap<String, String>,
        /// These go back to what they inherit.
        pub delete: Vec<String>,
        /// Only checks the change.
        pub dry_run: bool,
    }

    #[serde(deny_unknown_fields)]
    pub struct ResetOffsets {
        pub to: ResetTo,
        /// Without any, the partitions that have a commit.
        #[serde(default)]
        pub topics: Vec<TopicChoice>,
        #[serde(default)]
        pub dry_run: bool,
    }

    #[derive(Copy)]
    #[serde(rename_all = "snake_case")]
    pub enum ResetTo {
        #[default]
        Earliest,
        Latest,
        /// This offset, or the nearest that the log has.
        Offset(i64),
        /// The first record at or after this time.
        TimeMs(i64),
    }

    #[serde(deny_unknown_fields)]
    pub struct TopicChoice {
        pub topic: String,
        /// Without it, all.
        pub partitions: Option<Vec<i32>>,
    }

    pub struct OffsetsReset {
        pub group_id: String,
        pub applied: bool,
        /// The group did not exist before.
        pub creates_group: bool,
        pub partitions: Vec<NewOffset>,
    }

    pub struct NewOffset {
        pub topic: String,
        pub partition: i32,
        pub old_offset: Option<i64>,
        pub new_offset: i64,
        /// Of the offsets that the log holds. Null without an old offset.
        pub skipped: Option<i64>,
        pub read_again: Option<i64>,
        /// Why the new offset is not the one that was asked for.
        pub note: Option<String>,
    }

    pub struct GroupDeleted {
        pub group_id: String,
        pub deleted: bool,
        pub offset_count: usize,
    }

    #[serde(deny_unknown_fields)]
    pub struct Elect {
        pub kind: ElectionKind,
        /// Without it, all.
        pub topic: Option<String>,
        pub partition: Option<i32>,
        #[serde(default)]
        pub dry_run: bool,
        /// An unclean election needs it. A dry run shows what may be lost.
        #[serde(default)]
        pub accept_data_loss: bool,
    }

    #[derive(Copy, Eq)]
    #[serde(rename_all = "kebab-case")]
    pub enum ElectionKind {
        /// Gives each partition back to its first replica, if that is in sync.
        #[default]
        Preferred,
        /// Gives each offline partition to its best live replica.
        Unclean,
    }

    pub struct Elections {
        /// Those that needed an election.
        pub partitions: Vec<ElectionOutcome>,
        /// What unclean elections put at stake.
        pub losses: Vec<ElectionLoss>,
    }

    pub struct ElectionOutcome {
        pub topic: String,
        pub partition: i32,
        pub elected: bool,
        pub leader_id: Option<i32>,
        pub error: Option<String>,
    }

    pub struct ElectionLoss {
        pub topic: String,
        pub partition: i32,
        pub live: Vec<Candidate>,
        /// The brokers that are down, and whose return would lose nothing.
        pub waiting_for: Vec<i32>,
        /// The first offset that may be lost, if every live replica's end is known.
        pub may_lose_from: Option<i64>,
    }

    pub struct Candidate {
        pub node_id: i32,
        pub log_end_offset: Option<i64>,
    }

    #[serde(deny_unknown_fields)]
    pub struct NewVoter {
        pub node_id: i32,
        /// Its controller listener, as `HOST:PORT`. Without it, as the voters' `controller.quorum.voters` has it.
        pub address: Option<String>,
    }

    pub struct VotersChanged {
        pub node_id: i32,
        /// False if the voters were as asked for already.
        pub changed: bool,
        pub leader_id: i32,
        pub voters: Vec<i32>,
    }
}
