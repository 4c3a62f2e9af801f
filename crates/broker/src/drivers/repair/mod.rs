//! Replaces damaged ranges with another replica's copy, and gives them up only when every replica says that it has none.

mod attempt;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_common::events::Severity;
use highwater_common::{Offset, PartitionId};
use highwater_log::Damage;
use tokio::task::block_in_place;

pub use self::attempt::REPAIRER;
use self::attempt::{Attempt, Obstacle};
use crate::faults::DamageStatus;
use crate::hosted::Hosted;
use crate::node::{Node, Phase};

/// Between two looks at all logs, however many readers meet the damage.
const MIN_PAUSE: Duration = Duration::from_millis(200);
/// While something is damaged or lost. Retention can take either away.
const RETRY: Duration = Duration::from_secs(2);
/// Attempts that come to nothing take at most this share of the time.
const IDLE_FOR_EACH_BUSY: u32 = 5;
/// So many attempts in a row must find no copy. In between, a follower learns of a truncation or a later log start,
/// and a read error may pass.
const ATTEMPTS_BEFORE_LOSS: u32 = 3;

#[derive(Default)]
struct Case {
    fruitless_attempts: u32,
    waits_for: Option<String>,
}

pub async fn run(node: Arc<Node>) {
    node.reached(Phase::Fenced).await;
    let mut cases = BTreeMap::<(PartitionId, Offset), Case>::new();
    loop {
        let (mut open, started) = (std::mem::take(&mut cases), Instant::now());
        for (hosted, damage) in block_in_place(|| survey(&node, &open)) {
            let mut case = open.remove(&(hosted.id, damage.from)).unwrap_or_else(|| {
                let what = format!("{} are damaged, and are not served", range(&hosted, damage.from..damage.until));
                node.report(Severity::Warning, Some(&hosted), what, Some(describe(&damage)));
                Case::default()
            });
            if attempt(&node, &hosted, &damage, &mut case).await {
                node.troubles.damage_found.notify_one();
            } else {
                cases.insert((hosted.id, damage.from), case);
            }
        }
        let retry = if cases.is_empty() { RETRY } else { RETRY.max(started.elapsed() * IDLE_FOR_EACH_BUSY) };
        tokio::time::sleep(MIN_PAUSE).await;
        let has_troubles = !node.troubles.damage.lock().is_empty();
        tokio::select! {
            () = node.troubles.damage_found.notified(), if cases.is_empty() => {}
            () = tokio::time::sleep(retry), if has_troubles => {}
        }
    }
}

fn range(hosted: &Hosted, offsets: std::ops::Range<Offset>) -> String {
    format!("offsets {} to {} of {}-{}", offsets.start, offsets.end + -1, hosted.topic, hosted.id.index)
}

fn describe(damage: &Damage) -> String {
    format!("{}: {}", damage.path.display(), damage.problem)
}

/// Gives all damage, and lists it for operators together with what has been lost.
fn survey(node: &Node, cases: &BTreeMap<(PartitionId, Offset), Case>) -> Vec<(Arc<Hosted>, Damage)> {
    let (mut found, mut listed) = (Vec::new(), Vec::new());
    for hosted in node.all_hosted().into_iter().filter(|hosted| !hosted.folder.has_failed()) {
        let (damage, lost) = hosted.look(|partition| (partition.log.damage(), partition.log.lost()));
        let (topic, index) = (&hosted.topic, hosted.id.index);
        let status =
            |from, until, is_lost, detail| DamageStatus { topic: topic.clone(), index, from, until, is_lost, detail };
        listed.extend(lost.into_iter().map(|loss| status(loss.from, loss.until, true, loss.problem)));
        for damage in damage {
            let waits_for = cases.get(&(hosted.id, damage.from)).and_then(|case| case.waits_for.as_ref());
            let waits_for = waits_for.map_or(String::new(), |why| format!("; the repair waits, since {why}"));
            listed.push(status(damage.from, damage.until, false, describe(&damage) + &waits_for));
            found.push((hosted.clone(), damage));
        }
    }
    listed.sort_by(|a, b| (&a.topic, a.index, a.from).cmp(&(&b.topic, b.index, b.from)));
    *node.troubles.damage.lock() = listed;
    found
}

/// Says whether the damage has been dealt with.
async fn attempt(node: &Node, hosted: &Arc<Hosted>, damage: &Damage, case: &mut Case) -> bool {
    let may_give_up = case.fruitless_attempts + 1 >= ATTEMPTS_BEFORE_LOSS;
    let result = Attempt::run(node, hosted, damage, may_give_up).await;
    block_in_place(|| hosted.settle_files());
    match result {
        Ok(lost) => {
            if let Err(fault) = block_in_place(|| hosted.change(|partition| partition.log.relearn_transactions())) {
                node.disk_failed(&fault);
            }
            if lost.is_empty() {
                node.meters.repairs.add(1);
                node.report(
                    Severity::Info,
                    Some(hosted),
                    format!("{} are repaired", range(hosted, damage.from..damage.until)),
                    None,
                );
            }
            for lost in lost {
                let what =
                    format!("{} are lost; readers skip them, and the damaged file is kept aside", range(hosted, lost));
                node.report(Severity::Error, Some(hosted), what, Some("no other replica has a sound copy".into()));
            }
            node.fetchers.restate(hosted);
            return true;
        }
        Err(Obstacle::NoCopy) => *case = Case { fruitless_attempts: case.fruitless_attempts + 1, waits_for: None },
        Err(Obstacle::Passing(why)) => *case = Case { fruitless_attempts: 0, waits_for: Some(why) },
    }
    false
}
