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
async fn raw(at: &Address, line: &str, headers: &[&str], body: &str) -> (u16, String, String) {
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

fn description() -> Value {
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
