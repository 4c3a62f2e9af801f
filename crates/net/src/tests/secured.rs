//! TLS between the two ends, and the login of the controller listener.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, io};

use highwater_common::authorize::Principal;
use highwater_common::config::security::*;
use highwater_common::users::{Credentials, ScramHash};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{PATIENCE, listen};
use crate::frames::Frames;
use crate::login::log_in;
use crate::{Acceptor, Dialler, LinkError, Stream, accept, authenticate, dial, sasl};

type Authority = CertifiedIssuer<'static, KeyPair>;

fn params(name: &str, host: &str) -> CertificateParams {
    let mut params = CertificateParams::new([host.to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

fn authority(name: &str) -> Authority {
    let mut params = params(name, "127.0.0.1");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

fn issue(by: &Authority, name: &str, host: &str) -> String {
    let key = KeyPair::generate().unwrap();
    key.serialize_pem() + &params(name, host).signed_by(&key, by).unwrap().pem()
}

/// With its lines joined, as a properties file gives it.
fn text(pem: &str) -> Vec<Pem> {
    vec![Pem { key: "ssl.keystore.key".into(), source: PemSource::Text(Secret::new(pem.replace('\n', " "))) }]
}

fn file(path: &Path) -> Vec<Pem> {
    vec![Pem { key: "ssl.keystore.location".into(), source: PemSource::File(path.into()) }]
}

fn tls(identity: Vec<Pem>, trusted: &Authority) -> TlsConfig {
    TlsConfig { identity, trust: text(&trusted.pem()), principal_rules: "DEFAULT".into(), ..TlsConfig::default() }
}

fn acceptor(tls: TlsConfig) -> Result<Acceptor, String> {
    Acceptor::new("TEST", &ListenerSecurity { tls: Some(tls), ..Default::default() }).map_err(|it| it.to_string())
}

/// Who the listener takes the dialler for, or what the dialler makes of its failure.
async fn meet(acceptor: &Acceptor, client: &TlsConfig) -> Result<Option<Principal>, String> {
    let (listener, address) = listen();
    let dialler = Dialler::new(&DialSecurity { tls: Some(client.clone()), login: None }).unwrap();
    let serve = async {
        let (mut stream, principal) = acceptor.accept(accept(&listener).await.0).await?;
        stream.write_u8(1).await.and(stream.flush().await).map(|()| principal)
    };
    let (served, dialled) = tokio::join!(serve, async { dialler.connect(&address, PATIENCE).await?.read_u8().await });
    dialled.and(served).map_err(|error: io::Error| error.to_string())
}

#[tokio::test]
async fn a_listener_that_requires_certificates_lets_in_only_those_of_its_authority() {
    let (ours, theirs) = (authority("ours"), authority("theirs"));
    let server = tls(text(&issue(&ours, "node", "127.0.0.1")), &ours);
    let listener = acceptor(TlsConfig { client_auth: ClientAuth::Required, ..server }).unwrap();
    let known = tls(text(&issue(&ours, "ann", "x")), &ours);
    assert_eq!(meet(&listener, &known).await, Ok(Some(Principal::user("CN=ann"))));
    assert!(meet(&listener, &tls(Vec::new(), &ours)).await.unwrap_err().contains("set ssl.keystore.location"));
    let forged = tls(text(&issue(&theirs, "ann", "x")), &ours);
    assert!(meet(&listener, &forged).await.unwrap_err().contains("does not accept this end's certificate"));
}

#[tokio::test]
async fn ignoring_the_host_name_ignores_nothing_else() {
    let (ours, theirs) = (authority("ours"), authority("theirs"));
    let listener = acceptor(tls(text(&issue(&ours, "node", "elsewhere")), &ours)).unwrap();
    assert!(meet(&listener, &tls(Vec::new(), &ours)).await.unwrap_err().contains("not valid for name"));
    let lax = |trusted| TlsConfig { ignores_host_name: true, ..tls(Vec::new(), trusted) };
    assert_eq!(meet(&listener, &lax(&ours)).await, Ok(None));
    assert!(meet(&listener, &lax(&theirs)).await.unwrap_err().contains("from no authority"));
}

#[tokio::test]
async fn a_self_signed_certificate_in_the_trust_store_is_trusted_at_both_ends() {
    let own = authority("alone");
    let both =
        TlsConfig { client_auth: ClientAuth::Required, ..tls(text(&(own.key().serialize_pem() + &own.pem())), &own) };
    assert_eq!(meet(&acceptor(both.clone()).unwrap(), &both).await, Ok(Some(Principal::user("CN=alone"))));
}

#[tokio::test]
async fn a_client_whose_own_certificate_is_trusted_cannot_sign_for_others() {
    let (ours, ann) =
        (authority("ours"), CertifiedIssuer::self_signed(params("ann", "x"), KeyPair::generate().unwrap()).unwrap());
    let server = tls(text(&issue(&ours, "node", "127.0.0.1")), &ann);
    let listener = acceptor(TlsConfig { client_auth: ClientAuth::Required, ..server }).unwrap();
    meet(&listener, &tls(text(&(ann.key().serialize_pem() + &ann.pem())), &ours)).await.unwrap();
    meet(&listener, &tls(text(&issue(&ann, "admin", "x")), &ours)).await.unwrap_err();
}

#[tokio::test]
async fn a_changed_file_is_served_without_a_restart_and_a_broken_one_never() {
    let (old, new, folder) = (authority("old"), authority("new"), tempfile::tempdir().unwrap());
    let path = folder.path().join("node.pem");
    fs::write(&path, issue(&old, "node", "127.0.0.1")).unwrap();
    let listener = acceptor(tls(file(&path), &old)).unwrap();
    let renewed = issue(&new, "node", "127.0.0.1");
    fs::write(&path, &renewed[..400]).unwrap();
    let until = Instant::now() + Duration::from_millis(1500);
    while Instant::now() < until {
        meet(&listener, &tls(Vec::new(), &old)).await.unwrap();
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    fs::write(&path, format!("\u{feff}{}", renewed.replace('\n', "\r\n"))).unwrap();
    while meet(&listener, &tls(Vec::new(), &new)).await.is_err() {
        assert!(Instant::now() < until + PATIENCE);
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

#[test]
fn a_file_that_cannot_be_used_is_named_with_what_to_do() {
    let (ours, folder) = (authority("ours"), tempfile::tempdir().unwrap());
    let (path, key) = (folder.path().join("store"), KeyPair::generate().unwrap().serialize_pem());
    for (content, expected) in [
        (b"\xfe\xed\xfe\xed\0\0\0\x02".to_vec(), "convert it with: keytool -importkeystore -srckeystore '"),
        (b"\x30\x82\x0a\x10\x02\x01\x03".to_vec(), "convert it with: openssl pkcs12 -in '"),
        (ours.pem().into(), "holds no private key"),
        (key.clone().into(), "holds no certificate"),
        ((key + &ours.pem()).into(), "holds a key that is not its first certificate's"),
    ] {
        fs::write(&path, content).unwrap();
        let error = acceptor(tls(file(&path), &ours)).err().unwrap();
        assert!(error.starts_with("ssl.keystore.location (") && error.contains(expected), "{error}");
    }
}

/// What each end makes of it. Without a login or SASL, an end goes straight to frames.
async fn log_in_with(login: Option<Login>, has_sasl: bool) -> [Result<Option<Principal>, LinkError>; 2] {
    async fn frames(stream: Stream) -> Result<Option<Principal>, LinkError> {
        let mut frames = Frames::new(stream).await?;
        frames.exchange(true).await?;
        frames.pop(0).map(|_| None)
    }
    let ((listener, address), hash) = (listen(), ScramHash::Sha256);
    let sasl =
        has_sasl.then(|| SaslConfig { mechanisms: [(Mechanism::Scram(hash), None)].into(), ..Default::default() });
    let known = Credentials::from([(hash, sasl::credential(hash, "right", 4096))]);
    let serve = async {
        let mut stream = accept(&listener).await.0.into();
        match authenticate(&mut stream, &ListenerSecurity { sasl, ..Default::default() }, |_| known.clone()).await? {
            Some(identity) => Ok(Some(identity.principal)),
            None => frames(stream).await,
        }
    };
    let call = async {
        let mut stream = dial(&address, PATIENCE).await?.into();
        let Some(login) = &login else { return frames(stream).await };
        log_in(&mut stream, login).await.map(|()| None)
    };
    tokio::join!(call, serve).into()
}

#[tokio::test]
async fn both_ends_of_a_controller_connection_learn_why_a_login_fails() {
    let login = |mechanism, password| Some(Login { mechanism, user: "node".into(), password: Secret::new(password) });
    let scram = Mechanism::Scram(ScramHash::Sha256);
    assert_eq!(log_in_with(login(scram, "right"), true).await, [Ok(None), Ok(Some(Principal::user("node")))]);
    for (login, has_sasl, expected) in [
        (login(scram, "wrong"), true, "the password is wrong"),
        (login(Mechanism::Plain, "right"), true, "mechanisms are SCRAM-SHA-256"),
        (login(scram, "right"), false, "it has no SASL"),
        (None, true, "it has SASL, and this end does not"),
    ] {
        let [dialler, listener] = log_in_with(login, has_sasl).await.map(Result::unwrap_err);
        assert!(
            dialler.to_string().contains(expected) && matches!(listener, LinkError::Login(_)),
            "{dialler}; {listener}"
        );
    }
}
