//! Steps through the batches of a segment file, checking that each follows the one before it.

use std::fmt::Display;
use std::io::ErrorKind;
use std::sync::Arc;

use highwater_common::Offset;
use highwater_common::disk::File;
use highwater_wire::batch::{Batch, BatchHeader, HEADER_BYTES};

use crate::fault::Fault;
use crate::files::Kind;
use crate::folder::Folder;
use crate::read::Wait;
use crate::segment::Extent;

/// Reaches the next index entry at the default interval, so that most lookups are one read.
const FIRST_READ_BYTES: usize = 4096 + HEADER_BYTES;
const MAX_READ_AHEAD_BYTES: usize = 256 << 10;

pub(crate) struct Walk<'a> {
    folder: &'a Folder,
    file: Arc<dyn File>,
    wait: Wait,
    passed: Extent,
    /// Where the walk ends.
    size: u64,
    window: Vec<u8>,
    window_position: u64,
    read_ahead_bytes: usize,
}

/// Why `header` cannot be the batch at `expected`, if it cannot.
pub(crate) fn check_offsets(header: &BatchHeader, expected: Offset) -> Result<(), String> {
    if header.base_offset != expected {
        Err(format!("the batch starts at offset {}, and the one before it ends at {expected}", header.base_offset))
    } else if header.next_offset() <= expected {
        Err(format!("the batch at offset {expected} ends before it starts"))
    } else {
        Ok(())
    }
}

impl<'a> Walk<'a> {
    pub fn new(folder: &'a Folder, file: Arc<dyn File>, passed: Extent, size: u64, wait: Wait) -> Self {
        let (window, window_position, read_ahead_bytes) = (Vec::new(), passed.size, FIRST_READ_BYTES);
        Self { folder, file, wait, passed, size, window, window_position, read_ahead_bytes }
    }

    pub fn passed(&self) -> &Extent {
        &self.passed
    }

    /// The header of the next batch. A batch that the walk's end cuts off is an `UnexpectedEof`.
    pub fn peek(&mut self) -> Result<Option<BatchHeader>, Fault> {
        if self.passed.size == self.size {
            return Ok(None);
        }
        let header = BatchHeader::parse(self.read(HEADER_BYTES)?).map_err(|error| self.damage(error))?;
        check_offsets(&header, self.passed.next).map_err(|problem| self.damage(problem))?;
        self.check_room(header.size as usize)?;
        Ok(Some(header))
    }

    /// Steps over the batch that was peeked at.
    pub fn pass(&mut self, header: &BatchHeader) {
        self.passed.grow(header);
        // Between large batches, reading ahead would only copy records that nobody looks at.
        if header.size as usize > FIRST_READ_BYTES {
            self.read_ahead_bytes = HEADER_BYTES;
        }
    }

    /// Steps over batches for as long as `fits` accepts what would then be passed.
    pub fn pass_while(&mut self, fits: impl Fn(&Extent) -> bool) -> Result<Extent, Fault> {
        while let Some(header) = self.peek()? {
            let mut longer = self.passed;
            longer.grow(&header);
            if !fits(&longer) {
                break;
            }
            self.pass(&header);
        }
        Ok(self.passed)
    }

    /// Reads all of the batch that was peeked at, checks its CRC, and shows it to `look`.
    pub fn inspect<T, E: Display>(
        &mut self,
        header: BatchHeader,
        look: impl FnOnce(Batch<'_>) -> Result<T, E>,
    ) -> Result<T, Fault> {
        // The next header comes with the same read.
        self.read_ahead_bytes = self.read_ahead_bytes.max(header.size as usize + HEADER_BYTES);
        let batch = Batch { header, bytes: self.read(header.size as usize)? };
        let seen = match batch.verify_crc() {
            Ok(()) => look(batch).map_err(|error| error.to_string()),
            Err(error) => Err(error.to_string()),
        };
        seen.map_err(|problem| self.damage(problem))
    }

    pub fn damage(&self, problem: impl Display) -> Fault {
        self.fault(ErrorKind::InvalidData, problem)
    }

    fn fault(&self, kind: ErrorKind, problem: impl Display) -> Fault {
        let path = self.folder.path_of(Kind::Segment, self.passed.base);
        Fault::new(path, kind, format_args!("at position {}, {problem}", self.passed.size))
    }

    /// Gives the bytes that are left, if `wanted` of them are.
    fn check_room(&self, wanted: usize) -> Result<usize, Fault> {
        let left = usize::try_from(self.size - self.passed.size).unwrap_or(usize::MAX);
        if wanted <= left {
            Ok(left)
        } else {
            Err(self.fault(ErrorKind::UnexpectedEof, "the file ends inside a batch"))
        }
    }

    /// The next `wanted` bytes, without passing them.
    fn read(&mut self, wanted: usize) -> Result<&[u8], Fault> {
        let left = self.check_room(wanted)?;
        let position = self.passed.size;
        if position + wanted as u64 > self.window_position + self.window.len() as u64 {
            self.window.resize(self.read_ahead_bytes.clamp(wanted, left), 0);
            self.window_position = position;
            self.read_ahead_bytes = (self.read_ahead_bytes * 2).clamp(FIRST_READ_BYTES, MAX_READ_AHEAD_BYTES);
            if let Err(error) = self.wait.read(&*self.file, position, &mut self.window) {
                return Err(self.fault(error.kind(), format_args!("cannot read it: {error}")));
            }
        }
        Ok(&self.window[(position - self.window_position) as usize..][..wanted])
    }
}
