//! The HTTP API and `cluster doctor`, against real nodes.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};

use highwater_admin::{AdminClient, AdminError, Method};
use highwater_client::{Cluster, Member};
use highwater_common::{NodeId, Offset, Timestamp};
use highwater_drill::launcher::Shape;
use highwater_net::Bound;
use serde_json::{Value, json};

use crate::scene::{SPLIT, Scene, TOPIC, deadline, until};

const ALONE: Shape = Shape::Combined { nodes: 1 };
const SETTINGS: &[(&str, &str)] = &[("offsets.topic.num.partitions", "3"), ("load.window.ms", "1200")];
const HOSTILE: &str = "<b a=\"'\">&\u{1b}]0;x\u{7}\r\nStatus\u{9b}\u{202e}\u{2028}";

struct Api(AdminClient);

impl Api {
    async fn try_get(&self, path: &str) -> Result<Value, AdminError> {
        self.0.get(&format!("/api/v1/{path}"), deadline()).await
    }

    async fn get(&self, path: &str) -> Value {
        self.try_get(path).await.unwrap()
    }

    /// Polls until the value at a JSON pointer is as expected, and gives the whole answer.
    async fn until(&self, path: &str, pointer: &str, expected: Value) -> Value {
        until(&format!("{path} has {expected} at {pointer}"), async || match self.try_get(path).await {
            Ok(answer) if answer.pointer(pointer) == Some(&expected) => Ok(answer),
            other => Err(format!("{other:?}")),
        })
        .await
    }

    async fn send(&self, method: Method, path: &str, body: Value) -> Result<Value, AdminError> {
        self.0.send(method, &format!("/api/v1/{path}"), &body, deadline()).await
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        self.send(Method::POST, path, body).await.unwrap()
    }
}

fn column(rows: &Value, name: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

fn named<'a>(rows: &'a Value, key: &str, name: &str) -> &'a Value {
    rows.as_array().unwrap().iter().find(|row| row[key] == name).unwrap_or_else(|| panic!("{name} in {rows}"))
}

/// The exit code, and all that is printed.
async fn command(scene: &Scene, words: &[&str]) -> (i32, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_highwater"));
    command.args(words).arg("--bootstrap-server").arg(scene.bootstrap()[0].to_string()).stdin(Stdio::null());
    let output = tokio::task::spawn_blocking(move || command.output().unwrap()).await.unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[tokio::test]
async fn each_plane_has_its_own_verdict_from_any_node() {
    let scene = Scene::new(SPLIT, 3, SETTINGS).await;
    let (controllers, brokers) = (scene.controllers(), scene.brokers());
    let (controller, broker) = (Api(scene.admin_of(controllers[2])), Api(scene.admin_of(brokers[0])));
    let verdicts =
        |it: &Value| json!([it["health"]["control_plane"]["verdict"], it["health"]["data_plane"]["verdict"]]);
    let one = json!({ "records": [{ "value": "a" }] });

    // A node without a broker does all that a broker does.
    controller.post("topics", json!({ "name": "made", "partitions": 2 })).await;
    controller.post("topics/made/records", one.clone()).await;
    assert_eq!(
        controller.until("topics/made/records", "/records/0/value", json!("a")).await["records"][1],
        json!(null)
    );
    let all = controller.until("problems", "/health/healthy", json!(true)).await;
    assert_eq!((verdicts(&all), &all["problems"]), (json!(["healthy", "healthy"]), &json!([])));
    let (code, said) = command(&scene, &["cluster", "doctor"]).await;
    assert!(code == 0 && said.contains("NOTE") && said.contains("3 listeners of brokers"), "{said}");

    scene.kill(brokers[2]);
    let all = controller.until("problems", "/health/data_plane/verdict", json!("degraded")).await;
    assert_eq!(verdicts(&all), json!(["healthy", "degraded"]));
    assert_eq!(named(&all["problems"], "id", "broker-down")["evidence"][0]["node_id"], brokers[2].0);
    let href = named(&all["problems"], "id", "under-replicated")["evidence"][0]["href"].as_str().unwrap();
    let evidence = controller.get(href.trim_start_matches("/api/v1/")).await;
    assert_eq!(evidence["partitions"][0]["isr"].as_array().unwrap().len(), 2);
    assert_eq!(column(&controller.get("brokers").await["unreachable"], "node_id"), json!([brokers[2].0]));

    scene.start(brokers[2]).unwrap();
    controller.until("problems", "/health/healthy", json!(true)).await;
    let rehearsed =
        controller.post("cluster/elections", json!({ "kind": "preferred", "topic": TOPIC, "dry_run": true })).await;
    let held = controller.post("cluster/elections", json!({ "kind": "preferred", "topic": TOPIC })).await;
    assert_eq!([&rehearsed, &held].map(|it| column(&it["partitions"], "elected")), [json!([false]), json!([true])]);

    let removed = broker.send(Method::DELETE, &format!("quorum/voters/{}", controllers[0]), json!(null)).await.unwrap();
    assert_eq!(removed["voters"], json!([controllers[1].0, controllers[2].0]));
    let even = broker.until("cluster/doctor", "/findings/0/check", json!("voters")).await;
    assert_eq!(even["ok"], false);
    assert_eq!(broker.post("quorum/voters", json!({ "node_id": controllers[0].0 })).await["changed"], true);

    broker.until("problems", "/health/healthy", json!(true)).await;
    controllers[..2].iter().for_each(|&id| scene.kill(id));
    let all = broker.until("problems", "/health/control_plane/verdict", json!("down")).await;
    assert_eq!((verdicts(&all), &all["problems"][0]["id"]), (json!(["down", "healthy"]), &json!("quorum-down")));
    broker.post("topics/made/records", one).await;
    assert_eq!(broker.get("topics/made/records").await["records"].as_array().unwrap().len(), 2);
    broker.until("brokers", "/largest/0/topic", json!("made")).await;
    let refused = broker.send(Method::POST, "topics", json!({ "name": "later" })).await;
    assert!(
        matches!(&refused, Err(AdminError::Unavailable(why)) if why.contains("nothing was changed")),
        "{refused:?}"
    );
    assert_eq!(
        column(&broker.get("history").await["unreachable"], "node_id"),
        json!([controllers[0].0, controllers[1].0])
    );
}

#[tokio::test]
async fn a_topic_is_made_changed_filled_read_and_deleted() {
    let scene = Scene::new(ALONE, 1, SETTINGS).await;
    let api = Api(scene.admin());
    let made = api.post("topics", json!({ "name": "t", "configs": { "retention.ms": "-1" } })).await;
    let again = api.send(Method::POST, "topics", json!({ "name": "t" })).await;
    assert!(matches!(again, Err(AdminError::Conflict(_))), "{again:?}");
    api.post("topics/t/partitions", json!({ "count": 2 })).await;
    assert_eq!(api.get("topics?internal=false&sort=partitions&desc=true&limit=1").await["topics"][0]["name"], "t");

    let patch = async |path, body| api.send(Method::PATCH, path, body).await;
    patch("brokers/default/settings", json!({ "set": { "message.max.bytes": "5000" } })).await.unwrap();
    patch("topics/t/settings", json!({ "delete": ["retention.ms"], "dry_run": true })).await.unwrap();
    let bad = patch("topics/t/settings", json!({ "set": { "retention.ms": "soon" } })).await;
    assert!(matches!(&bad, Err(AdminError::Invalid(why)) if why.contains("retention.ms")), "{bad:?}");
    let settings = &api.get("topics/t/settings").await["settings"];
    let sources =
        ["retention.ms", "max.message.bytes", "segment.ms"].map(|key| &named(settings, "name", key)["source"]);
    assert_eq!(sources, ["topic", "all-brokers", "default"]);

    let headers = json!([{ "key": HOSTILE, "value": null }, { "key": "", "value": { "base64": "/w==" } }]);
    let records = json!([
        { "partition": 0, "timestamp_ms": 10, "key": "", "value": HOSTILE, "headers": headers },
        { "partition": 1, "timestamp_ms": 20, "value": { "hex": "00ff" } },
        { "partition": 0, "timestamp_ms": 30, "key": "k" },
        { "partition": 1, "timestamp_ms": 40, "value": { "json": { "a": [1] } } },
    ]);
    let receipts = api.post("topics/t/records", json!({ "records": records })).await;
    assert_eq!(column(&receipts["records"], "offset"), json!([0, 0, 1, 1]));
    for unfit in [json!({ "partition": 2 }), json!({ "value": { "hex": "f" } })] {
        api.send(Method::POST, "topics/t/records", json!({ "records": [{ "value": "x" }, unfit] })).await.unwrap_err();
    }
    let large = api.send(Method::POST, "topics/t/records", json!({ "records": [{ "value": "x".repeat(6000) }] })).await;
    assert!(matches!(&large, Err(AdminError::Invalid(why)) if why.contains("1 refused")), "{large:?}");

    let all = &api.get("topics/t/records?format=json").await["records"];
    assert_eq!(column(all, "value"), json!([HOSTILE, { "base64": "AP8=" }, null, { "json": { "a": [1] } }]));
    assert_eq!((column(all, "key"), &all[0]["headers"]), (json!(["", null, "k", null]), &headers));
    let times = async |query: &str| {
        let page = api.get(&format!("topics/t/records?{query}")).await;
        (column(&page["records"], "timestamp_ms"), page["next"].as_str().unwrap().to_owned())
    };
    for (query, expected) in
        [("from=-3", json!([20, 30, 40])), ("time_ms=25", json!([30, 40])), ("partition=1&from=1", json!([40]))]
    {
        assert_eq!(times(query).await.0, expected, "{query}");
    }
    let (first, next) = times("limit=3").await;
    let (rest, next) = times(&format!("cursor={next}")).await;
    assert_eq!((first, rest), (json!([10, 20, 30]), json!([40])));
    let (tail, late) =
        (format!("cursor={next}&wait_ms=20000"), json!({ "records": [{ "timestamp_ms": 50, "partition": 1 }] }));
    let ((tailed, _), _) = tokio::join!(times(&tail), api.post("topics/t/records", late));
    assert_eq!(tailed, json!([50]));

    let cut = |dry_run| json!({ "partitions": [{ "partition": 1, "before": 2 }], "dry_run": dry_run });
    assert_eq!(api.post("topics/t/delete-records", cut(true)).await["partitions"][0]["new_start_offset"], 2);
    assert_eq!(column(&api.get("topics/t/offsets").await["partitions"], "earliest"), json!([0, 0]));
    api.post("topics/t/delete-records", cut(false)).await;
    assert_eq!(times("from=0").await.0, json!([10, 30, 50]));

    let other = api.send(Method::DELETE, "topics/t?topic_id=another", json!(null)).await;
    assert!(matches!(other, Err(AdminError::Conflict(_))), "{other:?}");
    api.send(Method::DELETE, &format!("topics/t?topic_id={}", made["topic_id"].as_str().unwrap()), json!(null))
        .await
        .unwrap();
    assert!(matches!(api.try_get("topics/t").await, Err(AdminError::NotFound(_))));
}

#[tokio::test]
async fn lag_is_that_of_a_known_workload_and_a_group_is_reset_once_it_is_idle() {
    let scene = Scene::new(ALONE, 1, SETTINGS).await;
    let (api, now) = (Api(scene.admin()), Timestamp::now().0);
    // A record a second, up to now.
    let records = Vec::from_iter((0..1000).map(|at| json!({ "timestamp_ms": now - (1000 - at) * 1000, "value": "v" })));
    api.post("topics/story/records", json!({ "records": records })).await;
    let kafka = scene.client();
    let mut member = Member::new(&kafka, "..", &kafka.topic(TOPIC, deadline()).await.unwrap());
    member.heartbeat(deadline()).await.unwrap();
    member.commit(&BTreeMap::from([(0, Offset(400))]), deadline()).await.unwrap();

    let listed = api.until("groups?lag=true&topic=story", "/groups/0/lag", json!(600)).await;
    let described = api.get("groups/-?id=..").await;
    assert_eq!(described["lag"], 600);
    let waited = (Timestamp::now().0 - now) as f64 / 1000.0;
    for seconds in [&listed["groups"][0]["lag_seconds"], &described["lag_seconds"]] {
        assert!((600.0..=600.0 + waited).contains(&seconds.as_f64().unwrap()), "{seconds}");
    }
    let reset = |dry_run| json!({ "to": { "time_ms": now - 100_000 }, "dry_run": dry_run });
    let active = api.send(Method::POST, "groups/-/reset?id=..", reset(false)).await;
    assert!(matches!(active, Err(AdminError::Conflict(_))), "{active:?}");
    member.leave(deadline()).await.unwrap();

    api.post("topics/story/delete-records", json!({ "partitions": [{ "partition": 0, "before": 700 }] })).await;
    let row = &api.get("groups/-?id=..").await["partitions"][0];
    assert_eq!((&row["lag"], &row["expired"]), (&json!(600), &json!(300)));
    assert!((300.0..400.0).contains(&row["lag_seconds"].as_f64().unwrap()), "{row}");
    let all = api.until("problems", "/consumers/verdict", json!("degraded")).await;
    assert_eq!(named(&all["problems"], "id", "consumer-offset-expired")["evidence"][0]["group_id"], "..");
    assert_eq!(api.get("cluster/verify").await["disagreements"], json!([]));

    assert_eq!(api.post("groups/-/reset?id=..", reset(true)).await["partitions"][0]["skipped"], 200);
    assert_eq!(api.get("groups/-?id=..").await["lag"], 600);
    api.post("groups/-/reset?id=..", reset(false)).await;
    assert_eq!(api.get("groups/-?id=..").await["lag"], 100);
    assert_eq!(api.send(Method::DELETE, "groups/-?id=..", json!(null)).await.unwrap()["offset_count"], 1);
    assert_eq!(api.get("groups").await["total"], 0);
}

#[tokio::test]
async fn the_charts_follow_the_brokers_and_the_controllers_metrics() {
    let scene = Scene::new(ALONE, 1, SETTINGS).await;
    let api = Api(scene.admin());
    let moving = [
        "bytes_in_per_sec",
        "records_in_per_sec",
        "produce_p99_ms",
        "metadata_commits_per_sec",
        "metadata_commit_p99_ms",
    ];
    until("every series has a point", async || {
        api.post("topics/story/records", json!({ "records": [{ "value": "v" }] })).await;
        let change = json!({ "set": { "retention.ms": Timestamp::now().0.to_string() } });
        api.send(Method::PATCH, "topics/story/settings", change).await.unwrap();
        let series = api.get("history?last_ms=20000").await["series"].take();
        let has =
            |name: &str, least| series[name].as_array().unwrap().iter().any(|point| point.as_f64() >= Some(least));
        let still = ["bytes_out_per_sec", "under_replicated", "offline"];
        (moving.iter().all(|name| has(name, 1e-6)) && still.iter().all(|name| has(name, 0.0)))
            .then_some(())
            .ok_or(series)
    })
    .await;
}

#[tokio::test]
async fn what_clients_name_stays_text_in_every_command() {
    let scene = Scene::new(ALONE, 1, SETTINGS).await;
    let kafka = Cluster::new(scene.bootstrap(), HOSTILE);
    let record = json!({ "key": HOSTILE, "value": HOSTILE, "headers": [{ "key": HOSTILE, "value": HOSTILE }] });
    Api(scene.admin()).post("topics/story/records", json!({ "records": [record] })).await;
    let mut member = Member::new(&kafka, HOSTILE, &kafka.topic(TOPIC, deadline()).await.unwrap());
    member.heartbeat(deadline()).await.unwrap();
    // An offset beyond the log's end makes `verify` name the group.
    member.commit(&BTreeMap::from([(0, Offset(9))]), deadline()).await.unwrap();
    let stays_text = async |line: &str| {
        let words = Vec::from_iter(line.split(' ').map(|word| if word == "ID" { HOSTILE } else { word }));
        let (_, said) = command(&scene, &words).await;
        let acts = |c: char| (c.is_control() && c != '\n') || "\u{202e}\u{2028}".contains(c);
        assert!(said.contains("]0;x") && !said.contains(acts) && !said.contains("\nStatus\\u"), "{line}: {said:?}");
    };
    let in_both_forms = async |lines: &[&str]| {
        for line in lines {
            let as_json = format!("{line} --json");
            tokio::join!(stays_text(line), stays_text(&as_json));
        }
    };
    tokio::join!(
        in_both_forms(&["cluster verify"]),
        in_both_forms(&["group list", "group describe ID", "group delete ID", "group reset ID --to-latest"]),
        in_both_forms(&["cluster events --kind rebalance"]),
        stays_text("topic consume story --json"),
    );
    member.leave(deadline()).await.unwrap();
    for line in ["group delete ID", "group reset ID --to-latest --yes", "group delete ID --yes", "group describe ID"] {
        stays_text(line).await;
    }
}

#[tokio::test]
async fn the_doctor_names_the_fix_for_an_address_that_a_client_cannot_reach() {
    // A port that is ours, and on which nothing listens.
    let closed = Bound::new(&"127.0.0.1:0".parse().unwrap()).unwrap();
    let (scene, node) = (Scene::stopped(ALONE, SETTINGS), NodeId(1));
    let (file, wrong) = (&scene.node(node).config_file, format!("PLAINTEXT://127.0.0.1:{}", closed.port()));
    let config = std::fs::read_to_string(file).unwrap();
    let kept = Vec::from_iter(config.lines().filter(|line| !line.starts_with("advertised.listeners"))).join("\n");
    std::fs::write(file, format!("{kept}\nadvertised.listeners={wrong}\n")).unwrap();
    scene.start(node).unwrap();
    scene.wait_ready(node).await.unwrap();

    let (code, said) = command(&scene, &["cluster", "doctor"]).await;
    let expected = ["CRITICAL", "from this machine the connection is refused", "in advertised.listeners", "1 finding"];
    assert!(code == 1 && expected.iter().all(|words| said.contains(words)), "{said}");
    let found = &Api(scene.admin()).get("cluster/doctor").await["findings"][0];
    assert_eq!(found["summary"], format!("broker 1 advertises {wrong}, but from node 1 the connection is refused"));
}
