//! `topic consume`: a line for each record. Reading in a group is left to `share`.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::ops::RangeInclusive;
use std::time::Instant;

use anyhow::{Result, bail};
use clap::{Args, value_parser};
use highwater_admin::report::{Data, DataFormat};
use highwater_client::{Cluster, ConsumedRecord, Consumer, ConsumerOptions, OffsetQuery};
use highwater_common::Offset;
use serde_json::{Value, json};

use super::{Name, share};
use crate::args;
use crate::output::{self, Output};
use crate::target::Target;

#[derive(Args)]
pub struct Consume {
    #[command(flatten)]
    pub(super) name: Name,
    /// Join this group: share the partitions with its other members, resume at its commits, and commit what is printed
    #[arg(long, value_name = "ID", value_parser = args::group_id, conflicts_with = "partition")]
    group: Option<String>,
    /// Where to start in each partition, unless the group has a commit: earliest, latest, or an offset
    #[arg(long, default_value = "earliest", value_parser = start)]
    offset: Start,
    /// Start at the earliest offset, which is the default
    #[arg(long, conflicts_with = "offset")]
    from_beginning: bool,
    /// Read this partition alone
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// Keep waiting for new records, instead of stopping at the end that the topic had at the start
    #[arg(long, short)]
    pub(super) follow: bool,
    /// Skip aborted transactions, and stop at an open one, or with --follow wait for it
    #[arg(long)]
    read_committed: bool,
    /// Stop after this many records
    #[arg(long, short = 'n', value_name = "N")]
    pub(super) max_messages: Option<u64>,
    /// Print each record's key and this text before its value
    #[arg(long, value_name = "TEXT")]
    key_separator: Option<String>,
}

#[derive(Clone, Copy)]
enum Start {
    Earliest,
    Latest,
    At(Offset),
}

fn start(text: &str) -> Result<Start, &'static str> {
    match (text.to_ascii_lowercase().as_str(), text.parse()) {
        ("earliest", _) => Ok(Start::Earliest),
        ("latest", _) => Ok(Start::Latest),
        (_, Ok(offset @ 0..)) => Ok(Start::At(Offset(offset))),
        _ => Err("expected earliest, latest, or an offset"),
    }
}

impl Consume {
    pub async fn run(self, target: &Target, out: Output) -> Result<()> {
        if let Some(group) = &self.group {
            return share::run(&self, group, target, out).await;
        }
        let (mut consumer, mut ends) = self.open(target).await?;
        let (mut left, mut stdout) = (self.max_messages.unwrap_or(u64::MAX), BufWriter::new(io::stdout().lock()));
        let on_terminal = io::stdout().is_terminal();
        loop {
            ends.retain(|&partition, end| {
                let more = consumer.position(partition) < Some(*end);
                if !more {
                    consumer.unassign(partition);
                }
                more
            });
            if ends.is_empty() || left == 0 {
                return Ok(());
            }
            let deadline = target.deadline();
            let records = consumer.poll(deadline).await?;
            if records.is_empty() && !self.follow && Instant::now() >= deadline {
                bail!("no record came within {:?} from partitions {}", target.timeout, output::list(ends.keys()));
            }
            let wanted = records.iter().filter(|it| ends.get(&it.partition).is_some_and(|end| it.offset < *end));
            for record in wanted.take(left.try_into().unwrap_or(usize::MAX)) {
                left -= 1;
                output::written(self.print(record, out, on_terminal, &mut stdout))?;
            }
            output::written(stdout.flush())?;
        }
    }

    /// A consumer at the start, and where it is to stop in each partition.
    async fn open(&self, target: &Target) -> Result<(Consumer, BTreeMap<i32, Offset>)> {
        let deadline = target.deadline();
        let kafka = target.kafka(deadline).await?;
        let (mut consumer, mut ends) = (self.consumer(&kafka, target).await?, BTreeMap::new());
        for (partition, log) in self.bounds(&kafka, deadline).await? {
            consumer.assign(partition, self.start_in(partition, &log)?)?;
            ends.insert(partition, if self.follow { Offset(i64::MAX) } else { *log.end() });
        }
        Ok((consumer, ends))
    }

    pub(super) async fn consumer(&self, kafka: &Cluster, target: &Target) -> Result<Consumer> {
        let options = ConsumerOptions {
            retry_for: target.timeout,
            read_committed: self.read_committed,
            ..ConsumerOptions::default()
        };
        Ok(Consumer::open(kafka, self.name.get(), options).await?)
    }

    /// Each partition with its earliest and its latest offset.
    pub(super) async fn bounds(
        &self,
        kafka: &Cluster,
        deadline: Instant,
    ) -> Result<Vec<(i32, RangeInclusive<Offset>)>> {
        let partitions = self.partition.as_ref().map(std::slice::from_ref);
        let ask = |query| kafka.list_offsets(self.name.get(), partitions, query, deadline);
        let latest = if self.read_committed { OffsetQuery::Stable } else { OffsetQuery::Latest };
        let listed = ask(OffsetQuery::Earliest).await?.into_iter().zip(ask(latest).await?);
        let known = |offset: Option<Offset>| offset.unwrap_or(Offset(0));
        Ok(listed.map(|(start, end)| (start.partition, known(start.offset)..=known(end.offset))).collect())
    }

    pub(super) fn start_in(&self, partition: i32, log: &RangeInclusive<Offset>) -> Result<Offset> {
        let (earliest, latest) = (*log.start(), *log.end());
        match self.offset {
            Start::Earliest => Ok(earliest),
            Start::Latest => Ok(latest),
            Start::At(offset) if log.contains(&offset) => Ok(offset),
            Start::At(offset) => {
                bail!("partition {partition} runs from {earliest} to {latest}, without offset {offset}")
            }
        }
    }

    pub(super) fn print(
        &self,
        record: &ConsumedRecord,
        out: Output,
        on_terminal: bool,
        to: &mut impl Write,
    ) -> io::Result<()> {
        if out.json {
            return writeln!(to, "{}", output::json(&as_json(record)));
        }
        let mut field = |bytes: Option<&[u8]>, after: &str| {
            match bytes.unwrap_or_default() {
                bytes if on_terminal => to.write_all(output::escape(bytes, "\t").as_bytes())?,
                bytes => to.write_all(bytes)?,
            }
            to.write_all(after.as_bytes())
        };
        if let Some(separator) = &self.key_separator {
            field(record.key.as_deref(), separator)?;
        }
        field(record.value.as_deref(), "\n")
    }
}

/// Bytes are a string where they are UTF-8, and else `{"base64": ...}`.
fn as_json(record: &ConsumedRecord) -> Value {
    let bytes = |bytes: &[u8]| Data::of(bytes, DataFormat::Text);
    let headers =
        record.headers.iter().map(|(key, value)| json!({ "key": bytes(key), "value": value.as_deref().map(bytes) }));
    json!({
        "partition": record.partition,
        "offset": record.offset,
        "timestamp_ms": record.timestamp,
        "key": record.key.as_deref().map(bytes),
        "value": record.value.as_deref().map(bytes),
        "headers": headers.collect::<Vec<_>>(),
    })
}

#[cfg(test)]
mod tests {
    use clap::FromArgMatches;
    use highwater_common::Timestamp;

    use super::*;

    #[test]
    fn a_record_is_escaped_on_a_terminal_and_untouched_in_a_pipe() {
        let matches = Consume::augment_args(clap::Command::new("")).get_matches_from(["", "t", "--key-separator", "="]);
        let consume = Consume::from_arg_matches(&matches).unwrap();
        let (key, value) = (Some(b"\xff"[..].into()), Some("\x1b[2J".into()));
        let record =
            ConsumedRecord { partition: 0, offset: Offset(0), timestamp: Timestamp(0), key, value, headers: vec![] };
        for (on_terminal, expected) in [(true, &b"\\xff=\\u{1b}[2J\n"[..]), (false, b"\xff=\x1b[2J\n")] {
            let mut printed = Vec::new();
            consume.print(&record, Output { json: false }, on_terminal, &mut printed).unwrap();
            assert_eq!(printed, expected);
        }
        assert_eq!(as_json(&record)["key"], json!({ "base64": "/w==" }));
    }
}
