//! The envelope of every file of ours that is written whole.
//!
//! ```text
//! "HWTR" | kind: 4 bytes | format version: u16 | payload | CRC-32C of all before it: u32      (big-endian)
//! ```

use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::codec;
use crate::disk::{self, Disk};

const MAGIC: &[u8; 4] = b"HWTR";
const HEADER_BYTES: usize = 10;
const CHECKSUM_BYTES: usize = 4;

/// One kind of file, at the format version that this release writes.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    /// What errors call it.
    pub name: &'static str,
    pub kind: [u8; 4],
    pub version: u16,
}

/// Why bytes are not a sealed value.
#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum Broken {
    #[error("the {name} is damaged: {reason}")]
    Damaged { name: &'static str, reason: String },
    #[error("the {name} has format version {found}, and this release reads up to {known}: run a newer Highwater")]
    Newer { name: &'static str, found: u16, known: u16 },
}

/// Why a sealed file cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("{}: {broken}", path.display())]
    Broken { path: PathBuf, broken: Broken },
    #[error("cannot read {}: {error}", path.display())]
    Io { path: PathBuf, error: io::Error },
}

impl Format {
    pub fn seal<T: Serialize + ?Sized>(&self, value: &T) -> Vec<u8> {
        let mut bytes = [&MAGIC[..], &self.kind, &self.version.to_be_bytes()].concat();
        codec::encode_into(value, &mut bytes);
        let checksum = crc32c::crc32c(&bytes);
        bytes.extend_from_slice(&checksum.to_be_bytes());
        bytes
    }

    pub fn unseal<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T, Broken> {
        let damaged = |reason: &str| Broken::Damaged { name: self.name, reason: reason.to_owned() };
        let (body, checksum) = bytes.split_last_chunk::<CHECKSUM_BYTES>().ok_or_else(|| damaged("it is cut short"))?;
        let (header, payload) = body.split_first_chunk::<HEADER_BYTES>().ok_or_else(|| damaged("it is cut short"))?;
        if header[..4] != *MAGIC || header[4..8] != self.kind {
            return Err(damaged("it does not start with its magic bytes"));
        }
        // The checksum comes first, so that a flipped bit is not taken for a newer version.
        if crc32c::crc32c(body) != u32::from_be_bytes(*checksum) {
            return Err(damaged("its checksum does not match"));
        }
        let found = u16::from_be_bytes([header[8], header[9]]);
        if found > self.version {
            return Err(Broken::Newer { name: self.name, found, known: self.version });
        }
        codec::decode(payload).map_err(|error| damaged(&error.to_string()))
    }

    /// Replaces the file atomically and durably.
    pub fn write<T: Serialize + ?Sized>(&self, disk: &dyn Disk, path: &Path, value: &T) -> io::Result<()> {
        disk::replace_durably(disk, path, &self.seal(value))
    }

    /// Reads the file, or gives `None` if there is none.
    pub fn read<T: DeserializeOwned>(&self, disk: &dyn Disk, path: &Path) -> Result<Option<T>, ReadError> {
        match disk::read_whole(disk, path) {
            Ok(bytes) => {
                self.unseal(&bytes).map(Some).map_err(|broken| ReadError::Broken { path: path.into(), broken })
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(ReadError::Io { path: path.into(), error }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOTE: Format = Format { name: "note", kind: *b"NOTE", version: 1 };

    #[test]
    fn every_flipped_bit_and_every_cut_is_damage() {
        let sealed = NOTE.seal("hello");
        assert_eq!(NOTE.unseal::<String>(&sealed).unwrap(), "hello");
        for bit in 0..sealed.len() * 8 {
            let mut flipped = sealed.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(matches!(NOTE.unseal::<String>(&flipped), Err(Broken::Damaged { .. })));
            assert!(matches!(NOTE.unseal::<String>(&sealed[..bit / 8]), Err(Broken::Damaged { .. })));
        }
    }

    #[test]
    fn a_newer_version_is_refused_by_name() {
        let newer = Format { version: 2, ..NOTE }.seal("hello");
        assert_eq!(NOTE.unseal::<String>(&newer), Err(Broken::Newer { name: "note", found: 2, known: 1 }));
    }
}
