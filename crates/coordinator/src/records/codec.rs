//! Kafka's primitive types, for the schemas that `kafka_protocol` lacks. Reading allocates only for bytes that it has.

use bytes::{BufMut, Bytes};
use kafka_protocol::protocol::StrBytes;

use super::RecordError;
use crate::context::owned;

pub(crate) type Read<T> = Result<T, RecordError>;

pub(crate) struct Writer {
    out: Vec<u8>,
    flexible: bool,
}

impl Writer {
    /// A key starts with its type, and a value with its version.
    pub fn new(first: i16, flexible: bool) -> Self {
        let mut out = Vec::with_capacity(64);
        out.put_i16(first);
        Self { out, flexible }
    }

    pub fn finish(self) -> Bytes {
        self.out.into()
    }

    pub fn raw(&mut self, bytes: &[u8]) {
        self.out.put_slice(bytes);
    }

    pub fn i32(&mut self, value: i32) {
        self.out.put_i32(value);
    }

    pub fn i64(&mut self, value: i64) {
        self.out.put_i64(value);
    }

    fn varint(&mut self, value: usize) {
        highwater_wire::put_unsigned_varint(&mut self.out, value as u64);
    }

    /// The length of an array, or of bytes.
    pub fn count(&mut self, count: usize) {
        if self.flexible { self.varint(count + 1) } else { self.i32(count as i32) }
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.count(bytes.len());
        self.raw(bytes);
    }

    pub fn string(&mut self, text: &str) {
        self.nullable_string(Some(text));
    }

    pub fn nullable_string(&mut self, text: Option<&str>) {
        if self.flexible {
            self.varint(text.map_or(0, |text| text.len() + 1));
        } else {
            self.out.put_i16(text.map_or(-1, |text| i16::try_from(text.len()).expect("longer strings are refused")));
        }
        self.raw(text.unwrap_or_default().as_bytes());
    }

    /// Ends a structure. `fields` are in the order of their tags.
    pub fn tags(&mut self, fields: &[(usize, Option<&[u8]>)]) {
        if self.flexible {
            let present = || fields.iter().filter_map(|(tag, value)| Some((*tag, (*value)?)));
            self.varint(present().count());
            for (tag, value) in present() {
                self.varint(tag);
                self.varint(value.len());
                self.raw(value);
            }
        }
    }
}

pub(crate) struct Reader<'a> {
    rest: &'a [u8],
    pub flexible: bool,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, flexible: false }
    }

    pub fn rest(self) -> &'a [u8] {
        self.rest
    }

    fn take(&mut self, length: usize) -> Read<&'a [u8]> {
        self.rest.split_off(..length).ok_or(RecordError::Malformed("it ends in the middle of a field"))
    }

    pub fn fixed<const N: usize>(&mut self) -> Read<[u8; N]> {
        Ok(self.take(N)?.try_into().expect("N bytes were taken"))
    }

    pub fn i16(&mut self) -> Read<i16> {
        self.fixed().map(i16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Read<i32> {
        self.fixed().map(i32::from_be_bytes)
    }

    pub fn i64(&mut self) -> Read<i64> {
        self.fixed().map(i64::from_be_bytes)
    }

    fn varint(&mut self) -> Read<usize> {
        let mut value = 0;
        for shift in (0..35).step_by(7) {
            let [byte] = self.fixed()?;
            value |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(RecordError::Malformed("a varint is too long"))
    }

    fn count(&mut self) -> Read<usize> {
        let count = if self.flexible { self.varint()?.checked_sub(1) } else { usize::try_from(self.i32()?).ok() };
        count.ok_or(RecordError::Malformed("a list is null"))
    }

    /// Every `item` reads at least one byte, so a false count runs out of input.
    pub fn array<T>(&mut self, mut item: impl FnMut(&mut Self) -> Read<T>) -> Read<Vec<T>> {
        (0..self.count()?).map(|_| item(self)).collect()
    }

    pub fn bytes(&mut self) -> Read<Bytes> {
        let length = self.count()?;
        self.take(length).map(Bytes::copy_from_slice)
    }

    pub fn string(&mut self) -> Read<StrBytes> {
        self.nullable_string()?.ok_or(RecordError::Malformed("a string is null"))
    }

    pub fn nullable_string(&mut self) -> Read<Option<StrBytes>> {
        let length = if self.flexible { self.varint()?.checked_sub(1) } else { usize::try_from(self.i16()?).ok() };
        let Some(length) = length else { return Ok(None) };
        let text = str::from_utf8(self.take(length)?).map_err(|_| RecordError::Malformed("a string is not UTF-8"))?;
        Ok(Some(owned(text)))
    }

    /// Ends a structure, and gives a reader for each of the `wanted` tags that it has.
    pub fn tags<const N: usize>(&mut self, wanted: [usize; N]) -> Read<[Option<Self>; N]> {
        let mut found = [const { None }; N];
        for _ in 0..if self.flexible { self.varint()? } else { 0 } {
            let (tag, length) = (self.varint()?, self.varint()?);
            let value = self.take(length)?;
            if let Some(at) = wanted.iter().position(|wanted| *wanted == tag) {
                found[at] = Some(Self::new(value));
            }
        }
        Ok(found)
    }
}
