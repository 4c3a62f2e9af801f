//! The brokers' load reports, which live as long as one spell as the active controller, and automatic balancing.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_balancer::Snapshot;
use highwater_common::config::{AutomaticBalance, LiveConfig};
use highwater_common::control::{ClusterLoad, ReportLoad, StartPlan};
use highwater_common::load::{BrokerLoad, Health};
use highwater_common::metadata::{Image, Plan, Purpose};
use highwater_common::{BrokerEpoch, NodeId, Timestamp};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time;

use super::desk::{Event, Job};
use crate::decide::automatic::{self, Autopilot};
use crate::quorum::{Quorum, blocking};

const TICK: Duration = Duration::from_millis(250);
const LOOKS_IN_WINDOW: u32 = 4;
/// A report counts for a window, and at least this long.
const SHORTEST_LIFE: Duration = Duration::from_secs(30);

pub struct Loads {
    /// As the node was started.
    live: LiveConfig,
    reports: Mutex<BTreeMap<NodeId, Report>>,
    /// What automatic balancing last made of the cluster, and in which mode.
    automatic: Mutex<(AutomaticBalance, String)>,
}

struct Report {
    epoch: BrokerEpoch,
    at: Instant,
    load: Arc<BrokerLoad>,
}

impl Loads {
    pub fn new(live: LiveConfig) -> Self {
        Self { live, reports: Mutex::default(), automatic: Mutex::new((AutomaticBalance::Off, "it is off".into())) }
    }

    pub fn keep(&self, ReportLoad { broker, epoch, load }: &ReportLoad) {
        self.reports.lock().insert(*broker, Report { epoch: *epoch, at: Instant::now(), load: load.clone() });
    }

    fn current(&self, image: &Image) -> Vec<(NodeId, u64, Arc<BrokerLoad>)> {
        let mut reports = self.reports.lock();
        reports.retain(|_, it| it.at.elapsed() < SHORTEST_LIFE.max(Duration::from_millis(it.load.window_ms)));
        let serving = reports.iter().filter(|(broker, report)| image.is_eligible(**broker, report.epoch));
        serving.map(|(broker, it)| (*broker, it.at.elapsed().as_millis() as u64, it.load.clone())).collect()
    }

    pub fn describe(&self, image: &Image) -> ClusterLoad {
        let (config, (mode, state)) = (image.live_config(&self.live, None).balance, self.automatic.lock().clone());
        let (automatic, unseen) = match config.automatic {
            AutomaticBalance::Off => ("off", "it is off"),
            AutomaticBalance::Leaders => ("leaders", "it is starting"),
            AutomaticBalance::All => ("all", "it is starting"),
        };
        ClusterLoad {
            committed: image.offset(),
            reports: self.current(image),
            bytes_per_second: config.bytes_per_second,
            concurrent_moves: config.concurrent_moves,
            automatic: automatic.into(),
            automatic_state: if mode == config.automatic { state } else { unseen.into() },
        }
    }

    pub async fn balance_automatically(
        self: &Arc<Self>,
        quorum: &Arc<Quorum>,
        desk: &mpsc::Sender<Event>,
    ) -> Infallible {
        let (mut autopilot, mut looked) = (Autopilot::default(), None);
        loop {
            time::sleep(TICK).await;
            // The settings and the plan are in the metadata, so only a commit or the time can call for another look.
            let applied = quorum.applied();
            let is_due =
                |(offset, due): (_, Option<Instant>)| offset != applied || due.is_some_and(|due| due <= Instant::now());
            if !looked.is_none_or(is_due) {
                continue;
            }
            let (loads, quorum, due) = (self.clone(), quorum.clone(), looked.and_then(|(_, due)| due));
            let look = blocking(move || Ok((loads.look(&quorum, &mut autopilot, due), autopilot))).await;
            let ((plan, due), returned) = look.unwrap_or_default();
            (autopilot, looked) = (returned, Some((applied, due)));
            if let Some(plan) = plan {
                // A plan that has gone stale is refused, and a later look makes another.
                let (reply, response) = oneshot::channel();
                let _ = desk.send(Event::Request(Job::start_plan(StartPlan { plan }), reply)).await;
                let _ = response.await;
            }
        }
    }

    /// Gives the plan to start, and when the next look is due. Before `due`, only a change of mode makes it look.
    fn look(
        &self,
        quorum: &Quorum,
        autopilot: &mut Autopilot,
        due: Option<Instant>,
    ) -> (Option<Plan>, Option<Instant>) {
        let (config, reports) = quorum.with_image(|it| (it.live_config(&self.live, None).balance, self.current(it)));
        if self.automatic.lock().0 == config.automatic && due.is_some_and(|due| due > Instant::now()) {
            return (None, due);
        }
        let (loads, now) = (Vec::from_iter(reports.iter().map(|(_, _, load)| &**load)), Timestamp::now());
        let window = automatic::window(loads.iter().copied());
        let snapshot = quorum.with_image(|image| match automatic::pause(image, &config, &loads, now) {
            Some(why) => Err(why),
            None => Ok(Snapshot::of(image, reports.iter().map(|(broker, _, load)| (*broker, &**load)))),
        });
        let snapshot = snapshot.inspect_err(|_| autopilot.forget());
        let proposal = snapshot.and_then(|snapshot| autopilot.look(&snapshot, &config, window, now));
        let state = proposal.as_ref().map_or_else(String::clone, |_| "it starts a plan".into());
        *self.automatic.lock() = (config.automatic, state);

        let plan = proposal.ok().and_then(|proposal| {
            Some(Plan {
                id: uuid::Uuid::new_v4(),
                purpose: Purpose::AutomaticBalance,
                started: now,
                bytes_per_second: config.bytes_per_second,
                concurrent_moves: config.concurrent_moves,
                moves: quorum.with_image(|image| proposal.moves(image))?,
                forecast: proposal.forecast(),
                health_before: Health {
                    produce_p99_micros: loads.iter().filter_map(|load| load.produce_p99_micros).max(),
                    consumer_lag: None,
                },
            })
        });
        (plan, (config.automatic != AutomaticBalance::Off).then(|| Instant::now() + window / LOOKS_IN_WINDOW))
    }
}
