//! `drill verify`: holds a saved ledger against what the cluster has now. A watch ends with the same judgement.

use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use highwater_common::Address;
use highwater_drill::ledger::Ledger;
use highwater_drill::report::{self, LoadReport, Report, Timeline};

use crate::output::{self, Output};
use crate::target::Target;

pub const LEDGER_FILE: &str = "ledger";
pub const TIMELINE_FILE: &str = "timeline.json";
pub const LOAD: &str = "watch";
/// Reading back gets this much time for each record, on top of `--timeout`.
const TIME_PER_RECORD: Duration = Duration::from_micros(100);

#[derive(Args)]
pub struct Verify {
    /// The folder of a watch. The reports in it are replaced
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    #[command(flatten)]
    target: Target,
}

impl Verify {
    pub async fn run(self, out: Output) -> Result<()> {
        let path = self.folder.join(LEDGER_FILE);
        let ledger = File::open(&path).and_then(|file| Ledger::read(BufReader::new(file)));
        let ledger = ledger.with_context(|| format!("cannot read {}", path.display()))?;
        // A watch that was killed left none, and the verdict does not rest on it.
        let timeline = fs::read(self.folder.join(TIMELINE_FILE)).ok().and_then(|it| serde_json::from_slice(&it).ok());
        let deadline = self.target.deadline();
        let brokers = self.target.kafka(deadline).await?.metadata(Some(&[]), deadline).await?.brokers;
        let bootstrap = brokers.into_iter().map(|broker| broker.address).collect();
        judge(&ledger, timeline.unwrap_or_default(), bootstrap, self.target.timeout, &self.folder, out).await
    }
}

/// Reads the topic back, writes the reports, and fails unless every promise was kept.
pub async fn judge(
    ledger: &Ledger,
    timeline: Timeline,
    bootstrap: Vec<Address>,
    timeout: Duration,
    folder: &Path,
    out: Output,
) -> Result<()> {
    let deadline = Instant::now() + timeout + TIME_PER_RECORD * ledger.entries.len() as u32;
    let about = format!("Topic {} on {}.", ledger.topic, output::list(&bootstrap));
    let findings = ledger.verify(bootstrap, deadline).await.with_context(|| {
        format!("no verdict until `highwater drill verify {}` can read the topic back", folder.display())
    })?;
    let loads = vec![LoadReport::new(LOAD, ledger, &findings)];
    let reports = [Report { about, ..Report::new("watch", "existing", timeline, loads, Vec::new()) }];
    let page = report::write_all(&reports, folder)?;
    let shown = out.show(&reports, |reports| format!("{}\nReport: {}", report::verdict_text(reports), page.display()));
    ensure!(reports[0].passed(), "the watch did not pass");
    shown
}
