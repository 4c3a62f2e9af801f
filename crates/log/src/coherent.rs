//! What a file must say, besides having its checksum, before a log computes with it. One that fails is damaged.

use highwater_common::{Offset, PartitionId};

/// No log ends above this, which leaves room for any sum of an offset and a count.
pub(crate) const MAX_OFFSET: Offset = Offset(1 << 62);
/// Far more than any segment spans. A file's name or a checkpoint that makes damage wider than this is wrong itself.
pub(crate) const MAX_DAMAGED_OFFSETS: i64 = 1 << 40;

pub(crate) trait Coherent {
    /// Whether the log could have written this.
    fn is_coherent(&self) -> bool;
}

/// Whether these are offsets that a log can have, and none is below the one before it.
pub(crate) fn in_order(offsets: impl IntoIterator<Item = Offset>) -> bool {
    [Offset(0)].into_iter().chain(offsets).chain([MAX_OFFSET]).is_sorted()
}

/// High watermarks, which are clamped into their logs.
impl Coherent for Vec<(PartitionId, Offset)> {
    fn is_coherent(&self) -> bool {
        true
    }
}
