//! The description and the guard, over real sockets.

use std::collections::{BTreeMap, BTreeSet};

use highwater_common::{Address, TopicId};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::all;
use crate::tests::{Fake, start};

const JSON: &str = "Content-Type: application/json";

/// The status, the head in lower case, and the body. `Host` is the address unless `headers` has one.
pub(crate) async fn raw(at: &Address, line: &str, headers: &[&str], body: &str) -> (u16, String, String) {
    let mut head = Vec::from_iter(headers.iter().map(|header| format!("{header}\r\n")));
    if !headers.iter().any(|header| header.starts_with("Host:")) {
        head.push(format!("Host: {at}\r\n"));
    }
    let (head, length) = (head.concat(), body.len());
    let request = format!("{line} HTTP/1.1\r\n{head}Connection: close\r\nContent-Length: {length}\r\n\r\n{body}");
    let (mut stream, mut answer) = (TcpStream::connect(at.to_string()).await.unwrap(), Vec::new());
    // A refusal may close the connection before all of the request is read.
    stream.write_all(request.as_bytes()).await.ok();
    stream.read_to_end(&mut answer).await.ok();
    let answer = String::from_utf8(answer).unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    (head[9..12].parse().unwrap(), head.to_lowercase(), body.to_owned())
}

pub(crate) fn description() -> Value {
    serde_json::to_value(all::<Fake>().description()).unwrap()
}

/// A request line for each described operation, with the operation.
fn operations() -> Vec<(String, Value)> {
    let (id, mut found) = (TopicId::random().to_string(), Vec::new());
    for (path, item) in description()["paths"].as_object().unwrap() {
        let filled = path.split('/').map(|part| match part {
            "{topic_id}" | "{topic_ids}" => &id,
            _ if part.starts_with('{') => "1",
            _ => part,
        });
        let path = Vec::from_iter(filled).join("/");
        let line =
            |(method, operation): (&String, &Value)| (format!("{} {path}", method.to_uppercase()), operation.clone());
        found.extend(item.as_object().unwrap().iter().map(line));
    }
    found
}

#[tokio::test]
async fn every_described_route_answers_with_a_status_that_it_describes() {
    let node = start(1, None);
    for (line, operation) in operations() {
        let (status, _, body) = raw(&node, &line, &[JSON], if line.starts_with("GET") { "" } else { "{}" }).await;
        assert!(operation["responses"][status.to_string()].is_object(), "{line}: {status} {body}");
        assert!(!body.contains("no such route"), "{line}");
        assert!(status < 400 || serde_json::from_str::<Value>(&body).is_ok(), "{line}: {body}");
    }
}

#[test]
fn every_served_route_but_the_consoles_pages_is_described() {
    // A router lists its paths only in its debug form.
    let (routes, description) = (format!("{:?}", all::<Fake>().router), description());
    let served = BTreeSet::from_iter(routes.split('"').filter(|it| it.starts_with('/')));
    let served = served.into_iter().filter(|it| *it != "/" && !it.starts_with("/console") && !it.contains("__private"));
    let described = description["paths"].as_object().unwrap().keys();
    assert_eq!(BTreeSet::from_iter(served), BTreeSet::from_iter(described.map(String::as_str)));
}

#[test]
fn names_in_the_description_are_unique_and_its_references_resolve() {
    let mut schemas = BTreeMap::new();
    for part in all::<Fake>().descriptions.iter().map(|describe| describe()) {
        for (name, schema) in part.components.into_iter().flat_map(|it| it.schemas) {
            assert!(*schemas.entry(name.clone()).or_insert(schema.clone()) == schema, "two types are named {name}");
        }
    }
    for reference in description().to_string().split("#/components/schemas/").skip(1) {
        let name = reference.split('"').next().unwrap();
        assert!(schemas.contains_key(name), "{name} is referred to, and not described");
    }
    let mut ids = BTreeSet::new();
    for (line, operation) in operations() {
        assert!(ids.insert(operation["operationId"].to_string()), "the handler of {line} has another's name");
    }
}

#[tokio::test]
async fn no_route_takes_a_change_from_another_sites_page() {
    let node = start(1, None);
    let changes =
        Vec::from_iter(operations().into_iter().map(|(line, _)| line).filter(|line| !line.starts_with("GET")));
    assert!(changes.len() >= 12, "{changes:?}");
    let (other_port, rebound) = ("Origin: http://127.0.0.1:1", ["Host: page.example", "Origin: http://page.example"]);
    for line in &changes {
        for headers in [
            &[JSON, "Sec-Fetch-Site: cross-site"][..],
            &[JSON, "Sec-Fetch-Site: same-site"],
            &[JSON, "Origin: https://page.example"],
            &[JSON, "Origin: null"],
            &[JSON, other_port],
            &[JSON, rebound[0], rebound[1]],
            &[JSON, rebound[0], rebound[1], "Sec-Fetch-Site: same-origin"],
        ] {
            assert_eq!(raw(&node, line, headers, "").await.0, 403, "{line} with {headers:?}");
        }
        // What a form can send, from a browser that names no origin.
        for form in [&[][..], &["Content-Type: text/plain"], &["Content-Type: text/plain; application/json"]] {
            assert!(line.starts_with("DELETE") || raw(&node, line, form, "").await.0 == 415, "{line} with {form:?}");
        }
    }
    let asking = ["Origin: https://page.example", "Access-Control-Request-Method: DELETE"];
    let (status, head, _) = raw(&node, "OPTIONS /api/v1/topics/a", &asking, "").await;
    assert!(status == 405 && !head.contains("access-control"), "{head}");
}

#[tokio::test]
async fn the_console_and_programs_pass_the_guard() {
    let node = start(1, None);
    let own = format!("Origin: http://{node}");
    let proxied = [JSON, "Origin: https://proxy.example", "Sec-Fetch-Site: same-origin"];
    for headers in [&[JSON][..], &["Content-Type: Application/JSON; charset=utf-8"], &[JSON, &own], &proxied] {
        let (status, _, body) = raw(&node, "POST /api/v1/topics", headers, r#"{"name": "a"}"#).await;
        assert!(status == 503 && body.contains("nothing was changed, since the quorum is down"), "{headers:?}: {body}");
    }
}

#[tokio::test]
async fn a_name_that_is_not_the_nodes_reads_only_the_probes() {
    let node = start(1, None);
    let status = async |line, headers: &[&str]| raw(&node, line, headers, "").await.0;
    for host in ["localhost:1", "[::1]:1", "[::ffff:10.0.0.1]", "10.0.0.1", "kafka:1", "BROKER-1.example.com.:1"] {
        assert_eq!(status("GET /api/v1/node", &[&format!("Host: {host}")]).await, 200, "{host}");
    }
    for host in ["page.example", "127.0.0.1.page.example", "localhost.page.example", "example.", "example.com"] {
        let host = &*format!("Host: {host}");
        assert_eq!(status("GET /api/v1/node", &[host]).await, 403, "{host}");
        assert_eq!(status("GET /api/v1/node", &[host, "Sec-Highwater-Client: 1"]).await, 200);
        assert_eq!([status("GET /health/live", &[host]).await, status("GET /metrics", &[host]).await], [200; 2]);
    }
}

#[tokio::test]
async fn a_bad_request_gets_json_that_names_the_cause_under_the_security_headers() {
    let (node, huge) = (start(1, None), " ".repeat(super::bodies::MAX_BYTES + 1));
    for (line, body, expected, cause) in [
        ("GET /nowhere", "", 404, "no such route"),
        ("PUT /api/v1/topics", "", 405, "takes no PUT"),
        ("GET /api/v1/topics?limit=-1", "", 400, "limit"),
        ("GET /api/v1/topics?sort=colour", "", 400, "expected one of `name`"),
        ("GET /api/v1/topics/%ff", "", 400, "UTF-8"),
        ("GET /api/v1/topics/a/records?wait_ms=20001", "", 400, "wait_ms is 20001; expected 0 to 20000"),
        ("GET /api/v1/history?last_ms=-9223372036854775808", "", 400, "last_ms"),
        ("DELETE /api/v1/groups/a?dry_run=true", "", 400, "unknown field `dry_run`"),
        ("POST /api/v1/groups/a/reset?dry_run=true", r#"{"to": "latest"}"#, 400, "unknown field `dry_run`"),
        ("POST /api/v1/topics/a/delete-records?dry_run=true", "", 400, "unknown field `dry_run`"),
        ("POST /api/v1/topics", "\u{feff}{\r\n\"name\": \"a b\"}\r\n", 400, "has characters other than"),
        ("POST /api/v1/topics", r#"{"name": "a", "partition": 3}"#, 400, "unknown field `partition`"),
        ("POST /api/v1/topics", r#"{"name": "a", "configs": {"k": 1}}"#, 400, "configs.k"),
        ("POST /api/v1/topics", r#"{"name": "a"} {}"#, 400, "trailing"),
        ("POST /api/v1/cluster/elections", r#"{"kind": "unclean"}"#, 400, "accept_data_loss"),
        ("POST /api/v1/topics/a/records", &huge, 413, "limit of 8388608 bytes"),
    ] {
        let (status, head, body) = raw(&node, line, &[JSON], body).await;
        let said = serde_json::from_str::<Value>(&body).unwrap()["error"].to_string();
        assert!(status == expected && said.contains(cause), "{line}: {status} {said}");
        assert!(head.contains("frame-ancestors 'none'") && head.contains("nosniff"), "{head}");
    }
}
