//! Walks a message by its shape before `kafka-protocol` decodes it, and allocates nothing.
//!
//! The crate reserves room for as many elements as an array claims, so 16 bytes can abort the process. After the walk,
//! every element that an array claims is there, and there are not too many. Values, nulls and UTF-8 are left to the
//! crate.

use bytes::Buf;

use crate::Malformed;
use crate::shape::{Field, Shape};

/// The most array elements in one request, over all its arrays. One byte on the wire can decode to about a hundred.
pub const MAX_REQUEST_ELEMENTS: usize = 500_000;
/// The same for a response, which may describe every replica in a cluster.
pub const MAX_RESPONSE_ELEMENTS: usize = 8_000_000;
/// An unknown tag is kept in a map, whose first node is as large as several elements.
const ELEMENTS_PER_UNKNOWN_TAG: usize = 4;

/// A position in a message.
pub struct Walk<'a> {
    pub rest: &'a [u8],
    version: i16,
    flexible: bool,
    pub elements: usize,
    max_elements: usize,
    /// For errors.
    field: &'static str,
}

impl<'a> Walk<'a> {
    pub fn new(bytes: &'a [u8], version: i16, flexible: bool, max_elements: usize) -> Self {
        Self { rest: bytes, version, flexible, elements: 0, max_elements, field: "header" }
    }

    pub fn take(&mut self, bytes: usize) -> Result<&'a [u8], Malformed> {
        self.rest.split_off(..bytes).ok_or(Malformed::Truncated { field: self.field })
    }

    fn impossible(&self, claimed: i64) -> Malformed {
        Malformed::Length { field: self.field, claimed, left: self.rest.len() }
    }

    fn varint(&mut self) -> Result<u32, Malformed> {
        let mut value = 0u64;
        for shift in (0..35).step_by(7) {
            let byte = self.take(1)?[0];
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return value.try_into().map_err(|_| self.impossible(value as i64));
            }
        }
        Err(self.impossible(value as i64))
    }

    /// Reads a length, which outside flexible versions has `width` bytes. Null counts as zero.
    fn length(&mut self, width: usize) -> Result<usize, Malformed> {
        let claimed = match width {
            _ if self.flexible => i64::from(self.varint()?) - 1,
            2 => self.take(2)?.get_i16().into(),
            _ => self.take(4)?.get_i32().into(),
        };
        match usize::try_from(claimed) {
            Ok(length) if length <= self.rest.len() => Ok(length),
            _ if claimed == -1 => Ok(0),
            _ => Err(self.impossible(claimed)),
        }
    }

    fn count(&mut self, elements: usize) -> Result<(), Malformed> {
        self.elements += elements;
        if self.elements > self.max_elements { Err(Malformed::TooManyElements(self.max_elements)) } else { Ok(()) }
    }

    pub fn over(&mut self, shape: &Shape) -> Result<(), Malformed> {
        match *shape {
            Shape::Fixed(bytes) => self.take(bytes).map(drop),
            Shape::String(limit) => match self.length(2)? {
                length if length > limit => Err(Malformed::TooLong { field: self.field, length, limit }),
                length => self.take(length).map(drop),
            },
            Shape::Bytes => self.length(4).and_then(|length| self.take(length)).map(drop),
            Shape::Array(element) => {
                let length = self.length(4)?;
                self.count(length)?;
                (0..length).try_for_each(|_| self.over(element))
            }
            Shape::Nullable(inner) => match self.take(1)? {
                [1] => self.over(inner),
                _ => Ok(()),
            },
            Shape::Struct(fields) => {
                for field in fields {
                    if field.tag.is_none() && field.versions.contains(&self.version) {
                        self.field = field.name;
                        self.over(&field.shape)?;
                    }
                }
                self.tagged(fields)
            }
        }
    }

    /// Walks the tagged fields that end a struct, in the versions that have them.
    pub fn tagged(&mut self, fields: &[Field]) -> Result<(), Malformed> {
        if !self.flexible {
            return Ok(());
        }
        for _ in 0..self.varint()? {
            let (tag, size) = (self.varint()?, self.varint()?);
            // A tag has 31 bits. The crate counts a higher one into a message's size, and then does not write it.
            if i32::try_from(tag).is_err() {
                return Err(Malformed::Content(format!("no field can have the tag {tag}")));
            }
            let known = fields.iter().find(|field| field.tag == Some(tag) && field.versions.contains(&self.version));
            let Some(field) = known else {
                self.count(ELEMENTS_PER_UNKNOWN_TAG)?;
                self.take(size as usize)?;
                continue;
            };
            // The crate ignores the size of a tag it knows. Were the two to differ, it would read on from another
            // place than this walk does.
            let before = self.rest.len();
            self.field = field.name;
            self.over(&field.shape)?;
            if before - self.rest.len() != size as usize {
                self.field = field.name;
                return Err(self.impossible(size.into()));
            }
        }
        Ok(())
    }
}
