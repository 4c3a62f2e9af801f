//! The compression types. Their streams are written in `compress`, and read in `decompress`.

use std::fmt;
use std::str::FromStr;

/// Opens the Snappy stream that Java clients write. Two version numbers follow it.
pub(super) const SNAPPY_JAVA_MAGIC: &[u8] = b"\x82SNAPPY\0";
pub(super) const SNAPPY_JAVA_VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];

/// The discriminants are the ids in a batch's attributes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Codec {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

/// Text that names no codec.
#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error("{0:?} is not a compression type: expected none, gzip, snappy, lz4 or zstd")]
pub struct UnknownCodec(String);

impl Codec {
    /// In the order of their ids.
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub(super) fn from_id(id: u8) -> Option<Self> {
        Self::ALL.get(usize::from(id)).copied()
    }

    pub fn name(self) -> &'static str {
        ["none", "gzip", "snappy", "lz4", "zstd"][self as usize]
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Codec {
    type Err = UnknownCodec;

    fn from_str(text: &str) -> Result<Self, UnknownCodec> {
        let known = Self::ALL.into_iter().find(|codec| codec.name().eq_ignore_ascii_case(text));
        known.ok_or_else(|| UnknownCodec(text.to_owned()))
    }
}
