//! The tasks that ask the cluster. Each waits for one node, or one thing, and for no longer than [`PATIENCE`].

use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_admin::{AdminClient, Reporter};
use highwater_client::{Cluster, Connection, Error, OffsetQuery};
use highwater_common::{Address, AdminAddress, IncarnationId};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{CreateTopicsRequest, MetadataRequest};
use kafka_protocol::protocol::{Request, StrBytes};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::{PERIOD, Shared, State};

const CLIENT_ID: &str = "highwater-drill-observer";
const PATIENCE: Duration = Duration::from_secs(1);
/// How often brokers are asked while a new leader may be near, and so the precision of the time that it took.
const HASTE: Duration = Duration::from_millis(20);
/// For how long after a mark, or after a broker fell silent.
const HASTE_FOR: Duration = Duration::from_secs(2);
const MAX_BROKERS: usize = 256;

pub(super) fn start(
    shared: &Arc<Shared>,
    bootstrap: Vec<Address>,
    admins: Vec<AdminAddress>,
    group: Option<&str>,
) -> JoinSet<()> {
    let (mut tasks, cluster) = (JoinSet::new(), Cluster::new(bootstrap.clone(), CLIENT_ID));
    if admins.is_empty() {
        tasks.spawn(quorum(shared.clone(), Reporter::Kafka(cluster.clone())));
    }
    if let Some(group) = group {
        tasks.spawn(commits(shared.clone(), cluster, group.to_owned(), admins.is_empty()));
    }
    for admin in admins.into_iter().map(|address| AdminClient::new(vec![address])) {
        tasks.spawn(quorum(shared.clone(), Reporter::Admin(admin.clone())));
        tasks.spawn(replicas(shared.clone(), admin));
    }
    tasks.spawn(brokers(shared.clone(), bootstrap));
    tasks.spawn(probe(shared.clone()));
    tasks
}

/// One attempt, on the connection of the attempt before if that is still good.
async fn call<R: Request>(kept: &mut Option<Connection>, address: &Address, request: &R) -> Result<R::Response, Error> {
    let deadline = Instant::now() + PATIENCE;
    let connection = match kept.take().filter(|it| it.address() == address && it.is_idle()) {
        Some(connection) => connection,
        None => Connection::open(address, CLIENT_ID, PATIENCE).await?,
    };
    kept.insert(connection).call(request, deadline).await
}

/// Keeps a task for each address that a broker is known by.
async fn brokers(shared: Arc<Shared>, mut known: Vec<Address>) {
    let (mut tasks, mut asked) = (JoinSet::new(), Vec::new());
    loop {
        for address in known {
            if asked.len() < MAX_BROKERS && !asked.contains(&address) {
                asked.push(address.clone());
                tasks.spawn(leaders(shared.clone(), address));
            }
        }
        sleep(HASTE * 5).await;
        known = shared.state.lock().view.addresses();
    }
}

async fn leaders(shared: Arc<Shared>, address: Address) {
    let topic = MetadataRequestTopic::default().with_name(Some(StrBytes::from_string(shared.topic.clone()).into()));
    let request = MetadataRequest::default().with_topics(Some(vec![topic])).with_allow_auto_topic_creation(false);
    let mut connection = None;
    loop {
        let answer = call(&mut connection, &address, &request).await;
        let is_hasty = {
            let (State { view, history }, now) = (&mut *shared.state.lock(), Instant::now());
            match &answer {
                Ok(answer) => view.hear(now, &address, answer).iter().for_each(|it| history.new_leader(now, it)),
                Err(_) => view.miss(now, &address),
            }
            let alarm = history.last_mark().max(view.last_alarm());
            answer.is_ok() && alarm.is_some_and(|at| now - at < HASTE_FOR)
        };
        drop(timeout(if is_hasty { HASTE } else { PERIOD }, shared.marked.notified()).await);
    }
}

/// Asks whether a topic could be created. Only the active controller can say, and it writes nothing for that.
async fn probe(shared: Arc<Shared>) {
    let name = StrBytes::from_string(format!("highwater-drill-probe-{}", IncarnationId::random()));
    let topic = CreatableTopic::default().with_name(name.into()).with_num_partitions(1).with_replication_factor(1);
    let request = CreateTopicsRequest::default()
        .with_topics(vec![topic])
        .with_validate_only(true)
        .with_timeout_ms(PATIENCE.as_millis() as i32 * 4 / 5);
    // These too are the controller's answers.
    let answers = [0, ResponseError::PolicyViolation.code(), ResponseError::InvalidReplicationFactor.code()];
    let (mut connection, mut turn) = (None, 0);
    loop {
        sleep(PERIOD).await;
        let sent = Instant::now();
        let awake = shared.state.lock().view.awake(sent);
        let broker = awake.get(turn % awake.len().max(1));
        let answer = match broker {
            Some(broker) => call(&mut connection, broker, &request).await.ok(),
            None => None,
        };
        let (State { view, history }, now) = (&mut *shared.state.lock(), Instant::now());
        let code = answer.as_ref().and_then(|answer| Some(answer.topics.first()?.error_code));
        let took = code.is_some_and(|code| answers.contains(&code)).then(|| now - sent);
        turn += usize::from(took.is_none());
        // A broker that has failed says nothing about the control plane, as long as there is another to ask.
        let is_brokers_fault = |broker| now - sent < PERIOD || !view.awake(now).contains(broker);
        if answer.is_none() && awake.len() > 1 && broker.is_some_and(is_brokers_fault) {
            continue;
        }
        view.probed(took);
        history.probed(sent, took);
    }
}

async fn quorum(shared: Arc<Shared>, reporter: Reporter) {
    loop {
        if let Ok(quorum) = reporter.quorum(Instant::now() + PATIENCE).await {
            shared.state.lock().view.hear_quorum(Instant::now(), quorum);
        }
        sleep(PERIOD).await;
    }
}

async fn replicas(shared: Arc<Shared>, admin: AdminClient) {
    loop {
        let topic = shared.state.lock().view.topic_id();
        if let Some(topic) = topic
            && let Ok(replicas) = admin.local_replicas(topic, Instant::now() + PATIENCE).await
        {
            shared.state.lock().view.hear_replicas(Instant::now(), replicas);
        }
        sleep(PERIOD).await;
    }
}

async fn commits(shared: Arc<Shared>, cluster: Cluster, group: String, ask_ends: bool) {
    loop {
        if let Ok(commits) = cluster.committed(&group, Instant::now() + PATIENCE).await {
            let own = commits.into_iter().filter(|((topic, _), _)| *topic == shared.topic);
            shared.state.lock().view.hear_commits(own.map(|((_, partition), offset)| (partition, offset.0)));
        }
        if ask_ends
            && let Ok(ends) =
                cluster.list_offsets(&shared.topic, None, OffsetQuery::Latest, Instant::now() + PATIENCE).await
        {
            shared.state.lock().view.hear_ends(ends.iter().filter_map(|it| Some((it.partition, it.offset?.0))));
        }
        sleep(PERIOD).await;
    }
}
