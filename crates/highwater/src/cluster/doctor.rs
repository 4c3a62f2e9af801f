//! `cluster doctor`. It dials the brokers from here, since what counts is whether a client can reach them.

use std::time::Instant;

use anyhow::{Result, ensure};
use highwater_admin::Reporter;
use highwater_admin::report::{Diagnosis, Finding, Gravity};

use crate::output::{self, Output, count, word};
use crate::target::Target;

pub async fn run(target: &Target, out: Output) -> Result<()> {
    let deadline = target.deadline();
    let reporter = target.reporter(deadline).await?;
    let cluster = reporter.cluster(deadline).await?;
    let diagnosis = match &reporter {
        Reporter::Admin(admin) => {
            admin.awake(deadline).await?.get("/api/v1/cluster/doctor?listeners=false", deadline).await?
        }
        Reporter::Kafka(kafka) => Diagnosis::by_kafka(kafka, &cluster, deadline).await?,
    };
    let diagnosis = diagnosis.with_listeners(&cluster, &told(target, deadline).await).await;
    // The exit code is the answer, also for a reader that has left.
    let shown = out.show(&diagnosis, text);
    let grave = diagnosis.findings.iter().filter(|finding| finding.severity != Gravity::Note).count();
    ensure!(diagnosis.ok, "{} to fix", count(grave, "finding"));
    shown
}

/// The addresses that a client is sent to when it starts from `--bootstrap-server`.
async fn told(target: &Target, deadline: Instant) -> Vec<String> {
    let Some(kafka) = target.named_brokers() else { return Vec::new() };
    let soon = Instant::now() + deadline.saturating_duration_since(Instant::now()) / 4;
    let brokers = kafka.metadata(Some(&[]), soon).await.into_iter().flat_map(|metadata| metadata.brokers);
    brokers.map(|broker| broker.address.to_string()).collect()
}

fn text(Diagnosis { findings, checked, unreachable, .. }: &Diagnosis) -> String {
    let finding = |Finding { severity, summary, fix, .. }: &Finding| {
        let severity = match severity {
            Gravity::Critical => "CRITICAL",
            Gravity::Warning => "WARNING",
            Gravity::Note => "NOTE",
        };
        format!("{severity:<10}{}\n{:<10}Fix: {}\n\n", word(summary), "", word(fix))
    };
    let mut checked = Vec::from_iter(checked.iter().map(|it| [it.check.clone(), it.summary.clone()]));
    checked.sort();
    let verdict =
        if findings.is_empty() { "No finding.\n\n".into() } else { String::from_iter(findings.iter().map(finding)) };
    verdict + &output::table(["CHECK", "LOOKED AT"], checked) + &output::gaps(unreachable)
}
