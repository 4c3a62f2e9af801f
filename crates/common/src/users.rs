//! What the cluster keeps of a user's password: enough to check it by SCRAM, and too little to log in with.
//!
//! These types are stored: see [`crate::codec`] before changing one.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::sealed;

/// What `format` leaves beside a controller's identity: the [`Users`] of a cluster that has never had one.
pub const FIRST_USERS_FILE: &str = "first-users";
pub const FIRST_USERS_FORMAT: sealed::Format = sealed::Format { name: "first users", kind: *b"USER", version: 1 };

/// As in Kafka.
pub const ITERATIONS: RangeInclusive<u32> = 4096..=16384;
const MAX_NAME_BYTES: usize = 1024;
const MAX_SALT_BYTES: usize = 1024;

pub type Credentials = BTreeMap<ScramHash, Credential>;
pub type Users = BTreeMap<String, Credentials>;

/// Numbered as Kafka numbers the mechanisms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ScramHash {
    Sha256 = 1,
    Sha512 = 2,
}

impl ScramHash {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    pub fn numbered(code: i8) -> Option<Self> {
        Self::ALL.into_iter().find(|it| *it as i8 == code)
    }
}

impl fmt::Display for ScramHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Sha256 => "SCRAM-SHA-256",
            Self::Sha512 => "SCRAM-SHA-512",
        })
    }
}

/// RFC 5802's verifier.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    pub iterations: u32,
    pub salt: Vec<u8>,
    pub stored_key: Vec<u8>,
    pub server_key: Vec<u8>,
}

/// It shows no key, since one allows guessing at the password.
impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credential").field("iterations", &self.iterations).finish_non_exhaustive()
    }
}

impl Credential {
    pub fn check(&self) -> Result<(), String> {
        let (least, most) = (ITERATIONS.start(), ITERATIONS.end());
        if !ITERATIONS.contains(&self.iterations) {
            Err(format!("it has {} iterations; expected {least} to {most}", self.iterations))
        } else if self.salt.len() > MAX_SALT_BYTES {
            Err(format!("its salt has {} bytes, and the limit is {MAX_SALT_BYTES}", self.salt.len()))
        } else {
            Ok(())
        }
    }
}

pub fn check_user_name(name: &str) -> Result<(), String> {
    match name.len() {
        1..=MAX_NAME_BYTES => Ok(()),
        length => Err(format!("a user's name has 1 to {MAX_NAME_BYTES} bytes, and this one has {length}")),
    }
}
