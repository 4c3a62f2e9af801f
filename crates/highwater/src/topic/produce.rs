//! `topic produce`: a record for each line of standard input.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, anyhow, bail};
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, ValueEnum, value_parser};
use highwater_client::{Acks, Message, Producer, ProducerOptions, Totals};
use highwater_wire::batch::{Codec, Header};
use kafka_protocol::ResponseError;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use super::Name;
use crate::args;
use crate::output::{self, Output, count};
use crate::signals::StopSignals;
use crate::target::Target;

const MAX_LINE_BYTES: usize = 16 << 20;

#[derive(Args)]
pub struct Produce {
    #[command(flatten)]
    pub(super) name: Name,
    /// The key of every record. Keys choose partitions as in the Java client
    #[arg(long, conflicts_with = "key_separator")]
    key: Option<String>,
    /// Read each line as a key, this text, and a value
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    key_separator: Option<String>,
    /// Write to this partition alone
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// A header of every record
    #[arg(long = "header", value_name = "KEY=VALUE", value_parser = args::key_value)]
    headers: Vec<(String, String)>,
    /// Who has a record before it counts as written
    #[arg(long, default_value = "all", ignore_case = true, allow_negative_numbers = true)]
    acks: AcksArg,
    /// none, gzip, snappy, lz4 or zstd
    #[arg(long, value_name = "CODEC", default_value = "none")]
    compression: Codec,
}

#[derive(Clone, Copy, ValueEnum)]
enum AcksArg {
    /// Every in-sync replica
    #[value(alias = "-1")]
    All,
    /// The leader
    #[value(name = "1")]
    Leader,
    /// Nobody
    #[value(name = "0")]
    None,
}

impl Produce {
    pub async fn run(self, target: &Target, out: Output) -> Result<()> {
        let name = self.name.get();
        let acks = match self.acks {
            AcksArg::All => Acks::All,
            AcksArg::Leader => Acks::Leader,
            AcksArg::None => Acks::None,
        };
        let options = ProducerOptions {
            acks,
            codec: self.compression,
            create_topic: true,
            delivery_timeout: target.timeout,
            ..ProducerOptions::default()
        };
        let producer = Producer::open(&target.kafka(target.deadline()).await?, name, options).await;
        // A broker refuses the producer's id to whoever may write nowhere, and names the cluster for it.
        let producer = producer.map_err(|error| match error.code() {
            Some(ResponseError::ClusterAuthorizationFailed) => anyhow!("this user may not write to any topic: {error}"),
            _ => error.into(),
        })?;
        self.partition.map(|index| producer.topic().partition(index)).transpose()?;
        if io::stdin().is_terminal() {
            output::say("Each line is a record. Ctrl-D ends.");
        }
        let mut signals = StopSignals::new()?;
        let read = tokio::select! {
            read = self.send_lines(&producer) => read,
            () = signals.next() => Ok(()),
        };
        let Totals { acknowledged, sent, refused, unknown, first_error } = tokio::select! {
            totals = producer.flush() => totals,
            () = signals.next() => bail!("interrupted while the last records were on their way"),
        };
        let result =
            json!({ "name": name, "acknowledged": acknowledged, "sent": sent, "refused": refused, "unknown": unknown });
        let shown = out.show(&result, |_| match acks {
            Acks::None => format!("Sent {} to {name}, without acknowledgement.", count(sent, "record")),
            _ => format!("Wrote {} to {name}.", count(acknowledged, "record")),
        });
        // A closed pipe must not hide a failure.
        if let Some(error) = first_error {
            bail!("{refused} refused, and {unknown} that may or may not be written: {error}");
        }
        read.and(shown)
    }

    /// Stops at the first failure, so that what is written is a prefix of the input as far as can be.
    async fn send_lines(&self, producer: &Producer) -> Result<()> {
        let headers =
            self.headers.iter().map(|(key, value)| Header { key: key.as_bytes(), value: Some(value.as_bytes()) });
        let headers: Vec<_> = headers.collect();
        let (mut input, mut line) = (BufReader::with_capacity(256 << 10, tokio::io::stdin()), Vec::new());
        for number in 1u64.. {
            line.clear();
            let read = (&mut input).take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut line).await;
            if read.context("cannot read standard input")? == 0 || producer.totals().first_error.is_some() {
                break;
            }
            let line = line.strip_suffix(b"\n").unwrap_or(&line);
            if line.len() > MAX_LINE_BYTES {
                bail!("line {number} is longer than the limit of {MAX_LINE_BYTES} bytes");
            }
            let (key, value) = match &self.key_separator {
                None => (self.key.as_deref().map(str::as_bytes), line),
                Some(separator) => {
                    let at = line.windows(separator.len()).position(|window| window == separator.as_bytes());
                    let at = at.with_context(|| format!("line {number} lacks the key separator {separator:?}"))?;
                    (Some(&line[..at]), &line[at + separator.len()..])
                }
            };
            let (partition, value) = (self.partition, Some(value));
            producer.send(Message { partition, timestamp: None, key, value, headers: &headers }).await?;
        }
        Ok(())
    }
}
