//! Produces and deletes records. A request is checked as a whole before any part of it is sent.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use highwater_client::{self as client, Acks, Message, Outcome, Producer, ProducerOptions};
use highwater_common::Timestamp;
use highwater_wire::batch::Header;

use crate::AdminError;
use crate::report::*;
use crate::words::count;

const MAX_RECORDS: usize = 1000;
const TIMEOUT: Duration = Duration::from_secs(10);
/// Each takes a connection.
const DELETIONS_AT_ONCE: usize = 16;

type Field = Option<Vec<u8>>;

struct Decoded {
    key: Field,
    value: Field,
    headers: Vec<(Field, Field)>,
}

fn decode(record: &NewRecord) -> Result<Decoded, String> {
    let field = |name, data: Option<&Data>| data.map(Data::bytes).transpose().map_err(|why| format!("{name} {why}"));
    if record.timestamp_ms.is_some_and(|time| time < 0) {
        return Err("timestamp_ms is negative".into());
    }
    let header = |it: &RecordHeader| {
        Ok((field("headers: a key", Some(&it.key))?, field("headers: a value", it.value.as_ref())?))
    };
    let headers = record.headers.iter().map(header).collect::<Result<_, String>>()?;
    Ok(Decoded { key: field("key", record.key.as_ref())?, value: field("value", record.value.as_ref())?, headers })
}

/// Gives each record's outcome, and the failure that stands for the request if any record has one.
pub(crate) async fn produce(
    kafka: &client::Cluster,
    topic: &str,
    ProduceRecords { records, acks }: ProduceRecords,
) -> Result<(Produced, Option<AdminError>), AdminError> {
    if !(1..=MAX_RECORDS).contains(&records.len()) {
        return Err(AdminError::Invalid(format!("expected 1 to {MAX_RECORDS} records, and got {}", records.len())));
    }
    let decoded = records.iter().enumerate().map(|(at, it)| decode(it).map_err(|why| format!("records[{at}].{why}")));
    let decoded = decoded.collect::<Result<Vec<_>, _>>().map_err(AdminError::Invalid)?;
    let acks = if acks == Acknowledgement::All { Acks::All } else { Acks::Leader };
    let options = ProducerOptions { acks, delivery_timeout: TIMEOUT, ..ProducerOptions::default() };
    let producer = Producer::open(kafka, topic, options).await?;
    records.iter().filter_map(|it| it.partition).try_for_each(|index| producer.topic().partition(index).map(drop))?;

    let mut deliveries = Vec::new();
    for (record, Decoded { key, value, headers }) in records.iter().zip(&decoded) {
        let headers = headers
            .iter()
            .map(|(key, value)| Header { key: key.as_deref().unwrap_or_default(), value: value.as_deref() });
        let (headers, timestamp) = (&Vec::from_iter(headers), record.timestamp_ms.map(Timestamp));
        let (partition, key, value) = (record.partition, key.as_deref(), value.as_deref());
        deliveries.push(producer.send(Message { partition, timestamp, key, value, headers }).await);
    }
    let (mut produced, mut failure) = (Produced::default(), None);
    for delivery in deliveries {
        let (partition, outcome) = match delivery {
            Ok(delivery) => (Some(delivery.partition), delivery.await),
            Err(error) => (None, Outcome::Refused(error)),
        };
        let (outcome, offset, error) = match outcome {
            Outcome::Acknowledged(offset) => (Fate::Acknowledged, Some(offset.0), None),
            Outcome::Refused(error) => (Fate::Refused, None, Some(AdminError::from(error))),
            Outcome::Unknown(error) => (Fate::Unknown, None, Some(AdminError::Uncertain(error.to_string()))),
            Outcome::Sent => (Fate::Unknown, None, Some(AdminError::Uncertain("no answer was asked for".into()))),
        };
        produced.records.push(Receipt { partition, offset, outcome, error: error.as_ref().map(ToString::to_string) });
        failure = failure.or(error);
    }
    let with = |fate| produced.records.iter().filter(|it| it.outcome == fate).count();
    let (written, refused, unknown) = (with(Fate::Acknowledged), with(Fate::Refused), with(Fate::Unknown));
    produced.error = failure
        .as_ref()
        .map(|why| format!("{} written, {refused} refused, and {unknown} unknown: {why}", count(written, "record")));
    Ok((produced, failure.map(|failure| overall(failure, written + unknown > 0))))
}

/// Only a request that has changed nothing may look safe to repeat.
fn overall(failure: AdminError, may_have_changed: bool) -> AdminError {
    match failure {
        AdminError::Unavailable(why) | AdminError::Unreachable(why) if may_have_changed => AdminError::Uncertain(why),
        failure => failure,
    }
}

pub(crate) async fn delete(
    kafka: &client::Cluster,
    topic: &str,
    DeleteRecords { mut partitions, dry_run }: DeleteRecords,
) -> Result<(RecordsDeleted, Option<AdminError>), AdminError> {
    let deadline = Instant::now() + TIMEOUT * 2;
    let indexes = BTreeSet::from_iter(partitions.iter().map(|it| it.partition));
    if indexes.is_empty() || indexes.len() < partitions.len() {
        return Err(AdminError::Invalid("expected at least one partition, and each only once".into()));
    }
    let described = kafka.topic(topic, deadline).await?;
    indexes.iter().try_for_each(|&index| described.partition(index).map(drop))?;
    let policy = kafka.topic_configs(topic, deadline).await?.into_iter().find(|it| it.name == "cleanup.policy");
    if let Some(policy) = policy.and_then(|it| it.value).filter(|policy| !policy.contains("delete")) {
        return Err(AdminError::Conflict(format!("the cleanup.policy of {topic} is {policy:?}, which lacks delete")));
    }
    partitions.sort_by_key(|it| it.partition);
    let mut result = RecordsDeleted { applied: !dry_run, ..RecordsDeleted::default() };
    for (asked, log) in partitions.iter().zip(super::offsets(kafka, &described, indexes, None).await.partitions) {
        let DeleteBefore { partition, before } = *asked;
        let Some((start, end)) = log.earliest.zip(log.latest) else {
            return Err(AdminError::Unavailable(format!("nothing was deleted: {}", log.error.unwrap_or_default())));
        };
        if !(-1..=end).contains(&before) {
            let why = format!("partition {partition} ends at {end}, so `before` is 0 to {end} or -1, and not {before}");
            return Err(AdminError::Invalid(why));
        }
        let new_start_offset = Some(if before < 0 { end } else { before.max(start) });
        result.partitions.push(NewStart { partition, old_start_offset: start, new_start_offset, error: None });
    }
    let mut failure = None;
    for rows in result.partitions.chunks_mut(DELETIONS_AT_ONCE).filter(|_| !dry_run) {
        let asked =
            rows.iter().map(|it| kafka.delete_records(topic, it.partition, it.new_start_offset.unwrap_or(0), deadline));
        let answers = join_all(Vec::from_iter(asked)).await;
        for (row, answer) in rows.iter_mut().zip(answers) {
            let answer = answer.map_err(AdminError::of_change);
            (row.new_start_offset, row.error) = (answer.clone().ok(), answer.as_ref().err().map(ToString::to_string));
            failure = failure.or(answer.err());
        }
    }
    result.error = failure.as_ref().map(ToString::to_string);
    let some_done = result.partitions.iter().any(|it| it.error.is_none());
    Ok((result, failure.map(|failure| overall(failure, some_done))))
}
