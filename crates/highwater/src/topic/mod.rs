//! The `topic` commands. Those that create and delete are here; the others have files of their own.

mod alter;
mod consume;
mod describe;
mod produce;
mod risks;
mod share;

use std::time::Instant;

use anyhow::{Result, bail};
use clap::{ArgGroup, Args, Subcommand, value_parser};
use highwater_admin::{AdminError, Reporter};
use highwater_client::{Cluster, CreatedTopic, NewTopic};
use highwater_common::Address;
use kafka_protocol::ResponseError;
use serde_json::json;

use crate::args;
use crate::confirm::confirm;
use crate::output::{self, Output, count};
use crate::target::{self, Target};

#[derive(Args)]
pub struct Topic {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Verb {
    /// Create a topic
    Create(Create),
    /// List the topics
    List(describe::List),
    /// Show each partition's leader, leader epoch, ISR and high watermark, and each replica's log end offset
    Describe(describe::Describe),
    /// Change settings, add partitions or delete records. What can lose data is shown first, and asked about
    Alter(alter::Alter),
    /// Delete a topic with all its records, after asking
    Delete(Delete),
    /// Show each partition's earliest and latest offset
    Offsets(describe::Offsets),
    /// Write each line of standard input as a record
    Produce(produce::Produce),
    /// Print the records that a topic holds, a line for each
    Consume(consume::Consume),
}

#[derive(Args)]
#[command(group = ArgGroup::new("which").required(true).args(["name", "topic"]))]
struct Name {
    /// The topic
    #[arg(value_parser = args::topic_name)]
    name: Option<String>,
    /// The topic, as Kafka's tools take it
    #[arg(long, value_name = "NAME", value_parser = args::topic_name)]
    topic: Option<String>,
}

impl Name {
    fn get(&self) -> &str {
        self.name.as_ref().or(self.topic.as_ref()).expect("the parser requires one")
    }
}

#[derive(Args)]
struct Create {
    #[command(flatten)]
    name: Name,
    /// How many partitions [default: the cluster's num.partitions]
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// How many brokers hold each partition [default: the cluster's default.replication.factor]
    #[arg(long, value_name = "N", value_parser = value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,
    /// A setting of the topic, such as min.insync.replicas=2
    #[arg(long = "config", value_name = "KEY=VALUE", value_parser = args::key_value)]
    configs: Vec<(String, String)>,
    /// Succeed if the topic exists, and leave it as it is
    #[arg(long)]
    if_not_exists: bool,
}

#[derive(Args)]
struct Delete {
    #[command(flatten)]
    name: Name,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

impl Topic {
    pub async fn run(self, out: Output) -> Result<()> {
        let target = &self.target;
        let name = match &self.verb {
            Verb::Create(_) | Verb::List(_) => None,
            Verb::Describe(describe::Describe { name, .. })
            | Verb::Alter(alter::Alter { name, .. })
            | Verb::Delete(Delete { name, .. })
            | Verb::Offsets(describe::Offsets { name, .. })
            | Verb::Produce(produce::Produce { name, .. })
            | Verb::Consume(consume::Consume { name, .. }) => Some(name.get().to_owned()),
        };
        let outcome = match self.verb {
            Verb::Create(create) => create.run(target, out).await,
            Verb::List(list) => list.run(target, out).await,
            Verb::Describe(describe) => describe.run(target, out).await,
            Verb::Alter(alter) => alter.run(target, out).await,
            Verb::Delete(delete) => delete.run(target, out).await,
            Verb::Offsets(offsets) => offsets.run(target, out).await,
            Verb::Produce(produce) => produce.run(target, out).await,
            Verb::Consume(consume) => consume.run(target, out).await,
        };
        let is_unknown = |error: &anyhow::Error| {
            error.downcast_ref().is_some_and(highwater_client::Error::is_unknown_topic)
                || matches!(error.downcast_ref(), Some(AdminError::NotFound(_)))
        };
        match (outcome, name) {
            (Err(error), Some(name)) if is_unknown(&error) => bail!("topic {name} does not exist"),
            (outcome, _) => outcome,
        }
    }
}

/// Creates a topic for `dev`, unless it exists.
pub async fn ensure(broker: &Address, name: &str, partitions: i32, deadline: Instant) -> Result<()> {
    let topic = NewTopic { name: name.to_owned(), partitions: Some(partitions), ..NewTopic::default() };
    let (found, _) = create(&target::client(vec![broker.clone()]), &topic, true, deadline).await?;
    if found.partitions != partitions {
        tracing::warn!("topic {name} exists, and keeps its {}", count(found.partitions, "partition"));
    }
    Ok(())
}

/// The topic, and whether it is new.
async fn create(kafka: &Cluster, topic: &NewTopic, may_exist: bool, deadline: Instant) -> Result<(CreatedTopic, bool)> {
    match kafka.create_topic(topic, deadline).await {
        Ok(created) => Ok((created, true)),
        Err(error) if error.code() != Some(ResponseError::TopicAlreadyExists) => Err(error.into()),
        Err(_) if !may_exist => bail!("topic {} already exists", topic.name),
        Err(_) => {
            let found = kafka.topic(&topic.name, deadline).await?;
            let (partitions, replicas) = (found.partitions.len(), found.partitions[0].replicas.len());
            let (partitions, replication_factor) = (partitions.try_into()?, replicas.try_into()?);
            Ok((CreatedTopic { id: found.id, partitions, replication_factor }, false))
        }
    }
}

impl Create {
    async fn run(self, target: &Target, out: Output) -> Result<()> {
        let Self { name, partitions, replication_factor, configs, if_not_exists } = self;
        let (name, deadline) = (name.get(), target.deadline());
        let topic = NewTopic { name: name.to_owned(), partitions, replication_factor, configs, ..NewTopic::default() };
        let (CreatedTopic { id, partitions, replication_factor }, created) =
            create(&target.kafka(deadline).await?, &topic, if_not_exists, deadline).await?;
        let result = json!({
            "name": name,
            "topic_id": id.to_string(),
            "partition_count": partitions,
            "replication_factor": replication_factor,
            "created": created,
        });
        let shape = format!("{} of {}", count(partitions, "partition"), count(replication_factor, "replica"));
        out.show(&result, |_| match created {
            true => format!("Created topic {name}, with {shape}."),
            false => format!("Topic {name} already exists, with {shape}."),
        })
    }
}

impl Delete {
    async fn run(self, target: &Target, out: Output) -> Result<()> {
        let (name, mut deadline) = (self.name.get(), target.deadline());
        let kafka = target.kafka(deadline).await?;
        let shown = Reporter::Kafka(kafka.clone());
        if !self.yes {
            let topic = shown.topic(name, deadline).await?;
            let held = topic.partitions.iter().map(|it| Some(it.high_watermark?.saturating_sub(it.log_start_offset?)));
            let records = held.sum::<Option<i64>>().map_or("all its records".to_owned(), |held| count(held, "record"));
            let partitions = count(topic.partitions.len(), "partition");
            output::say(format!("This deletes topic {name} for good: {partitions}, with {records}."));
            confirm("deleted").await?;
            deadline = target.deadline();
            if kafka.topic(name, deadline).await?.id.to_string() != topic.topic_id {
                bail!("another topic has taken the name {name} meanwhile; nothing was deleted");
            }
        }
        kafka.delete_topic(name, deadline).await?;
        out.show(&json!({ "name": name, "deleted": true }), |_| format!("Deleted topic {name}."))
    }
}
