//! Reads keys and certificates from PEM, as a file or as the value of a setting.

use std::fs::File;
use std::io::Read;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use highwater_common::Timestamp;
use highwater_common::config::security::{Pem, PemSource, TlsConfig};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_cert::Certificate;
use x509_cert::der::Decode;

use super::TlsError;

const MAX_FILE_BYTES: u64 = 4 << 20;

/// The bytes of each piece of the identity, and of the trust.
#[derive(Clone, PartialEq, Eq)]
pub struct Texts([Vec<Vec<u8>>; 2]);

pub struct Material {
    pub identity: Option<Identity>,
    pub trusted: Vec<CertificateDer<'static>>,
}

pub struct Identity {
    pub key: PrivateKeyDer<'static>,
    pub chain: Vec<CertificateDer<'static>>,
    /// When the first of the chain to do so expires.
    pub expires: Timestamp,
}

impl Texts {
    pub fn read(config: &TlsConfig) -> Result<Self, TlsError> {
        let all = |pieces: &[Pem]| pieces.iter().map(read).collect::<Result<_, _>>();
        Ok(Self([all(&config.identity)?, all(&config.trust)?]))
    }

    pub fn parse(&self, config: &TlsConfig) -> Result<Material, TlsError> {
        let [identity, trust] = &self.0;
        let own = sections(&config.identity, identity, Store::Keys)?;
        let trusted = certificates(&sections(&config.trust, trust, Store::Trust)?);
        if trusted.is_empty() && !config.trust.is_empty() {
            return Err(TlsError(format!("{} holds no certificate", places(&config.trust))));
        }
        let identity = (!identity.is_empty()).then(|| Identity::of(&own, config)).transpose();
        Ok(Material {
            trusted,
            identity: identity.map_err(|why| TlsError(format!("{} {why}", places(&config.identity))))?,
        })
    }
}

impl Identity {
    fn of(sections: &[Section], config: &TlsConfig) -> Result<Self, String> {
        let Section { label, der } =
            sections.iter().find(|it| it.label.ends_with("PRIVATE KEY")).ok_or("holds no private key")?;
        let key = match label.as_str() {
            "PRIVATE KEY" => PrivateKeyDer::Pkcs8(der.clone().into()),
            "RSA PRIVATE KEY" => PrivateKeyDer::Pkcs1(der.clone().into()),
            "EC PRIVATE KEY" => PrivateKeyDer::Sec1(der.clone().into()),
            "ENCRYPTED PRIVATE KEY" => {
                let password =
                    config.key_password.as_ref().ok_or("holds an encrypted key, and ssl.key.password is not set")?;
                let sealed = pkcs8::EncryptedPrivateKeyInfo::try_from(&der[..]).ok();
                let sealed = sealed.filter(|it| it.encryption_algorithm.pbes2().is_some()).ok_or(OLD_CIPHER)?;
                let key =
                    sealed.decrypt(password.reveal()).map_err(|_| "holds a key that ssl.key.password does not open")?;
                PrivateKeyDer::Pkcs8(key.as_bytes().to_vec().into())
            }
            _ => return Err("holds a kind of key that TLS does not use; expected RSA, ECDSA or Ed25519".into()),
        };
        let chain = certificates(sections);
        let expiries =
            chain.iter().map(|it| expiry(it)).collect::<Option<Vec<_>>>().ok_or("holds a damaged certificate")?;
        Ok(Self { key, chain, expires: expiries.into_iter().min().ok_or("holds no certificate")? })
    }
}

const OLD_CIPHER: &str =
    "holds a key under an old cipher; convert it with: openssl pkcs8 -topk8 -v2 aes256 -in OLD -out NEW";

pub fn expiry(certificate: &[u8]) -> Option<Timestamp> {
    let validity = Certificate::from_der(certificate).ok()?.tbs_certificate.validity;
    Some(Timestamp(validity.not_after.to_unix_duration().as_millis() as i64))
}

/// For what rustls finds wrong with a key and its chain.
pub fn unusable(config: &TlsConfig) -> impl Fn(rustls::Error) -> TlsError {
    let place = places(&config.identity);
    move |error| match error {
        rustls::Error::InconsistentKeys(_) => {
            TlsError(format!("{place} holds a key that is not its first certificate's"))
        }
        other => TlsError(format!("{place} cannot be used: {other}")),
    }
}

fn places(pieces: &[Pem]) -> String {
    let place = |Pem { key, source }: &Pem| match source {
        PemSource::File(path) => format!("{key} ({})", path.display()),
        PemSource::Text(_) => key.clone(),
    };
    Vec::from_iter(pieces.iter().map(place)).join(" with ")
}

fn read(piece: &Pem) -> Result<Vec<u8>, TlsError> {
    let path = match &piece.source {
        PemSource::File(path) => path,
        PemSource::Text(text) => return Ok(text.reveal().into()),
    };
    let (mut bytes, place) = (Vec::new(), places(std::slice::from_ref(piece)));
    match File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)) {
        Err(error) => Err(TlsError(format!("cannot read {place}: {error}"))),
        Ok(size) if size as u64 == MAX_FILE_BYTES => Err(TlsError(format!("{place} is larger than 4 MiB"))),
        Ok(_) => Ok(bytes),
    }
}

struct Section {
    label: String,
    der: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Store {
    Keys,
    Trust,
}

fn certificates(sections: &[Section]) -> Vec<CertificateDer<'static>> {
    sections.iter().filter(|it| it.label == "CERTIFICATE").map(|it| it.der.clone().into()).collect()
}

/// PEM parsers go by lines, and a properties file hands a value over with its lines joined.
fn sections(pieces: &[Pem], texts: &[Vec<u8>], store: Store) -> Result<Vec<Section>, TlsError> {
    let mut sections = Vec::new();
    for (piece, bytes) in pieces.iter().zip(texts) {
        let wrong = |why: &str| TlsError(format!("{} {why}", places(std::slice::from_ref(piece))));
        if let (PemSource::File(path), Some(advice)) = (&piece.source, conversion(bytes, store)) {
            let quoted = format!("'{}'", path.display().to_string().replace('\'', r"'\''"));
            return Err(wrong(&advice.replace("FILE", &quoted)));
        }
        // Dropping the zeros reads UTF-16 too, and an environment variable often spells its line breaks.
        let text = String::from_utf8_lossy(bytes).replace('\0', "").replace(r"\n", "\n");
        for block in text.split("-----BEGIN ").skip(1) {
            let (label, rest) = block.split_once("-----").unwrap_or_default();
            let (body, _) = rest.split_once("-----END ").ok_or_else(|| wrong("ends in the middle of a PEM section"))?;
            if body.contains("Proc-Type:") {
                return Err(wrong(OLD_CIPHER));
            }
            let der = BASE64_STANDARD.decode(String::from_iter(body.split_whitespace()));
            sections.push(Section { label: label.into(), der: der.map_err(|_| wrong("has a damaged PEM section"))? });
        }
    }
    Ok(sections)
}

/// How to make PEM of a file in another format.
fn conversion(bytes: &[u8], store: Store) -> Option<String> {
    let (flag, pem) = if store == Store::Keys { ("-nodes", "keystore.pem") } else { ("-nokeys", "truststore.pem") };
    let (kind, command) = match bytes {
        [0xfe, 0xed, 0xfe, 0xed, ..] | [0xce, 0xce, 0xce, 0xce, ..] => (
            "a Java key store",
            format!(
                "keytool -importkeystore -srckeystore FILE -destkeystore store.p12 -deststoretype PKCS12 && \
                 openssl pkcs12 -in store.p12 {flag} -out {pem}"
            ),
        ),
        [0x30, 0x82, _, _, 2, 1, 3, ..] | [0x30, 0x83, _, _, _, 2, 1, 3, ..] | [0x30, 0x80 | 0x81, ..] => {
            ("a Java key store (PKCS #12)", format!("openssl pkcs12 -in FILE {flag} -out {pem}"))
        }
        [0x30, 0x82, _, _, 0x30, ..] => {
            ("a certificate in DER", "openssl x509 -inform DER -in FILE -out certificate.pem".into())
        }
        _ => return None,
    };
    Some(format!("is {kind}, and Highwater reads PEM; convert it with: {command}"))
}
