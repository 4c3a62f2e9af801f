//! Steps through the batches of a segment file, checking that each follows the one before it.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use highwater_common::Offset;
use highwater_common::disk::File;
use highwater_wire::batch::{Batch, BatchHeader, HEADER_BYTES};

use crate::coherent::MAX_OFFSET;
use crate::epochs::Epochs;
use crate::fault::Fault;
use crate::files::Kind;
use crate::folder::Folder;
use crate::read::Wait;
use crate::segment::Extent;

/// Reaches the next index entry at the default interval, so that most lookups are one read.
const FIRST_READ_BYTES: usize = 4096 + HEADER_BYTES;
const MAX_READ_AHEAD_BYTES: usize = 256 << 10;
/// A batch that claims more has its CRC worked out in pieces first, so that a damaged length allocates no more than this.
const MAX_UNCHECKED_BYTES: usize = 16 << 20;
const SECTOR_BYTES: u64 = 4096;

#[derive(Debug)]
pub(crate) struct Walk {
    folder: Arc<Folder>,
    file: Arc<dyn File>,
    wait: Wait,
    passed: Extent,
    /// Where the walk ends.
    size: u64,
    /// What the batches must agree with, where it is known: the offset at that end, and the log's epochs.
    next: Option<Offset>,
    epochs: Option<Epochs>,
    has_gaps: bool,
    window: Vec<u8>,
    window_position: u64,
    read_ahead_bytes: usize,
}

/// Why `header` cannot be the batch at `expected`, if it cannot.
pub(crate) fn check_offsets(header: &BatchHeader, expected: Offset, may_skip: bool) -> Result<(), String> {
    if header.base_offset < expected || (header.base_offset > expected && !may_skip) {
        Err(format!("the batch starts at offset {}, and the one before it ends at {expected}", header.base_offset))
    } else if header.next_offset() <= header.base_offset {
        Err(format!("the batch at offset {expected} ends before it starts"))
    } else if header.next_offset() > MAX_OFFSET {
        Err(format!("the batch at offset {} passes the last offset that a log can have", header.base_offset))
    } else {
        Ok(())
    }
}

impl Walk {
    pub fn new(folder: &Arc<Folder>, file: Arc<dyn File>, passed: Extent, size: u64, wait: Wait) -> Self {
        Self {
            folder: Arc::clone(folder),
            file,
            wait,
            passed,
            size,
            next: None,
            epochs: None,
            has_gaps: folder.has_gaps(),
            window: Vec::new(),
            window_position: passed.size,
            read_ahead_bytes: FIRST_READ_BYTES,
        }
    }

    pub fn ending_at(self, next: Offset) -> Self {
        Self { next: Some(next), ..self }
    }

    pub fn knowing(self, epochs: Epochs) -> Self {
        Self { epochs: Some(epochs), ..self }
    }

    /// Goes on from another batch boundary.
    pub fn jump(&mut self, passed: Extent) {
        (self.passed, self.read_ahead_bytes) = (passed, FIRST_READ_BYTES);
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
        self.check_header(&header).map_err(|problem| self.damage(problem))?;
        self.check_room(header.size as usize)?;
        Ok(Some(header))
    }

    fn check_header(&self, header: &BatchHeader) -> Result<(), String> {
        check_offsets(header, self.passed.next, self.has_gaps)?;
        let (found, is_last) = (header.next_offset(), self.passed.size + u64::from(header.size) == self.size);
        if let Some(next) = self.next.filter(|&next| if is_last { found != next } else { found >= next }) {
            return Err(format!("the batch ends at offset {found}, and its segment at {next}"));
        }
        self.epochs.as_ref().map_or(Ok(()), |epochs| epochs.check(header))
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

    /// Like [`Self::peek`], but reads all of the batch and checks its CRC.
    pub fn check(&mut self) -> Result<Option<BatchHeader>, Fault> {
        let Some(header) = self.peek()? else { return Ok(None) };
        let size = header.size as usize;
        if size > MAX_UNCHECKED_BYTES && !self.has_its_crc(&header)? {
            return Err(self.damage(format_args!("the batch claims {size} bytes, which do not give its CRC")));
        }
        // Only the batch after it can show that one has moved up within a gap.
        let follows_gap = header.base_offset > self.passed.next && self.check_room(size + HEADER_BYTES).is_ok();
        if follows_gap
            && let Ok(bytes) = self.read(size + HEADER_BYTES)
            && let Ok(after) = BatchHeader::parse(&bytes[size..])
        {
            let base = after.base_offset;
            if self.passed.next < base && base < header.next_offset() {
                return Err(
                    self.damage(format_args!("the batch reaches past offset {base}, where the next one starts"))
                );
            }
        }
        // The next header comes with the same read.
        self.read_ahead_bytes = self.read_ahead_bytes.max(size + HEADER_BYTES);
        let verified = Batch { header, bytes: self.read(size)? }.verify_crc();
        verified.map(|()| Some(header)).map_err(|error| self.damage(error))
    }

    fn has_its_crc(&self, header: &BatchHeader) -> Result<bool, Fault> {
        let (mut sealed, mut piece) = (*header, Vec::new());
        sealed.seal(&[]);
        let (mut crc, end) = (sealed.crc, self.passed.size + u64::from(header.size));
        for position in (self.passed.size + HEADER_BYTES as u64..end).step_by(MAX_READ_AHEAD_BYTES) {
            piece.resize((end - position).min(MAX_READ_AHEAD_BYTES as u64) as usize, 0);
            self.wait.read(&*self.file, position, &mut piece).map_err(|error| self.unreadable(&error))?;
            crc = crc32c::crc32c_append(crc, &piece);
        }
        Ok(crc == header.crc)
    }

    /// The batch that has just been checked.
    pub fn checked(&self, header: BatchHeader) -> Batch<'_> {
        Batch {
            header,
            bytes: &self.window[(self.passed.size - self.window_position) as usize..][..header.size as usize],
        }
    }

    /// Checks the batches that start at or before `position`, and stops before the first that is unsound.
    pub fn first_flaw(&mut self, position: u64) -> Option<Fault> {
        while self.passed.size <= position {
            match self.check() {
                Ok(header) => self.pass(&header?),
                Err(flaw) => return Some(flaw),
            }
        }
        None
    }

    /// The walk stands before damage. This gives all up to the first sound batch after it, and at most `limit`, which is
    /// known to end at a batch boundary.
    pub fn end_of_damage(&mut self, limit: &Extent) -> Extent {
        let before = self.passed;
        // If the length is sound, this steps over records that might look like batches.
        let claimed = self.read(HEADER_BYTES).ok().and_then(|bytes| BatchHeader::parse(bytes).ok());
        let claimed = claimed.map(|header| before.size + u64::from(header.size));
        let mut found = claimed.and_then(|position| self.sound_at(&before, position, limit).ok().flatten());
        let (mut position, readable) = (before.size + 1, self.file.size().unwrap_or(limit.size));
        while found.is_none() && position + HEADER_BYTES as u64 <= limit.size.min(readable) {
            (found, position) = match self.sound_at(&before, position, limit) {
                Ok(found) => (found, position + 1),
                Err(_) => (None, (position + HEADER_BYTES as u64).next_multiple_of(SECTOR_BYTES).max(position + 1)),
            };
        }
        self.jump(before);
        let (next, size) = found.unwrap_or((limit.next, limit.size));
        Extent { next, size, max_timestamp: before.max_timestamp.max(limit.max_timestamp), ..before }
    }

    /// The offset and position of the batch at `position`, if one is there that can follow damage after `before`.
    fn sound_at(&mut self, before: &Extent, position: u64, limit: &Extent) -> Result<Option<(Offset, u64)>, Fault> {
        if position >= limit.size {
            return Ok((position == limit.size)
                .then_some((limit.next, limit.size))
                .filter(|_| limit.next.0 < i64::MAX));
        }
        self.passed.size = position;
        let Ok(header) = BatchHeader::parse(self.read(HEADER_BYTES)?) else { return Ok(None) };
        let fits = before.next < header.base_offset && header.next_offset() <= limit.next;
        if !fits || position + u64::from(header.size) > limit.size {
            return Ok(None);
        }
        self.passed.next = header.base_offset;
        if self.check().is_err() {
            return Ok(None);
        }
        // No checksum covers its offset, so the next batch has to bear it out.
        self.pass(&header);
        let after = self.read(HEADER_BYTES).ok().and_then(|bytes| BatchHeader::parse(bytes).ok());
        let is_borne_out = after.is_none_or(|after| check_offsets(&after, header.next_offset(), self.has_gaps).is_ok());
        Ok(is_borne_out.then_some((header.base_offset, position)))
    }

    fn unreadable(&self, error: &io::Error) -> Fault {
        self.fault(error.kind(), format_args!("cannot read it: {error}"))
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
        if position < self.window_position || position + wanted as u64 > self.window_position + self.window.len() as u64
        {
            self.window.resize(self.read_ahead_bytes.clamp(wanted, left), 0);
            self.window_position = position;
            self.read_ahead_bytes = (self.read_ahead_bytes * 2).clamp(FIRST_READ_BYTES, MAX_READ_AHEAD_BYTES);
            let mut read = self.wait.read(&*self.file, position, &mut self.window);
            if read.is_err() && self.wait == Wait::Yes && self.window.len() > wanted {
                // What cannot be read may lie past what is wanted.
                self.window.truncate(wanted);
                read = self.file.read_at(position, &mut self.window);
            }
            if let Err(error) = read {
                self.window.clear();
                return Err(self.unreadable(&error));
            }
        }
        Ok(&self.window[(position - self.window_position) as usize..][..wanted])
    }
}
