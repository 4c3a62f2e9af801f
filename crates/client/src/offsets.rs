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
    /// Where the first open transaction starts, or else the high watermark.
    Stable,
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
                    let asked = Vec::from_iter(indexes.iter().map(|&index| (&*topic, index)));
                    for listed in self.offsets_at(leader, &asked, query, deadline).await? {
                        let listed = listed?;
                        found.insert(listed.partition, listed);
                    }
                }
                Ok(())
            };
            let Err(error) = round.await else { return Ok(found.into_values().collect()) };
            failed = Some(Instant::now());
            backoff.after(error).await?;
        }
    }

    /// One attempt at one leader, for partitions in the order of their topics. Each has its own outcome.
    pub async fn offsets_at(
        &self,
        leader: NodeId,
        partitions: &[(&Topic, i32)],
        query: OffsetQuery,
        deadline: impl Into<Instant>,
    ) -> Result<Vec<Result<ListedOffset, Error>>, Error> {
        let (address, deadline) = (self.address_of(leader)?, deadline.into().min(Instant::now() + 2 * PATIENCE));
        let timestamp = match query {
            OffsetQuery::Earliest => -2,
            OffsetQuery::Latest | OffsetQuery::Stable => -1,
            // A negative time would be read as one of the other queries.
            OffsetQuery::At(time) => time.0.max(0),
        };
        let mut topics = Vec::new();
        for run in partitions.chunk_by(|a, b| a.0.name == b.0.name) {
            let wanted = run.iter().map(|&(topic, index)| {
                let request = ListOffsetsPartition::default().with_partition_index(index).with_timestamp(timestamp);
                Ok(request.with_current_leader_epoch(topic.partition(index)?.leader_epoch.0))
            });
            let wanted = wanted.collect::<Result<_, Error>>()?;
            topics.push(ListOffsetsTopic::default().with_name(text(&run[0].0.name)).with_partitions(wanted));
        }
        let request = ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_isolation_level((query == OffsetQuery::Stable).into())
            .with_topics(topics)
            .with_timeout_ms(server_timeout_ms(deadline));
        let response = self.call_at::<ListOffsetsRequest, _>(&address, deadline, |_| request).await?;
        let mut answers = BTreeMap::new();
        for topic in &response.topics {
            answers.extend(topic.partitions.iter().map(|it| ((topic.name.as_str(), it.partition_index), it)));
        }
        let read = |&(topic, partition): &(&Topic, i32)| {
            let asked = Asked(&address, format_args!("list offsets of partition {partition} of {:?}", topic.name));
            let answer = *asked.answer(answers.get(&(topic.name.as_str(), partition)))?;
            asked.check(answer.error_code, None)?;
            let offset = (answer.offset >= 0).then_some(Offset(answer.offset));
            let timestamp = (answer.timestamp >= 0).then_some(Timestamp(answer.timestamp));
            Ok(ListedOffset { partition, offset, timestamp })
        };
        Ok(partitions.iter().map(read).collect())
    }
}
