//! The `transaction` commands. They need only the Kafka protocol.

use std::time::Duration;

use anyhow::{Result, bail};
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Subcommand};
use highwater_admin::report::{Transaction, Transactions};
use highwater_admin::transactions::{describe, list};
use highwater_client::Transactor;
use highwater_common::Timestamp;

use crate::confirm::confirm;
use crate::output::{self, Output, assignment, count, or_dash, span, word};
use crate::target::Target;

#[derive(Args)]
pub struct Command {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Verb {
    /// List the open transactions, the oldest first
    List {
        /// Also the transactional ids that have none open
        #[arg(long, short)]
        all: bool,
    },
    /// Show a transactional id's present or last transaction
    Describe(Id),
    /// Abort an open transaction and fence its producer, after asking
    Abort {
        #[command(flatten)]
        id: Id,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
}

#[derive(Args)]
struct Id {
    /// The transactional id
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    id: String,
}

impl Command {
    pub async fn run(self, out: Output) -> Result<()> {
        let (target, deadline) = (&self.target, self.target.deadline());
        let kafka = target.kafka(deadline).await?;
        match self.verb {
            Verb::List { all } => out.show(&list(&kafka, all, None, deadline).await?, table),
            Verb::Describe(Id { id }) => out.show(&describe(&kafka, &id, deadline).await?, text),
            Verb::Abort { id: Id { id }, yes } => {
                let shown = describe(&kafka, &id, deadline).await?;
                if shown.state != "Ongoing" {
                    bail!("{id:?} has no transaction that can be aborted: its state is {}", word(&shown.state));
                }
                if !yes {
                    output::say(text(&shown));
                    output::say("\nThis discards the transaction's records and offsets, and fences its producer.");
                    confirm("aborted").await?;
                    if describe(&kafka, &id, target.deadline()).await?.started_at_ms != shown.started_at_ms {
                        bail!("{id:?} has begun another transaction meanwhile; nothing was aborted");
                    }
                }
                Transactor::open(&kafka, &id, Duration::from_millis(shown.timeout_ms as u64), target.deadline())
                    .await?;
                let done =
                    format!("Fenced the producer of {id:?}. Its transaction is aborted, unless it had just committed.");
                out.show(&describe(&kafka, &id, target.deadline()).await?, |_| done.clone())
            }
        }
    }
}

fn open_for(transaction: &Transaction, now_ms: i64) -> String {
    let started = transaction.started_at_ms.filter(|_| transaction.open);
    or_dash(started.map(|at| span(now_ms.saturating_sub(at).max(0) as f64 / 1000.0)))
}

fn table(found: &Transactions) -> String {
    let row = |it: &Transaction| {
        [
            word(&it.transactional_id),
            word(&it.state),
            open_for(it, found.observed_at_ms),
            span(it.timeout_ms as f64 / 1000.0),
            it.producer_id.to_string(),
            or_dash(it.coordinator_id),
            assignment(&it.partitions),
        ]
    };
    let head = ["TRANSACTIONAL-ID", "STATE", "OPEN-FOR", "TIMEOUT", "PRODUCER", "COORDINATOR", "PARTITIONS"];
    let mut text = output::table(head, found.transactions.iter().map(row)) + &output::gaps(&found.unreachable);
    if found.omitted > 0 {
        text += &format!("\n{} more are not shown.", found.omitted);
    }
    if found.offline_partitions > 0 {
        let offline = count(found.offline_partitions, "offline partition");
        text += &format!("\nThe transactions in {offline} of __transaction_state are missing.");
    }
    text
}

fn text(transaction: &Transaction) -> String {
    let lines = [
        ("Id", word(&transaction.transactional_id)),
        ("State", word(&transaction.state)),
        ("Producer", format!("{}, epoch {}", transaction.producer_id, transaction.producer_epoch)),
        ("Open for", open_for(transaction, Timestamp::now().0)),
        ("Timeout", span(transaction.timeout_ms as f64 / 1000.0)),
        ("Partitions", assignment(&transaction.partitions)),
    ];
    lines.map(|(label, value)| format!("{label:<12}{value}")).join("\n")
}
