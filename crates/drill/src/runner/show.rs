//! Plays one phase: does its actions, tells of them, and has its expectations judged.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use highwater_admin::words::list;
use highwater_client::ConfigResource;
use highwater_common::control::Election;
use tokio::time::sleep;

use super::consumer::Consumer;
use super::disks::Flip;
use super::pressure::{Kind, Pressure};
use super::probe::Probe;
use super::stage::Stage;
use super::{PATIENCE, TOPIC, Trouble, balance, check, until};
use crate::ledger::{Counts, Load};
use crate::observe::Observer;
use crate::report::{Check, Progress};
use crate::script::{Action, Expectation, Phase, Verb};

/// What runs beside the cluster throughout the phases.
pub struct Show<'a> {
    pub observer: &'a Observer,
    pub progress: &'a RefCell<Progress>,
    pub loads: &'a [(String, Load)],
    pub consumers: &'a [Consumer],
}

impl Show<'_> {
    /// Keeps the live line fresh while `work` goes on.
    pub async fn during<T>(&self, phase: &str, work: impl Future<Output = T>) -> T {
        let refresh = async {
            loop {
                let mut sum = Counts::default();
                for counts in self.loads.iter().map(|(_, load)| load.counts()) {
                    sum.acknowledged += counts.acknowledged;
                    sum.refused += counts.refused;
                    sum.unknown += counts.unknown;
                }
                self.progress.borrow_mut().show(phase, &sum, &self.observer.latest());
                sleep(Duration::from_millis(200)).await;
            }
        };
        tokio::select! {
            // The phase is shown before its first fault.
            biased;
            never = refresh => never,
            outcome = work => outcome,
        }
    }

    pub async fn phase(&self, stage: &mut Stage, phase: &Phase, expected: &[Expectation]) -> Vec<Check> {
        if !phase.actions.is_empty()
            && stage.is_whole()
            && let Err(trouble) = stage.recast().await
        {
            return vec![check("the partition and the quorum have leaders", Err(trouble))];
        }
        let mut placed = Vec::new();
        if expected.iter().any(|it| matches!(it, Expectation::Placement(_))) {
            match until(PATIENCE, async || stage.partitions().await).await {
                Ok(partitions) => placed = partitions,
                Err(trouble) => return vec![check("the placement is known", Err(trouble))],
            }
        }
        let kinds = [phase.churn.then_some(Kind::Churn), phase.flood.then_some(Kind::Flood)].into_iter().flatten();
        let pressures = match kinds.map(|kind| Pressure::start(kind, stage.bootstrap())).collect::<Result<Vec<_>, _>>()
        {
            Ok(pressures) => pressures,
            Err(error) => return vec![check("the phase's load starts", Err(error.into()))],
        };
        for action in phase.actions.iter().map(toml::Spanned::get_ref) {
            if let Err(trouble) = self.act(stage, action).await {
                return vec![check(format!("{:?} can be done", action.text), Err(trouble))];
            }
        }
        let mut checks =
            Probe { stage, loads: self.loads, placed: &placed }.judge(expected, phase.within.0, phase.hold.0).await;
        checks.extend(join_all(pressures.into_iter().map(Pressure::stop)).await);
        checks
    }

    fn note(&self, text: &str) {
        self.observer.mark(text);
        self.progress.borrow_mut().note(text);
    }

    async fn act(&self, stage: &mut Stage, action: &Action) -> Result<(), Trouble> {
        let nodes = stage.nodes_of(action)?;
        let mark = |nodes: &[_]| {
            let text = match nodes.len() {
                0 => action.text.clone(),
                count => format!("{} (node{} {})", action.text, if count == 1 { "" } else { "s" }, list(nodes)),
            };
            self.note(&text);
        };
        if action.verb == Verb::Corrupt {
            let flip = Flip::choose(stage.node(nodes[0]), stage.watched)?;
            sleep(action.time).await;
            mark(&nodes);
            return stage.flip.insert(flip).make();
        }
        // A restart is of one node after another.
        if !matches!(action.verb, Verb::Wait | Verb::Restart) {
            mark(&nodes);
        }
        let setting = || action.setting.as_ref().map(|(key, value)| (&**key, &**value)).expect("the verb takes one");
        match action.verb {
            Verb::Wait => sleep(action.time).await,
            Verb::Heal => stage.heal_links_and_disks()?,
            Verb::Set => stage.set(ConfigResource::AllBrokers, setting()).await?,
            Verb::SetTopic => stage.set(ConfigResource::Topic(TOPIC.into()), setting()).await?,
            Verb::StoreFiller => stage.filler = stage.filler.next(stage, action.bytes).await?,
            Verb::ExpireFiller => stage.set(ConfigResource::Topic(stage.filler.name()), ("retention.ms", "1")).await?,
            Verb::DeleteFiller => stage.client().delete_topic(&stage.filler.name(), Instant::now() + PATIENCE).await?,
            Verb::Balance => self.note(&balance::apply(stage).await?),
            Verb::ElectPreferred => stage.elect(Election::Preferred).await?,
            Verb::ElectUnclean => stage.elect(Election::Unclean).await?,
            Verb::CrashConsumers => drop(try_join_all(self.consumers.iter().map(Consumer::crash)).await?),
            Verb::Kill => stage.freeze(&nodes),
            _ => {}
        }
        for id in nodes {
            if action.verb == Verb::Restart {
                mark(&[id]);
            }
            stage.apply(action, id).await?;
        }
        Ok(())
    }
}
