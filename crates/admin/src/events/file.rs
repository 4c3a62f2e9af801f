//! The timeline's file: frames, one after another, each a length and then a sealed list of entries.
//!
//! It grows by a frame at a time, and is replaced by what is still kept once it has doubled. Nothing depends on it, so
//! damage costs only the frames that it touches.

use std::io::{self, IoSlice};
use std::path::PathBuf;
use std::sync::Arc;

use highwater_common::disk::{self, Disk, PARTIAL_SUFFIX};
use highwater_common::sealed::{Broken, Format};

use super::entry::Entry;

pub(super) const FORMAT: Format = Format { name: "timeline", kind: *b"EVNT", version: 1 };
/// A smaller file is not worth replacing.
const MIN_REPLACED_BYTES: u64 = 256 << 10;
const ENTRIES_IN_FRAME: usize = 100;

pub(super) struct File {
    disk: Arc<dyn Disk>,
    pub path: PathBuf,
    /// Where the last sound frame ends. The next write overwrites whatever follows.
    end: u64,
    /// About what the file took when it last held only what was kept.
    compact_bytes: u64,
}

impl File {
    /// Also gives the entries, and whether damage hid any. A torn tail is no damage. An error leaves the file alone.
    pub fn open(disk: Arc<dyn Disk>, path: PathBuf) -> Result<(Self, Vec<Entry>, bool), String> {
        let bytes = match disk::read_whole(&*disk, &path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read.map_err(|error| error.to_string())?,
        };
        let (mut entries, mut position, mut end, mut is_damaged) = (Vec::new(), 0, 0, false);
        while let Some((length, rest)) = bytes[position..].split_first_chunk() {
            let sealed = rest.get(..u32::from_be_bytes(*length) as usize).unwrap_or_default();
            match FORMAT.unseal::<Vec<Entry>>(sealed) {
                Ok(frame) => {
                    entries.extend(frame);
                    is_damaged |= position > end;
                    position += length.len() + sealed.len();
                    end = position;
                }
                Err(newer @ Broken::Newer { .. }) => return Err(newer.to_string()),
                Err(Broken::Damaged { .. }) => position += 1,
            }
        }
        Ok((Self { disk, path, end: end as u64, compact_bytes: 0 }, entries, is_damaged))
    }

    pub fn is_overgrown(&self) -> bool {
        self.end > MIN_REPLACED_BYTES.max(2 * self.compact_bytes)
    }

    pub fn append(&mut self, entries: &[Arc<Entry>]) -> io::Result<()> {
        let (bytes, folder) = (frames(entries), disk::parent(&self.path));
        let file = if self.end == 0 { self.disk.create(&self.path)? } else { self.disk.open(&self.path)? };
        file.truncate(self.end)?;
        file.write_at(self.end, &mut [IoSlice::new(&bytes)])?;
        file.sync()?;
        if self.end == 0 {
            self.disk.sync_folder(folder)?;
        }
        self.end += bytes.len() as u64;
        Ok(())
    }

    pub fn replace(&mut self, entries: &[Arc<Entry>]) -> io::Result<()> {
        let bytes = frames(entries);
        if let Err(error) = disk::replace_durably(&*self.disk, &self.path, &bytes) {
            // Half a copy would take the last room of a full disk.
            let mut partial = self.path.clone().into_os_string();
            partial.push(PARTIAL_SUFFIX);
            let _ = self.disk.remove_file(partial.as_ref());
            return Err(error);
        }
        (self.end, self.compact_bytes) = (bytes.len() as u64, bytes.len() as u64);
        Ok(())
    }
}

fn frames(entries: &[Arc<Entry>]) -> Vec<u8> {
    let sealed = entries.chunks(ENTRIES_IN_FRAME).map(|frame| FORMAT.seal(frame));
    sealed.flat_map(|sealed| (sealed.len() as u32).to_be_bytes().into_iter().chain(sealed)).collect()
}
