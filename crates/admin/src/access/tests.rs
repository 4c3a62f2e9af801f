//! The gate and the listener's limits, on nodes with made-up state. The cluster tests hold each route to its permission.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use axum::http::Request;
use axum::routing::get;
use highwater_common::Address;
use highwater_common::authorize::{Acl, CLUSTER_NAME, Operation, Pattern, Permission, Policy, Principal, ResourceType};
use highwater_common::config::security::{SaslConfig, Secret, SecurityConfig};
use highwater_common::metadata::{AccessChange, Image, Record};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use super::table::{Need, TABLE};
use super::{Caller, Peer};
use crate::routes::tests::{description, raw};
use crate::routes::{MAX_CONNECTIONS_OF_AN_ADDRESS, Routes, all, bodies, router};
use crate::tests::{Fake, bind, image, start};
use crate::{AuditLog, serve};

const JSON: &str = "Content-Type: application/json";
/// `ann:secret`.
const ANN: &str = "Authorization: Basic YW5uOnNlY3JldA==";

fn with_login() -> SecurityConfig {
    let mut security = SecurityConfig::default();
    let plain_users = [("ann".to_owned(), Secret::new("secret"))].into();
    security.admin.sasl = Some(SaslConfig { plain_users, ..SaslConfig::default() });
    security
}

fn listen(node: impl Into<Arc<Fake>>, security: &SecurityConfig) -> Address {
    let (bound, address) = bind();
    tokio::spawn(serve(bound.listen().unwrap(), node.into(), security).unwrap());
    address
}

/// The status of a request that is handed to the router as if it came from `host`. No socket is opened.
async fn status_from(router: &Router, host: &str, line: &str, header: Option<&str>) -> u16 {
    let (method, path) = line.split_once(' ').unwrap();
    let request = Request::builder().method(method).uri(path).header("content-type", "application/json");
    let request =
        header.iter().flat_map(|it| it.split_once(": ")).fold(request, |it, (name, value)| it.header(name, value));
    let request = request.extension(Peer { host: host.parse().unwrap(), has_certificate: false, certified: None });
    let answer = TowerToHyperService::new(router.clone()).call(request.body(Body::empty()).unwrap()).await;
    answer.unwrap().status().as_u16()
}

#[test]
fn the_table_has_one_row_for_each_route_and_no_other() {
    let mut routes = BTreeSet::from(["GET /".to_owned(), "GET /console/{*path}".to_owned()]);
    for (path, item) in description()["paths"].as_object().unwrap() {
        routes.extend(item.as_object().unwrap().keys().map(|method| format!("{} {path}", method.to_uppercase())));
    }
    let mut rows = Vec::from_iter(TABLE.iter().map(|(row, _)| row.to_string()));
    rows.sort();
    assert_eq!(rows, Vec::from_iter(routes));
    let changes = TABLE.iter().filter(|(row, _)| !row.starts_with("GET") && !row.ends_with("/session"));
    for (row, need) in changes {
        assert!(!matches!(need, Need::Nothing | Need::Anyone | Need::Login | Need::Everything), "{row}");
    }
}

#[tokio::test]
async fn a_route_without_a_row_is_refused_to_everyone() {
    let routes = Routes::pages(Router::new().route("/api/v1/new", get(async || "open")));
    let router = router(routes, Arc::new(Fake::new(1, None)), &SecurityConfig::default());
    assert_eq!(status_from(&router, "127.0.0.1", "GET /api/v1/new", None).await, 403);
}

#[tokio::test]
async fn beyond_loopback_a_change_needs_a_login_or_the_setting() {
    let serving = |security| router(all(), Arc::new(Fake::new(1, Some(Image::default()))), &security);
    let (closed, guarded) = (serving(SecurityConfig::default()), serving(with_login()));
    let open = serving(SecurityConfig { allows_remote_changes: true, ..SecurityConfig::default() });
    let changes = TABLE.iter().filter(|(row, need)| !row.starts_with("GET") && *need != Need::Anyone);
    for line in changes.map(|(row, _)| row.replace(['{', '}'], "")) {
        assert_eq!(status_from(&closed, "192.0.2.1", &line, None).await, 403, "{line}");
        // A password that nothing checks is no login.
        assert_eq!(status_from(&closed, "192.0.2.1", &line, Some(ANN)).await, 403, "{line}");
        for (router, host, header) in
            [(&closed, "::1", None), (&open, "192.0.2.1", None), (&guarded, "192.0.2.1", Some(ANN))]
        {
            assert!(![401, 403].contains(&status_from(router, host, &line, header).await), "{line} from {host}");
        }
    }
    assert_eq!(status_from(&closed, "192.0.2.1", "GET /api/v1/topics", None).await, 200);
}

#[tokio::test]
async fn the_token_opens_the_metrics_and_nothing_else() {
    let metrics_token = Some(Secret::new("t0ken"));
    let guarded = listen(Fake::new(1, None), &SecurityConfig { metrics_token: metrics_token.clone(), ..with_login() });
    let open = listen(Fake::new(1, None), &SecurityConfig { metrics_token, ..SecurityConfig::default() });
    let (right, wrong) = ("Authorization: bearer t0ken", "Authorization: Bearer t0ke");
    for (node, line, headers, expected) in [
        (&guarded, "GET /metrics", &[right][..], 200),
        (&guarded, "GET /metrics", &[ANN], 200),
        (&guarded, "GET /metrics", &[wrong], 401),
        (&guarded, "HEAD /metrics", &[], 401),
        (&guarded, "GET /api/v1/node", &[right], 401),
        (&guarded, "GET /health/live", &[wrong], 200),
        (&open, "GET /metrics", &[], 401),
        (&open, "GET /metrics", &[right], 200),
        (&open, "GET /api/v1/node", &[], 200),
    ] {
        assert_eq!(raw(node, line, headers, "").await.0, expected, "{line} with {headers:?}");
    }
}

#[tokio::test]
async fn a_failed_login_waits_and_is_audited_without_its_password() {
    let (folder, delay, mut security) = (tempfile::tempdir().unwrap(), Duration::from_millis(150), with_login());
    security.admin.failure_delay = delay;
    let (path, mut fake) = (folder.path().join("audit.log"), Fake::new(1, Some(Image::default())));
    fake.events = fake.events.with_audit_log(AuditLog::start(&path, 1 << 20).unwrap());
    let fake = Arc::new(fake);
    let node = listen(fake.clone(), &security);
    // A password that is remembered lets no other one in.
    assert_eq!(raw(&node, "GET /api/v1/node", &[ANN], "").await.0, 200);
    for (line, header, body) in [
        ("GET /api/v1/node", "Authorization: Basic YW5uOmh1bnRlcjI=", ""),
        ("GET /api/v1/node", "Authorization: Basic hunter2", ""),
        ("POST /api/v1/session", JSON, r#"{"user": "ann", "password": "hunter2"}"#),
        ("POST /api/v1/session", JSON, r#"{"user": "nobody", "password": "hunter2"}"#),
    ] {
        let asked = Instant::now();
        let (status, head, body) = raw(&node, line, &[header], body).await;
        assert!(status == 401 && asked.elapsed() >= delay && !body.contains("hunter2"), "{header}: {status} {body}");
        assert!(head.contains("www-authenticate: basic") && !head.contains("set-cookie"), "{head}");
    }
    let secret = r#"{"set": {"listener.name.a.ssl.key.password": "hunter2", "log.retention.ms": "5"}}"#;
    assert_eq!(raw(&node, "PATCH /api/v1/brokers/7/settings", &[JSON, ANN], secret).await.0, 404);
    assert!(fake.events.audit_log().unwrap().flush(Duration::from_secs(60)));
    let text = std::fs::read_to_string(path).unwrap();
    let lines = Vec::from_iter(text.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()));
    let told = Vec::from_iter(lines.iter().map(|it| format!("{} {} {}", it["principal"], it["action"], it["outcome"])));
    assert_eq!(told[..4], [r#"null "Authenticate" "refused""#; 4]);
    assert_eq!(told[4..], [r#""User:ann" "PATCH /api/v1/brokers/{id}/settings" "failed""#]);
    assert!(!text.contains("hunter2") && text.contains("log.retention.ms"), "{text}");
}

#[test]
fn seeing_all_takes_every_name_that_there_could_be() {
    use {Operation::*, Pattern::*, Permission::*, ResourceType::*};
    let sees_all = |allows_without_acls, acls: &[(Permission, &str, Operation, ResourceType, Pattern, &str)]| {
        let mut image = Image::default();
        for &(permission, who, operation, resource_type, pattern, name) in acls {
            let (principal, name, host) = (format!("User:{who}"), name.into(), "*".into());
            let acl = Acl { resource_type, pattern, name, principal, host, operation, permission };
            image.apply(&Record::ChangeAccess(Box::new(AccessChange::AddAcl(acl))));
        }
        let policy = Arc::new(Policy { enforces: true, allows_without_acls, ..Policy::default() });
        Caller { principal: Principal::user("ann"), host: IpAddr::from([127, 0, 0, 1]), proof: None, policy }
            .sees_all(&image)
    };
    let [topics, groups] = [Topic, Group].map(|kind| (Allow, "ann", Read, kind, Literal, "*"));
    assert!(sees_all(false, &[topics, groups, (Deny, "bob", All, Topic, Literal, "a")]));
    assert!(!sees_all(false, &[topics]) && !sees_all(false, &[groups, (Allow, "ann", Read, Topic, Prefixed, "a")]));
    assert!(!sees_all(false, &[topics, groups, (Deny, "*", Describe, Group, Prefixed, "a")]));
    let (closed, others) =
        ((Deny, "ann", All, Cluster, Literal, "kafka-cluster"), (Allow, "bob", Read, Topic, Literal, "a"));
    assert!(sees_all(true, &[closed]) && !sees_all(true, &[closed, others]));
}

#[tokio::test]
async fn a_problem_counts_the_partitions_that_the_caller_may_not_describe_and_names_none() {
    let mut image = image([1, 2, 3].map(|id| start(id, None)));
    let (name, principal, host) = (CLUSTER_NAME.into(), "User:ann".into(), "*".into());
    let (resource_type, pattern, operation) = (ResourceType::Cluster, Pattern::Literal, Operation::Describe);
    let acl = Acl { resource_type, pattern, name, principal, host, operation, permission: Permission::Allow };
    image.apply(&Record::ChangeAccess(Box::new(AccessChange::AddAcl(acl))));
    for enforces in [false, true] {
        let security = SecurityConfig { policy: Policy { enforces, ..Policy::default() }, ..with_login() };
        let node = listen(Fake::new(9, Some(image.clone())), &security);
        let (_, _, health) = raw(&node, "GET /api/v1/cluster/health", &[ANN], "").await;
        assert_eq!(health.contains("orders"), !enforces, "{health}");
        assert_eq!(health.matches("waiting for broker 3: 1 partition").count(), 2 * usize::from(enforces), "{health}");
    }
}

async fn answer(stream: &mut TcpStream) -> String {
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).await.ok();
    String::from_utf8(answer).unwrap()
}

#[tokio::test]
async fn half_sent_bodies_fill_their_room_for_a_while_and_hold_up_no_small_change() {
    let node = start(1, Some(Image::default()));
    let line = "POST /api/v1/topics/a/records";
    let head = format!("{line} HTTP/1.1\r\nHost: a\r\n{JSON}\r\nContent-Length: {}\r\n", bodies::MAX_BYTES);
    let mut slow = Vec::new();
    for _ in 0..bodies::MAX_BYTES_TOGETHER / bodies::MAX_BYTES {
        let stream = slow.push_mut(TcpStream::connect(node.to_string()).await.unwrap());
        stream.write_all(format!("{head}Expect: 100-continue\r\n\r\n").as_bytes()).await.unwrap();
        // The node asks for the body once it has the room.
        stream.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).await.unwrap();
    }
    let large = format!(r#"{{"records": []}}{}"#, " ".repeat(bodies::SMALL_BYTES));
    let (status, head, body) = raw(&node, line, &[JSON], &large).await;
    assert!(status == 503 && head.contains("retry-after") && body.contains("67108864 bytes"), "{status} {body}");
    assert_eq!(raw(&node, line, &[JSON], large.trim()).await.0, 404);

    for stream in &mut slow {
        let answer = answer(stream).await;
        assert!(answer.starts_with("HTTP/1.1 408") && answer.contains("within 10 s"), "{answer}");
    }
    assert_eq!(raw(&node, line, &[JSON], &large).await.0, 404);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn one_address_cannot_take_every_connection() {
    let node = start(1, None);
    let connect = async || {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.2:0".parse().unwrap()).unwrap();
        socket.connect(node.to_string().parse().unwrap()).await.unwrap()
    };
    let _idle = futures_util::future::join_all((0..MAX_CONNECTIONS_OF_AN_ADDRESS).map(|_| connect())).await;
    let refusal = answer(&mut connect().await).await;
    assert!(refusal.starts_with("HTTP/1.1 503") && refusal.contains("192 connections"), "{refusal}");
    assert_eq!(raw(&node, "GET /health/live", &[], "").await.0, 200);
}
