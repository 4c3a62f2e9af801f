//! Finds the broker that a request belongs to, and retries until a deadline. Caches metadata for that.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use highwater_common::{Address, NodeId};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};
use kafka_protocol::protocol::Request;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use crate::backoff::Backoff;
use crate::error::Asked;
use crate::pool::{PATIENCE, Pool};
use crate::{Broker, Error, Metadata, Topic, text};

/// Brokers learn of a new topic at slightly different times, so for this long one that is unknown is asked for again.
const NEW_TOPIC_GRACE: Duration = Duration::from_millis(500);
/// The same while it is being created. Kafka calls a topic unknown both then and when it will not create it.
pub(crate) const CREATION_GRACE: Duration = Duration::from_secs(3);

/// A handle to one cluster. Clones share their connections and metadata, and any number of tasks may use them.
#[derive(Clone, Debug)]
pub struct Cluster(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    bootstrap: Vec<Address>,
    pool: Pool,
    known: Mutex<Known>,
    /// Held while a topic is looked up, so that the many partitions that lose one leader ask once.
    looking_up: tokio::sync::Mutex<()>,
}

#[derive(Debug, Default)]
struct Known {
    brokers: Vec<Broker>,
    /// Each with the time at which it was asked for.
    topics: HashMap<String, (Instant, Arc<Topic>)>,
    /// Requests for any broker stay with one, so that each sees the effect of the one before.
    favourite: Option<Address>,
}

impl Cluster {
    /// Connects only once it is asked something.
    pub fn new(bootstrap: impl IntoIterator<Item = Address>, client_id: &str) -> Self {
        Self(Arc::new(Shared {
            bootstrap: bootstrap.into_iter().collect(),
            pool: Pool::new(client_id),
            known: Mutex::default(),
            looking_up: tokio::sync::Mutex::default(),
        }))
    }

    /// The same cluster, on connections of their own that give another client id.
    pub fn renamed(&self, client_id: &str) -> Self {
        Self::new(self.candidates(), client_id)
    }

    /// Asks a broker for its present view of these topics, or of all. Creates none. Fails if one of them is unknown.
    pub async fn metadata(&self, topics: Option<&[&str]>, deadline: impl Into<Instant>) -> Result<Metadata, Error> {
        self.metadata_with(topics, false, NEW_TOPIC_GRACE, deadline.into()).await
    }

    /// Asks a broker for its present view of one topic.
    pub async fn topic(&self, name: &str, deadline: impl Into<Instant>) -> Result<Topic, Error> {
        Ok(self.metadata(Some(&[name]), deadline).await?.topics.swap_remove(0))
    }

    /// Like [`Self::topic`], but has the cluster create the topic if it is unknown and the cluster allows that.
    pub async fn topic_or_create(&self, name: &str, deadline: impl Into<Instant>) -> Result<Topic, Error> {
        Ok(self.metadata_with(Some(&[name]), true, CREATION_GRACE, deadline.into()).await?.topics.swap_remove(0))
    }

    /// Retries, but takes an unknown topic for an answer once `grace` has passed.
    pub(crate) async fn metadata_with(
        &self,
        topics: Option<&[&str]>,
        create: bool,
        grace: Duration,
        deadline: Instant,
    ) -> Result<Metadata, Error> {
        let (started, mut backoff) = (Instant::now(), Backoff::until(deadline));
        loop {
            match self.metadata_once(topics, create, deadline).await {
                Err(error) if error.is_unknown_topic() && started.elapsed() > grace => return Err(error),
                Err(error) => backoff.after(error).await?,
                done => return done,
            }
        }
    }

    /// Calls whichever broker answers. Failures to get an answer are retried; error codes in one are the caller's.
    pub async fn call_any<R: Request>(&self, request: &R, deadline: impl Into<Instant>) -> Result<R::Response, Error> {
        self.ask_any::<R, _, _>(deadline.into(), |_| request, |_, response| Ok(response)).await
    }

    /// Calls one broker, and retries as [`Self::call_any`] does.
    pub async fn call_node<R: Request>(
        &self,
        node: NodeId,
        request: &R,
        deadline: impl Into<Instant>,
    ) -> Result<R::Response, Error> {
        self.ask_node::<R, _, _>(node, deadline.into(), |_| request, |_, response| Ok(response)).await
    }

    /// Calls one broker, until `read` accepts the answer. `build` is told the version.
    pub(crate) async fn ask_node<R: Request, B: Borrow<R>, T>(
        &self,
        node: NodeId,
        deadline: Instant,
        build: impl Fn(i16) -> B,
        read: impl Fn(&Address, R::Response) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut backoff = Backoff::until(deadline);
        let mut found = self.address_of(node);
        loop {
            if let Ok(address) = found {
                match self.call_at::<R, _>(&address, deadline, &build).await.and_then(|answer| read(&address, answer)) {
                    Ok(value) => return Ok(value),
                    Err(error) => backoff.after(error).await?,
                }
            }
            found = self.metadata_once(Some(&[]), false, deadline).await.and_then(|_| self.address_of(node));
            if let Err(error) = &found {
                backoff.after(error.clone()).await?;
            }
        }
    }

    /// Calls whichever broker answers, until `read` accepts the answer. `build` is told the version.
    pub(crate) async fn ask_any<R: Request, B: Borrow<R>, T>(
        &self,
        deadline: Instant,
        build: impl Fn(i16) -> B,
        read: impl Fn(&Address, R::Response) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut backoff = Backoff::until(deadline);
        loop {
            // This request may rightly take long, so one that does not first finds a broker that is awake.
            let answer = match self.ask_metadata(Some(&[]), false, deadline).await {
                Ok((address, _)) => {
                    self.call_at(&address, deadline, &build).await.and_then(|answer| read(&address, answer))
                }
                Err(error) => Err(error),
            };
            match answer {
                Err(error) if !error.is_unknown_topic() => backoff.after(error).await?,
                done => return done,
            }
        }
    }

    /// One attempt. `build` is told the version.
    pub(crate) async fn call_at<R: Request, B: Borrow<R>>(
        &self,
        address: &Address,
        deadline: Instant,
        build: impl FnOnce(i16) -> B,
    ) -> Result<R::Response, Error> {
        let mut connection = self.pool().take(address, deadline).await?;
        let request = build(connection.version::<R>()?);
        let response = connection.call(request.borrow(), deadline).await;
        self.pool().give(connection);
        response
    }

    pub(crate) fn pool(&self) -> &Pool {
        &self.0.pool
    }

    pub(crate) fn address_of(&self, node: NodeId) -> Result<Address, Error> {
        let known = self.0.known.lock();
        let broker = known.brokers.iter().find(|broker| broker.id == node);
        broker.map(|broker| broker.address.clone()).ok_or(Error::UnknownNode(node))
    }

    /// A topic for routing: from the cache, unless that dates from before `failed`, when routing by it last failed.
    pub(crate) async fn route(
        &self,
        name: &str,
        failed: Option<Instant>,
        deadline: Instant,
    ) -> Result<Arc<Topic>, Error> {
        let cached = || {
            let (asked, topic) = self.0.known.lock().topics.get(name)?.clone();
            failed.is_none_or(|failed| asked >= failed).then_some(topic)
        };
        if let Some(topic) = cached() {
            return Ok(topic);
        }
        let turn = timeout_at(deadline, self.0.looking_up.lock()).await;
        let _turn = turn.map_err(|_| Error::Expired("waiting for metadata"))?;
        if let Some(topic) = cached() {
            return Ok(topic);
        }
        if failed.is_some() {
            // The favourite may be cut off from the controller, and would then repeat itself for ever.
            let next = self.candidates().into_iter().nth(1).filter(|next| self.pool().suspected_since(next).is_none());
            let mut known = self.0.known.lock();
            known.favourite = next.or(known.favourite.take());
        }
        Ok(Arc::new(self.metadata_once(Some(&[name]), false, deadline).await?.topics.swap_remove(0)))
    }

    /// Every address that may answer, in turn from the favourite, with those that have just failed last.
    fn candidates(&self) -> Vec<Address> {
        let known = self.0.known.lock();
        let mut all = self.0.bootstrap.clone();
        let learnt = known.brokers.iter().map(|broker| &broker.address);
        all.extend(learnt.filter(|address| !self.0.bootstrap.contains(address)).cloned());
        let favourite = all.iter().position(|address| Some(address) == known.favourite.as_ref());
        all.rotate_left(favourite.unwrap_or(0));
        all.sort_by_cached_key(|address| self.pool().suspected_since(address));
        all
    }

    /// Tries each candidate once.
    async fn ask_metadata(
        &self,
        topics: Option<&[&str]>,
        create: bool,
        deadline: Instant,
    ) -> Result<(Address, MetadataResponse), Error> {
        let named = |name: &&str| MetadataRequestTopic::default().with_name(Some(text(name)));
        let request = MetadataRequest::default()
            .with_topics(topics.map(|names| names.iter().map(named).collect()))
            .with_allow_auto_topic_creation(create);
        let mut failure: Option<Error> = None;
        for address in self.candidates() {
            let patience = deadline.min(Instant::now() + PATIENCE);
            match self.call_at::<MetadataRequest, _>(&address, patience, |_| &request).await {
                Ok(response) => {
                    let mut known = self.0.known.lock();
                    let brokers = response.brokers.iter();
                    known.brokers = brokers.map(|b| Broker::new(b.node_id, &b.host, b.port, b.rack.as_ref())).collect();
                    known.brokers.sort_by_key(|broker| broker.id);
                    known.favourite = Some(address.clone());
                    return Ok((address, response));
                }
                // One wrong address in the list does not end the wait for the others.
                Err(error) => failure = failure.filter(Error::is_retriable).or(Some(error)),
            }
            if Instant::now() >= deadline {
                break;
            }
        }
        Err(failure.unwrap_or(Error::NoBootstrap))
    }

    /// Holds every topic in `names`, or fails.
    async fn metadata_once(&self, names: Option<&[&str]>, create: bool, deadline: Instant) -> Result<Metadata, Error> {
        let asked = Instant::now();
        let (address, response) = self.ask_metadata(names, create, deadline).await?;
        Asked(&address, format_args!("describe the cluster")).check(response.error_code, None)?;
        let topics = response.topics.iter().map(|topic| Topic::read(&address, topic));
        let mut topics = topics.collect::<Result<Vec<_>, _>>()?;
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        let mut known = self.0.known.lock();
        for name in names.unwrap_or_default() {
            let found = topics.binary_search_by(|topic| topic.name.as_str().cmp(name)).ok();
            let topic = &topics[Asked(&address, format_args!("describe topic {name:?}")).answer(found)?];
            known.topics.insert(topic.name.clone(), (asked, Arc::new(topic.clone())));
        }
        Ok(Metadata {
            cluster_id: response.cluster_id.map(|id| id.to_string()),
            brokers: known.brokers.clone(),
            topics,
        })
    }
}
