//! One try at a damaged range: takes each part of it from whichever replica has that part.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_client::Connection;
use highwater_common::metadata::Partition;
use highwater_common::{NodeId, Offset};
use highwater_log::{Damage, Repair, RewriteError};
use highwater_wire::batch::BatchHeader;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ReplicaState};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{BrokerId, FetchRequest};
use tokio::task::block_in_place;

use crate::drivers::fetcher::connect;
use crate::hosted::Hosted;
use crate::node::Node;

/// The replica id of a fetch that any replica answers, up to its log's end. Kafka's own special ids end at -3. Where the
/// replica lacks the offset, the answer's log start is the next offset that it may have.
pub const REPAIRER: BrokerId = BrokerId(-100);

const FETCH_BYTES: i32 = 8 << 20;
const FETCH_TIMEOUT: Duration = Duration::from_secs(10);

/// Why a range is still damaged.
pub enum Obstacle {
    /// Every other replica has said that it lacks some part.
    NoCopy,
    Passing(String),
}

/// What one replica did for the offset that is wanted.
enum Offer {
    Taken,
    /// With the next offset that it may have.
    Lacks(Option<Offset>),
    Unknown(String),
}

pub struct Attempt<'a> {
    node: &'a Node,
    hosted: &'a Arc<Hosted>,
    state: Partition,
    repair: Repair,
    connections: BTreeMap<NodeId, Result<Connection, String>>,
}

impl<'a> Attempt<'a> {
    /// Gives what was lost. The log must settle its files afterwards.
    pub async fn run(
        node: &'a Node,
        hosted: &'a Arc<Hosted>,
        damage: &Damage,
        may_give_up: bool,
    ) -> Result<Vec<Range<Offset>>, Obstacle> {
        let state = node.image.read().partition(hosted.id).cloned();
        let repair = hosted.change(|partition| partition.log.plan_repair(damage));
        let (state, repair) = state.zip(repair).ok_or_else(|| Obstacle::Passing("the log has changed".into()))?;
        if !hosted.folder.has_room_to_copy(repair.copy_bytes()) {
            return Err(Obstacle::Passing("the disk has no room for a copy of the segment".into()));
        }
        let mut others = Vec::from_iter(state.replicas.iter().copied().filter(|&id| id != node.id));
        others.sort_by_key(|id| (state.leader != Some(*id), !state.isr.contains(id)));
        let mut attempt = Self { node, hosted, state, repair, connections: BTreeMap::new() };
        while let Some(wanted) = attempt.repair.wanted() {
            let Some(until) = attempt.ask_all(&others, wanted, damage.until).await? else { continue };
            if !may_give_up {
                return Err(Obstacle::NoCopy);
            }
            attempt.check_loss(damage, until)?;
            attempt.repair.give_up(until);
        }
        block_in_place(|| attempt.repair.finish()).map_err(|error| obstacle(node, error))
    }

    /// `None` if some replica had the wanted offset, and otherwise the offset up to which none has any.
    async fn ask_all(
        &mut self,
        others: &[NodeId],
        wanted: Offset,
        mut until: Offset,
    ) -> Result<Option<Offset>, Obstacle> {
        let mut doubt = self.state.recovering.then(|| "the partition waits for a forced recovery".to_owned());
        for &other in others {
            match self.ask(other, wanted).await? {
                Offer::Taken => return Ok(None),
                Offer::Lacks(next) => until = next.filter(|&next| next > wanted).map_or(until, |next| next.min(until)),
                Offer::Unknown(why) => doubt = Some(format!("broker {other} may have a copy, and {why}")),
            }
        }
        doubt.map_or(Ok(Some(until)), |why| Err(Obstacle::Passing(why)))
    }

    async fn ask(&mut self, other: NodeId, wanted: Offset) -> Result<Offer, Obstacle> {
        // Unregistering a broker is the operator's word that it is gone.
        if self.node.image.read().broker(other).is_none() {
            return Ok(Offer::Lacks(None));
        }
        let mut fetched = self.fetch(other, wanted).await;
        // Its log may start inside the batch that is wanted, and then still has all of that.
        if let Ok(data) = &fetched
            && data.error_code == ResponseError::OffsetOutOfRange.code()
            && data.log_start_offset > wanted.0
        {
            fetched = self.fetch(other, Offset(data.log_start_offset)).await;
        }
        let data = match fetched {
            Ok(data) => data,
            Err(why) => return Ok(Offer::Unknown(format!("{why}; if it is gone for good, unregister it"))),
        };
        let batches = match ResponseError::try_from_code(data.error_code) {
            None => data.records.unwrap_or_default(),
            Some(ResponseError::OffsetOutOfRange | ResponseError::CorruptMessage) => {
                return Ok(Offer::Lacks(Some(Offset(data.log_start_offset))));
            }
            Some(error) => return Ok(Offer::Unknown(format!("answers {error}"))),
        };
        let refusal = match block_in_place(|| self.repair.take(&batches)) {
            Ok(()) => String::new(),
            Err(RewriteError::Refused(why)) => why,
            Err(error) => return Err(obstacle(self.node, error)),
        };
        Ok(match BatchHeader::parse(&batches) {
            _ if self.repair.wanted() != Some(wanted) => Offer::Taken,
            Ok(first) if first.base_offset > wanted => Offer::Lacks(Some(first.base_offset)),
            Ok(first) if first.record_count == 0 || first.base_offset < wanted => {
                Offer::Lacks(Some(first.next_offset()))
            }
            // Then it is this replica's idea of the range that is wrong, and nothing may be given up on its word.
            Ok(_) if self.state.isr.contains(&other) => Offer::Unknown(format!("it does not fit this log: {refusal}")),
            _ => Offer::Lacks(None),
        })
    }

    async fn fetch(&mut self, other: NodeId, offset: Offset) -> Result<PartitionData, String> {
        let connection = match self.connections.entry(other) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(connect(self.node, other).await.map(|(connection, _)| connection)),
        };
        let connection = connection.as_mut().map_err(|why| format!("cannot be reached: {why}"))?;
        let partition = FetchPartition::default().with_partition(self.hosted.id.index).with_fetch_offset(offset.0);
        let topic = FetchTopic::default().with_topic_id(self.hosted.id.topic.0);
        let request = FetchRequest::default()
            .with_replica_state(ReplicaState::default().with_replica_id(REPAIRER))
            .with_max_bytes(FETCH_BYTES)
            .with_topics(vec![topic.with_partitions(vec![partition.with_partition_max_bytes(FETCH_BYTES)])]);
        let response = connection.call(&request, Instant::now() + FETCH_TIMEOUT).await;
        let response = response.map_err(|error| format!("does not answer: {error}"))?;
        response.responses.into_iter().flat_map(|topic| topic.partitions).next().ok_or_else(|| "leaves it out".into())
    }

    /// Empty batches in place of records that are not committed yet would commit, and their producer be told so. The
    /// partition goes to a replica that never had them instead: a disk that loses what was just written has failed.
    fn check_loss(&self, damage: &Damage, until: Offset) -> Result<(), Obstacle> {
        let is_pending = self.hosted.look(|it| it.replica.leading(None).is_ok() && until > it.replica.high_watermark());
        if !is_pending || self.state.isr.len() == 1 {
            return Ok(());
        }
        let why =
            format!("{}: records were damaged before they were replicated: {}", damage.path.display(), damage.problem);
        self.node.folder_failed(&self.hosted.folder, &why);
        Err(Obstacle::Passing(why))
    }
}

fn obstacle(node: &Node, error: RewriteError) -> Obstacle {
    if let RewriteError::Fault(fault) = &error {
        node.disk_failed(fault);
    }
    Obstacle::Passing(error.to_string())
}
