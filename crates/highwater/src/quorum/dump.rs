//! `quorum dump`: a line for each fact in a stopped controller's folder, with the same fields as text and as JSON.

use std::fmt::Display;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use highwater_common::TopicId;
use highwater_common::metadata::{Image, Partition, Plan, PlanEnd, Purpose, Record, Registration};
use highwater_controller::{LoggedChange, LoggedEntry, Remains, Seat};
use serde_json::{Value, json};

use super::controller_of;
use crate::output::{self, Output};

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Dump {
    /// The controller's properties file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A __cluster_metadata folder, or one that a recovery has kept
    #[arg(long, value_name = "DIR")]
    folder: Option<PathBuf>,
}

impl Dump {
    pub fn run(self, out: Output) -> Result<()> {
        let folder = match self.folder {
            Some(folder) => folder,
            None => controller_of(&self.config.expect("one of the two is required"))?.1,
        };
        let Remains { owner, quorum, predecessors, founders, vote, committed, snapshot, log } = Remains::read(&folder)?;
        let charter = Lines { out, place: json!({ "part": "charter" }), prefix: "charter".into() };
        charter.print("quorum", json!({ "quorum_id": quorum.to_string(), "predecessors": texts(predecessors) }))?;
        charter.print(
            "owner",
            json!({
                "node_id": owner.node,
                "directory_id": owner.directory.to_string(),
                "term": vote.map(|(term, _)| term),
                "voted_for": vote.map(|(_, candidate)| candidate.node),
                "committed_offset": committed,
            }),
        )?;
        charter.seats(&founders)?;
        if let Some((image, seats)) = snapshot {
            let offset = image.offset();
            let place = json!({ "part": "snapshot", "offset": offset });
            let lines = Lines { out, place, prefix: format!("snapshot {offset}") };
            lines.seats(&seats)?;
            lines.image(&image)?;
        }
        for LoggedEntry { offset, term, change } in log {
            let is_committed = offset <= committed;
            let place = json!({ "part": "log", "offset": offset, "term": term, "known_committed": is_committed });
            let prefix = format!("log {offset}{} term {term}", if is_committed { "" } else { "?" });
            let mut lines = Lines { out, place, prefix };
            match change {
                LoggedChange::Nothing => lines.print("blank", json!({}))?,
                LoggedChange::Void => lines.print("void", json!({}))?,
                LoggedChange::Members(seats) => lines.seats(&seats)?,
                LoggedChange::Records(commit) => {
                    lines.place["at_ms"] = commit.at.0.into();
                    commit.records.iter().try_for_each(|record| lines.record(record))?;
                }
            }
        }
        Ok(())
    }
}

/// Prints the facts of one place in the folder.
struct Lines {
    out: Output,
    place: Value,
    prefix: String,
}

impl Lines {
    fn print(&self, kind: &str, fields: Value) -> Result<()> {
        let line = merged(merged(self.place.clone(), json!({ "kind": kind })), fields.clone());
        self.out.show(&line, |_| {
            let fields = fields.as_object().into_iter().flatten();
            let fields: Vec<_> = fields.map(|(name, value)| format!(" {name}={}", spelt(value))).collect();
            format!("{} {kind}{}", self.prefix, fields.concat())
        })
    }

    fn seats(&self, seats: &[Seat]) -> Result<()> {
        seats.iter().try_for_each(|Seat { id, address, votes }| {
            let (directory, address) = (id.directory.to_string(), address.as_ref().map(ToString::to_string));
            let fields = json!({ "node_id": id.node, "directory_id": directory, "address": address });
            self.print(if *votes { "voter" } else { "learner" }, fields)
        })
    }

    fn image(&self, image: &Image) -> Result<()> {
        let fields = json!({
            "feature_level": image.feature_level(),
            "last_broker_epoch": image.last_broker_epoch(),
            "next_producer_id": image.next_producer_id(),
            "default_min_isr": image.default_min_isr(),
            "awaited_brokers": Vec::from_iter(image.awaited_brokers()),
            "unclean_elections": image.unclean_elections(),
            "broker_settings": image.broker_settings(None),
        });
        self.print("cluster", fields)?;
        for broker in image.brokers() {
            let id = broker.registration.id;
            let state = json!({
                "broker_epoch": broker.epoch,
                "fenced": broker.fenced,
                "cordoned": image.is_cordoned(id),
                "settings": image.broker_settings(Some(id)),
            });
            self.print("broker", merged(registered(&broker.registration), state))?;
        }
        for topic in image.topics() {
            self.topic("topic", topic.id, &topic.name, json!(topic.settings), &topic.partitions)?;
        }
        for group in image.configured_groups() {
            self.print("group", json!({ "group_id": group, "settings": image.group_settings(group) }))?;
        }
        for change in image.access().as_changes() {
            self.print("access", json!({ "change": change.to_string() }))?;
        }
        for (id, brokers) in image.departures() {
            self.print(
                "departed",
                json!({ "topic_id": id.topic.to_string(), "index": id.index, "node_ids": brokers }),
            )?;
        }
        let Some((plan, end)) = image.plan() else { return Ok(()) };
        self.plan("plan", plan)?;
        self.print("plan_progress", json!({ "states": image.move_states() }))?;
        end.map_or(Ok(()), |end| self.print("plan_end", ended(end)))
    }

    fn plan(&self, kind: &str, plan: &Plan) -> Result<()> {
        let purpose = match plan.purpose {
            Purpose::Balance => "balance".into(),
            Purpose::AutomaticBalance => "automatic-balance".into(),
            Purpose::Decommission(broker) => format!("decommission:{broker}"),
            Purpose::ReplicationFactor(topic) => format!("replication-factor:{topic}"),
        };
        let fields = json!({
            "plan_id": plan.id,
            "purpose": purpose,
            "started_ms": plan.started,
            "bytes_per_second": plan.bytes_per_second,
            "concurrent_moves": plan.concurrent_moves,
        });
        self.print(kind, fields)?;
        plan.moves.iter().try_for_each(|it| {
            let (topic, index) = (it.partition.topic.to_string(), it.partition.index);
            self.print(
                "move",
                json!({ "topic_id": topic, "index": index, "from": it.from, "to": it.to, "bytes": it.bytes }),
            )
        })
    }

    fn topic(&self, kind: &str, id: TopicId, name: &str, settings: Value, partitions: &[Partition]) -> Result<()> {
        self.print(kind, json!({ "name": name, "topic_id": id.to_string(), "settings": settings }))?;
        (0..).zip(partitions).try_for_each(|(index, state)| self.print("partition", partition(id, index, state)))
    }

    fn record(&self, record: &Record) -> Result<()> {
        let (kind, fields) = match record {
            Record::CreateTopic { id, name, settings, partitions } => {
                return self.topic("create_topic", *id, name, json!(settings), partitions);
            }
            Record::RegisterBroker { registration, epoch, clean } => {
                ("register_broker", merged(registered(registration), json!({ "broker_epoch": epoch, "clean": clean })))
            }
            Record::FenceBroker { broker, cause } => {
                ("fence_broker", json!({ "node_id": broker, "cause": cause.to_string() }))
            }
            Record::UnfenceBroker { broker } => ("unfence_broker", json!({ "node_id": broker })),
            Record::DeleteTopic { id } => ("delete_topic", json!({ "topic_id": id.to_string() })),
            Record::ChangePartition { id, state, cause } => (
                "change_partition",
                merged(partition(id.topic, id.index, state), json!({ "cause": cause.to_string() })),
            ),
            Record::AllocateProducerIds { broker, next } => {
                ("allocate_producer_ids", json!({ "node_id": broker, "next_producer_id": next }))
            }
            Record::SetDefaultMinIsr { min_isr } => ("set_default_min_isr", json!({ "min_isr": min_isr })),
            Record::SetFeatureLevel { level } => ("set_feature_level", json!({ "feature_level": level })),
            Record::AddPartitions { topic, partitions } => {
                let replicas = Vec::from_iter(partitions.iter().map(|partition| &partition.replicas));
                ("add_partitions", json!({ "topic_id": topic.to_string(), "replicas": replicas }))
            }
            Record::SetTopicSettings { topic, settings } => {
                ("set_topic_settings", json!({ "topic_id": topic.to_string(), "settings": settings }))
            }
            Record::SetBrokerSettings { broker, settings } => {
                ("set_broker_settings", json!({ "node_id": broker, "settings": settings }))
            }
            Record::SetGroupSettings { group, settings } => {
                ("set_group_settings", json!({ "group_id": group, "settings": settings }))
            }
            Record::UnregisterBroker { broker } => ("unregister_broker", json!({ "node_id": broker })),
            Record::CordonBroker { broker, cordoned } => {
                ("cordon_broker", json!({ "node_id": broker, "cordoned": cordoned }))
            }
            Record::ChangeAccess(change) => ("change_access", json!({ "change": change.to_string() })),
            Record::StartPlan { plan } => return self.plan("start_plan", plan),
            Record::EndPlan { end } => ("end_plan", ended(*end)),
            Record::AdvancePlan { index, state } => ("advance_plan", json!({ "move": index, "state": state })),
        };
        self.print(kind, fields)
    }
}

fn registered(broker: &Registration) -> Value {
    json!({
        "node_id": broker.id,
        "rack": broker.rack,
        "directory_ids": texts(&broker.directories),
        "listeners": texts(broker.endpoints.iter().map(|it| format!("{}://{}", it.listener, it.address))),
        "feature_level": broker.feature_level,
    })
}

fn partition(topic: TopicId, index: i32, state: &Partition) -> Value {
    merged(json!({ "topic_id": topic.to_string(), "index": index }), json!(state))
}

fn ended(end: PlanEnd) -> Value {
    json!({ "ended_ms": end.at, "cancelled": end.cancelled })
}

fn texts(items: impl IntoIterator<Item = impl Display>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

fn merged(mut object: Value, more: Value) -> Value {
    if let (Value::Object(object), Value::Object(more)) = (&mut object, more) {
        object.extend(more);
    }
    object
}

/// One word, or JSON where that would be unclear.
fn spelt(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) if !text.contains(char::is_whitespace) => output::word(text),
        Value::Array(items) => output::list(items.iter().map(spelt)),
        other => output::json(other),
    }
}
