//! Compresses a batch's records as they come, in the framing of the Java client. Knows nothing of what they mean.

use std::io::{self, BufWriter, Write};

use flate2::write::GzEncoder;
use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};

use super::codec::{SNAPPY_JAVA_MAGIC, SNAPPY_JAVA_VERSIONS};
use super::decompress::{Stream, max_decompressed_bytes};
use super::{BatchError, Codec};

/// Snappy's block, and the least that the other codecs are given at once.
const BLOCK_BYTES: usize = 32 << 10;
/// That of zstd's default level. Its tables shrink with the window, which at the highest level would be 128 MiB.
const ZSTD_WINDOW_LOG: u32 = 21;

const IN_MEMORY: &str = "compressing into memory cannot fail";

/// A codec, and how hard it tries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packing {
    pub codec: Codec,
    /// For gzip and zstd. `None` is the codec's default, and so is a negative one for gzip.
    pub level: Option<i32>,
}

impl From<Codec> for Packing {
    fn from(codec: Codec) -> Self {
        Self { codec, level: None }
    }
}

/// Appends to a `Vec`, and holds no more of its input than the codec's window.
pub(super) enum Compressor<'a> {
    None(&'a mut Vec<u8>),
    Gzip(BufWriter<GzEncoder<&'a mut Vec<u8>>>),
    Snappy(Box<BufWriter<SnappyBlocks<'a>>>),
    Lz4(Box<FrameEncoder<&'a mut Vec<u8>>>),
    Zstd(BufWriter<zstd::Encoder<'static, &'a mut Vec<u8>>>),
}

impl<'a> Compressor<'a> {
    /// Exactly `plain_bytes` must be put in.
    pub fn new(Packing { codec, level }: Packing, plain_bytes: usize, out: &'a mut Vec<u8>) -> Self {
        let buffered = plain_bytes.min(BLOCK_BYTES);
        match codec {
            Codec::None => Self::None(out),
            Codec::Gzip => {
                let level = level.and_then(|level| u32::try_from(level).ok()).map(flate2::Compression::new);
                Self::Gzip(BufWriter::with_capacity(buffered, GzEncoder::new(out, level.unwrap_or_default())))
            }
            Codec::Snappy => {
                out.extend_from_slice(SNAPPY_JAVA_MAGIC);
                out.extend_from_slice(&SNAPPY_JAVA_VERSIONS);
                Self::Snappy(Box::new(BufWriter::with_capacity(buffered, SnappyBlocks(snap::raw::Encoder::new(), out))))
            }
            Codec::Lz4 => {
                Self::Lz4(Box::new(FrameEncoder::with_frame_info(FrameInfo::new().block_size(BlockSize::Max64KB), out)))
            }
            Codec::Zstd => {
                let level = level.unwrap_or(zstd::DEFAULT_COMPRESSION_LEVEL);
                let mut encoder = zstd::Encoder::new(out, level).expect(IN_MEMORY);
                // zstd fits its tables to the window and the input only when it knows the input's size.
                encoder.set_pledged_src_size(Some(plain_bytes as u64)).expect(IN_MEMORY);
                encoder.window_log(ZSTD_WINDOW_LOG).expect(IN_MEMORY);
                Self::Zstd(BufWriter::with_capacity(buffered, encoder))
            }
        }
    }

    #[inline]
    pub fn put(&mut self, plain: &[u8]) {
        match self {
            Self::None(out) => out.write_all(plain),
            Self::Gzip(encoder) => encoder.write_all(plain),
            Self::Snappy(encoder) => encoder.write_all(plain),
            Self::Lz4(encoder) => encoder.write_all(plain),
            Self::Zstd(encoder) => encoder.write_all(plain),
        }
        .expect(IN_MEMORY);
    }

    /// The length of the `Vec` so far.
    fn len(&self) -> usize {
        match self {
            Self::None(out) => out.len(),
            Self::Gzip(encoder) => encoder.get_ref().get_ref().len(),
            Self::Snappy(encoder) => encoder.get_ref().1.len(),
            Self::Lz4(encoder) => encoder.get_ref().len(),
            Self::Zstd(encoder) => encoder.get_ref().get_ref().len(),
        }
    }

    pub fn finish(self) {
        fn drained<W: Write>(buffer: BufWriter<W>) -> W {
            buffer.into_inner().map_err(io::IntoInnerError::into_error).expect(IN_MEMORY)
        }
        match self {
            Self::None(_) => {}
            Self::Gzip(encoder) => _ = drained(encoder).finish().expect(IN_MEMORY),
            Self::Snappy(encoder) => _ = drained(*encoder),
            Self::Lz4(encoder) => _ = encoder.finish().expect(IN_MEMORY),
            Self::Zstd(encoder) => _ = drained(encoder).finish().expect(IN_MEMORY),
        }
    }
}

/// Makes a block of each write.
pub(super) struct SnappyBlocks<'a>(snap::raw::Encoder, &'a mut Vec<u8>);

impl Write for SnappyBlocks<'_> {
    fn write(&mut self, plain: &[u8]) -> io::Result<usize> {
        let Self(encoder, out) = self;
        let (plain, block_at) = (&plain[..plain.len().min(BLOCK_BYTES)], out.len() + 4);
        out.resize(block_at + snap::raw::max_compress_len(plain.len()), 0);
        let length = encoder.compress(plain, &mut out[block_at..])?;
        out[block_at - 4..block_at].copy_from_slice(&(length as u32).to_be_bytes());
        out.truncate(block_at + length);
        Ok(plain.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Gives `records` another codec, or gives up as soon as they pass `max_bytes`.
pub(super) fn repack(
    from: Codec,
    records: &[u8],
    to: Packing,
    max_bytes: usize,
) -> Result<Option<Vec<u8>>, BatchError> {
    // Counting costs a fraction of compressing, and tells zstd how little memory it needs.
    let mut plain_bytes = 0;
    chunks(from, records, |chunk| {
        plain_bytes += chunk.len();
        true
    })?;

    let mut out = Vec::with_capacity(if to.codec == Codec::None { plain_bytes.min(max_bytes) } else { 0 });
    let mut compressor = Compressor::new(to, plain_bytes, &mut out);
    let fits = chunks(from, records, |chunk| {
        compressor.put(chunk);
        compressor.len() <= max_bytes
    })?;
    if !fits {
        return Ok(None);
    }
    compressor.finish();
    // What is accepted can always be read.
    let readable = max_decompressed_bytes(out.len());
    if plain_bytes > readable {
        return Err(BatchError::TooLarge(readable));
    }
    Ok((out.len() <= max_bytes).then_some(out))
}

/// Shows the decompressed bytes for as long as `more` says so, and tells whether that was to their end.
fn chunks(codec: Codec, records: &[u8], mut more: impl FnMut(&[u8]) -> bool) -> Result<bool, BatchError> {
    let Some(mut stream) = Stream::open(codec, records) else {
        return Ok(records.chunks(BLOCK_BYTES).all(more));
    };
    loop {
        let count = stream.fill()?.len().min(BLOCK_BYTES);
        if count == 0 || !more(stream.consume(count)) {
            return Ok(count == 0);
        }
    }
}
