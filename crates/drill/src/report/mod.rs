//! What a drill found, and the forms in which it is told: a verdict for the terminal, JSON, JUnit XML and HTML.
//!
//! It measures nothing. Scripts read the JSON: add fields, and never rename or remove one. `null` means that a figure
//! is not known. A name that ends in `at_ms` counts from the start of the drill, except for `started_at_ms`.

mod account;
mod chart;
mod html;
mod junit;
mod progress;
#[cfg(test)]
mod tests;
mod text;
mod timeline;

use std::path::{Path, PathBuf};
use std::{fs, io};

pub use account::{LoadReport, LostRange, Records};
pub use progress::Progress;
use serde::{Deserialize, Serialize};
pub use text::verdict_text;
pub use timeline::{ControlPlane, DataPlane, Mark, Phase, Point, Produce, Reading, Timeline, Traffic};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Pass,
    #[default]
    Fail,
}

/// Something that was expected, and what was seen.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    pub what: String,
    pub held: bool,
    pub seen: String,
}

impl Check {
    pub fn new(what: impl Into<String>, held: bool, seen: impl Into<String>) -> Self {
        Self { what: what.into(), held, seen: seen.into() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub drill: String,
    /// What the drill does, in a sentence or two.
    pub about: String,
    /// `split`, `combined`, or `existing` for a cluster that the drill did not start.
    pub mode: String,
    pub seed: Option<u64>,
    /// The drill has put TLS, SASL and ACLs on its cluster.
    #[serde(default)]
    pub secure: bool,
    pub verdict: Verdict,
    /// The sum over the loads. What a load is allowed to lose is counted apart.
    pub records: Records,
    pub loads: Vec<LoadReport>,
    /// What was checked at the end.
    pub checks: Vec<Check>,
    /// The folder in which the nodes' logs and data are kept.
    pub kept: Option<String>,
    #[serde(flatten)]
    pub timeline: Timeline,
}

impl Report {
    /// Sums the records, and passes only if every load kept its promises and every expectation and check held. The
    /// phases' expectations must be filled in by now. A drill without a load proves nothing, and fails.
    pub fn new(drill: &str, mode: &str, timeline: Timeline, loads: Vec<LoadReport>, checks: Vec<Check>) -> Self {
        let records = Records::sum(&loads);
        let mut report =
            Self { drill: drill.into(), mode: mode.into(), records, loads, checks, timeline, ..Self::default() };
        if !report.loads.is_empty() && report.all_checks().all(|(_, check)| check.held) {
            report.verdict = Verdict::Pass;
        }
        report
    }

    pub fn passed(&self) -> bool {
        self.verdict == Verdict::Pass
    }

    /// All that the verdict rests on, each with the name of its phase. The loads and the final checks have none.
    fn all_checks(&self) -> impl Iterator<Item = (Option<&str>, Check)> {
        let phases = self.timeline.phases.iter();
        let expected = phases.flat_map(|phase| phase.expectations.iter().map(|it| (Some(&*phase.name), it.clone())));
        expected.chain(self.final_checks().map(|check| (None, check)))
    }

    fn final_checks(&self) -> impl Iterator<Item = Check> {
        self.loads.iter().map(LoadReport::check).chain(self.checks.iter().cloned())
    }
}

/// Writes `report.json`, `junit.xml` and `report.html`, each whole or not at all, and gives the path of the last.
pub fn write_all(reports: &[Report], out_dir: &Path) -> io::Result<PathBuf> {
    let write = |name: &str, content: String| {
        let (path, draft) = (out_dir.join(name), out_dir.join(format!(".{name}.part")));
        let written = fs::create_dir_all(out_dir).and_then(|()| fs::write(&draft, content));
        match written.and_then(|()| fs::rename(&draft, &path)) {
            Ok(()) => Ok(path),
            Err(error) => Err(io::Error::new(error.kind(), format!("cannot write {}: {error}", path.display()))),
        }
    };
    write("report.json", serde_json::to_string(reports)? + "\n")?;
    write("junit.xml", junit::render(reports))?;
    write("report.html", html::render(reports))
}
