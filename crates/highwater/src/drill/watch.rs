//! `drill watch`: loads and measures an existing cluster, while the operator causes the faults. `verify` judges it.

use std::fs::{self, File};
use std::io::{self, BufRead, Read};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::Args;
use highwater_admin::{AdminClient, Reporter};
use highwater_client::{Broker, NewTopic};
use highwater_common::{AdminAddress, Timestamp};
use highwater_drill::ledger::{Load, LoadOptions, MAX_SAVED_RECORDS};
use highwater_drill::observe::{MAX_PHASES, Observer};
use highwater_drill::report::Progress;
use tokio::sync::mpsc;

use super::verify::{LEDGER_FILE, LOAD, TIMELINE_FILE, judge};
use crate::args::{self, Usage};
use crate::output::{self, Output};
use crate::signals::StopSignals;
use crate::target::Target;

#[derive(Args)]
pub struct Watch {
    /// The folder for the ledger and the reports [default: the name of the topic]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// End after this long, at most 24h, and not at the end of input [default: at the end of input, or after 1h]
    #[arg(long, value_name = "TIME", value_parser = args::duration)]
    duration: Option<Duration>,
    /// Records a second, of 100 bytes each. A watch sends 5,000,000 at most
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    rate: u32,
    #[command(flatten)]
    target: Target,
}

impl Watch {
    pub async fn run(self, out: Output) -> Result<()> {
        let longest = Duration::from_secs((MAX_SAVED_RECORDS / self.rate).into());
        let duration = self.duration.unwrap_or(longest.min(Duration::from_hours(1)));
        if duration > longest {
            bail!(Usage(format!("at this --rate a ledger is full after {longest:?}; lower it, or --duration")));
        }
        let deadline = self.target.deadline();
        let kafka = self.target.kafka(deadline).await?;
        let brokers = kafka.metadata(Some(&[]), deadline).await?.brokers;
        let bootstrap = Vec::from_iter(brokers.iter().map(|broker| broker.address.clone()));
        let admins = admins(self.target.reporter(deadline).await?, deadline).await;

        let topic = own_topic(&brokers);
        let folder = self.out.unwrap_or_else(|| topic.name.clone().into());
        let path = folder.join(LEDGER_FILE);
        let file = fs::create_dir_all(&folder).and_then(|()| File::create_new(&path));
        let file = file.with_context(|| format!("cannot create {}; choose another --out", path.display()))?;
        let options =
            LoadOptions { records_per_second: self.rate, max_records: MAX_SAVED_RECORDS, ..LoadOptions::default() };
        let load = async {
            kafka.create_topic(&topic, self.target.deadline()).await?;
            Load::start_saving(bootstrap.clone(), &topic.name, options, Some(file)).await
        };
        // An empty ledger would only stand in the way of the next try.
        let load = load.await.inspect_err(|_| drop(fs::remove_file(&path)))?;
        let observer = Observer::start(bootstrap.clone(), admins, &topic.name, None);

        let mut signals = StopSignals::new()?;
        output::say(format!(
            "Writing to topic {}, and saving {}.\nType a name and Enter to begin a phase, then cause its fault. Ctrl-C ends.",
            topic.name,
            path.display()
        ));
        tokio::select! {
            () = follow(&observer, &load, self.duration.is_none()) => {}
            () = tokio::time::sleep(duration) => {}
            () = signals.next() => {}
        }
        let finish = async {
            output::say("Waiting for the last answers, and reading the topic back.");
            let save_error = load.counts().save_error;
            let ledger = load.stop().await;
            if let Some(error) = save_error {
                bail!("cannot write {}: {error}", path.display());
            }
            let timeline = observer.finish(&[(LOAD, &ledger)]);
            fs::write(folder.join(TIMELINE_FILE), output::json(&timeline)).context("cannot save the timeline")?;
            judge(&ledger, timeline, bootstrap, self.target.timeout, &folder, out).await
        };
        tokio::select! {
            outcome = finish => outcome,
            () = signals.insisted() => bail!("stopped without a verdict; `highwater drill verify {}` gives one", folder.display()),
        }
    }
}

/// Each broker leads one partition, which the next two follow.
fn own_topic(brokers: &[Broker]) -> NewTopic {
    let replicas = |first| brokers.iter().cycle().skip(first).take(brokers.len().min(3)).map(|it| it.id).collect();
    NewTopic {
        name: format!("highwater-drill-{}", Timestamp::now().0),
        assignments: (0..brokers.len()).map(replicas).collect(),
        // A record that retention has deleted would count as lost.
        configs: ["retention.ms", "retention.bytes"].map(|key| (key.into(), "-1".into())).into(),
        ..NewTopic::default()
    }
}

/// The admin listeners that answer as nodes of this cluster. At a default address, another cluster's may.
async fn admins(reporter: Reporter, deadline: Instant) -> Vec<AdminAddress> {
    let Reporter::Admin(admin) = reporter else { return Vec::new() };
    let Ok(cluster) = admin.cluster(deadline).await else { return Vec::new() };
    let told = cluster.brokers.iter().map(|it| &it.admin_address);
    let told = told.chain(cluster.controllers.iter().map(|it| &it.admin_address));
    let mut admins = Vec::new();
    for address in told.flatten().filter_map(|address| address.parse::<AdminAddress>().ok()) {
        let node = AdminClient::new(vec![address.clone()]).node(Instant::now() + Duration::from_millis(500)).await;
        if !admins.contains(&address) && node.is_ok_and(|node| node.cluster_id == cluster.cluster_id) {
            admins.push(address);
        }
    }
    admins
}

/// Shows the progress and begins a phase for each line of input, until the ledger cannot be saved.
async fn follow(observer: &Observer, load: &Load, ends_with_input: bool) {
    let (mut lines, mut is_open, mut phase) = (input_lines(), true, "start".to_owned());
    let mut progress = Progress::new("watch").above_input();
    observer.phase(&phase);
    while load.counts().save_error.is_none() && (is_open || !ends_with_input) {
        progress.show(&phase, &load.counts(), &observer.latest());
        let line = tokio::select! {
            line = lines.recv(), if is_open => line,
            () = tokio::time::sleep(Duration::from_millis(250)) => continue,
        };
        match line.as_deref().map(str::trim) {
            None => is_open = false,
            Some("") => {}
            Some(name) if observer.phase(name) => {
                progress.note(&format!("phase {name} begins"));
                phase = name.to_owned();
            }
            Some(_) => progress.note(&format!("a watch has at most {MAX_PHASES} phases, so this one goes on")),
        }
    }
}

/// A line that is too long for a name is cut.
fn input_lines() -> mpsc::Receiver<String> {
    const MAX_BYTES: u64 = 200;
    let (sender, lines) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut input = io::stdin().lock();
        loop {
            let mut line = Vec::new();
            let Ok(1..) = input.by_ref().take(MAX_BYTES).read_until(b'\n', &mut line) else { return };
            if !line.ends_with(b"\n") && input.skip_until(b'\n').is_err()
                || sender.blocking_send(String::from_utf8_lossy(&line).into_owned()).is_err()
            {
                return;
            }
        }
    });
    lines
}
