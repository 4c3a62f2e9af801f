//! The settings of TLS and SASL: a node's, a client's, and the two that have a syntax of their own.

use highwater_common::config::security::{DialSecurity, ListenerSecurity, SecurityConfig, TlsConfig, jaas};
use highwater_common::config::{Sources, is_secret};
use highwater_fuzz::within;
use highwater_net::Acceptor;

use crate::check_message;

/// A node with every protocol, after the lines of a plain one.
pub const LISTENERS: &str = "listeners=A://a:1,B://a:2,C://a:9093\ninter.broker.listener.name=A\n\
    listener.security.protocol.map=A:SSL,B:SASL_SSL,C:SASL_PLAINTEXT\nssl.keystore.location=k\n\
    ssl.truststore.location=t\nsasl.mechanism.controller.protocol=SCRAM-SHA-256\n\
    sasl.jaas.config=ScramLoginModule required username=a password=pw;\n";

pub const LOGIN: &str = r#"PlainLoginModule required username="a\"" password='pw' user_b=pw;"#;

pub const SETTINGS: &[&str] = &[
    "listener.name.b.sasl.enabled.mechanisms=PLAIN\nlistener.name.b.plain.sasl.jaas.config=\
     PlainLoginModule required user_b=pw;",
    "listener.name.b.scram-sha-512.connections.max.reauth.ms=5000",
    "listener.name.admin.sasl.jaas.config=PlainLoginModule required username=a password=pw;",
    "ssl.client.auth=required\nlistener.name.b.ssl.client.auth=requested\nssl.key.password=pw",
    "admin.security.protocol=SASL_PLAINTEXT\nadmin.listener=a:3\nadmin.metrics.token=pw",
    "authorizer.class.name=kafka.security.authorizer.AclAuthorizer\nsuper.users=User:a;User:b",
    "ssl.enabled.protocols=TLSv1.3\nssl.endpoint.identification.algorithm=\nssl.keystore.key=pw",
    "security.protocol=SASL_SSL\nsasl.mechanisms=PLAIN\nsasl.username=a\nsasl.password=pw\nssl.ca.location=t",
    "security.protocol=SSL\ncontroller.security.protocol=SASL_PLAINTEXT\ncontroller.sasl.mechanism=SCRAM-SHA-512\n\
     controller.sasl.jaas.config=ScramLoginModule required username=a password=pw;",
];

/// Takes the place of `pw` in the value of each secret.
const CANARY: &str = "q7zk2";

/// Marks the secrets, and gives what no message may then hold.
pub fn mark_secrets(sources: Sources) -> (Sources, Option<&'static str>) {
    let pairs = sources.pairs();
    if pairs.iter().any(|(key, value)| [key, value].iter().any(|text| text.to_lowercase().contains(CANARY))) {
        return (sources, None);
    }
    let secrets = pairs.iter().filter(|(key, _)| is_secret(key) || key.ends_with("sasl.password"));
    let marked = Vec::from_iter(secrets.map(|(key, value)| (key, value.replace("pw", CANARY))));
    (sources.with_pairs(&marked), Some(CANARY))
}

pub fn is_off(config: &SecurityConfig) -> bool {
    let dials = [&config.dialling.brokers, &config.dialling.controllers];
    config.listeners.values().chain([&config.admin]).all(|it| it.tls.is_none() && it.sasl.is_none())
        && dials.iter().all(|&dial| *dial == DialSecurity::default())
}

pub fn check_node(config: &SecurityConfig) {
    for listener in config.listeners.values().chain([&config.admin]) {
        assert!(listener.sasl.iter().all(|sasl| !sasl.mechanisms.is_empty()));
        if let Some(tls) = &listener.tls {
            assert!(!tls.identity.is_empty());
            assert!(!(tls.without_tls12 && tls.without_tls13));
            assert!(tls.client_auth == Default::default() || !tls.trust.is_empty(), "no stranger's authority counts");
        }
    }
}

/// Gives the messages. A protocol that is asked for is never passed over.
pub fn load_client(sources: Sources) -> Vec<String> {
    let protocol = sources.pairs().into_iter().rfind(|(key, _)| key == "security.protocol");
    let (dialling, warnings) = match within(16 << 20, || sources.load_client()) {
        Ok(loaded) => loaded,
        Err(error) => return vec![error.to_string()],
    };
    if let Some((_, protocol)) = protocol.filter(|(_, protocol)| !protocol.is_empty()) {
        let (protocol, DialSecurity { tls, login }) = (protocol.to_uppercase(), dialling.brokers);
        assert!((tls.is_some() || !protocol.ends_with("SSL")) && (login.is_some() || !protocol.starts_with("SASL")));
    }
    warnings
}

/// What is accepted reads the same once every word is in quotes.
pub fn check_jaas(text: &str) {
    let options = match jaas::parse(text) {
        Ok(options) => options,
        Err(accepted) => return check_message(&accepted),
    };
    let quoted = |word: &str| format!("\"{}\"", word.replace('\\', r"\\").replace('"', "\\\""));
    let written = options.iter().map(|(key, value)| format!(" {}={}", quoted(key), quoted(value.reveal())));
    assert_eq!(jaas::parse(&format!("ScramLoginModule optional{};", String::from_iter(written))), Ok(options));
}

/// Compiling patterns takes as long as loading many nodes, so only one text in sixteen is tried.
fn is_tried(rules: &str) -> bool {
    crc32c::crc32c(rules.as_bytes()).is_multiple_of(16)
}

pub fn rule_seeds() -> impl Iterator<Item = String> {
    let rules = [r"RULE:^CN=(.*?),OU=a$/$1_a/L, DEFAULT", r"RULE:CN=([^,]*),O=(\w+)/$1\/\$$2/U"];
    rules
        .into_iter()
        .flat_map(|rules| (0..).map(move |blanks| format!("{rules}{:blanks$}", "")).find(|it| is_tried(it)))
}

pub fn check_rules(rules: &str) {
    if is_tried(rules) {
        // The rules are read first. Then it fails for want of a key, so no file is opened.
        let tls = TlsConfig { principal_rules: rules.into(), ..TlsConfig::default() };
        let refusal = Acceptor::new("A", &ListenerSecurity { tls: Some(tls), ..ListenerSecurity::default() }).err();
        check_message(&refusal.unwrap().to_string());
    }
}
