//! Typed numbers and identifiers, under Kafka's names.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

macro_rules! numbers {
    ($($(#[$doc:meta])* $name:ident($inner:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

numbers! {
    /// A node's `node.id`. A combined node has the same one in both planes.
    NodeId(i32);
    /// Names one registration of a broker. Each registration in a cluster gets a higher one than the last.
    BrokerEpoch(i64);
    /// Rises whenever a partition's leader changes, and is stamped on every batch.
    LeaderEpoch(i32);
    /// Rises with every change to a partition's metadata.
    PartitionEpoch(i32);
    /// A record's position in a partition.
    Offset(i64);
    /// An entry's position in the metadata log. Zero is before the first entry that carries records.
    MetadataOffset(u64);
    /// Names an idempotent producer.
    ProducerId(i64);
    /// Wall-clock milliseconds since the Unix epoch. Deadlines use `Instant` instead.
    Timestamp(i64);
}

impl Add<i64> for Offset {
    type Output = Offset;

    fn add(self, records: i64) -> Offset {
        Offset(self.0 + records)
    }
}

impl Sub for Offset {
    type Output = i64;

    fn sub(self, earlier: Offset) -> i64 {
        self.0 - earlier.0
    }
}

impl Timestamp {
    /// Reads the wall clock. For drivers only: a core is told the time.
    pub fn now() -> Self {
        Self(SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64))
    }
}

/// Text that is not an id in Kafka's form.
#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error("{0:?} is not an id: expected 22 characters of URL-safe base64, as `highwater random-id` prints")]
pub struct InvalidId(String);

macro_rules! uuids {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub Uuid);

        impl $name {
            /// Mints an id from the system's randomness. For drivers only: a core is given its ids.
            pub fn random() -> Self {
                Self(random_uuid())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&URL_SAFE_NO_PAD.encode(self.0))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, InvalidId> {
                let bytes = URL_SAFE_NO_PAD.decode(text).ok();
                let id = bytes.and_then(|bytes| Uuid::from_slice(&bytes).ok());
                id.map(Self).ok_or_else(|| InvalidId(text.to_owned()))
            }
        }
    )*};
}

uuids! {
    /// Chosen by the operator when formatting.
    ClusterId;
    /// Minted when a quorum is founded. Brokers pin it, so reformatted controllers cannot pass for the old ones.
    QuorumId;
    /// Minted when a folder is formatted, so that a blank disk is never taken for the one it replaces.
    DirectoryId;
    /// Names one run of a process, which makes a repeated registration harmless.
    IncarnationId;
    /// Tells a topic from an earlier one of the same name.
    TopicId;
}

/// An id that prints with a leading dash would read as a flag on a command line.
fn random_uuid() -> Uuid {
    loop {
        let id = Uuid::new_v4();
        if !URL_SAFE_NO_PAD.encode(id).starts_with('-') {
            return id;
        }
    }
}

/// One partition of one topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionId {
    pub topic: TopicId,
    pub index: i32,
}

/// Where a leader epoch ends in one log: the offset after its last record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EpochEnd {
    pub epoch: LeaderEpoch,
    pub end: Offset,
}

/// A host and port. The host is resolved again on every connection.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Address {
    /// A name or an IP address, without the brackets of an IPv6 literal. Empty means every interface.
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// Text that is not an address.
#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error("{0:?} is not an address: expected HOST:PORT, with an IPv6 host in brackets and a port up to 65535")]
pub struct InvalidAddress(String);

impl FromStr for Address {
    type Err = InvalidAddress;

    fn from_str(text: &str) -> Result<Self, InvalidAddress> {
        let invalid = || InvalidAddress(text.to_owned());
        let (host, port) = text.rsplit_once(':').ok_or_else(invalid)?;
        let (host, extra) = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(literal) => (literal, ".-_:%"),
            None => (host, ".-_"),
        };
        if !host.chars().all(|c| c.is_ascii_alphanumeric() || extra.contains(c)) {
            return Err(invalid());
        }
        Ok(Self { host: host.to_owned(), port: port.parse().map_err(|_| invalid())? })
    }
}

/// Where a node serves HTTP. It is spelt `HOST:PORT`, or `https://HOST:PORT`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AdminAddress {
    pub address: Address,
    pub tls: bool,
}

impl AdminAddress {
    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls { "https" } else { "http" }, self.address)
    }
}

impl From<Address> for AdminAddress {
    fn from(address: Address) -> Self {
        Self { address, tls: false }
    }
}

impl fmt::Display for AdminAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.tls { f.write_str(&self.url()) } else { self.address.fmt(f) }
    }
}

/// With a scheme, the port may be left out.
impl FromStr for AdminAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("", text.trim()));
        let (scheme, rest) = (scheme.to_ascii_lowercase(), rest.trim_end_matches('/'));
        let on = |port: u16| rest.parse().or_else(|_| format!("{rest}:{port}").parse()).ok();
        let address = match scheme.as_str() {
            "" => rest.parse().ok(),
            "http" => on(80),
            "https" => on(443),
            _ => None,
        };
        let address = address.ok_or("expected http://HOST:PORT or https://HOST:PORT")?;
        Ok(Self { address, tls: scheme == "https" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_use_kafkas_22_character_form() {
        let id: ClusterId = "MkU3OEVBNTcwNTJENDM2Qg".parse().unwrap();
        assert_eq!(id.0.as_bytes(), b"2E78EA57052D436B");
        assert_eq!(id.to_string(), "MkU3OEVBNTcwNTJENDM2Qg");
        assert!("short".parse::<ClusterId>().is_err());
    }

    #[test]
    fn addresses_print_as_they_parse() {
        for text in ["localhost:9092", "[::1]:9092", ":9092", "10.0.0.1:0"] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
        for text in ["localhost", "::1:9092", "host:99999", "http://host:1", "a b:1"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
