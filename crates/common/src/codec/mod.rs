//! The one place that calls bincode.
//!
//! bincode is positional: it stores neither names nor tags. So a type that is stored or sent only ever gains enum
//! variants at its end, travels in an envelope that carries a version, and has golden bytes in a test.

mod wary;

use std::marker::PhantomData;

use bincode::config::{self, Config};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::wary::Wary;

/// The most that one value may claim while it is decoded.
pub const MAX_DECODED_BYTES: usize = 512 << 20;

fn settings() -> impl Config {
    config::standard().with_limit::<MAX_DECODED_BYTES>()
}

/// Bytes that are not the value they should be.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct DecodeError(String);

/// Appends `value` to `out`.
pub fn encode_into<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) {
    bincode::serde::encode_into_std_write(value, out, settings()).expect("our types encode, and a Vec takes any write");
}

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut out = Vec::new();
    encode_into(value, &mut out);
    out
}

/// Decodes a value that fills `bytes` exactly. What it allocates follows their length, whatever they claim.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    let seed = Wary { inner: PhantomData::<T>, input_bytes: bytes.len() };
    match bincode::serde::seed_decode_from_slice(seed, bytes, settings()) {
        Ok((value, read)) if read == bytes.len() => Ok(value),
        Ok((_, read)) => Err(DecodeError(format!("{} bytes follow the value", bytes.len() - read))),
        Err(error) => Err(DecodeError(error.to_string())),
    }
}

#[cfg(test)]
mod tests {
    use serde::de::{MapAccess, SeqAccess, Visitor};
    use serde::{Deserialize, Deserializer};

    use super::*;

    #[test]
    fn a_claimed_terabyte_is_an_error() {
        let claim = encode(&(1u64 << 40));
        assert!(decode::<String>(&claim).is_err());
        assert!(decode::<Vec<u64>>(&claim).is_err());
    }

    /// Notes the room that a list or a map is told to reserve, and reads nothing.
    #[derive(Debug, PartialEq)]
    struct Reserved<const IS_MAP: bool>(Option<usize>);

    impl<'de, const IS_MAP: bool> Visitor<'de> for Reserved<IS_MAP> {
        type Value = Self;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("a list or a map")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self, A::Error> {
            Ok(Self(list.size_hint()))
        }

        fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self, A::Error> {
            Ok(Self(map.size_hint()))
        }
    }

    impl<'de, const IS_MAP: bool> Deserialize<'de> for Reserved<IS_MAP> {
        fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
            if IS_MAP { from.deserialize_map(Self(None)) } else { from.deserialize_seq(Self(None)) }
        }
    }

    #[test]
    fn no_room_is_reserved_for_more_elements_than_there_are_bytes() {
        let claims = encode(&Ok::<_, ()>(vec![Some((100_000_000u64, 100_000_000u64))]));
        let nested = decode::<Result<Vec<Option<(Reserved<false>, Reserved<true>)>>, ()>>(&claims).unwrap();
        assert_eq!(nested, Ok(vec![Some((Reserved(Some(claims.len())), Reserved(Some(claims.len()))))]));
    }

    /// Only a borrowed string or slice is measured against the input before anything is allocated.
    #[test]
    fn text_and_bytes_are_borrowed_before_they_are_copied() {
        struct Lent<const IS_TEXT: bool>;

        impl<'de, const IS_TEXT: bool> Visitor<'de> for Lent<IS_TEXT> {
            type Value = Self;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("a part of the input")
            }

            fn visit_borrowed_str<E>(self, _: &'de str) -> Result<Self, E> {
                Ok(self)
            }

            fn visit_borrowed_bytes<E>(self, _: &'de [u8]) -> Result<Self, E> {
                Ok(self)
            }
        }

        impl<'de, const IS_TEXT: bool> Deserialize<'de> for Lent<IS_TEXT> {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                if IS_TEXT { from.deserialize_string(Self) } else { from.deserialize_byte_buf(Self) }
            }
        }

        decode::<(Lent<true>, Lent<false>)>(&encode(&("text", "bytes"))).unwrap();
    }

    #[test]
    fn trailing_bytes_are_an_error() {
        assert_eq!(decode::<u8>(&[7]).unwrap(), 7);
        assert!(decode::<u8>(&[7, 0]).is_err());
    }
}
