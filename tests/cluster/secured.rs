//! The commands against nodes that have TLS, a login and ACLs. Each runs in a process of its own, as its own user.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, io};

use highwater_common::AdminAddress;
use highwater_common::config::Sources;
use highwater_drill::launcher::Signal;
use highwater_net::Dialler;
use serde_json::{Value, json};
use tempfile::tempdir;
use tokio::net::TcpStream;

use crate::commands::{Dev, Ended, Process, eventually, highwater, run};
use crate::http_access::{Answer, basic, exchange};
use crate::scene::PATIENCE;

const ADMIN: &str = "--command-config highwater-data/.secure/admin.properties";
const TRUST: &str = "ssl.ca.location=highwater-data/.secure/ca.pem";

/// In librdkafka's keys.
fn write_login(folder: &Path, user: &str, password: &str) {
    let login = format!("sasl.mechanisms=SCRAM-SHA-256\nsasl.username={user}\nsasl.password={password}");
    fs::write(folder.join(user), format!("security.protocol=sasl_ssl\n{login}\n{TRUST}\n")).unwrap();
}

fn mode(path: impl AsRef<Path>) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

/// With TLS, and without a certificate of its own.
async fn https(dev: &Dev<'_>, line: &str, header: &str, body: &str) -> Answer {
    let (dialling, _) = Sources::from_file(dev.told("command_config").as_ref()).unwrap().load_client().unwrap();
    let admin: AdminAddress = dev.told("admin").parse().unwrap();
    let stream = Dialler::new(&dialling.admins).unwrap().connect(&admin.address, PATIENCE).await.unwrap();
    exchange(stream, line, header, body).await
}

fn password_of(dev: &Dev<'_>) -> String {
    let (dialling, _) = Sources::from_file(dev.told("command_config").as_ref()).unwrap().load_client().unwrap();
    dialling.admins.login.unwrap().password.reveal().to_owned()
}

#[test]
fn an_operator_makes_a_user_grants_a_topic_sets_a_quota_and_takes_all_back() {
    let home = tempdir().unwrap();
    let dev = Dev::start(home.path(), "--secure --topic orders:1 --topic payroll:1");
    let admin = |line: &str| dev.run(&format!("{line} {ADMIN}"));
    let ann = |line: &str, input: &str| dev.feed(&format!("{line} --command-config ann"), input.as_bytes());
    write_login(home.path(), "ann", "hunter2 é");
    ann("topic list", "").fails(1, &["password"]);
    dev.run("topic list --timeout 1s").fails(1, &["TLS"]);
    dev.run("topic list --command-config absent").fails(2, &["absent"]);

    admin("user set ann").fails(2, &["no password"]);
    let made = dev.feed(&format!("user set ann --json {ADMIN}"), "hunter2 é\r\n".as_bytes()).json();
    assert_eq!(made, json!({ "name": "ann", "mechanisms": ["SCRAM-SHA-256", "SCRAM-SHA-512"], "created": true }));
    assert!(admin("user list").text().contains("ann     SCRAM-SHA-256,SCRAM-SHA-512  4096,4096"));
    for line in ["user list", "acl list", "quota list", "acl add --allow ann --operation all --cluster"] {
        ann(line, "").fails(1, &["ClusterAuthorizationFailed"]);
    }
    ann("topic produce orders", "a\n").fails(1, &["TopicAuthorizationFailed"]);

    admin("acl add --allow ann --producer --consumer --topic ord --prefixed").text();
    ann("topic produce orders", "a\n").text();
    assert_eq!(ann("topic consume orders", "").text(), "a\n");
    assert_eq!(ann("topic list --json", "").json()["total"], 1);
    let listed = admin("acl list --topic orders --operation write --json").json();
    let expected = json!({
        "resource_type": "Topic", "pattern": "Prefixed", "name": "ord", "principal": "User:ann", "host": "*",
        "operation": "Write", "permission": "Allow",
    });
    assert_eq!(listed["acls"], json!([expected]));
    let by_http = |line: &str| run(home.path(), &format!("{line} --admin {}", dev.told("admin")));
    by_http("cluster health --wait --command-config ann").fails(1, &["User:ann lacks the permission Describe"]);
    by_http(&format!("cluster health {ADMIN}")).text();
    let mut by_variable = dev.command("cluster doctor");
    by_variable.env("HIGHWATER_COMMAND_CONFIG", dev.told("command_config"));
    assert!(Process::start(by_variable, b"").wait().text().contains("the next two weeks, for 3 listeners"));

    admin("quota set --user ann --connections 1").fails(2, &["for an address"]);
    admin("quota set --user ann --produce 1MiB --mutations 0.5").text();
    admin("quota set --default-ip --connections 500").text();
    admin("quota set --user ann --fetch 2kB --mutations none").text();
    let rates = json!({ "producer_byte_rate": 1048576.0, "consumer_byte_rate": 2000.0 });
    assert_eq!(
        admin("quota list --user ann --json").json()["quotas"],
        json!([{ "entity": { "user": "ann" }, "rates": rates }])
    );
    admin("quota delete --user ann").text();
    admin("quota delete --user ann").fails(1, &["has no quota"]);
    assert_eq!(admin("quota list --json").json()["quotas"][0]["entity"], json!({ "ip": null }));

    admin("acl remove --topic orders --yes").fails(1, &["no ACL matches"]);
    admin("acl remove --allow ann").fails(1, &["This removes 4 ACLs", "nothing was removed"]);
    admin("acl remove --allow ann --operation write --yes").text();
    ann("topic produce orders", "b\n").fails(1, &["may not write to any topic"]);
    admin("user delete ann --yes").text();
    admin("user delete ann --yes").fails(1, &["does not exist"]);
    ann("topic list", "").fails(1, &["password"]);

    admin("quorum backup backup").text();
    admin("quorum remove 1").fails(1, &[]);
    let (password, data) = (password_of(&dev), home.path().join("highwater-data"));
    let shown = [admin("cluster events").text(), dev.process.stop(Signal::TERM).stderr].concat();
    let dump = run(home.path(), "quorum dump --folder highwater-data/__cluster_metadata").text();
    let audit = fs::read_to_string(data.join("audit.log")).unwrap();
    for text in [&shown, &dump, &audit] {
        assert!(text.contains("password of") && !text.contains("hunter2") && !text.contains(&password), "{text}");
    }
    assert!(audit.contains(r#""action":"RemoveVoter","outcome":"failed""#), "{audit}");
    for file in ["../backup", "audit.log", "first-users", ".secure/admin.properties", ".secure/node.pem"] {
        assert_eq!(mode(data.join(file)), 0o600, "{file}");
    }
    // The keys, the passwords and the ACLs last.
    let dev = Dev::start(home.path(), "--secure");
    assert_eq!(password_of(&dev), password);
    assert_eq!(dev.run(&format!("acl list --json {ADMIN}")).json()["acls"].as_array().unwrap().len(), 3);
}

#[tokio::test]
async fn the_nodes_of_a_split_cluster_ask_each_other_by_https_and_show_no_secret() {
    let home = tempdir().unwrap();
    let dev = Dev::start(home.path(), "--secure --controllers 1 --brokers 2 --topic orders:1");
    let (password, controller) = (password_of(&dev), dev.banner["nodes"][0]["admin"].as_str().unwrap());
    let ask =
        |line: &str| run(home.path(), &format!("{line} --json {ADMIN} --admin {}", &controller["https://".len()..]));
    let topic = ask("topic describe orders").json();
    assert_eq!((&topic["unreachable"], &topic["partitions"][0]["high_watermark"]), (&json!([]), &json!(0)));
    assert_eq!(ask("cluster verify").json()["unreachable"], json!([]));
    assert_eq!(ask("cluster doctor").stdout.windows(11).filter(|it| it == b"6 listeners").count(), 1);
    run(home.path(), &format!("cluster health --admin {controller}")).fails(1, &["certificate"]);
    run(home.path(), &format!("cluster health {ADMIN} --admin {}", controller.replace("https", "http")))
        .fails(1, &["use https://"]);

    let login = json!({ "user": "admin", "password": password }).to_string();
    assert!(https(&dev, "POST /api/v1/session", "", &login).await.header("set-cookie").unwrap().ends_with("; Secure"));
    let (login, own) =
        (basic("admin", &password), fs::read_to_string(home.path().join("highwater-data/broker-2.properties")));
    let own = own.unwrap().split("password=\"").nth(1).unwrap().split('"').next().unwrap().to_owned();
    let settings = https(&dev, "GET /api/v1/brokers/2/settings", &login, "").await;
    assert!(settings.text.contains("sasl.jaas.config") && !settings.text.contains(&own), "{settings:?}");
    assert_eq!(mode(home.path().join("highwater-data/broker-2.properties")), 0o600);
    let metrics = https(&dev, "GET /metrics", &login, "").await.text;
    let expiry = "highwater_certificate_expiry_timestamp_seconds{listener=\"admin\"} ";
    let expiry: i64 = metrics.lines().find_map(|line| line.strip_prefix(expiry)).unwrap().parse().unwrap();
    assert!((330..=366).contains(&((expiry - highwater_common::Timestamp::now().0 / 1000) / 86_400)));
}

#[tokio::test]
async fn with_mutual_tls_a_certificate_is_the_login_and_only_the_probes_need_none() {
    let home = tempdir().unwrap();
    let own = ["client.auth=required", "principal.mapping.rules=RULE:^CN=(.*)$/$1/"];
    let own = own.map(|setting| format!("--override listener.name.admin.ssl.{setting}")).join(" ");
    let dev = Dev::start(home.path(), &format!("--secure {own}"));
    assert_eq!(https(&dev, "GET /health/ready", "", "").await.status, 200);
    let (password, admin) = (password_of(&dev), dev.told("admin"));
    let login = json!({ "user": "admin", "password": password }).to_string();
    for (line, header, body) in
        [("GET /api/v1/node", &*basic("admin", &password), ""), ("POST /api/v1/session", "", &login)]
    {
        let answer = https(&dev, line, header, body).await;
        assert!(answer.status == 401 && answer.text.contains("client certificate"), "{answer:?}");
    }
    let plain = TcpStream::connect(admin.trim_start_matches("https://")).await.unwrap();
    assert_eq!(exchange(plain, "GET /health/live", "", "").await.status, 400);

    let certified = format!("security.protocol=SSL\nssl.keystore.location=highwater-data/.secure/node.pem\n{TRUST}");
    fs::write(home.path().join("certified"), certified).unwrap();
    run(home.path(), &format!("balance automatic off --command-config certified --admin {admin}")).text();
    let is_audited =
        |line: &str| line.contains(r#""principal":"User:node""#) && line.contains("PUT /api/v1/balance/automatic");
    eventually(|| {
        fs::read_to_string(home.path().join("highwater-data/audit.log")).ok()?.lines().any(is_audited).then_some(())
    });
}

#[tokio::test]
async fn where_a_sasl_listener_needs_a_certificate_the_admin_listener_needs_both() {
    let home = tempdir().unwrap();
    let dev = Dev::start(home.path(), "--secure --override listener.name.sasl_ssl.ssl.client.auth=required");
    let key = "ssl.keystore.location=highwater-data/.secure/node.pem";
    let login = fs::read_to_string(dev.told("command_config")).unwrap();
    fs::write(home.path().join("both"), format!("{login}\n{key}\n")).unwrap();
    fs::write(home.path().join("certified"), format!("security.protocol=SSL\n{key}\n{TRUST}")).unwrap();
    let ask = |config: &str| run(home.path(), &format!("quorum status {config} --admin {}", dev.told("admin")));
    ask("--command-config both").text();
    ask("--command-config certified").fails(1, &["needs a login"]);
    ask(ADMIN).fails(1, &["client certificate"]);
}

#[test]
fn format_takes_first_users_and_no_error_repeats_a_secret() {
    let home = tempdir().unwrap();
    let node = "process.roles=controller\nnode.id=1\ncontroller.quorum.voters=1@127.0.0.1:0\nlog.dirs=data\n\
                controller.listener.names=CONTROLLER\nlisteners=CONTROLLER://127.0.0.1:0\nadmin.listener=127.0.0.1:0\n";
    fs::write(home.path().join("node"), node).unwrap();
    let format = |flags: &str, input: &[u8]| {
        let line = format!("format --json --config node --cluster-id MkU3OEVBNTcwNTJENDM2Qg {flags}");
        Process::start(highwater(home.path(), &line), input).wait()
    };
    let fails = |ended: Ended, code, cause| {
        assert!(!ended.stderr.contains("hunter2"), "{}", ended.stderr);
        ended.fails(code, &[cause]);
    };
    fails(
        run(home.path(), "server --config node --override admin.metrics.token=hunter2"),
        1,
        "admin.metrics.token=...",
    );
    fails(run(home.path(), "server --config node --override ssl.key.password:hunter2"), 2, "KEY=VALUE");
    fails(run(home.path(), "topic list --admin https://ann:hunter2@127.0.0.1:1"), 2, "--command-config");
    fails(format("--add-scram SCRAM-SHA-512=[name=ann,pasword=hunter2]", b""), 2, "part 2");
    fails(format("--user ann --user bob", b"hunter2\n"), 2, "no password for \"bob\"");
    assert!(!home.path().join("data").exists());

    let first_users = |ended: Ended| -> Value { ended.json()["first_users"].take() };
    assert_eq!(first_users(format("--user ann -S SCRAM-SHA-512=[name=bob,password=b]", b"a")), json!(["ann", "bob"]));
    let written = fs::read(home.path().join("data/first-users")).unwrap();
    assert_eq!(first_users(format("--ignore-formatted --user eve", b"e")), json!([]));
    assert_eq!(fs::read(home.path().join("data/first-users")).unwrap(), written);
    fails(run(home.path(), "server --config node --override audit.log.file=absent/audit"), 1, "audit.log.file");
}

#[test]
fn without_tls_only_a_listener_that_has_a_login_is_sent_the_password() {
    let home = tempdir().unwrap();
    let login = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.username=ann\nsasl.password=hunter2";
    fs::write(home.path().join("ann"), login).unwrap();
    let stranger = TcpListener::bind("127.0.0.1:0").unwrap();
    let line = format!("quorum status --command-config ann --timeout 1s --admin {}", stranger.local_addr().unwrap());
    run(home.path(), &line).fails(1, &["no answer in time"]);
    stranger.set_nonblocking(true).unwrap();
    let heard = String::from_iter(stranger.incoming().map_while(Result::ok).map(|it| io::read_to_string(it).unwrap()));
    assert!(heard.contains("GET /api/v1/") && !heard.contains("authorization"), "{heard}");

    let mut dev =
        highwater(home.path(), "dev --port 0 --admin-port 0 --json --override admin.security.protocol=SASL_PLAINTEXT");
    dev.args(["--override", r#"listener.name.admin.sasl.jaas.config=PlainLoginModule required user_ann="hunter2";"#]);
    let mut dev = Process::start(dev, b"");
    let banner: Value = serde_json::from_str(&dev.printed(|text| text.ends_with('\n'))).unwrap();
    let line = format!("quorum status --admin {}", banner["admin"].as_str().unwrap());
    run(home.path(), &line).fails(1, &["needs a login", "--command-config"]);
    run(home.path(), &format!("{line} --command-config ann")).text();
}

#[test]
fn a_command_finds_the_listener_that_takes_its_login_and_the_doctor_faults_no_other() {
    let home = tempdir().unwrap();
    let settings = [
        "listeners=OPEN://127.0.0.1:0,SASL_SSL://127.0.0.1:0,CONTROLLER://127.0.0.1:0",
        "advertised.listeners=OPEN://127.0.0.1:0,SASL_SSL://127.0.0.1:0",
        "listener.security.protocol.map=OPEN:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:SASL_SSL",
    ];
    let dev = Dev::start(home.path(), &format!("--secure --override {}", settings.join(" --override ")));
    let by_http = |line: &str| run(home.path(), &format!("{line} {ADMIN} --json --admin {}", dev.told("admin"))).json();
    assert_eq!(by_http("topic create orders")["created"], true);
    let findings = by_http("cluster doctor")["findings"].to_string();
    assert!(!findings.contains("OPEN"), "{findings}");
}
