//! The layout of every served request and response, as data. Walking one is left to `guard`.
//!
//! A field names its versions when they are fewer than its parent's, and its tag if it has one. A shape lists every
//! tag that `kafka-protocol` knows, since the crate decodes those with the same unchecked lengths as the rest.

pub mod admin;
pub mod cluster;
pub mod data;
pub mod groups;
pub mod security;
pub mod transactions;

use std::ops::RangeInclusive;

#[derive(Debug)]
pub enum Shape {
    /// So many bytes.
    Fixed(usize),
    /// Of at most so many bytes.
    String(usize),
    Bytes,
    Array(&'static Shape),
    /// In flexible versions, the tagged fields follow the others.
    Struct(&'static [Field]),
    /// A byte that says whether the struct follows.
    Nullable(&'static Shape),
}

#[derive(Debug)]
pub struct Field {
    pub name: &'static str,
    pub versions: RangeInclusive<i16>,
    pub tag: Option<u32>,
    pub shape: Shape,
}

const BOOL: Shape = Shape::Fixed(1);
const I8: Shape = Shape::Fixed(1);
const I16: Shape = Shape::Fixed(2);
const U16: Shape = Shape::Fixed(2);
const I32: Shape = Shape::Fixed(4);
const I64: Shape = Shape::Fixed(8);
const UUID: Shape = Shape::Fixed(16);
/// As in Kafka, a compact string may not be longer than the older encoding allows.
const STRING: Shape = Shape::String(i16::MAX as usize);
/// A name that heads a list of partitions. It is looked up or kept for each, and no topic has a longer one.
const TOPIC: Shape = Shape::String(255);
const BYTES: Shape = Shape::Bytes;

macro_rules! shape {
    ({ $($name:ident $(($($versions:tt)*))? : $shape:tt),* $(,)? }) => {
        Shape::Struct(&[$(shape!(@field $name, $shape, $($($versions)*)?)),*])
    };
    ([$element:tt]) => { Shape::Array(&shape!($element)) };
    ((nullable $inner:tt)) => { Shape::Nullable(&shape!($inner)) };
    ($named:ident) => { $named };
    (@field $name:ident, $shape:tt,) => { shape!(@field $name, $shape, 0..) };
    (@field $name:ident, $shape:tt, $from:literal ..) => { shape!(@field $name, $shape, $from..=i16::MAX) };
    (@field $name:ident, $shape:tt, $from:literal .., tag $tag:literal) => {
        Field { tag: Some($tag), ..shape!(@field $name, $shape, $from..) }
    };
    (@field $name:ident, $shape:tt, $from:literal ..= $to:expr) => {
        Field { name: stringify!($name), versions: $from..=$to, tag: None, shape: shape!($shape) }
    };
}
use shape;
