//! A consumer's effects as records in a topic of its own, written in one transaction with its offsets.

use std::time::{Duration, Instant};

use highwater_client::{
    Cluster, Commits, ConsumedRecord, Consumer, ConsumerOptions, Error, NewTopic, OffsetQuery, Transactor,
};
use highwater_common::{Offset, Timestamp};
use kafka_protocol::ResponseError;

use super::{PATIENCE, TOPIC, Trouble, soon};

/// Each batch is spread over them all, so that a transaction which ended in only some would show.
const PARTITIONS: i32 = 3;
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Pipeline {
    name: String,
    transactor: Transactor,
}

fn output_of(name: &str) -> String {
    format!("{TOPIC}-{name}")
}

impl Pipeline {
    /// `name` is the consumer's group, and its transactional id.
    pub async fn open(client: &Cluster, name: &str) -> Result<Self, Error> {
        let output = NewTopic { name: output_of(name), partitions: Some(PARTITIONS), ..Default::default() };
        // Looking first lets it start again while the quorum is down.
        if client.topic(&output.name, soon()).await.is_err()
            && let Err(error) = client.create_topic(&output, soon()).await
            && error.code() != Some(ResponseError::TopicAlreadyExists)
        {
            return Err(error);
        }
        Ok(Self {
            name: name.to_owned(),
            transactor: Transactor::open(client, name, TRANSACTION_TIMEOUT, soon()).await?,
        })
    }

    pub async fn write(&mut self, batch: &[ConsumedRecord], commits: &Commits) -> Result<(), Error> {
        let values = Vec::from_iter(batch.iter().map(|record| format!("{} {}", record.partition, record.offset)));
        for (partition, share) in (0..).zip(values.chunks(values.len().div_ceil(PARTITIONS as usize))) {
            self.transactor.send((&output_of(&self.name), partition), share, Timestamp::now(), soon()).await?;
        }
        self.transactor.commit_offsets(&self.name, commits, soon()).await
    }

    pub async fn commit(&mut self) -> Result<(), Error> {
        self.transactor.end(true, soon()).await
    }
}

/// The partition and offset that each committed record stands for, and how many records are aborted. It fails while a
/// transaction is open.
pub async fn read(client: &Cluster, name: &str) -> Result<(Vec<(i32, Offset)>, usize), Trouble> {
    let (topic, deadline) = (output_of(name), Instant::now() + PATIENCE);
    let stable = client.list_offsets(&topic, None, OffsetQuery::Stable, deadline).await?;
    let ends = client.list_offsets(&topic, None, OffsetQuery::Latest, deadline).await?;
    if let Some((open, _)) = stable.iter().zip(&ends).find(|(stable, end)| stable != end) {
        return Err(Trouble::new(format!("one is still open in {topic}-{}", open.partition)));
    }
    let mut views = [Vec::new(), Vec::new()];
    for (read_committed, records) in [true, false].into_iter().zip(&mut views) {
        let mut consumer =
            Consumer::open(client, &topic, ConsumerOptions { read_committed, ..Default::default() }).await?;
        ends.iter().try_for_each(|end| consumer.assign(end.partition, Offset(0)))?;
        while ends.iter().any(|end| consumer.position(end.partition) < end.offset) {
            if Instant::now() >= deadline {
                return Err(Error::Expired("reading the effects back").into());
            }
            records.extend(consumer.poll(deadline).await?);
        }
    }
    let effect = |record: &ConsumedRecord| {
        let (partition, offset) = str::from_utf8(record.value.as_deref()?).ok()?.split_once(' ')?;
        Some((partition.parse().ok()?, Offset(offset.parse().ok()?)))
    };
    let effects: Option<_> = views[0].iter().map(effect).collect();
    let effects = effects.ok_or_else(|| Trouble::new(format!("a record of {topic} is garbled")))?;
    Ok((effects, views[1].len().saturating_sub(views[0].len())))
}
