//! Counts how often the rare paths are taken, so that a clean run is known to have been a hard one.

use std::fmt;

macro_rules! paths {
    ($($name:ident: $text:literal,)*) => {
        #[derive(Clone, Copy, Debug)]
        pub enum Path { $($name,)* }

        const TEXTS: &[&str] = &[$($text,)*];
    };
}

paths! {
    Seed: "seeds",
    Event: "events",
    Acknowledged: "batches acknowledged with acks=all",
    Consumed: "records consumed",
    OffsetCommitted: "offset commits acknowledged",
    OffsetFetched: "committed offsets read back",
    ShardReloaded: "shards loaded from a log with records",
    RetryRecognised: "retried batches recognised",
    IsrElection: "elections from the ISR",
    ElrElection: "elections from the ELR",
    BestLogElection: "elections by best log",
    PreferredElection: "elections of the preferred leader",
    Truncation: "divergent tails cut",
    LaggardDropped: "followers dropped for lag",
    AdmissionInDoubt: "ISR admissions left in doubt",
    MinIsrChanged: "changes of a minimum ISR",
    BelowMinIsr: "writes refused below the minimum ISR",
    CleanStart: "starts after a clean stop",
    DiedAtTheDisk: "deaths in the middle of disk work",
    CommittedRecordsLost: "recoveries that lacked committed records",
    RegisteredAgain: "live brokers that had to register again",
    Snapshot: "metadata snapshots loaded",
    DecisionLost: "decisions lost in a controller failover",
    MoveEnded: "moves that removed a replica",
    LeaderMovedAway: "moves that removed the leader",
    MoveOverridden: "moves overridden",
    MoveCancelled: "moves cancelled",
    CancelWaited: "cancels that had to keep an added replica",
    FailoverInMove: "controller failovers during a move",
    FencedInMove: "brokers fenced during a move of theirs",
    ReplicaDeleted: "replicas deleted after a move",
    TopicDeleted: "topics deleted",
    StrayFound: "logs of deleted topics found at a start",
    FullSurvived: "writes that found a disk full, after which the broker went on",
    FolderFailed: "folders that failed while their broker went on",
    OfflineLeaderReplaced: "leaders replaced for a failed folder",
    Expired: "log starts moved by retention",
    RecordsDeleted: "log starts moved by DeleteRecords",
    FollowerRestarted: "followers that started over at their leader's start",
    ConsumerOvertaken: "consumers that fell behind the start",
    Compacted: "swaps of compacted segments",
    TombstoneRemoved: "checks of a log whose tombstone had gone",
    GapCopied: "gaps of compaction that a follower copied",
    OutdatedLogDropped: "compacted logs that a move copied afresh",
    Flushed: "flushes for flush.messages=1",
    Blackout: "power cuts of every broker with flush.messages=1",
    TransactionCommitted: "transactions committed",
    TransactionAborted: "transactions aborted by their producers",
    TransactionFenced: "transactions aborted for a new producer",
    TransactionTimedOut: "transactions that timed out",
    DecisionResumed: "decided transactions that a new coordinator took up",
    WriteNotVouched: "writes that their coordinator refused",
    GuardBroken: "writes refused since a marker or an election overtook their verification",
    MarkerRecognised: "repeated markers recognised",
    AbortedSkipped: "aborted records that a reader skipped",
    StableOffsetFetched: "stable offsets of groups read back",
    MarkerRemoved: "checks of a log whose marker had gone",
    TransactionJudged: "transactions judged whole",
    Partition: "partitions",
    BeyondThePromise: "partitions that lost more replicas than the promise allows",
}

#[derive(Clone, Debug)]
pub struct Reached([u64; TEXTS.len()]);

impl Default for Reached {
    fn default() -> Self {
        Self([0; TEXTS.len()])
    }
}

impl Reached {
    pub(crate) fn note(&mut self, path: Path) {
        self.note_if(true, path);
    }

    pub(crate) fn note_if(&mut self, taken: bool, path: Path) {
        self.0[path as usize] += u64::from(taken);
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, count)| *sum += count);
    }

    pub fn count(&self, path: Path) -> u64 {
        self.0[path as usize]
    }

    pub fn missed(&self) -> Vec<&'static str> {
        TEXTS.iter().zip(self.0).filter(|(_, count)| *count == 0).map(|(text, _)| *text).collect()
    }
}

impl fmt::Display for Reached {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        TEXTS.iter().zip(self.0).try_for_each(|(text, count)| writeln!(f, "{count:>12} {text}"))
    }
}
