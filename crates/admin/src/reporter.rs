//! Gets reports by whichever way a cluster offers, and finds either of its two kinds of address from the other.

use std::time::{Duration, Instant};

use futures_util::future::select_ok;
use highwater_client as client;
use highwater_common::{Address, AdminAddress};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{DescribeConfigsRequest, MetadataRequest};
use kafka_protocol::protocol::StrBytes;

use crate::client::segment;
use crate::report::{Cluster, Group, Groups, Listener, Quorum, Topic, Topics};
use crate::{AdminClient, AdminError, groups, kafka};

/// How long looking for an admin listener may take. One behind a firewall never answers.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub enum Reporter {
    Admin(AdminClient),
    /// Its reports lack what only an admin listener knows.
    Kafka(client::Cluster),
}

impl Reporter {
    /// Takes the first of the brokers' admin listeners to answer, and does without if none does.
    pub async fn discover(kafka: client::Cluster, deadline: Instant) -> Result<Self, AdminError> {
        let metadata = kafka.metadata(Some(&[]), deadline).await?;
        let Some(cluster_id) = metadata.cluster_id.filter(|_| !metadata.brokers.is_empty()) else {
            return Ok(Self::Kafka(kafka));
        };
        let now = Instant::now();
        let deadline = now + SEARCH_TIMEOUT.min(deadline.saturating_duration_since(now) / 2);
        let searches = metadata
            .brokers
            .iter()
            .map(|broker| Box::pin(async { admin_of(&kafka, broker, &cluster_id, deadline).await.ok_or(()) }));
        let found = select_ok(searches).await.map(|(admin, _)| admin);
        Ok(found.map_or(Self::Kafka(kafka), Self::Admin))
    }

    /// The brokers' listeners, the serving brokers first. Of several, it is those that take this process's login.
    pub async fn bootstrap_servers(&self, deadline: Instant) -> Result<Vec<Address>, AdminError> {
        let mut brokers = self.cluster(deadline).await?.brokers;
        brokers.sort_by_key(|broker| broker.fenced);
        let mut listeners = Vec::from_iter(brokers.iter().flat_map(|broker| &broker.listeners));
        if listeners.iter().any(|it| it.name != listeners[0].name) {
            let patience = SEARCH_TIMEOUT.min(deadline.saturating_duration_since(Instant::now()) / 2);
            let tries = Vec::from_iter(listeners.iter().map(|&it| Box::pin(admitted(it, patience))));
            if let Ok((open, _)) = select_ok(tries).await {
                listeners.retain(|it| it.name == open.name);
            }
        }
        let addresses: Vec<_> = listeners.iter().filter_map(|listener| listener.address.parse().ok()).collect();
        if addresses.is_empty() {
            Err(AdminError::Unavailable("no broker has registered".into()))
        } else {
            Ok(addresses)
        }
    }

    pub async fn cluster(&self, deadline: Instant) -> Result<Cluster, AdminError> {
        match self {
            Self::Admin(admin) => admin.cluster(deadline).await,
            Self::Kafka(client) => kafka::cluster(client, deadline).await,
        }
    }

    pub async fn quorum(&self, deadline: Instant) -> Result<Quorum, AdminError> {
        match self {
            Self::Admin(admin) => admin.quorum(deadline).await,
            Self::Kafka(client) => kafka::quorum(client, deadline).await,
        }
    }

    pub async fn topics(&self, deadline: Instant) -> Result<Topics, AdminError> {
        match self {
            Self::Admin(admin) => admin.topics(deadline).await,
            Self::Kafka(client) => kafka::topics(client, deadline).await,
        }
    }

    pub async fn topic(&self, name: &str, deadline: Instant) -> Result<Topic, AdminError> {
        match self {
            Self::Admin(admin) => admin.topic(name, deadline).await,
            Self::Kafka(client) => kafka::topic(client, name, deadline).await,
        }
    }

    pub async fn groups(&self, deadline: Instant) -> Result<Groups, AdminError> {
        match self {
            Self::Admin(admin) => admin.groups(deadline).await,
            Self::Kafka(client) => groups::list(client, deadline).await,
        }
    }

    pub async fn group(&self, id: &str, deadline: Instant) -> Result<Group, AdminError> {
        let kafka = match self {
            Self::Admin(admin) if segment(id).is_ok() => return admin.group(id, deadline).await,
            Self::Admin(_) => client::Cluster::new(self.bootstrap_servers(deadline).await?, groups::CLIENT_ID),
            Self::Kafka(client) => client.renamed(groups::CLIENT_ID),
        };
        groups::describe(&kafka, id, deadline).await
    }
}

/// A listener with SASL lists its versions to anyone, so it takes a second request to tell.
async fn admitted(listener: &Listener, patience: Duration) -> Result<&Listener, ()> {
    let (address, deadline) = (listener.address.parse().map_err(drop)?, Instant::now() + patience);
    let mut connection = client::Connection::open(&address, groups::CLIENT_ID, patience).await.map_err(drop)?;
    let answer = connection.call(&MetadataRequest::default().with_topics(Some(Vec::new())), deadline).await;
    answer.map(|_| listener).map_err(drop)
}

async fn admin_of(
    kafka: &client::Cluster,
    broker: &client::Broker,
    cluster_id: &str,
    deadline: Instant,
) -> Option<AdminClient> {
    const KEY: &str = "admin.advertised.listener";
    const BROKER_RESOURCE: i8 = 4;
    let resource = DescribeConfigsResource::default()
        .with_resource_type(BROKER_RESOURCE)
        .with_resource_name(StrBytes::from_string(broker.id.to_string()))
        .with_configuration_keys(Some(vec![StrBytes::from_static_str(KEY)]));
    let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
    let answer = kafka.call_node(broker.id, &request, deadline).await.ok()?;
    let entry = answer.results.iter().flat_map(|result| &result.configs).find(|entry| &*entry.name == KEY)?;
    let admin = AdminClient::new(vec![entry.value.as_ref()?.parse::<AdminAddress>().ok()?]);
    // A remote broker's default address is on loopback, where another cluster may answer.
    (admin.node(deadline).await.ok()?.cluster_id == cluster_id).then_some(admin)
}
