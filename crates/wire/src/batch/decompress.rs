//! Decompresses a batch's records a chunk at a time, in bounded memory. Knows nothing of what the bytes mean.
//!
//! Each thread keeps its buffer and its decompressors between batches, so the steady state allocates nothing.
//!
//! | Codec | Memory in use |
//! |---|---|
//! | gzip | A chunk of 64 KiB and deflate's window of 32 KiB |
//! | lz4 | One block, which the format limits to 4 MiB |
//! | Snappy | One block, of at most 22 times its compressed size. librdkafka sends a whole batch as one |
//! | zstd | A chunk, and at most [`MAX_ZSTD_HISTORY_BYTES`] of its window |

use std::cell::Cell;

use bytes::Buf;
use flate2::{Crc, Decompress, FlushDecompress, Status};
use twox_hash::XxHash32;
use zstd::zstd_safe::{self, DCtx, DParameter, InBuffer, OutBuffer, ResetDirective};

use super::codec::{SNAPPY_JAVA_MAGIC, SNAPPY_JAVA_VERSIONS};
use super::{BatchError, Codec};

/// Small enough to stay in the processor's cache between decompressing and parsing.
const CHUNK_BYTES: usize = 64 << 10;
/// A buffer or decompressor that one unusual batch has grown past this is not kept for the next.
const MAX_KEPT_BYTES: usize = 4 << 20;

/// The highest zstd level declares a window of 128 MiB, however little it then writes.
const MAX_ZSTD_WINDOW_LOG: u32 = 27;
/// A window costs memory only as it fills. So a batch that declares a wider one than this may not fill more.
pub const MAX_ZSTD_HISTORY_BYTES: usize = 16 << 20;

/// Snappy's densest element spends 3 bytes on 64.
const MAX_SNAPPY_RATIO: usize = 22;
/// lz4 spends at least one byte on each 255.
const MAX_LZ4_RATIO: usize = 255;
const LZ4_MAGIC: u32 = 0x184D_2204;
const LZ4_STORED_BLOCK: u32 = 1 << 31;

const ENDS_EARLY: &str = "it ends early";

/// The most that `compressed` bytes of records may decompress to: 128 MiB, or 16 times their size if that is more.
///
/// It depends on the batch alone, so that what was accepted can always be read.
pub fn max_decompressed_bytes(compressed: usize) -> usize {
    compressed.saturating_mul(16).max(128 << 20)
}

#[derive(Default)]
struct Scratch {
    buffer: Vec<u8>,
    gzip: Option<Decompress>,
    zstd: Option<DCtx<'static>>,
}

thread_local! {
    // Taken rather than borrowed, so that a visitor of one batch may read another.
    static SCRATCH: Cell<Scratch> = Cell::default();
}

/// What is known of the compressed stream's framing so far.
enum Framing {
    /// The checksum of the open member.
    Gzip(Option<Crc>),
    Snappy {
        java: bool,
    },
    Lz4(Option<Lz4Frame>),
    Zstd {
        in_frame: bool,
    },
}

#[derive(Clone, Copy)]
struct Lz4Frame {
    max_block_bytes: usize,
    block_checksums: bool,
    content_checksum: bool,
}

/// The decompressed bytes of one batch.
pub(super) struct Stream<'a> {
    codec: Codec,
    framing: Framing,
    input: &'a [u8],
    scratch: Scratch,
    /// `scratch.buffer[at..end]` is decompressed and unread.
    at: usize,
    end: usize,
    /// How much has been decompressed, up to `end`.
    total: usize,
    limit: usize,
}

impl<'a> Stream<'a> {
    /// `None` if the records are not compressed.
    pub fn open(codec: Codec, input: &'a [u8]) -> Option<Self> {
        let framing = match codec {
            Codec::None => return None,
            Codec::Gzip => Framing::Gzip(None),
            Codec::Snappy => Framing::Snappy { java: input.starts_with(SNAPPY_JAVA_MAGIC) },
            Codec::Lz4 => Framing::Lz4(None),
            Codec::Zstd => Framing::Zstd { in_frame: false },
        };
        let limit = max_decompressed_bytes(input.len());
        Some(Self { codec, framing, input, scratch: SCRATCH.take(), at: 0, end: 0, total: 0, limit })
    }

    /// How many decompressed bytes have been consumed.
    #[inline]
    pub fn position(&self) -> usize {
        self.total - (self.end - self.at)
    }

    /// The next unread bytes, which are none only at the end.
    #[inline]
    pub fn fill(&mut self) -> Result<&[u8], BatchError> {
        if self.at == self.end {
            self.next_chunk()?;
        }
        Ok(&self.scratch.buffer[self.at..self.end])
    }

    /// Consumes `count` of the bytes that [`Self::fill`] has shown.
    #[inline]
    pub fn consume(&mut self, count: usize) -> &[u8] {
        self.at += count;
        &self.scratch.buffer[self.at - count..self.at]
    }

    #[inline(never)]
    fn next_chunk(&mut self) -> Result<(), BatchError> {
        loop {
            let Self { input, scratch, .. } = self;
            let step = match &mut self.framing {
                Framing::Gzip(None)
                | Framing::Snappy { .. }
                | Framing::Lz4(None)
                | Framing::Zstd { in_frame: false }
                    if input.is_empty() =>
                {
                    return Ok(());
                }
                Framing::Gzip(member) => gzip(input, scratch, member),
                Framing::Snappy { java } => snappy(input, &mut scratch.buffer, *java),
                Framing::Lz4(frame) => lz4(input, &mut scratch.buffer, frame),
                Framing::Zstd { in_frame } => zstd(input, scratch, in_frame),
            };
            let written = step.map_err(|cause| BatchError::Compression(self.codec, cause))?;
            (self.at, self.end) = (0, written);
            self.total += written;
            // The context is a little larger than its window.
            if self.scratch.zstd.as_ref().is_some_and(|zstd| zstd.sizeof() > MAX_ZSTD_HISTORY_BYTES + (1 << 20)) {
                self.limit = MAX_ZSTD_HISTORY_BYTES;
            }
            if self.total > self.limit {
                return Err(BatchError::TooLarge(self.limit));
            }
            if written > 0 {
                return Ok(());
            }
        }
    }
}

impl Drop for Stream<'_> {
    fn drop(&mut self) {
        let mut scratch = std::mem::take(&mut self.scratch);
        if scratch.buffer.len() > MAX_KEPT_BYTES {
            scratch.buffer = Vec::new();
        }
        scratch.zstd.take_if(|zstd| zstd.sizeof() > MAX_KEPT_BYTES);
        SCRATCH.set(scratch);
    }
}

/// How many bytes one step wrote to the start of the buffer. Each step consumes input, writes, or fails.
type Step = Result<usize, &'static str>;

fn room(buffer: &mut Vec<u8>, bytes: usize) -> &mut [u8] {
    if buffer.len() < bytes {
        *buffer = vec![0; bytes.next_multiple_of(CHUNK_BYTES)];
    }
    &mut buffer[..bytes]
}

fn take<'a>(input: &mut &'a [u8], bytes: usize) -> Result<&'a [u8], &'static str> {
    input.split_off(..bytes).ok_or(ENDS_EARLY)
}

/// `flate2` can parse a member's header and trailer itself, but then allocates a new inflater for each.
fn gzip(input: &mut &[u8], scratch: &mut Scratch, member: &mut Option<Crc>) -> Step {
    let inflater = scratch.gzip.get_or_insert_with(|| Decompress::new(false));
    if member.is_none() {
        skip_gzip_header(input)?;
        inflater.reset(false);
    }
    let (crc, out) = (member.get_or_insert_with(Crc::new), room(&mut scratch.buffer, CHUNK_BYTES));
    let (read_before, written_before) = (inflater.total_in(), inflater.total_out());
    let status = inflater.decompress(input, out, FlushDecompress::None).map_err(|_| "a member is damaged")?;
    let (read, written) = (inflater.total_in() - read_before, inflater.total_out() - written_before);
    input.advance(read as usize);
    crc.update(&out[..written as usize]);
    if status == Status::StreamEnd {
        let mut trailer = take(input, 8)?;
        if (trailer.get_u32_le(), trailer.get_u32_le()) != (crc.sum(), crc.amount()) {
            return Err("a member fails its checksum");
        }
        *member = None;
    } else if read == 0 && written == 0 {
        return Err(ENDS_EARLY);
    }
    Ok(written as usize)
}

/// As RFC 1952 lays it out.
fn skip_gzip_header(input: &mut &[u8]) -> Result<(), &'static str> {
    let whole = *input;
    let &[0x1f, 0x8b, 8, flags @ ..0x20, ..] = take(input, 10)? else { return Err("it is not a gzip member") };
    let [checksum, extra, name, comment] = [1, 2, 3, 4].map(|bit| flags & (1 << bit) != 0);
    if extra {
        let length = take(input, 2)?.get_u16_le();
        take(input, length.into())?;
    }
    for _ in 0..u8::from(name) + u8::from(comment) {
        take(input, input.iter().position(|&byte| byte == 0).ok_or(ENDS_EARLY)? + 1)?;
    }
    if checksum {
        let mut crc = Crc::new();
        crc.update(&whole[..whole.len() - input.len()]);
        if take(input, 2)?.get_u16_le() != crc.sum() as u16 {
            return Err("a member's header fails its checksum");
        }
    }
    Ok(())
}

fn snappy(input: &mut &[u8], buffer: &mut Vec<u8>, java: bool) -> Step {
    if java && input.starts_with(SNAPPY_JAVA_MAGIC) {
        return take(input, SNAPPY_JAVA_MAGIC.len() + SNAPPY_JAVA_VERSIONS.len()).map(|_| 0);
    }
    let length = if java { take(input, 4)?.get_u32() as usize } else { input.len() };
    let block = take(input, length)?;
    let claimed = snap::raw::decompress_len(block).map_err(|_| "a block's length is malformed")?;
    if claimed > (block.len() * MAX_SNAPPY_RATIO).min(max_decompressed_bytes(block.len())) {
        return Err("a block claims more than it can hold");
    }
    snap::raw::Decoder::new().decompress(block, room(buffer, claimed)).map_err(|_| "a block is damaged")
}

/// The frame decoder of `lz4_flex` allocates its buffers for each frame, and accepts frames that Java cannot read.
fn lz4(input: &mut &[u8], buffer: &mut Vec<u8>, open: &mut Option<Lz4Frame>) -> Step {
    let frame = match *open {
        Some(frame) => frame,
        None => *open.insert(lz4_frame(input)?),
    };
    let word = take(input, 4)?.get_u32_le();
    let length = (word & !LZ4_STORED_BLOCK) as usize;
    if length == 0 {
        // As in Kafka, the checksum of the content is skipped: the batch's CRC covers it.
        take(input, if frame.content_checksum { 4 } else { 0 })?;
        *open = None;
        return if input.is_empty() { Ok(0) } else { Err("bytes follow its frame") };
    }
    if length > frame.max_block_bytes {
        return Err("a block is larger than its frame allows");
    }
    let block = take(input, length)?;
    if frame.block_checksums && take(input, 4)?.get_u32_le() != XxHash32::oneshot(0, block) {
        return Err("a block fails its checksum");
    }
    if word & LZ4_STORED_BLOCK != 0 {
        room(buffer, length).copy_from_slice(block);
        return Ok(length);
    }
    let out = room(buffer, frame.max_block_bytes.min(length * MAX_LZ4_RATIO));
    lz4_flex::block::decompress_into(block, out).map_err(|_| "a block is damaged")
}

fn lz4_frame(input: &mut &[u8]) -> Result<Lz4Frame, &'static str> {
    if take(input, 4)?.get_u32_le() != LZ4_MAGIC {
        return Err("it is not an lz4 frame");
    }
    let &[flags, sizes] = input.first_chunk().ok_or(ENDS_EARLY)?;
    let has = |bit: u8| flags & (1 << bit) != 0;
    // Version 1, independent blocks and no dictionary are all that the Java client reads.
    if flags & 0b1110_0011 != 0b0110_0000 || sizes & 0b1100_1111 != 0b0100_0000 {
        return Err("its frame has linked blocks, a dictionary or unknown flags");
    }
    let descriptor = take(input, if has(3) { 10 } else { 2 })?;
    if take(input, 1)?[0] != (XxHash32::oneshot(0, descriptor) >> 8) as u8 {
        return Err("its frame header fails its checksum");
    }
    Ok(Lz4Frame { max_block_bytes: 1 << (8 + 2 * (sizes >> 4)), block_checksums: has(4), content_checksum: has(2) })
}

fn zstd(input: &mut &[u8], scratch: &mut Scratch, in_frame: &mut bool) -> Step {
    let context = scratch.zstd.get_or_insert_with(DCtx::create);
    if !*in_frame {
        context.reset(ResetDirective::SessionOnly).map_err(zstd_safe::get_error_name)?;
        context.set_parameter(DParameter::WindowLogMax(MAX_ZSTD_WINDOW_LOG)).map_err(zstd_safe::get_error_name)?;
    }
    let (mut from, mut to) = (InBuffer::around(input), OutBuffer::around(room(&mut scratch.buffer, CHUNK_BYTES)));
    *in_frame = context.decompress_stream(&mut to, &mut from).map_err(zstd_safe::get_error_name)? != 0;
    let (read, written) = (from.pos(), to.pos());
    input.advance(read);
    if read == 0 && written == 0 { Err(ENDS_EARLY) } else { Ok(written) }
}
