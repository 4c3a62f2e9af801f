//! What the admin listener shows each user, their sessions and their quotas, on a node that has a login.
//!
//! Only the admin listener has one, so that the story can set its scene by the other listeners, as a super user.

use std::fs;
use std::ops::Deref;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use highwater_common::authorize::Operation::*;
use highwater_common::authorize::{Acl, Operation, Pattern, Permission, Resource};
use highwater_common::config::Voter;
use highwater_common::control::{AlterQuotas, AlterUsers, CreateAcls, DescribeQuorum, QuotaChange};
use highwater_common::quota::{Entity, QuotaKind};
use highwater_common::users::ScramHash;
use highwater_common::{IncarnationId, NodeId, Offset};
use highwater_drill::launcher::Shape;
use highwater_net::{ControllerClient, sasl};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::scene::{Scene, deadline, until};

const NODE: NodeId = NodeId(1);
pub const ROOT: &str = "root";
/// Every user's.
pub const PASSWORD: &str = "pässword: 1";

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub head: String,
    pub text: String,
}

impl Answer {
    #[track_caller]
    pub fn json(&self) -> Value {
        assert!(self.status < 300, "{self:?}");
        serde_json::from_str(&self.text).unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }
}

pub fn basic(user: &str, password: &str) -> String {
    format!("Authorization: Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

pub async fn exchange(mut stream: impl AsyncRead + AsyncWrite + Unpin, line: &str, header: &str, body: &str) -> Answer {
    let head = ["Host: localhost", "Connection: close", "Content-Type: application/json", header];
    let head = String::from_iter(head.iter().filter(|it| !it.is_empty()).map(|it| format!("{it}\r\n")));
    let request = format!("{line} HTTP/1.1\r\n{head}Content-Length: {}\r\n\r\n{body}", body.len());
    let mut answer = String::new();
    stream.write_all(request.as_bytes()).await.and(stream.flush().await).unwrap();
    stream.read_to_string(&mut answer).await.unwrap();
    let (head, text) = answer.split_once("\r\n\r\n").unwrap();
    Answer { status: head[9..12].parse().unwrap(), head: head.into(), text: text.into() }
}

pub fn acl(permission: Permission, user: &str, operation: Operation, on: Resource<'_>) -> Acl {
    let ((resource_type, name), principal) = (on.parts(), format!("User:{user}"));
    Acl {
        resource_type,
        pattern: Pattern::Literal,
        name: name.into(),
        principal,
        host: "*".into(),
        operation,
        permission,
    }
}

pub struct Guarded {
    scene: Scene,
    controller: ControllerClient,
}

impl Deref for Guarded {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.scene
    }
}

impl Guarded {
    pub async fn new() -> Self {
        let settings = [
            ("admin.security.protocol", "SASL_PLAINTEXT"),
            ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"),
            ("super.users", "User:ANONYMOUS;User:root"),
            ("connection.failed.authentication.delay.ms", "0"),
            ("offsets.topic.num.partitions", "1"),
            ("load.window.ms", "1200"),
        ];
        let scene = Scene::stopped(Shape::Combined { nodes: 1 }, &settings);
        scene.start_all().unwrap();
        scene.wait_ready(NODE).await.unwrap();
        let voter = Voter { id: NODE, address: scene.node(NODE).controller.clone().unwrap() };
        let node = Self { controller: ControllerClient::new(vec![voter], scene.id(), None), scene };
        node.set_password([ROOT], PASSWORD).await;
        node
    }

    pub async fn metadata_offset(&self) -> u64 {
        self.controller.call(&DescribeQuorum, deadline()).await.unwrap().committed.0
    }

    async fn catch_up(&self) {
        let committed = self.metadata_offset().await;
        until("the broker has the change", async || match self.ask(ROOT, "GET /api/v1/cluster", "").await {
            answer if answer.status == 200 && answer.json()["metadata_offset"].as_u64() >= Some(committed) => Ok(()),
            answer => Err(answer),
        })
        .await
    }

    pub async fn set_password(&self, users: impl IntoIterator<Item = impl ToString>, password: &str) {
        let credential = sasl::credential(ScramHash::Sha256, password, 4096);
        let changes = users.into_iter().map(|user| (user.to_string(), ScramHash::Sha256, Some(credential.clone())));
        let request = AlterUsers { request: IncarnationId::random().0, changes: changes.collect() };
        self.controller.call(&request, deadline()).await.unwrap();
        self.catch_up().await;
    }

    pub async fn grant(&self, acls: impl IntoIterator<Item = Acl>) {
        self.controller.call(&CreateAcls { acls: acls.into_iter().collect() }, deadline()).await.unwrap();
        self.catch_up().await;
    }

    pub async fn send(&self, header: &str, line: &str, body: &str) -> Answer {
        exchange(TcpStream::connect(self.node(NODE).admin.to_string()).await.unwrap(), line, header, body).await
    }

    pub async fn ask(&self, user: &str, line: &str, body: &str) -> Answer {
        self.send(&basic(user, PASSWORD), line, body).await
    }

    /// A topic with three records.
    pub async fn stock(&self, topic: &str) {
        self.create_topic(topic, 1, deadline()).await.unwrap();
        let records = r#"{"records": [{"value": "a"}, {"value": "b"}, {"value": "c"}]}"#;
        self.ask(ROOT, &format!("POST /api/v1/topics/{topic}/records"), records).await.json();
    }

    pub async fn commit(&self, group: &str, topics: &[&str]) {
        let commits = topics.iter().map(|topic| ((topic.to_string(), 0), Offset(1))).collect();
        self.client().commit(group, &commits, deadline()).await.unwrap();
    }

    /// Stops the node, which leaves no line unwritten.
    pub async fn audit_log(&self) -> Vec<Value> {
        self.stop().await.unwrap();
        let text = fs::read_to_string(self.node(NODE).data_dir.join("audit.log")).unwrap();
        assert!(!text.contains(PASSWORD) && !self.log(NODE).contains(PASSWORD));
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

fn column(rows: &Value, name: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

#[tokio::test]
async fn no_answer_names_a_topic_or_a_group_that_the_caller_may_not_describe() {
    let node = Guarded::new().await;
    node.set_password(["ann", "bob"], PASSWORD).await;
    for topic in ["ours", "hidden-topic"] {
        node.stock(topic).await;
    }
    node.commit("team", &["ours"]).await;
    node.commit("mixed", &["ours", "hidden-topic"]).await;
    node.commit("hidden-group", &["ours"]).await;
    let own = [Resource::Topic("ours"), Resource::Group("team"), Resource::Group("mixed")];
    let own = ["ann", "bob"].into_iter().flat_map(|user| own.map(|it| acl(Permission::Allow, user, Read, it)));
    node.grant(own.chain([acl(Permission::Allow, "ann", Describe, Resource::Cluster)])).await;
    // Every group has lost records unread, which is a problem that names it.
    let cut = r#"{"partitions": [{"partition": 0, "before": 2}]}"#;
    node.ask(ROOT, "POST /api/v1/topics/ours/delete-records", cut).await.json();

    let get = async |user, path: &str| node.ask(user, &format!("GET /api/v1/{path}"), "").await;
    for path in ["topics?load=true", "groups?lag=true", "groups/mixed", "brokers", "problems", "events"] {
        until(&format!("{path} has something to hide"), async || match get(ROOT, path).await {
            answer if answer.text.contains("hidden-") => Ok(()),
            answer => Err(answer),
        })
        .await;
        let shown = get("ann", path).await.json().to_string();
        assert!(!shown.contains("hidden-") && (shown.contains("ours") || shown.contains("team")), "{path}: {shown}");
    }
    assert_eq!(get("ann", "topics").await.json()["total"], 1);
    let groups = get("ann", "groups?lag=true").await.json();
    assert_eq!(
        [column(&groups["groups"], "group_id"), column(&groups["groups"], "lag")],
        [json!(["mixed", "team"]), json!([null, 2])]
    );
    assert_eq!(get("ann", "groups?topic=hidden-topic").await.json()["total"], 0);
    assert_eq!(get("ann", "groups/mixed").await.json()["lag"], 2);
    assert_eq!(get("ann", "topics/ours").await.json()["configs"], json!({}));
    assert_eq!(get(ROOT, "topics/ours").await.json()["configs"]["segment.bytes"], "1048576");
    // A refusal does not tell whether there is such a thing.
    for path in ["topics/hidden-topic", "topics/none", "groups/hidden-group", "groups/-?id=hidden-group", "groups/none"]
    {
        assert_eq!(get("ann", path).await.status, 403, "{path}");
    }

    // A page is filled from beyond the events that are hidden.
    let first = get("bob", "events?limit=1&kind=topic,access,broker").await.json();
    assert_eq!((column(&first["events"], "what"), &first["next"]), (json!(["created topic ours"]), &json!(null)));
    let access = column(&get(ROOT, "events?kind=access").await.json()["events"], "what").to_string();
    assert!(access.contains(r#"set the SCRAM-SHA-256 password of \"bob\""#), "{access}");
    assert!(access.contains("added the ACL Allow User:ann from * to Read Topic:Literal:ours"), "{access}");

    let refusal = node.ask("ann", "POST /api/v1/groups/mixed/reset", r#"{"to": "latest"}"#).await;
    assert!(refusal.status == 403 && !refusal.text.contains("hidden-"), "{refusal:?}");
    let reset = async |topic| {
        let body = json!({ "to": "latest", "topics": [{ "topic": topic }] });
        node.ask("ann", "POST /api/v1/groups/mixed/reset", &body.to_string()).await.status
    };
    assert_eq!([reset("hidden-topic").await, reset("ours").await], [403, 200]);
    assert_eq!(
        Vec::from_iter(node.client().committed("mixed", deadline()).await.unwrap().into_values()),
        [Offset(1), Offset(3)]
    );
}

#[tokio::test]
async fn a_session_stands_for_the_password_until_that_changes_or_the_user_logs_out() {
    let node = Guarded::new().await;
    node.set_password(["ann"], PASSWORD).await;
    let log_in = async |password| {
        let body = json!({ "user": "ann", "password": password });
        let answer = node.send("", "POST /api/v1/session", &body.to_string()).await;
        assert_eq!(answer.json()["by"], "session");
        let (cookie, flags) = answer.header("set-cookie").unwrap().split_once("; ").unwrap();
        assert_eq!(flags, "Max-Age=43200; HttpOnly; SameSite=Strict");
        format!("Cookie: other=é; {cookie}")
    };
    let status = async |header: &str| node.send(header, "GET /api/v1/topics", "").await.status;
    assert_eq!(node.send("", "GET /api/v1/session", "").await.json()["needs_login"], true);
    let (left, kept) = (log_in(PASSWORD).await, log_in(PASSWORD).await);
    assert_eq!(node.send(&kept, "GET /api/v1/session", "").await.json()["user"], "ann");
    assert_eq!(node.send(&left, "DELETE /api/v1/session", "").await.json()["user"], json!(null));
    assert_eq!([status(&left).await, status(&kept).await, status(&format!("{kept}x")).await], [401, 200, 401]);

    node.set_password(["ann"], "another").await;
    assert_eq!([status(&kept).await, status(&basic("ann", PASSWORD)).await], [401, 401]);
    assert_eq!(status(&log_in("another").await).await, 200);
    let own = node.audit_log().await.into_iter().filter(|line| line["principal"] == "User:ann").collect();
    assert_eq!(column(&own, "detail"), json!(["logged in", "logged in", "logged out", "logged in"]));
}

#[tokio::test]
async fn http_is_no_way_around_a_users_quotas() {
    let node = Guarded::new().await;
    node.set_password(["ann"], PASSWORD).await;
    let rates = [(QuotaKind::Mutations, 0.01), (QuotaKind::ProduceBytes, 1.0), (QuotaKind::FetchBytes, 1.0)];
    let rates = rates.map(|(kind, rate)| (kind, Some(rate.try_into().unwrap()))).into();
    let changes = vec![QuotaChange { entity: Entity::of([("user", Some("ann"))]).unwrap(), rates }];
    node.controller.call(&AlterQuotas { changes, validate_only: false }, deadline()).await.unwrap();
    node.grant([acl(Permission::Allow, "ann", All, Resource::Topic("*"))]).await;

    let mistyped = node.ask("ann", "POST /api/v1/topics", r#"{"name": "a", "partitions": 1000000}"#).await;
    assert!((400..429).contains(&mistyped.status), "{mistyped:?}");
    let record = json!({ "records": [{ "value": "a".repeat(200) }] }).to_string();
    let (write, read) = (("POST /api/v1/topics/a/records", &*record), ("GET /api/v1/topics/a/records", ""));
    for (line, body) in [("POST /api/v1/topics", r#"{"name": "a", "partitions": 2}"#), write, read] {
        node.ask("ann", line, body).await.json();
    }
    let before = node.metadata_offset().await;
    let (create, grow) =
        (("POST /api/v1/topics", r#"{"name": "b"}"#), ("POST /api/v1/topics/a/partitions", r#"{"count": 3}"#));
    for (line, body) in [create, grow, ("DELETE /api/v1/topics/a", ""), write, read] {
        let answer = node.ask("ann", line, body).await;
        let seconds = answer.header("retry-after").map(|it| it.parse::<u32>().unwrap());
        assert!(answer.status == 429 && seconds.is_some_and(|it| (100..=300).contains(&it)), "{line}: {answer:?}");
    }
    assert_eq!(node.metadata_offset().await, before);
    assert_eq!(node.ask(ROOT, read.0, "").await.json()["records"].as_array().unwrap().len(), 1);
    node.ask(ROOT, create.0, create.1).await.json();
}
