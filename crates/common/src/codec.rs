//! The one place that calls bincode.
//!
//! bincode is positional: it stores neither names nor tags. So a type that is stored or sent only ever gains enum
//! variants at its end, travels in an envelope that carries a version, and has golden bytes in a test.

use bincode::config::{self, Config};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The most that one value may claim while it is decoded. Without a limit, nine bytes can ask for a terabyte.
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

/// Decodes a value that fills `bytes` exactly.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    match bincode::serde::decode_from_slice(bytes, settings()) {
        Ok((value, read)) if read == bytes.len() => Ok(value),
        Ok((_, read)) => Err(DecodeError(format!("{} bytes follow the value", bytes.len() - read))),
        Err(error) => Err(DecodeError(error.to_string())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claimed_terabyte_is_an_error() {
        let claim = encode(&(1u64 << 40));
        assert!(decode::<String>(&claim).is_err());
        assert!(decode::<Vec<u64>>(&claim).is_err());
    }

    #[test]
    fn trailing_bytes_are_an_error() {
        assert_eq!(decode::<u8>(&[7]).unwrap(), 7);
        assert!(decode::<u8>(&[7, 0]).is_err());
    }
}
