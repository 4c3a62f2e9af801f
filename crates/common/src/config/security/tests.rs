use std::path::Path;

use super::*;
use crate::config::tests::{file, load, refused};
use crate::config::{Sources, ValueType};

const SECURED: &str = r#"listeners=INSIDE://:9092,SASL_SSL://:9094,CONTROLLER://:9093
listener.security.protocol.map=INSIDE:SSL,SASL_SSL:SASL_SSL,CONTROLLER:SASL_PLAINTEXT
inter.broker.listener.name=INSIDE
ssl.keystore.location=/node.pem
ssl.key.password=hunter2
ssl.truststore.location=/ca.pem
ssl.client.auth=required
listener.name.sasl_ssl.ssl.key.location=/public.key
listener.name.sasl_ssl.ssl.certificate.location=/public.crt
listener.name.sasl_ssl.scram-sha-512.connections.max.reauth.ms=5000
listener.name.controller.sasl.enabled.mechanisms=PLAIN
sasl.mechanism.controller.protocol=PLAIN
listener.name.controller.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \
    username="node" password="hunter2" user_node="hunter2";
"#;

fn security(more: &str) -> SecurityConfig {
    load(&format!("{SECURED}{more}")).config.security
}

fn client(text: &str) -> Result<Dialling, String> {
    let loaded = Sources::from_text(Path::new("c"), text).unwrap().load_client();
    loaded.map(|(dialling, _)| dialling).map_err(|error| error.to_string())
}

#[test]
fn a_listeners_own_settings_lie_over_the_plain_ones() {
    let SecurityConfig { listeners, dialling, .. } = security("");
    let [inside, outside] = ["INSIDE", "SASL_SSL"].map(|name| listeners[name].tls.clone().unwrap());
    assert_eq!((inside.identity.len(), inside.client_auth), (1, ClientAuth::Required));
    assert_eq!((outside.identity.len(), outside.client_auth), (2, ClientAuth::None));
    let lifetimes = Vec::from_iter(listeners["SASL_SSL"].sasl.clone().unwrap().mechanisms.into_values());
    assert_eq!(lifetimes, [None, Some(Duration::from_secs(5))]);
    assert_eq!((dialling.brokers.tls, dialling.controllers.login.unwrap().user), (Some(inside), "node".into()));
}

#[test]
fn a_variable_overrides_a_listeners_setting_however_the_file_spells_it() {
    let name = "HIGHWATER_LISTENER_NAME_SASL_SSL_SCRAM_SHA_512_CONNECTIONS_MAX_REAUTH_MS";
    let loaded = file(SECURED).with_environment([(name.into(), "0".into())]).unwrap().load().unwrap();
    assert!(
        loaded.config.security.listeners["SASL_SSL"].sasl.clone().unwrap().mechanisms.values().all(Option::is_none)
    );
}

#[test]
fn the_admin_listener_is_no_way_around_the_others() {
    let admin = security("").admin;
    assert_eq!(admin.tls.unwrap().client_auth, ClientAuth::Required);
    assert!(admin.sasl.unwrap().plain_users.contains_key("node"));
    assert!(!security("admin.security.protocol=PLAINTEXT").admin.authenticates());
    assert_eq!(load("").config.security.admin.tls, None);
}

#[test]
fn a_node_logs_in_at_admin_listeners_as_it_would_at_its_only_listener_with_sasl() {
    let loaded = load(
        "listeners=PLAINTEXT://:9092,SASL_PLAINTEXT://:9094,CONTROLLER://:9093\n\
         listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT\n\
         sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required username=node password=p;",
    );
    assert_eq!(loaded.config.security.dialling.admins.login.unwrap().user, "node");
}

#[test]
fn no_secret_is_in_a_listing_an_error_or_a_warning() {
    let loaded = load(&format!("{SECURED}admin.metrics.token=hunter2\nMIIEvQIBADANBgkqhkiG9w0BAQEFAAShunter2"));
    assert!(!format!("{loaded:?} {:?}", file(SECURED)).contains("hunter2"));
    let password = loaded.config.settings.iter().find(|it| it.key == "ssl.key.password").unwrap();
    assert_eq!((&password.value, password.value_type), (&None, ValueType::Password));
    for jaas in [
        r#"password="hunter2";"#,
        r#"PlainLoginModule required password="hunter2"#,
        "PlainLoginModule required hunter2;",
    ] {
        let more = format!("{SECURED}listener.name.controller.plain.sasl.jaas.config={jaas}");
        let error = file(&more).load().unwrap_err().to_string();
        assert!(error.contains("sasl.jaas.config is not valid; expected") && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn what_would_leave_a_listener_less_safe_than_was_meant_stops_the_start() {
    for (more, words) in [
        ("listener.name.insde.ssl.client.auth=required", "is for no listener or mechanism"),
        ("listener.name.inside.gssapi.sasl.jaas.config=x", "is for no listener or mechanism"),
        ("ssl.client.auth=true", "expected none, requested or required"),
        ("ssl.truststore.location=", "the authorities whose clients listener INSIDE lets in"),
        ("ssl.keystore.location=", "the private key and the certificates of listener INSIDE"),
        ("ssl.enabled.protocols=TLSv1.1", "TLSv1.2, TLSv1.3, or both"),
        ("sasl.enabled.mechanisms=GSSAPI", "Highwater does not implement another"),
        (
            "sasl.mechanism.controller.protocol=SCRAM-SHA-256",
            "one of the sasl.enabled.mechanisms of listener CONTROLLER",
        ),
        ("super.users=User:a,User:b", "separated by semicolons"),
        ("security.inter.broker.protocol=SSL", "no value beside inter.broker.listener.name"),
    ] {
        refused(&format!("{SECURED}{more}"), words);
    }
    assert!(load("ssl.keystore.location=/node.pem").warnings[0].contains("no listener's protocol has SSL"));
}

#[test]
fn jaas_values_may_be_bare_quoted_or_escaped() {
    let options =
        jaas::parse(r#"ScramLoginModule REQUIRED username = ann password="a\"; b" "user_x y"='z' ;"#).unwrap();
    let options = Vec::from_iter(options.iter().map(|(key, value)| (key.as_str(), value.reveal())));
    assert_eq!(options, [("password", "a\"; b"), ("user_x y", "z"), ("username", "ann")]);
}

#[test]
fn a_java_clients_file_and_librdkafkas_say_the_same() {
    let java = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nacks=all\n\
                sasl.jaas.config=PlainLoginModule required username=\"ann\" password=\"x\";";
    let c = "security.protocol=sasl_plaintext\nsasl.mechanisms=PLAIN\nsasl.username=ann\nsasl.password=x";
    assert_eq!(client(java), client(c));
    let apart = client(&format!("{c}\ncontroller.security.protocol=SSL")).unwrap();
    assert!(apart.brokers.login.is_some() && apart.controllers.login.is_none() && apart.controllers.tls.is_some());
    assert!(client("security.protocol=SASL_SSL").unwrap_err().contains("sasl.mechanism is not set"));
}
