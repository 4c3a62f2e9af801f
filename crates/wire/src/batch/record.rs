//! The records inside a batch. One parser checks their framing, whether they lie in a slice or stream past.

use std::ops::ControlFlow;

use highwater_common::{Offset, Timestamp};

use super::decompress::Stream;
use super::{BatchError, BatchHeader};

const ENDS_EARLY: BatchError = BatchError::Records("a record ends early, or there are fewer than the batch counts");

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header<'a> {
    /// Meant to be UTF-8, which Kafka does not check.
    pub key: &'a [u8],
    pub value: Option<&'a [u8]>,
}

/// A record's headers in their order, with repeated keys kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Headers<'a>(&'a [u8]);

impl<'a> Iterator for Headers<'a> {
    type Item = Header<'a>;

    fn next(&mut self) -> Option<Header<'a>> {
        // The framing was checked with the record's, so only the end fails.
        header(&mut self.0).ok().map(|(key, value)| Header { key, value })
    }
}

/// Where records come from. A slice lends out their fields, and a stream skips them.
trait Input {
    type Field;

    fn byte(&mut self) -> Result<u8, BatchError>;
    fn field(&mut self, length: usize) -> Result<Self::Field, BatchError>;
    /// Everything unread.
    fn rest(&self) -> Self::Field;
    /// Rises, wrapping, with each byte consumed.
    fn mark(&self) -> usize;
    fn is_done(&mut self) -> Result<bool, BatchError>;
}

impl<'a> Input for &'a [u8] {
    type Field = &'a [u8];

    #[inline]
    fn byte(&mut self) -> Result<u8, BatchError> {
        self.split_off_first().copied().ok_or(ENDS_EARLY)
    }

    #[inline]
    fn field(&mut self, length: usize) -> Result<&'a [u8], BatchError> {
        self.split_off(..length).ok_or(ENDS_EARLY)
    }

    fn rest(&self) -> &'a [u8] {
        self
    }

    fn mark(&self) -> usize {
        self.len().wrapping_neg()
    }

    fn is_done(&mut self) -> Result<bool, BatchError> {
        Ok(self.is_empty())
    }
}

impl Input for Stream<'_> {
    type Field = ();

    #[inline]
    fn byte(&mut self) -> Result<u8, BatchError> {
        let byte = *self.fill()?.first().ok_or(ENDS_EARLY)?;
        self.consume(1);
        Ok(byte)
    }

    #[inline]
    fn field(&mut self, length: usize) -> Result<(), BatchError> {
        pieces(self, length, |_| ())
    }

    fn rest(&self) {}

    fn mark(&self) -> usize {
        self.position()
    }

    fn is_done(&mut self) -> Result<bool, BatchError> {
        Ok(self.fill()?.is_empty())
    }
}

/// Consumes `length` bytes, which may span chunks.
#[inline]
fn pieces(stream: &mut Stream<'_>, mut length: usize, mut each: impl FnMut(&[u8])) -> Result<(), BatchError> {
    while length > 0 {
        let count = stream.fill()?.len().min(length);
        if count == 0 {
            return Err(ENDS_EARLY);
        }
        each(stream.consume(count));
        length -= count;
    }
    Ok(())
}

#[inline(always)]
fn unsigned(input: &mut impl Input, bits: u32) -> Result<u64, BatchError> {
    let (mut value, mut shift) = (0, 0);
    while shift < bits {
        let byte = input.byte()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
        shift += 7;
    }
    Err(BatchError::Records("a varint is too long"))
}

#[inline(always)]
fn varint(input: &mut impl Input) -> Result<i32, BatchError> {
    unsigned(input, 32).map(|zigzag| (zigzag as u32 >> 1) as i32 ^ -(zigzag as i32 & 1))
}

#[inline(always)]
fn varlong(input: &mut impl Input) -> Result<i64, BatchError> {
    unsigned(input, 64).map(|zigzag| (zigzag >> 1) as i64 ^ -(zigzag as i64 & 1))
}

#[inline(always)]
fn length(input: &mut impl Input) -> Result<usize, BatchError> {
    varint(input)?.try_into().map_err(|_| BatchError::Records("a length or count is negative"))
}

#[inline(always)]
fn nullable<I: Input>(input: &mut I) -> Result<Option<I::Field>, BatchError> {
    match varint(input)? {
        -1 => Ok(None),
        ..-1 => Err(BatchError::Records("a key or value has a negative length")),
        length => input.field(length as usize).map(Some),
    }
}

#[inline]
fn header<I: Input>(input: &mut I) -> Result<(I::Field, Option<I::Field>), BatchError> {
    let key_length = length(input)?;
    Ok((input.field(key_length)?, nullable(input)?))
}

struct Parsed<F> {
    offset: Offset,
    timestamp: Timestamp,
    key: Option<F>,
    value: Option<F>,
    headers: F,
}

/// Parses the `length` bytes that follow a record's own length.
#[inline(always)]
fn parse<I: Input>(batch: &BatchHeader, input: &mut I, bytes: usize) -> Result<Parsed<I::Field>, BatchError> {
    let start = input.mark();
    let _attributes = input.byte()?;
    let created = Timestamp(batch.base_timestamp.0.wrapping_add(varlong(input)?));
    let offset = batch.offset_at(varint(input)?.into());
    let (key, value) = (nullable(input)?, nullable(input)?);
    let header_count = length(input)?;
    let headers = input.rest();
    for _ in 0..header_count {
        header(input)?;
    }
    if input.mark().wrapping_sub(start) != bytes {
        return Err(BatchError::Records("a record's length is not that of its fields"));
    }
    let timestamp = if batch.is_log_append_time() { batch.max_timestamp } else { created };
    Ok(Parsed { offset, timestamp, key, value, headers })
}

/// Has `record` consume each record, given its length, and then checks that nothing is left.
#[inline(always)]
fn walk<I: Input, B>(
    batch: &BatchHeader,
    mut input: I,
    mut record: impl FnMut(&mut I, usize) -> Result<ControlFlow<B>, BatchError>,
) -> Result<Option<B>, BatchError> {
    if batch.record_count < 0 {
        return Err(BatchError::Records("their count is negative"));
    }
    for _ in 0..batch.record_count {
        let bytes = length(&mut input)?;
        if let ControlFlow::Break(found) = record(&mut input, bytes)? {
            return Ok(Some(found));
        }
    }
    if input.is_done()? { Ok(None) } else { Err(BatchError::Records("bytes follow the last that the batch counts")) }
}

/// What is known of a record whose fields are skipped.
#[derive(Clone, Copy)]
pub(super) struct Outline {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub has_key: bool,
}

impl<F> From<Parsed<F>> for Outline {
    #[inline(always)]
    fn from(record: Parsed<F>) -> Self {
        Self { offset: record.offset, timestamp: record.timestamp, has_key: record.key.is_some() }
    }
}

pub(super) fn skim<B>(
    batch: &BatchHeader,
    records: &[u8],
    mut visit: impl FnMut(Outline) -> ControlFlow<B>,
) -> Result<Option<B>, BatchError> {
    let Some(stream) = Stream::open(batch.codec(), records) else {
        return walk(batch, records, |input, bytes| parse(batch, input, bytes).map(|r| visit(r.into())));
    };
    walk(batch, stream, |stream, bytes| {
        // Most records lie within one chunk, and a slice parses faster than a stream.
        if stream.fill()?.len() >= bytes {
            parse(batch, &mut stream.consume(bytes), bytes).map(|r| visit(r.into()))
        } else {
            parse(batch, stream, bytes).map(|r| visit(r.into()))
        }
    })
}

/// Shows each record, with the bytes that follow its length.
pub(super) fn read<B>(
    batch: &BatchHeader,
    records: &[u8],
    mut visit: impl FnMut(Record<'_>, &[u8]) -> ControlFlow<B>,
) -> Result<Option<B>, BatchError> {
    let mut show = |whole: &[u8]| {
        let Parsed { offset, timestamp, key, value, headers } = parse(batch, &mut { whole }, whole.len())?;
        Ok(visit(Record { offset, timestamp, key, value, headers: Headers(headers) }, whole))
    };
    let Some(stream) = Stream::open(batch.codec(), records) else {
        return walk(batch, records, |input, bytes| show(input.field(bytes)?));
    };
    // Grows with the bytes that arrive, never with the length that a record claims.
    let mut joined = Vec::new();
    walk(batch, stream, |stream, bytes| {
        if stream.fill()?.len() >= bytes {
            return show(stream.consume(bytes));
        }
        joined.clear();
        pieces(stream, bytes, |piece| joined.extend_from_slice(piece))?;
        show(&joined)
    })
}
