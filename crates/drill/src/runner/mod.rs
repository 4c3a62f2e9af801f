//! Runs one drill: starts its cluster and loads, goes through its phases, heals, and accounts for every record.
//!
//! Dropping a run that has not finished kills its nodes and removes their files.

mod balance;
mod consumer;
mod disks;
mod pipeline;
mod pressure;
mod probe;
mod show;
mod stage;

use std::cell::RefCell;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use highwater_client::{Acks, ProducerOptions};
use highwater_common::config::security::Dialling;
use tokio::time::sleep;

use self::consumer::Consumer;
use self::show::Show;
use self::stage::Stage;
use crate::launcher::{Keys, Plan};
use crate::ledger::{Ledger, Load, LoadOptions};
use crate::observe::Observer;
use crate::report::{Check, LoadReport, Progress, Report, Timeline};
use crate::script::{self, Loss, Mode, Partitions, Script, Settings};

const TOPIC: &str = "drill";
/// For each step that has no deadline in the file.
const PATIENCE: Duration = Duration::from_secs(30);
/// A load ends by itself after this many, which bounds its ledger.
const MAX_RECORDS: u32 = 10_000_000;
/// Fifty partitions of offsets would only make a drill slower to verify.
const BASE_SETTINGS: [(&str, &str); 1] = [("offsets.topic.num.partitions", "3")];

#[derive(Clone, Debug)]
pub struct Options {
    pub binary: PathBuf,
    /// Gets a folder for each drill, which stays only if the drill fails.
    pub out_dir: PathBuf,
    /// Chooses the watched partition, and the order of followers and of standby controllers.
    pub seed: u64,
    /// For every node. A drill's own settings come before them.
    pub settings: Settings,
    /// TLS, SASL and ACLs on every listener. The whole process then dials as the drill's user.
    pub secure: bool,
}

/// What was seen in place of what was wanted. It ends up in a check, so its kind does not matter.
#[derive(Debug)]
struct Trouble(String);

impl Trouble {
    fn new(seen: impl Into<String>) -> Self {
        Self(seen.into())
    }
}

impl<E: std::error::Error> From<E> for Trouble {
    fn from(error: E) -> Self {
        Self(error.to_string())
    }
}

fn check(what: impl Into<String>, sight: Result<String, Trouble>) -> Check {
    Check::new(what, sight.is_ok(), sight.unwrap_or_else(|trouble| trouble.0))
}

/// The deadline of one request.
fn soon() -> Instant {
    Instant::now() + Duration::from_secs(5)
}

/// Looks until it sees what is wanted or the time is up, and gives the last look.
async fn until<T>(patience: Duration, look: impl AsyncFn() -> Result<T, Trouble>) -> Result<T, Trouble> {
    const PAUSE: Duration = Duration::from_millis(50);
    let deadline = Instant::now() + patience;
    loop {
        let sight = look().await;
        if sight.is_ok() || Instant::now() + PAUSE >= deadline {
            return sight;
        }
        sleep(PAUSE).await;
    }
}

/// Whatever goes wrong, also before the cluster stands, is a failed check in the report.
pub async fn run(script: &Script, mode: Mode, options: &Options) -> Report {
    let stem: String = script.name.chars().filter(|&c| c.is_ascii_alphanumeric() || c == '-').take(64).collect();
    let folder = fs::create_dir_all(&options.out_dir)
        .and_then(|()| tempfile::Builder::new().prefix(&format!("{stem}-{mode}-")).tempdir_in(&options.out_dir));
    let played = match &folder {
        Ok(folder) => {
            let base = BASE_SETTINGS.map(|(key, value)| (key.to_owned(), value.to_owned()));
            let layers = base.iter().chain(&options.settings).chain(&script.settings).cloned();
            let settings = std::collections::BTreeMap::from_iter(layers).into_iter().collect();
            let plan = Plan { settings, ..Plan::new(&options.binary, folder.path(), script.shape(mode)) };
            match options.secure.then(|| Keys::open(folder.path(), &[])).transpose() {
                Ok(keys) => play(script, mode, Plan { keys, ..plan }, options.seed).await,
                Err(error) => Err(error.into()),
            }
        }
        Err(error) => Err(Trouble(format!("cannot use {}: {error}", options.out_dir.display()))),
    };
    let (timeline, loads, checks) = played
        .unwrap_or_else(|trouble| (Timeline::default(), Vec::new(), vec![check("the cluster starts", Err(trouble))]));
    if options.secure {
        // The keys go with the folder.
        highwater_net::dial_as(&Dialling::default()).expect("it names no file");
    }
    let report = Report::new(&script.name, &mode.to_string(), timeline, loads, checks);
    let kept = folder.ok().filter(|_| !report.passed()).map(|folder| folder.keep().display().to_string());
    Report { about: script.description.clone(), seed: Some(options.seed), secure: options.secure, kept, ..report }
}

async fn play(
    script: &Script,
    mode: Mode,
    plan: Plan,
    seed: u64,
) -> Result<(Timeline, Vec<LoadReport>, Vec<Check>), Trouble> {
    let progress = RefCell::new(Progress::new(&format!("{} ({mode})", script.name)));
    let mut stage = Stage::create(plan, script, seed)?;
    stage.open(script).await?;
    let group = script.consumers[0].name.get_ref();
    let observer = Observer::start(stage.bootstrap(), stage.admins(), TOPIC, Some(group));
    observer.phase(script.phases[0].name.get_ref());
    let loads = try_join_all(script.loads.iter().map(|load| start_load(&stage, load))).await?;
    let consumers = Vec::from_iter(script.consumers.iter().map(|it| Consumer::start(stage.bootstrap(), it.clone())));

    let show = Show { observer: &observer, progress: &progress, loads: &loads, consumers: &consumers };
    let mut judged: Vec<Vec<Check>> = Vec::new();
    for phase in &script.phases {
        if !judged.is_empty() {
            observer.phase(phase.name.get_ref());
        }
        let expected = phase.expectations(mode, &script.loads);
        judged.push(show.during(phase.name.get_ref(), show.phase(&mut stage, phase, &expected)).await);
        // The later phases build on this one, and would each wait in vain.
        if judged.iter().flatten().any(|check| !check.held) {
            break;
        }
    }
    observer.phase("healing");
    let healed = show.during("healing", stage.heal()).await;
    let mut checks = vec![check("the cluster is healthy once healed", healed.map(|()| "both planes are".into()))];

    let ledgers = join_all(loads.into_iter().map(|(_, load)| load.stop())).await;
    let names = script.loads.iter().map(|load| load.name.get_ref().as_str());
    let mut timeline = observer.finish(&Vec::from_iter(names.zip(&ledgers)));
    timeline.phases.iter_mut().zip(judged).for_each(|(phase, checks)| phase.expectations = checks);

    let mut accounts = Vec::new();
    for (load, ledger) in script.loads.iter().zip(ledgers) {
        match account(&stage, load, ledger, &mut checks).await {
            Ok(account) => accounts.push(account),
            Err(trouble) => checks.push(check(format!("the records of {} are read back", load.name), Err(trouble))),
        }
    }
    let client = stage.client();
    checks.extend(join_all(consumers.into_iter().map(|consumer| consumer.settle(&client))).await.concat());
    if stage.flip.is_some() || stage.served_damage.get().is_some() {
        let served = stage.served_damage.take().map_or(Ok("none was".into()), |seen| Err(Trouble(seen)));
        checks.push(check("no damaged batch is sent to a reader of the whole partition", served));
    }
    checks.push(check("the cluster's verification finds nothing", stage.verify().await));
    checks.push(check("no node ends by itself", stage.survival()));
    Ok((timeline, accounts, checks))
}

async fn start_load(stage: &Stage, load: &script::Load) -> Result<(String, Load), Trouble> {
    let is_safe = load.acks == script::Acks::All;
    let producer = ProducerOptions {
        acks: if is_safe { Acks::All } else { Acks::Leader },
        // As in Kafka's clients.
        idempotent: is_safe,
        request_timeout: load.request_timeout.0,
        delivery_timeout: load.delivery_timeout.0,
        ..Default::default()
    };
    let (records_per_second, record_bytes) = (load.records_per_second.0, load.record_bytes.0 as usize);
    let options = LoadOptions { records_per_second, record_bytes, max_records: MAX_RECORDS, producer };
    let start = async || {
        let mut chosen = stage.partitions().await?;
        chosen.retain(|it| load.partitions == Partitions::All || it.leader_id == stage.cast.leader.map(|id| id.0));
        if chosen.is_empty() {
            return Err(Trouble::new("the leader has lost its partitions"));
        }
        let chosen = Vec::from_iter(chosen.iter().map(|it| it.partition));
        Ok(Load::start_on(stage.bootstrap(), TOPIC, chosen, options.clone()).await?)
    };
    Ok((load.name.get_ref().clone(), until(PATIENCE, start).await?))
}

/// Reads the topic back, and adds what the file expects of this load to the checks.
async fn account(
    stage: &Stage,
    load: &script::Load,
    mut ledger: Ledger,
    checks: &mut Vec<Check>,
) -> Result<LoadReport, Trouble> {
    // A generous allowance for reading, on top of that for an outage.
    let reading = Duration::from_micros(ledger.entries.len() as u64 * (50 + u64::from(load.record_bytes.0) / 10));
    let findings = ledger.verify(stage.bootstrap(), Instant::now() + PATIENCE + reading).await?;
    let (name, loss) = (load.name.get_ref(), *load.loss.get_ref());
    ledger.allowed_to_lose = loss != Loss::None;
    if loss == Loss::Some {
        let lost = findings.lost.len();
        checks.push(Check::new(format!("{name} loses acknowledged records"), lost > 0, format!("{lost} lost")));
    }
    if load.all_acknowledged {
        let seen = format!("{} refused, {} unknown", findings.refused, findings.unknown);
        let held = findings.refused + findings.unknown == 0;
        checks.push(Check::new(format!("every send of {name} is acknowledged"), held, seen));
    }
    Ok(LoadReport::new(name, &ledger, &findings))
}
