//! `drill list` and `drill run`: chooses drills, runs them one after another, and tells the verdicts.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use highwater_drill::report::{self, Report};
use highwater_drill::runner::{self, Options};
use highwater_drill::script::{self, Mode, Script};
use serde_json::json;

use crate::args::Usage;
use crate::output::{self, Output};
use crate::signals::StopSignals;

#[derive(Args)]
pub struct List {
    /// List these drills or files, which checks them [default: all]
    #[arg(value_name = "DRILL", default_value = "all", hide_default_value = true)]
    drills: Vec<String>,
}

#[derive(Args)]
pub struct Run {
    /// A name from `drill list`, the path of a drill file, or `all`
    #[arg(value_name = "DRILL", required = true)]
    drills: Vec<String>,
    /// Controllers and brokers apart, or in the same nodes. `split,combined` runs both, for one report
    #[arg(long = "mode", value_name = "MODE", value_delimiter = ',', default_value = "split", value_parser = mode())]
    modes: Vec<Mode>,
    /// Chooses the partition, the followers and the standby controllers that the faults hit
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Where the reports go, and the logs and data of a drill that fails
    #[arg(long, value_name = "DIR", default_value = "highwater-drills")]
    out: PathBuf,
    /// A server.properties for every node. Its roles, ids, listeners, folders and security are left out
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Put TLS and SCRAM on every listener, and run the drill as a user who has only what ACLs allow
    #[arg(long)]
    secure: bool,
}

fn mode() -> impl TypedValueParser<Value = Mode> {
    PossibleValuesParser::new(["split", "combined"]).map(|it| if it == "split" { Mode::Split } else { Mode::Combined })
}

/// A built-in name comes before a file of that name, which `./` reaches.
fn find(word: &str) -> Result<Vec<Script>, Usage> {
    let mut scripts = script::built_in();
    let names = output::list(scripts.iter().map(|script| &script.name)).replace(',', ", ");
    scripts.retain(|script| word == "all" || script.name == word);
    if !scripts.is_empty() {
        return Ok(scripts);
    }
    if !word.contains(['/', '.']) && !Path::new(word).exists() {
        return Err(Usage(format!("there is no drill {word:?}; expected all, a file, or one of {names}")));
    }
    Script::read(Path::new(word)).map(|script| vec![script]).map_err(|error| Usage(error.to_string()))
}

impl List {
    pub fn run(self, out: Output) -> Result<()> {
        let scripts = self.drills.iter().map(|word| find(word)).collect::<Result<Vec<_>, _>>()?;
        let scripts = || scripts.iter().flatten();
        let listed = scripts().map(|it| {
            let phases = Vec::from_iter(it.phases.iter().map(|phase| phase.name.get_ref()));
            let modes = Vec::from_iter(it.modes().iter().map(Mode::to_string));
            json!({ "drill": it.name, "about": it.description, "modes": modes, "phases": phases })
        });
        let rows = scripts().map(|it| [it.name.clone(), output::list(it.modes()), it.description.clone()]);
        out.show(&Vec::from_iter(listed), |_| output::table(["DRILL", "MODES", "ABOUT"], rows))
    }
}

impl Run {
    pub async fn run(self, out: Output) -> Result<()> {
        let mut signals = StopSignals::new()?;
        let scripts = self.choose()?;
        let options = self.options(&scripts)?;
        // Writing first finds a folder that cannot be used, and leaves no verdict of an earlier run in it.
        let (mut reports, mut page) = (Vec::<Report>::new(), report::write_all(&[], &self.out)?);
        let mut is_interrupted = false;
        let modes = |script: &Script| Vec::from_iter(self.modes_of(script));
        for (script, mode) in scripts.iter().flat_map(|it| modes(it).into_iter().map(move |mode| (it, mode))) {
            tokio::select! {
                report = Box::pin(runner::run(script, mode, &options)) => reports.push(report),
                () = signals.next() => is_interrupted = true,
            }
            if is_interrupted {
                break;
            }
            page = report::write_all(&reports, &self.out)?;
        }
        // The exit code is the answer, also for a reader that has left.
        let mut shown = Ok(());
        if !reports.is_empty() {
            shown = out.show(&reports, |reports| report::verdict_text(reports));
            output::say(format!("Report: {}", page.display()));
        }
        ensure!(!is_interrupted, "interrupted after {}", output::count(reports.len(), "drill"));
        let failed = reports.iter().filter(|report| !report.passed()).count();
        ensure!(failed == 0, "{} failed", output::count(failed, "drill"));
        shown
    }

    fn modes_of(&self, script: &Script) -> impl Iterator<Item = Mode> {
        [Mode::Split, Mode::Combined].into_iter().filter(|it| self.modes.contains(it) && script.modes().contains(it))
    }

    /// Reads every file before anything runs. `all` leaves out the drills that have no meaning in the mode.
    fn choose(&self) -> Result<Vec<Script>> {
        let mut chosen = Vec::new();
        for word in &self.drills {
            for script in find(word)? {
                if self.modes_of(&script).next().is_some() {
                    chosen.push(script);
                    continue;
                }
                let remark = format!("{} runs only with --mode {}", script.name, output::list(script.modes()));
                if word != "all" {
                    bail!(Usage(remark));
                }
                output::say(remark);
            }
        }
        Ok(chosen)
    }

    fn options(&self, scripts: &[Script]) -> Result<Options> {
        let team = self.config.as_deref().map(script::team_settings).transpose();
        let (settings, remarks) = team.map_err(|error| Usage(error.to_string()))?.unwrap_or_default();
        remarks.iter().for_each(output::say);
        for script in scripts {
            for (key, value) in &script.settings {
                if settings.iter().any(|(given, other)| given == key && other != value) {
                    output::say(format!("{} runs with its own {key}={value}", script.name));
                }
            }
        }
        let binary = std::env::current_exe().context("cannot find this program")?;
        Ok(Options { binary, out_dir: self.out.clone(), seed: self.seed, settings, secure: self.secure })
    }
}
