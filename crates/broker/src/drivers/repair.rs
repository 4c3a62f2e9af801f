//! Replaces damaged ranges with another replica's copy, and gives them up only when every replica says that it has none.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_client::Connection;
use highwater_common::events::Severity;
use highwater_common::{NodeId, Offset, PartitionId};
use highwater_log::{Damage, Repair, RewriteError};
use highwater_wire::batch;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ReplicaState};
use kafka_protocol::messages::{BrokerId, FetchRequest};
use tokio::task::block_in_place;

use super::fetcher::connect;
use crate::faults::DamageStatus;
use crate::hosted::Hosted;
use crate::node::{Node, Phase};

/// The replica id of a fetch that any replica answers, up to its log's end. Kafka's own special ids end at -3.
pub const REPAIRER: BrokerId = BrokerId(-100);

/// Between two looks at all logs, however many readers meet the damage.
const MIN_PAUSE: Duration = Duration::from_millis(200);
/// While something is damaged or lost. Retention can take either away.
const RETRY: Duration = Duration::from_secs(2);
const FETCH_BYTES: i32 = 8 << 20;
const FETCH_TIMEOUT: Duration = Duration::from_secs(10);
/// A copy is held in memory, and this is the most that a segment has.
const MAX_PATCH_BYTES: usize = 2 << 30;
/// So many attempts in a row must find no copy. In between, a follower learns of a truncation or a later log start.
const ATTEMPTS_BEFORE_LOSS: u32 = 3;

/// Why an attempt has left a range damaged.
enum Obstacle {
    /// It is no use asking again.
    Lacks,
    Passing(String),
}

#[derive(Default)]
struct Case {
    fruitless_attempts: u32,
    waits_for: Option<String>,
}

pub async fn run(node: Arc<Node>) {
    node.reached(Phase::Fenced).await;
    let mut cases = BTreeMap::<(PartitionId, Offset), Case>::new();
    loop {
        let mut open = std::mem::take(&mut cases);
        for (hosted, damage) in block_in_place(|| survey(&node, &open)) {
            let mut case = open.remove(&(hosted.id, damage.from)).unwrap_or_else(|| {
                let what = format!("{} are damaged, and are not served", range(&hosted, &damage));
                node.report(Severity::Warning, Some(&hosted), what, Some(describe(&damage)));
                Case::default()
            });
            if attempt(&node, &hosted, &damage, &mut case).await {
                node.troubles.damage_found.notify_one();
            } else {
                cases.insert((hosted.id, damage.from), case);
            }
        }
        tokio::time::sleep(MIN_PAUSE).await;
        let has_troubles = !node.troubles.damage.lock().is_empty();
        tokio::select! {
            () = node.troubles.damage_found.notified(), if cases.is_empty() => {}
            () = tokio::time::sleep(RETRY), if has_troubles => {}
        }
    }
}

fn range(hosted: &Hosted, damage: &Damage) -> String {
    format!("offsets {} to {} of {}-{}", damage.from, damage.until + -1, hosted.topic, hosted.id.index)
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
    let Some(state) = node.image.read().partition(hosted.id).cloned() else { return false };
    let mut others = Vec::from_iter(state.replicas.iter().copied().filter(|&id| id != node.id));
    others.sort_by_key(|id| (state.leader != Some(*id), !state.isr.contains(id)));
    case.waits_for = state.recovering.then(|| "the partition waits for a forced recovery".to_owned());
    for &other in &others {
        let copy = fetch_copy(node, other, hosted.id, damage).await;
        let patch = |batches: Vec<u8>| match apply(node, hosted, damage, |repair| repair.patch(&batches)) {
            // Then it is this replica's idea of the range that is wrong, and nothing may be given up on its word.
            Err(Obstacle::Lacks) if state.isr.contains(&other) && covers(&batches, damage) => {
                Err(Obstacle::Passing(format!("broker {other} has the records, and they do not fit this log")))
            }
            patched => patched,
        };
        match copy.and_then(patch) {
            Ok(()) => {
                node.meters.repairs.add(1);
                node.report(
                    Severity::Info,
                    Some(hosted),
                    format!("{} are repaired from broker {other}", range(hosted, damage)),
                    None,
                );
                node.fetchers.restate(hosted);
                return true;
            }
            Err(Obstacle::Lacks) => {}
            Err(Obstacle::Passing(why)) => case.waits_for = Some(why),
        }
    }
    case.fruitless_attempts = if case.waits_for.is_some() { 0 } else { case.fruitless_attempts + 1 };
    let is_hopeless = case.fruitless_attempts >= if others.is_empty() { 1 } else { ATTEMPTS_BEFORE_LOSS };
    if !is_hopeless {
        return false;
    }
    match apply(node, hosted, damage, Repair::excise) {
        Ok(()) => {
            let what =
                format!("{} are lost; readers skip them, and the damaged file is kept aside", range(hosted, damage));
            node.report(Severity::Error, Some(hosted), what, Some("no other replica has a sound copy".into()));
            return true;
        }
        Err(Obstacle::Passing(why)) => case.waits_for = Some(why),
        Err(Obstacle::Lacks) => {}
    }
    false
}

/// Whether these are real records up to the range's end, and not what stands in for lost ones.
fn covers(batches: &[u8], damage: &Damage) -> bool {
    let headers = Vec::from_iter(batch::batches(batches).map_while(Result::ok).map(|batch| batch.header));
    let reaches_over = headers.first().zip(headers.last());
    reaches_over.is_some_and(|(first, last)| first.base_offset <= damage.from && last.next_offset() >= damage.until)
        && headers.iter().all(|header| header.record_count > 0)
}

fn apply(
    node: &Node,
    hosted: &Arc<Hosted>,
    damage: &Damage,
    mend: impl FnOnce(Repair) -> Result<(), RewriteError>,
) -> Result<(), Obstacle> {
    let repair = hosted.change(|partition| partition.log.plan_repair(damage));
    let repair = repair.ok_or_else(|| Obstacle::Passing("the log has changed".into()))?;
    block_in_place(|| {
        let mended = mend(repair);
        hosted.settle_files();
        mended.map_err(|error| match error {
            RewriteError::Refused(_) => Obstacle::Lacks,
            RewriteError::Fault(fault) => {
                node.disk_failed(&fault);
                Obstacle::Passing(fault.to_string())
            }
            other => Obstacle::Passing(other.to_string()),
        })
    })
}

/// The other replica's batches from the start of the range, as far as it has them.
async fn fetch_copy(node: &Node, other: NodeId, id: PartitionId, damage: &Damage) -> Result<Vec<u8>, Obstacle> {
    let silent = |why: String| Obstacle::Passing(format!("broker {other} may have a copy, and {why}"));
    let (mut connection, _) = connect(node, other).await.map_err(|why| silent(format!("cannot be reached: {why}")))?;
    let (mut copy, mut next) = (Vec::new(), damage.from);
    while next < damage.until && copy.len() < MAX_PATCH_BYTES {
        let batches = match fetch(&mut connection, id, next).await {
            Ok(Ok(batches)) => batches,
            Ok(Err(ResponseError::OffsetOutOfRange | ResponseError::CorruptMessage)) => break,
            Ok(Err(error)) => return Err(silent(format!("answers {error}"))),
            Err(error) => return Err(silent(format!("does not answer: {error}"))),
        };
        let before = next;
        for batch in batch::batches(&batches).map_while(Result::ok) {
            if next < damage.until && batch.header.next_offset() > next {
                copy.extend_from_slice(batch.bytes);
                next = batch.header.next_offset();
            }
        }
        if next == before {
            break;
        }
    }
    if copy.is_empty() { Err(Obstacle::Lacks) } else { Ok(copy) }
}

async fn fetch(
    connection: &mut Connection,
    id: PartitionId,
    offset: Offset,
) -> Result<Result<bytes::Bytes, ResponseError>, highwater_client::Error> {
    let partition = FetchPartition::default().with_partition(id.index).with_fetch_offset(offset.0);
    let topic = FetchTopic::default().with_topic_id(id.topic.0);
    let request = FetchRequest::default()
        .with_replica_state(ReplicaState::default().with_replica_id(REPAIRER))
        .with_max_bytes(FETCH_BYTES)
        .with_topics(vec![topic.with_partitions(vec![partition.with_partition_max_bytes(FETCH_BYTES)])]);
    let response = connection.call(&request, Instant::now() + FETCH_TIMEOUT).await?;
    let data = response.responses.into_iter().flat_map(|topic| topic.partitions).next();
    Ok(data.ok_or(ResponseError::UnknownServerError).and_then(|data| {
        ResponseError::try_from_code(data.error_code).map_or(Ok(data.records.unwrap_or_default()), Err)
    }))
}
