//! Asks partitions' leaders for offsets: the earliest, the latest, or the first at a time.

use std::collections::BTreeMap;

use highwater_common::{NodeId, Offset, Timestamp};
use kafka_protocol::messages::ListOffsetsRequest;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use tokio::time::Instant;

use crate::backoff::{Backoff, server_timeout_ms};
use crate::error::Asked;
use crate::pool::PATIENCE;
use crate::{Cluster, Error, Topic, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetQuery {
    Earliest,
    /// The high watermark.
    Latest,
    /// The first record at or after this time.
    At(Timestamp),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListedOffset {
    pub partition: i32,
    /// `None` if no record is as late as the time asked for.
    pub offset: Option<Offset>,
    /// The timestamp of the record that a search by time found.
    pub timestamp: Option<Timestamp>,
}

impl Cluster {
    /// Answers for these partitions, or for all, in the order of their indexes. It takes one request for each leader.
    pub async fn list_offsets(
        &self,
        topic: &str,
        partitions: Option<&[i32]>,
        query: OffsetQuery,
        deadline: impl Into<Instant>,
    ) -> Result<Vec<ListedOffset>, Error> {
        let deadline = deadline.into();
        let described = self.topic(topic, deadline).await?;
        let all = || described.partitions.iter().map(|partition| partition.index).collect();
        let wanted: Vec<i32> = partitions.map_or_else(all, <[i32]>::to_vec);
        let (mut found, mut failed, mut backoff) = (BTreeMap::new(), None, Backoff::until(deadline));
        loop {
            let round = async {
                let topic = self.route(topic, failed, deadline).await?;
                let mut by_leader = BTreeMap::<NodeId, Vec<i32>>::new();
                for &index in wanted.iter().filter(|index| !found.contains_key(*index)) {
                    by_leader.entry(topic.leader(index)?).or_default().push(index);
                }
                for (leader, indexes) in by_leader {
                    let listed = self.offsets_at(leader, &topic, &indexes, query, deadline).await?;
                    found.extend(indexes.into_iter().zip(listed));
                }
                Ok(())
            };
            let Err(error) = round.await else { return Ok(found.into_values().collect()) };
            failed = Some(Instant::now());
            backoff.after(error).await?;
        }
    }

    async fn offsets_at(
        &self,
        leader: NodeId,
        topic: &Topic,
        indexes: &[i32],
        query: OffsetQuery,
        deadline: Instant,
    ) -> Result<Vec<ListedOffset>, Error> {
        let (address, deadline) = (self.address_of(leader)?, deadline.min(Instant::now() + 2 * PATIENCE));
        let timestamp = match query {
            OffsetQuery::Earliest => -2,
            OffsetQuery::Latest => -1,
            // A negative time would be read as one of the other queries.
            OffsetQuery::At(time) => time.0.max(0),
        };
        let partition = |&index: &i32| {
            let request = ListOffsetsPartition::default().with_partition_index(index).with_timestamp(timestamp);
            Ok(request.with_current_leader_epoch(topic.partition(index)?.leader_epoch.0))
        };
        let partitions = indexes.iter().map(partition).collect::<Result<_, Error>>()?;
        let request = ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_topics(vec![ListOffsetsTopic::default().with_name(text(&topic.name)).with_partitions(partitions)])
            .with_timeout_ms(server_timeout_ms(deadline));
        let response = self.call_at::<ListOffsetsRequest, _>(&address, deadline, |_| request).await?;
        let answers = response.topics.iter().flat_map(|topic| &topic.partitions);
        let answers: BTreeMap<_, _> = answers.map(|answer| (answer.partition_index, answer)).collect();
        let read = |&partition: &i32| {
            let asked = Asked(&address, format_args!("list offsets of partition {partition} of {:?}", topic.name));
            let answer = asked.answer(answers.get(&partition))?;
            asked.check(answer.error_code, None)?;
            let offset = (answer.offset >= 0).then_some(Offset(answer.offset));
            let timestamp = (answer.timestamp >= 0).then_some(Timestamp(answer.timestamp));
            Ok(ListedOffset { partition, offset, timestamp })
        };
        indexes.iter().map(read).collect()
    }
}
