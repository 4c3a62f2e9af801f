//! Reads a page of records from some partitions, merged by time. It holds no more than the page and a fetch from
//! each leader.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use highwater_client::{self as client, ConsumedRecord, Consumer, ConsumerOptions};
use highwater_common::{Offset, Timestamp};

use super::cursor::{Cursor, Start};
use crate::AdminError;
use crate::report::{Data, DataFormat, ReadPosition, RecordHeader, Records, StoredRecord};

/// Of the keys, values and headers in one page. The first record comes whatever its size.
const PAGE_BYTES: usize = 4 << 20;
/// What a header counts for beyond its bytes, so that empty ones are bounded too.
const HEADER_BYTES: usize = 32;
/// For reading what the logs hold already.
const TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub limit: usize,
    pub format: DataFormat,
    pub max_field_bytes: usize,
}

/// The records that are in the running for a page.
pub(super) struct Page {
    shape: Shape,
    /// Whether it keeps the newest, and not the oldest.
    is_tail: bool,
    lanes: BTreeMap<i32, Lane>,
    records: usize,
    bytes: usize,
}

#[derive(Default)]
struct Lane {
    /// Each with its weight.
    records: VecDeque<(StoredRecord, usize)>,
    /// The first offset that did not fit.
    cut_at: Option<i64>,
}

impl Page {
    pub fn new(shape: Shape, is_tail: bool) -> Self {
        Self { shape, is_tail, lanes: BTreeMap::new(), records: 0, bytes: 0 }
    }

    pub fn cut_at(&self, partition: i32) -> Option<i64> {
        self.lanes.get(&partition)?.cut_at
    }

    pub fn add(&mut self, record: &ConsumedRecord) {
        let lane = self.lanes.entry(record.partition).or_default();
        if lane.cut_at.is_some() {
            return;
        }
        let (record, weight) = shown(record, self.shape);
        lane.records.push_back((record, weight));
        (self.records, self.bytes) = (self.records + 1, self.bytes + weight);
        while self.records > self.shape.limit || (self.bytes > PAGE_BYTES && self.records > 1) {
            let dropped = match self.is_tail {
                true => self.pop_oldest(),
                false => self.pop_newest(),
            };
            (self.records, self.bytes) = (self.records - 1, self.bytes - dropped.expect("the page has records").1);
        }
    }

    fn pop_oldest(&mut self) -> Option<(StoredRecord, usize)> {
        let lanes = self.lanes.values_mut().filter_map(|lane| Some((lane.records.front()?.0.timestamp_ms, lane)));
        lanes.min_by_key(|(time, _)| *time)?.1.records.pop_front()
    }

    fn pop_newest(&mut self) -> Option<(StoredRecord, usize)> {
        let lanes = self.lanes.values_mut().filter_map(|lane| Some((lane.records.back()?.0.timestamp_ms, lane)));
        let (_, lane) = lanes.max_by_key(|(time, _)| *time)?;
        lane.records.pop_back().inspect(|(record, _)| lane.cut_at = Some(record.offset))
    }

    pub fn merged(mut self) -> Vec<StoredRecord> {
        std::iter::from_fn(|| Some(self.pop_oldest()?.0)).collect()
    }
}

/// The record as the page has it, and its weight.
fn shown(record: &ConsumedRecord, Shape { format, max_field_bytes: most, .. }: Shape) -> (StoredRecord, usize) {
    let (mut weight, mut truncated) = (0, false);
    let mut field = |bytes: &[u8]| {
        let mut kept = &bytes[..bytes.len().min(most)];
        let is_cut = kept.len() < bytes.len();
        // Text that is cut within a character is still text.
        if let Some(error) = str::from_utf8(kept).err().filter(|it| is_cut && it.error_len().is_none()) {
            kept = &kept[..error.valid_up_to()];
        }
        (weight, truncated) = (weight + kept.len(), truncated || is_cut);
        Data::of(kept, if is_cut && format == DataFormat::Json { DataFormat::Text } else { format })
    };
    let (key, value) = (record.key.as_deref().map(&mut field), record.value.as_deref().map(&mut field));
    let (mut headers, mut used) = (Vec::new(), 0);
    for (key, value) in &record.headers {
        if used >= most {
            break;
        }
        used += HEADER_BYTES + key.len() + value.as_ref().map_or(0, |value| value.len());
        // A header's name is text whatever the format.
        let name = Data::of(&key[..key.len().min(most)], DataFormat::Text);
        headers.push(RecordHeader { key: name, value: value.as_deref().map(&mut field) });
    }
    let names = record.headers[..headers.len()].iter().map(|(key, _)| key.len());
    let stored = StoredRecord {
        partition: record.partition,
        offset: record.offset.0,
        timestamp_ms: record.timestamp.0,
        key_bytes: record.key.as_ref().map(|key| key.len()),
        value_bytes: record.value.as_ref().map(|value| value.len()),
        truncated: truncated || headers.len() < record.headers.len() || names.clone().any(|size| size > most),
        key,
        value,
        headers,
    };
    (stored, weight + names.map(|size| HEADER_BYTES + size.min(most)).sum::<usize>())
}

/// If there is nothing to read yet, it waits for a record for as long as `wait`.
pub(crate) async fn read(
    kafka: &client::Cluster,
    topic: &str,
    mut cursor: Cursor,
    mut shape: Shape,
    wait: Duration,
) -> Result<Records, AdminError> {
    let give_up = Instant::now() + wait;
    let options = ConsumerOptions {
        fetch_bytes: PAGE_BYTES as i32,
        partition_bytes: (PAGE_BYTES / 4 / cursor.0.len().max(1)) as i32,
        retry_for: TIMEOUT / 2,
        // One more than a page can show, so that the record is marked as cut short.
        max_headers: PAGE_BYTES / HEADER_BYTES + 1,
        ..ConsumerOptions::default()
    };
    let mut consumer = Consumer::open(kafka, topic, options).await?;
    cursor.0.keys().try_for_each(|&index| consumer.topic().partition(index).map(drop))?;
    let mut partitions = locate(kafka, consumer.topic(), &cursor).await;

    // In a cursor that goes on, only a partition that was away still counts from its end.
    let last = cursor.0.values().map(|start| if let Start::Last(count) = start { Some(*count) } else { None }).min();
    let last = last.flatten().filter(|count| *count > 0);
    shape.limit = last.map_or(shape.limit, |count| shape.limit.min(count as usize));
    let mut page = Page::new(shape, last.is_some());
    catch_up(&mut consumer, &mut partitions, &mut page).await?;
    if page.records == 0 && !wait.is_zero() {
        page = Page::new(shape, false);
        follow(&mut consumer, &mut partitions, &mut page, give_up).await?;
    }
    for it in &mut partitions {
        it.next_offset = page.cut_at(it.partition).or(it.next_offset);
        cursor.0.extend(it.next_offset.map(|next| (it.partition, Start::Offset(next))));
    }
    Ok(Records { records: page.merged(), next: cursor.to_string(), partitions })
}

/// A start outside its log is moved to the nearer end.
async fn locate(kafka: &client::Cluster, topic: &client::Topic, cursor: &Cursor) -> Vec<ReadPosition> {
    let time = cursor.0.values().find_map(|it| if let Start::Time(time) = it { Some(Timestamp(*time)) } else { None });
    let listed = super::offsets(kafka, topic, Vec::from_iter(cursor.0.keys().copied()), time).await.partitions;
    let located = listed.into_iter().map(|it| ReadPosition {
        partition: it.partition,
        log_start_offset: it.earliest,
        high_watermark: it.latest,
        next_offset: it.earliest.zip(it.latest).map(|(start, end)| match cursor.0[&it.partition] {
            Start::Earliest => start,
            Start::Latest => end,
            Start::Offset(offset) => offset.clamp(start, end),
            Start::Last(count) => end.saturating_sub(count).max(start),
            Start::Time(_) => it.at_time.unwrap_or(end),
        }),
        error: it.error,
    });
    located.collect()
}

/// Reads each partition to its high watermark, or until the page has no room for it.
async fn catch_up(consumer: &mut Consumer, all: &mut [ReadPosition], page: &mut Page) -> Result<(), client::Error> {
    let deadline = Instant::now() + TIMEOUT;
    let mut open = Vec::from_iter(all.iter_mut().filter(|it| it.next_offset < it.high_watermark));
    assign(consumer, &open)?;
    while !open.is_empty() {
        let polled = match Instant::now() < deadline {
            true => poll(consumer, &mut open, page, deadline).await,
            false => Err(client::Error::Expired("reading")),
        };
        let is_done =
            |it: &mut &mut ReadPosition| it.next_offset >= it.high_watermark || page.cut_at(it.partition).is_some();
        open.extract_if(.., is_done).for_each(|it| consumer.unassign(it.partition));
        if let Err(error) = polled {
            for it in open.drain(..) {
                consumer.unassign(it.partition);
                it.error = Some(error.to_string());
            }
        }
    }
    Ok(())
}

async fn follow(
    consumer: &mut Consumer,
    all: &mut [ReadPosition],
    page: &mut Page,
    deadline: Instant,
) -> Result<(), client::Error> {
    let mut open = Vec::from_iter(all.iter_mut().filter(|it| it.error.is_none()));
    assign(consumer, &open)?;
    // The next request looks for the leaders anew, and names a partition that still fails.
    while page.records == 0 && Instant::now() < deadline && poll(consumer, &mut open, page, deadline).await.is_ok() {}
    for it in open {
        it.high_watermark = it.high_watermark.max(consumer.high_watermark(it.partition).map(|offset| offset.0));
    }
    Ok(())
}

fn assign(consumer: &mut Consumer, open: &[&mut ReadPosition]) -> Result<(), client::Error> {
    open.iter().try_for_each(|it| it.next_offset.map_or(Ok(()), |next| consumer.assign(it.partition, Offset(next))))
}

async fn poll(
    consumer: &mut Consumer,
    open: &mut [&mut ReadPosition],
    page: &mut Page,
    deadline: Instant,
) -> Result<(), client::Error> {
    consumer.poll(deadline).await?.iter().for_each(|record| page.add(record));
    open.iter_mut().for_each(|it| it.next_offset = consumer.position(it.partition).map(|offset| offset.0));
    Ok(())
}
