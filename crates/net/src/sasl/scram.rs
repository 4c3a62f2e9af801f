//! SCRAM (RFC 5802 and 7677), without channel binding. As in Kafka, names and passwords are not normalised.

use std::num::NonZeroU32;
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD as BASE64, BASE64_URL_SAFE_NO_PAD};
use highwater_common::config::security::Secret;
use highwater_common::users::{Credential, Credentials, ITERATIONS, ScramHash};
use parking_lot::Mutex;
use ring::rand::{SecureRandom, SystemRandom};
use ring::{digest, hmac, pbkdf2};
use subtle::ConstantTimeEq;

use super::{Failure, OTHER_IDENTITY};

const SALT_BYTES: usize = 24;
const MALFORMED: Failure = Failure::Malformed("the token is not of SCRAM");

fn algorithms(hash: ScramHash) -> (hmac::Algorithm, pbkdf2::Algorithm) {
    match hash {
        ScramHash::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
        ScramHash::Sha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
    }
}

fn sign(hash: ScramHash, key: &[u8], message: &str) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(algorithms(hash).0, key), message.as_bytes()).as_ref().into()
}

fn hashed(hash: ScramHash, bytes: &[u8]) -> Vec<u8> {
    digest::digest(algorithms(hash).0.digest_algorithm(), bytes).as_ref().into()
}

fn xor(a: &[u8], b: &[u8]) -> Vec<u8> {
    a.iter().zip(b).map(|(a, b)| a ^ b).collect()
}

pub fn new_salt() -> Vec<u8> {
    let mut salt = vec![0; SALT_BYTES];
    SystemRandom::new().fill(&mut salt).expect("the system has randomness");
    salt
}

fn new_nonce() -> String {
    BASE64_URL_SAFE_NO_PAD.encode(new_salt())
}

/// It takes milliseconds.
pub fn salted_password(hash: ScramHash, password: &str, salt: &[u8], iterations: u32) -> Vec<u8> {
    let (hmac, pbkdf2) = algorithms(hash);
    let mut salted = vec![0; hmac.digest_algorithm().output_len()];
    pbkdf2::derive(
        pbkdf2,
        NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN),
        salt,
        password.as_bytes(),
        &mut salted,
    );
    salted
}

/// With a salt of its own.
pub fn credential(hash: ScramHash, password: &str, iterations: u32) -> Credential {
    let salt = new_salt();
    credential_of_salted(hash, &salted_password(hash, password, &salt, iterations), &salt, iterations)
}

pub fn credential_of_salted(hash: ScramHash, salted: &[u8], salt: &[u8], iterations: u32) -> Credential {
    let (stored_key, server_key) = (hashed(hash, &sign(hash, salted, "Client Key")), sign(hash, salted, "Server Key"));
    Credential { iterations, salt: salt.into(), stored_key, server_key }
}

pub(super) fn is_password(hash: ScramHash, credential: &Credential, password: &str) -> bool {
    let Credential { iterations, salt, stored_key, .. } = credential;
    let salted = salted_password(hash, password, salt, *iterations);
    credential_of_salted(hash, &salted, salt, *iterations).stored_key.ct_eq(stored_key).into()
}

/// For a user that there is not. No password fits it, and asking twice gives the same salt, as for a real one.
pub(super) fn stand_in(hash: ScramHash, user: &str) -> Credential {
    static SEED: LazyLock<Vec<u8>> = LazyLock::new(new_salt);
    credential_of_salted(hash, &new_salt(), &sign(hash, &SEED, user)[..SALT_BYTES], *ITERATIONS.start())
}

/// The values of the first attributes of a message, which must have these names.
fn attributes<'a, const N: usize>(message: &'a str, names: [&str; N]) -> Option<[&'a str; N]> {
    let values = message.split(',').zip(names).map(|(part, name)| part.strip_prefix(name)?.strip_prefix('='));
    values.collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn unescape(name: &str) -> String {
    name.replace("=2C", ",").replace("=3D", "=")
}

/// A server that has sent its first message.
pub(super) struct Challenge {
    hash: ScramHash,
    user: String,
    credential: Credential,
    nonce: String,
    transcript: String,
}

impl Challenge {
    pub fn new(
        hash: ScramHash,
        first: &str,
        stored: impl FnOnce(&str) -> Credentials,
    ) -> Result<(String, Self), Failure> {
        Self::with_nonce(hash, first, stored, &new_nonce())
    }

    pub fn with_nonce(
        hash: ScramHash,
        first: &str,
        stored: impl FnOnce(&str) -> Credentials,
        own_nonce: &str,
    ) -> Result<(String, Self), Failure> {
        let header = first.strip_prefix("n,").or(first.strip_prefix("y,"));
        let (acts_as, bare) = header.and_then(|rest| rest.split_once(',')).ok_or(MALFORMED)?;
        let [name, nonce] = attributes(bare, ["n", "r"]).ok_or(MALFORMED)?;
        if !acts_as.is_empty() && acts_as.strip_prefix("a=") != Some(name) {
            return Err(OTHER_IDENTITY);
        }
        if bare.split(',').any(|it| it == "tokenauth=true") {
            return Err(Failure::Malformed("Highwater has no delegation tokens"));
        }
        let (user, nonce) = (unescape(name), format!("{nonce}{own_nonce}"));
        let credential = stored(&user).remove(&hash).unwrap_or_else(|| stand_in(hash, &user));
        let reply = format!("r={nonce},s={},i={}", BASE64.encode(&credential.salt), credential.iterations);
        Ok((reply.clone(), Self { hash, user, credential, nonce, transcript: format!("{bare},{reply}") }))
    }

    /// Gives the last message, and the user.
    pub fn verify(self, last: &str) -> Result<(String, String), Failure> {
        let Self { hash, user, credential, nonce, transcript } = self;
        let (signed, proof) = last.rsplit_once(",p=").ok_or(MALFORMED)?;
        let [_, echoed] = attributes(signed, ["c", "r"]).ok_or(MALFORMED)?;
        // librdkafka before 2.6.1 puts its own nonce in front once more.
        if !echoed.ends_with(&nonce) {
            return Err(Failure::Malformed("the client's nonce is not the one that it was sent"));
        }
        let transcript = format!("{transcript},{signed}");
        let (proof, signature) =
            (BASE64.decode(proof).map_err(|_| MALFORMED)?, sign(hash, &credential.stored_key, &transcript));
        let is_proven = hashed(hash, &xor(&proof, &signature)).ct_eq(&credential.stored_key);
        if proof.len() != signature.len() || !bool::from(is_proven) {
            return Err(Failure::credentials(&user));
        }
        Ok((format!("v={}", BASE64.encode(sign(hash, &credential.server_key, &transcript))), user))
    }
}

pub(super) struct Client {
    hash: ScramHash,
    nonce: String,
    bare: String,
    /// What the server must say last, once the proof has gone.
    expected: Option<String>,
}

impl Client {
    pub fn start(hash: ScramHash, user: &str) -> (Self, String) {
        let nonce = new_nonce();
        let bare = format!("n={},r={nonce}", user.replace('=', "=3D").replace(',', "=2C"));
        (Self { hash, nonce, bare: bare.clone(), expected: None }, format!("n,,{bare}"))
    }

    pub async fn step(&mut self, message: &str, password: &Secret) -> Result<Option<String>, &'static str> {
        if let Some(expected) = &self.expected {
            let is_proven = message.split(',').next() == Some(expected);
            return if is_proven { Ok(None) } else { Err("it could not prove that it knows the user") };
        }
        let read = || {
            let [nonce, salt, iterations] = attributes(message, ["r", "s", "i"])?;
            let iterations = iterations.parse().ok().filter(|it| ITERATIONS.contains(it))?;
            nonce.starts_with(&self.nonce).then_some((nonce, BASE64.decode(salt).ok()?, iterations))
        };
        let (hash, (nonce, salt, iterations)) = (self.hash, read().ok_or("its SCRAM challenge is not valid")?);
        let salted = remembered((hash, password.clone(), salt, iterations)).await;
        let (signed, client_key) = (format!("c=biws,r={nonce}"), sign(hash, &salted, "Client Key"));
        let transcript = format!("{},{message},{signed}", self.bare);
        let proof = xor(&client_key, &sign(hash, &hashed(hash, &client_key), &transcript));
        self.expected =
            Some(format!("v={}", BASE64.encode(sign(hash, &sign(hash, &salted, "Server Key"), &transcript))));
        Ok(Some(format!("{signed},p={}", BASE64.encode(proof))))
    }
}

type Salting = (ScramHash, Secret, Vec<u8>, u32);

/// The salted password. A process logs in as few users, again and again, and a failover must not wait for this.
async fn remembered(salting: Salting) -> Vec<u8> {
    const MOST: usize = 4;
    static KNOWN: Mutex<Vec<(Salting, Vec<u8>)>> = Mutex::new(Vec::new());
    if let Some((_, salted)) = KNOWN.lock().iter().find(|(known, _)| *known == salting) {
        return salted.clone();
    }
    let work = move || {
        let salted = salted_password(salting.0, salting.1.reveal(), &salting.2, salting.3);
        let mut known = KNOWN.lock();
        known.insert(0, (salting, salted.clone()));
        known.truncate(MOST);
        salted
    };
    tokio::task::spawn_blocking(work).await.unwrap_or_default()
}
