//! Every HTTP route, with all but the permission that it needs, and with that alone.

use std::collections::BTreeSet;

use highwater_common::authorize::Operation::*;
use highwater_common::authorize::Permission::{Allow, Deny};
use highwater_common::authorize::{Operation, Resource};
use serde_json::{Value, json};

use crate::http_access::{Guarded, PASSWORD, ROOT, acl, basic};
use crate::scene::deadline;

type Needs = &'static [(Operation, Resource<'static>)];

const CLUSTER: Resource = Resource::Cluster;
const TOPIC: Resource = Resource::Topic("orders");
const GROUP: Resource = Resource::Group("team");
const LOGIN: Needs = &[];
const EVERYTHING: Needs = &[(Describe, CLUSTER), (Describe, Resource::Topic("*")), (Describe, Resource::Group("*"))];
const LOOK: Needs = &[(Describe, CLUSTER)];
const OPERATE: Needs = &[(Alter, CLUSTER)];

const PUBLIC: [&str; 6] = [
    "GET /health/live",
    "GET /health/ready",
    "GET /health/in-sync",
    "GET /api/v1/session",
    "POST /api/v1/session",
    "DELETE /api/v1/session",
];

/// A route, a body with which it changes something, and what it needs. What destroys the scene comes last.
const ROUTES: &[(&str, &str, Needs)] = &[
    ("GET /metrics", "", EVERYTHING),
    ("GET /api/v1/openapi.json", "", LOGIN),
    ("GET /api/v1/node", "", LOGIN),
    ("GET /api/v1/events", "", LOGIN),
    ("GET /api/v1/topics", "", LOGIN),
    ("GET /api/v1/groups", "", LOGIN),
    ("GET /api/v1/transactions", "", LOGIN),
    ("GET /api/v1/problems", "", LOOK),
    ("GET /api/v1/history", "", LOOK),
    ("GET /api/v1/cluster", "", LOOK),
    ("GET /api/v1/cluster/health", "", LOOK),
    ("GET /api/v1/quorum", "", LOOK),
    ("GET /api/v1/brokers", "", LOOK),
    ("GET /api/v1/cluster/can-stop/{node_id}", "", EVERYTHING),
    ("GET /api/v1/cluster/verify", "", EVERYTHING),
    ("GET /api/v1/cluster/doctor", "", EVERYTHING),
    ("GET /api/v1/balance", "", EVERYTHING),
    ("GET /api/v1/balance/snapshot", "", EVERYTHING),
    ("GET /api/v1/balance/plan", "", EVERYTHING),
    ("GET /api/v1/balance/progress", "", EVERYTHING),
    ("GET /api/v1/balance/decommission/{node_id}", "", EVERYTHING),
    ("GET /api/v1/node/replicas/{topic_id}", "", EVERYTHING),
    ("GET /api/v1/node/readers/{topic_ids}", "", EVERYTHING),
    ("GET /api/v1/node/groups/{id}", "", EVERYTHING),
    ("GET /api/v1/node/groups/{id}/history", "", EVERYTHING),
    ("GET /api/v1/node/holdings", "", EVERYTHING),
    ("GET /api/v1/node/set-aside", "", EVERYTHING),
    ("GET /api/v1/node/condition", "", EVERYTHING),
    ("GET /api/v1/node/load", "", EVERYTHING),
    ("GET /api/v1/node/load/topics", "", EVERYTHING),
    ("GET /api/v1/node/standings", "", EVERYTHING),
    ("GET /api/v1/node/history", "", EVERYTHING),
    ("GET /api/v1/node/checksum/{topic_id}/{partition}", "", &[(ClusterAction, CLUSTER)]),
    ("GET /api/v1/brokers/{id}/settings", "", &[(DescribeConfigs, CLUSTER)]),
    ("GET /api/v1/topics/{name}", "", &[(Describe, TOPIC)]),
    ("GET /api/v1/topics/{name}/offsets", "", &[(Describe, TOPIC)]),
    ("GET /api/v1/topics/{name}/settings", "", &[(DescribeConfigs, TOPIC)]),
    ("GET /api/v1/topics/{name}/records", "", &[(Read, TOPIC)]),
    ("GET /api/v1/groups/{id}", "", &[(Describe, GROUP)]),
    ("GET /api/v1/groups/{id}/history", "", &[(Describe, GROUP)]),
    ("POST /api/v1/cluster/elections", r#"{"kind": "preferred"}"#, OPERATE),
    ("POST /api/v1/quorum/voters", r#"{"node_id": 1}"#, OPERATE),
    ("DELETE /api/v1/quorum/voters/{node_id}", "", OPERATE),
    ("POST /api/v1/balance/apply", "{}", OPERATE),
    ("POST /api/v1/balance/cancel", "{}", OPERATE),
    ("POST /api/v1/balance/decommission/{node_id}", "{}", OPERATE),
    ("DELETE /api/v1/balance/decommission/{node_id}", "", OPERATE),
    ("POST /api/v1/balance/replication-factor", r#"{"topic": "orders", "replication_factor": 1}"#, OPERATE),
    ("PUT /api/v1/balance/automatic", r#"{"mode": "leaders"}"#, &[(AlterConfigs, CLUSTER)]),
    ("PATCH /api/v1/brokers/{id}/settings", r#"{"set": {"load.window.ms": "2000"}}"#, &[(AlterConfigs, CLUSTER)]),
    ("POST /api/v1/topics", r#"{"name": "new"}"#, &[(Create, Resource::Topic("new"))]),
    ("POST /api/v1/topics/{name}/records", r#"{"records": [{"value": "d"}]}"#, &[(Write, TOPIC)]),
    ("PATCH /api/v1/topics/{name}/settings", r#"{"set": {"retention.ms": "99999999"}}"#, &[(AlterConfigs, TOPIC)]),
    ("POST /api/v1/topics/{name}/partitions", r#"{"count": 2}"#, &[(Alter, TOPIC)]),
    ("POST /api/v1/groups/{id}/reset", r#"{"to": "latest"}"#, &[(Read, GROUP), (Read, TOPIC)]),
    (
        "POST /api/v1/topics/{name}/delete-records",
        r#"{"partitions": [{"partition": 0, "before": 1}]}"#,
        &[(Delete, TOPIC)],
    ),
    ("DELETE /api/v1/groups/{id}", "", &[(Delete, GROUP)]),
    ("DELETE /api/v1/topics/{name}", "", &[(Delete, TOPIC)]),
];

/// A user for each set of permissions, who has just those.
fn with(needs: Needs) -> String {
    format!("with-{}", ROUTES.iter().position(|(.., its)| *its == needs).unwrap())
}

/// A user for each permission, who has all others but those that stand in for it.
fn without((operation, on): &(Operation, Resource<'_>)) -> String {
    format!("without-{operation}-{}", on.to_string().replace(['"', ' '], ""))
}

#[tokio::test]
async fn without_its_permission_a_route_is_refused_and_changes_nothing() {
    let node = Guarded::new().await;
    let description = node.ask(ROOT, "GET /api/v1/openapi.json", "").await.json();
    let served = description["paths"].as_object().unwrap().iter().flat_map(|(path, item)| {
        item.as_object().unwrap().keys().map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    let listed = ROUTES.iter().map(|(route, ..)| *route).chain(PUBLIC).map(str::to_owned);
    assert_eq!(BTreeSet::from_iter(served), BTreeSet::from_iter(listed), "every route needs its row here");

    let (mut users, mut acls) = (BTreeSet::new(), BTreeSet::new());
    for &(.., needs) in ROUTES {
        users.extend(needs.iter().map(without).chain([with(needs)]));
        for need @ &(operation, on) in needs {
            let (user, all) =
                (without(need), [CLUSTER, Resource::Topic("*"), Resource::Group("*"), Resource::TransactionalId("*")]);
            acls.extend([acl(Allow, &with(needs), operation, on), acl(Deny, &user, operation, on)]);
            acls.extend(all.map(|on| acl(Allow, &user, All, on)));
            acls.extend([ClusterAction, Create].map(|stand_in| acl(Deny, &user, stand_in, CLUSTER)));
        }
    }
    node.set_password(users, PASSWORD).await;
    node.grant(acls).await;
    node.stock("orders").await;
    node.commit("team", &["orders"]).await;

    let id = node.client().topic("orders", deadline()).await.unwrap().id.to_string();
    let filled = |route: &str| {
        let named = route.replace("{name}", "orders").replace("groups/{id}", "groups/team").replace("{partition}", "0");
        named.replace("{topic_id}", &id).replace("{topic_ids}", &id).replace("{id}", "1").replace("{node_id}", "1")
    };
    let state = async || {
        let offsets = node.ask(ROOT, "GET /api/v1/topics/orders/offsets", "").await.json();
        (node.metadata_offset().await, offsets, node.client().committed("team", deadline()).await.unwrap())
    };
    let (before, mut refused) = (state().await, Vec::new());
    for &(route, body, needs) in ROUTES {
        for header in [String::new(), basic(ROOT, "wrong")] {
            let answer = node.send(&header, &filled(route), body).await;
            assert!(answer.status == 401 && answer.header("www-authenticate").is_some(), "{route}: {answer:?}");
        }
        for need in needs {
            let answer = node.ask(&without(need), &filled(route), body).await;
            let cause = format!("User:{} lacks the permission {}", without(need), need.0);
            assert!(answer.status == 403 && answer.text.contains(&cause), "{route} {}: {answer:?}", without(need));
            refused.push(json!([format!("User:{}", without(need)), route]));
        }
    }
    assert_eq!(state().await, before);
    for route in &PUBLIC[..4] {
        assert_eq!(node.send("", route, "").await.status, 200, "{route}");
    }

    let mut changed = Vec::new();
    for &(route, body, needs) in ROUTES {
        let answer = node.ask(&with(needs), &filled(route), body).await;
        // One broker has nothing to move and no voter to spare, and a node's own routes want a query.
        let may_fail =
            ["/balance", "/voters", "/node/"].iter().any(|part| route.contains(part)) && !route.starts_with("PUT");
        assert!(answer.status < 300 || (may_fail && ![401, 403].contains(&answer.status)), "{route}: {answer:?}");
        if !route.starts_with("GET") && !route.ends_with("/records") {
            let outcome = if answer.status < 300 { "done" } else { "failed" };
            changed.push(json!([format!("User:{}", with(needs)), route, outcome]));
        }
    }

    let mut log = node.audit_log().await;
    log.retain(|line| line["listener"] == "admin");
    let of = |kind: &str, fields: &[&str]| {
        let lines = log.iter().filter(|line| line["principal"].as_str().is_some_and(|it| it.starts_with(kind)));
        Vec::from_iter(lines.map(|line| Value::from_iter(fields.iter().map(|field| line[field].clone()))))
    };
    assert_eq!(of("User:without-", &["principal", "action"]), refused);
    assert_eq!(of("User:with-", &["principal", "action", "outcome"]), changed);
    assert!(log.iter().filter(|line| line["action"] == "Authenticate").count() >= 2 * ROUTES.len());
}
