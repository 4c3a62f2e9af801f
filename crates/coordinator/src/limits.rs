//! What a shard holds and writes at most.
//!
//! Together these keep a batch of records under 64 MiB, for any group that reads fewer than 400,000 topics.

use std::time::Duration;

/// An id, a name or a piece of metadata. Older message versions and the records' keys cannot carry more.
pub const MAX_STRING_BYTES: usize = i16::MAX as usize;

/// The ids and subscriptions of one group's members.
pub const MAX_MEMBERSHIP_BYTES: usize = 16 << 20;

/// The assignments that a classic group's leader hands out.
pub const MAX_ASSIGNMENT_BYTES: usize = 16 << 20;

/// The records of one commit, and the keys of all of a group's offsets, since deleting the group writes those at once.
pub const MAX_OFFSET_BYTES: usize = 32 << 20;

/// How many different subscriptions with a regular expression one group may have.
pub const MAX_PATTERNS_IN_GROUP: usize = 256;

/// The compiled size of one regular expression.
pub const MAX_PATTERN_BYTES: usize = 1 << 20;

/// A tick takes on no further group or id once it has written this much, or served this many. The next tick is then due.
/// Its records are one batch, which must fit the smallest segment.
pub(crate) const TICK_BYTES: usize = 128 << 10;
pub(crate) const TICK_GROUPS: usize = 1_000;

/// What a record takes in a batch beyond its key and value, and more.
pub(crate) const RECORD_OVERHEAD: usize = 24;

/// A transactional id counts against its broker's limit once for each so many bytes of it.
pub const ID_UNIT_BYTES: usize = 256;

/// The names and indexes of one transaction's partitions, so that its record fits the smallest segment.
pub const MAX_TRANSACTION_BYTES: usize = 256 << 10;

/// How long a request waits for the markers of its id's last transaction, and how many do, before they are told to retry.
pub const MAX_MARKER_WAIT: Duration = Duration::from_secs(1);
pub const MAX_MARKER_WAITERS: usize = 32;
