//! The compression types, and compressing with them. Reading them back is in `decompress`.

use std::fmt;
use std::io::{self, Write};
use std::str::FromStr;

use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};

/// Opens the Snappy stream that Java clients write. Two version numbers follow it.
pub(super) const SNAPPY_JAVA_MAGIC: &[u8] = b"\x82SNAPPY\0";
pub(super) const SNAPPY_JAVA_VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];
const SNAPPY_BLOCK_BYTES: usize = 32 << 10;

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

    /// Appends `records` to `out`, in the framing and at the level of the Java client.
    pub(super) fn compress(self, records: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::None => out.extend_from_slice(records),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(out, flate2::Compression::default());
                encoder.write_all(records)?;
                encoder.finish()?;
            }
            Self::Snappy => {
                out.extend_from_slice(SNAPPY_JAVA_MAGIC);
                out.extend_from_slice(&SNAPPY_JAVA_VERSIONS);
                let mut encoder = snap::raw::Encoder::new();
                let mut block = vec![0; snap::raw::max_compress_len(records.len().min(SNAPPY_BLOCK_BYTES))];
                for chunk in records.chunks(SNAPPY_BLOCK_BYTES) {
                    let length = encoder.compress(chunk, &mut block)?;
                    out.extend_from_slice(&(length as u32).to_be_bytes());
                    out.extend_from_slice(&block[..length]);
                }
            }
            Self::Lz4 => {
                let mut encoder = FrameEncoder::with_frame_info(FrameInfo::new().block_size(BlockSize::Max64KB), out);
                encoder.write_all(records)?;
                encoder.finish()?;
            }
            Self::Zstd => out.extend_from_slice(&zstd::bulk::compress(records, zstd::DEFAULT_COMPRESSION_LEVEL)?),
        }
        Ok(())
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
