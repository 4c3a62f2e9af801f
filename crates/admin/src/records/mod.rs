//! Reads, writes and deletes records for the routes, as a client of the brokers.

pub(crate) mod cursor;
pub(crate) mod read;
#[cfg(test)]
mod tests;
pub(crate) mod write;

use std::collections::BTreeMap;
use std::time::Instant;

use futures_util::future::join_all;
use highwater_client::{self as client, OffsetQuery};
use highwater_common::{NodeId, Timestamp};

use crate::report::{PartitionOffsets, TopicOffsets, Unreachable};
use crate::survey::PATIENCE;

/// Asks all leaders at once, and each once. A partition that cannot be told has an `error`.
pub(crate) async fn offsets(
    kafka: &client::Cluster,
    topic: &client::Topic,
    indexes: impl IntoIterator<Item = i32>,
    time: Option<Timestamp>,
) -> TopicOffsets {
    let (mut rows, mut led) = (BTreeMap::new(), BTreeMap::<NodeId, Vec<_>>::new());
    for partition in indexes {
        let found = topic.leader(partition).map(|leader| led.entry(leader).or_default().push((topic, partition)));
        let error = found.err().map(|error| error.to_string());
        rows.insert(partition, PartitionOffsets { partition, error, ..PartitionOffsets::default() });
    }
    let deadline = Instant::now() + PATIENCE * 2;
    let asked = Vec::from_iter(led.iter().map(|(leader, wanted)| async move {
        // The end is read first, so that a record that arrives during the search by time is not skipped.
        let queries = [OffsetQuery::Latest, OffsetQuery::Earliest].into_iter().chain(time.map(OffsetQuery::At));
        let mut answers = Vec::new();
        for query in queries {
            answers.push(kafka.offsets_at(*leader, wanted, query, deadline).await?);
        }
        Ok::<_, client::Error>(answers)
    }));
    let mut unreachable = Vec::new();
    for ((leader, wanted), answers) in led.iter().zip(join_all(asked).await) {
        if let Err(error) = &answers {
            unreachable.push(Unreachable::node(*leader, error));
        }
        for (at, (_, index)) in wanted.iter().enumerate() {
            let row = rows.get_mut(index).expect("each has a row");
            let listed = answers.as_ref().and_then(|answers| {
                answers
                    .iter()
                    .map(|it| it[at].as_ref().map(|it| it.offset.map(|it| it.0)))
                    .collect::<Result<Vec<_>, _>>()
            });
            match listed {
                Ok(it) => {
                    (row.latest, row.earliest, row.at_time) = (it[0].max(it[1]), it[1], it.get(2).copied().flatten())
                }
                Err(error) => row.error = Some(error.to_string()),
            }
        }
    }
    TopicOffsets { partitions: rows.into_values().collect(), unreachable }
}
