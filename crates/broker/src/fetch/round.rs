//! One Fetch request against its session: gathers what there is to tell, within the request's limits.

use std::sync::Arc;
use std::time::Instant;

use highwater_common::{EpochEnd, LeaderEpoch, NodeId, Offset, Timestamp};
use highwater_log::{Aborted, ReadError, ReadPlan, Slice};
use highwater_wire::fetch_reply::Payload;
use kafka_protocol::ResponseError;
use tokio::sync::OwnedSemaphorePermit;

use super::ahead;
use super::session::{Bounds, Session, TopicKey};
use super::watch::Fetcher;
use crate::access::Readable;
use crate::core::FetchPosition;
use crate::hosted::Hosted;
use crate::node::Node;
use crate::partition::{Content, Cursor, Isolation, Reader, View};
use crate::throttles::{Brakes, Side};

/// Once so many partitions have found a reply full, those that were left out of the last one too are not looked at.
/// Otherwise, catching up on very many would cost the square of their number.
const MAX_LOOKS_WITHOUT_ROOM: usize = 256;

/// Stored batches, still in their file.
pub struct Records {
    pub slice: Slice,
    pub hosted: Arc<Hosted>,
    /// What a reader of committed records is to skip.
    pub aborted: Vec<Aborted>,
    /// The read that is worth making ahead of the next fetch.
    pub following: Option<Box<ReadPlan>>,
    _open_file: Option<OwnedSemaphorePermit>,
}

impl Payload for Records {
    fn size(&self) -> usize {
        self.slice.size()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub min_bytes: usize,
    pub max_bytes: usize,
}

/// What one request says of its sender, beyond its session.
#[derive(Clone, Debug)]
pub enum Asker {
    /// With its `client.rack`, if it has one.
    Consumer(Option<String>, Isolation),
    /// `eligible` says whether the metadata shows the broker unfenced under its epoch.
    Follower {
        eligible: bool,
    },
    Repairer,
}

/// What to tell of one partition.
pub struct Answer {
    pub bounds: Bounds,
    pub news: News,
    /// Whether a limit or a segment's end cut the records short.
    has_more: bool,
}

pub enum News {
    Nothing,
    /// There are records, and a throttle holds them back.
    Held,
    Records(Records),
    Diverging(EpochEnd),
    /// See [`Content::Outrun`].
    Outrun(Option<LeaderEpoch>),
    ReadFrom(NodeId),
    /// For a repairer: this replica is damaged too, up to that offset.
    Unreadable(Offset),
}

impl Answer {
    fn size(&self) -> usize {
        if let News::Records(records) = &self.news { records.size() } else { 0 }
    }

    fn is_eventful(&self) -> bool {
        !matches!(self.news, News::Nothing | News::Held)
    }
}

pub struct Round<'a> {
    node: &'a Node,
    session: &'a mut Session,
    limits: Limits,
    asker: Asker,
    readable: &'a Readable<'a>,
    answers: Vec<(usize, Result<Answer, ResponseError>)>,
    marked: Vec<usize>,
    bytes: usize,
    looks_without_room: usize,
    /// Those that were not looked at for it, in their turn.
    passed_over: Vec<usize>,
    /// Whether something was found that waiting cannot add to.
    urgent: bool,
    /// When the first of the partitions that are held back is worth another look.
    held_until: Option<Instant>,
}

impl<'a> Round<'a> {
    pub fn new(
        node: &'a Node,
        session: &'a mut Session,
        limits: Limits,
        asker: Asker,
        readable: &'a Readable<'a>,
    ) -> Self {
        let (urgent, (answers, marked, bytes, looks_without_room, passed_over, held_until)) =
            (session.is_empty(), Default::default());
        Self {
            node,
            session,
            limits,
            asker,
            readable,
            answers,
            marked,
            bytes,
            looks_without_room,
            passed_over,
            urgent,
            held_until,
        }
    }

    /// Looks at the partitions that changed since the last look, and says whether it is time to answer.
    pub fn gather(&mut self, now: Instant) -> bool {
        if self.held_until.take_if(|until| *until <= now).is_some() {
            let is_held = |answer: &Result<Answer, _>| matches!(answer, Ok(Answer { news: News::Held, .. }));
            let held = self.answers.iter().filter(|(_, answer)| is_held(answer)).map(|(place, _)| *place);
            self.session.inbox.mark_first(&Vec::from_iter(held));
        }
        let mut marked = std::mem::take(&mut self.marked);
        self.session.inbox.take(&mut marked);
        for place in marked.drain(..) {
            let Some(slot) = self.session.slot(place) else { continue };
            if self.looks_without_room >= MAX_LOOKS_WITHOUT_ROOM && slot.was_left_out && !slot.stated {
                self.passed_over.push(place);
                continue;
            }
            slot.was_left_out = false;
            let (at, told, held) =
                (*slot.answer.get_or_insert(self.answers.len()), slot.told, slot.wanted.holding.log_start);
            if let Some((_, Ok(earlier))) = self.answers.get(at) {
                self.bytes -= earlier.size();
            }
            let answer = self.readable.check(&slot.topic).and_then(|()| self.look(now, place));
            self.bytes += answer.as_ref().map_or(0, Answer::size);
            self.urgent |= answer.as_ref().map_or(true, |answer| self.cannot_wait(answer, told, held));
            match self.answers.get_mut(at) {
                Some((_, earlier)) => *earlier = answer,
                None => self.answers.push((place, answer)),
            }
        }
        self.marked = marked;
        self.urgent || self.bytes >= self.limits.min_bytes
    }

    /// `held` is where a follower says that its own log starts.
    fn cannot_wait(&self, answer: &Answer, told: Option<Bounds>, held: Offset) -> bool {
        let Bounds { log_start, high_watermark, .. } = answer.bounds;
        let is_trimmed = log_start > told.map_or(held, |told| told.log_start);
        let is_committed =
            self.session.inbox.awaits_commits && told.is_none_or(|it| it.high_watermark != high_watermark);
        match answer.news {
            News::Diverging(_) | News::Outrun(_) | News::ReadFrom(_) | News::Unreadable(_) => true,
            _ => answer.has_more || (matches!(self.asker, Asker::Follower { .. }) && (is_trimmed || is_committed)),
        }
    }

    /// Completes when it is worth gathering again.
    pub async fn woken(&self) {
        match self.held_until {
            Some(until) => drop(tokio::time::timeout_at(until.into(), self.session.inbox.woken()).await),
            None => self.session.inbox.woken().await,
        }
    }

    fn look(&mut self, now: Instant, place: usize) -> Result<Answer, ResponseError> {
        let (node, hosted) = (self.node, self.session.watch(self.node, place)?);
        let slot = self.session.slot(place).expect("the caller has the slot");
        let (wanted, stated) = (slot.wanted, slot.stated);
        let (reader, follower) = match (&self.asker, &self.session.inbox.fetcher) {
            (&Asker::Follower { eligible }, &Fetcher::Follower(follower, broker_epoch)) => {
                let (log_end, holding) = (wanted.cursor.offset, wanted.holding);
                let position = FetchPosition { follower, broker_epoch, log_end, eligible, holding };
                (Reader::Follower(stated.then_some(position)), Some(follower))
            }
            (Asker::Repairer, _) => (Reader::Repairer, None),
            (Asker::Consumer(Some(_), isolation), _) => (Reader::NearbyConsumer(*isolation), None),
            (Asker::Consumer(None, isolation), _) => (Reader::Consumer(*isolation), None),
            _ => (Reader::Consumer(Isolation::Uncommitted), None),
        };
        let max_bytes = wanted.max_bytes.min(self.limits.max_bytes.saturating_sub(self.bytes));
        // The first batch goes out whatever its size, or a reader with small limits could never pass it.
        let at_least_one = self.bytes == 0;
        let read = hosted.change(|partition| {
            let brakes = |partition: &crate::partition::Partition<_>| {
                let pace = partition.replica.leading(None).ok()?.pace_of(follower?);
                Some(node.throttles.brakes(node, Side::Leader, partition.log.config(), hosted.id.index, pace))
            };
            let max_bytes = brakes(partition).map_or(max_bytes, |brakes| brakes.portion().min(max_bytes));
            // The position may have brought the follower into sync, so the brakes are worked out again.
            Ok((partition.read(now, reader, wanted.cursor, max_bytes, at_least_one)?, brakes(partition)))
        });
        // A position that was refused has not been counted yet.
        self.session.slot(place).expect("the caller has the slot").stated &= read.is_err();
        let read = read.and_then(|read| hosted.folder.check().map(|()| read));
        let (view, brakes) = read.map_err(|error| {
            self.session.unwatch(place);
            // The replica may be one that a deletion has just retired, or one in a failed folder.
            node.replica(hosted.id).err().unwrap_or(error)
        })?;
        let View { log_start, high_watermark, last_stable, removable_below, settled_below, .. } = view;
        let bounds = Bounds { log_start, high_watermark, last_stable, removable_below, settled_below };
        let tell = |news| Ok(Answer { bounds, news, has_more: false });
        if let Some(nearer) = self.nearer_replica(&hosted, wanted.cursor) {
            return tell(News::ReadFrom(nearer));
        }
        let (plan, until, aborts) = match view.content {
            Content::Nothing if matches!(reader, Reader::Repairer) => {
                let mut losses = hosted.look(|partition| partition.log.lost()).into_iter();
                let loss = losses.find(|loss| (loss.from..loss.until).contains(&wanted.cursor.offset));
                return tell(loss.map_or(News::Nothing, |loss| News::Unreadable(loss.until)));
            }
            Content::Nothing => return tell(News::Nothing),
            Content::Diverging(end) => return tell(News::Diverging(end)),
            Content::Outrun(epoch) => return tell(News::Outrun(epoch)),
            Content::Records { plan, until, aborts } => (plan, until, aborts),
        };
        if let Some(until) = brakes.as_ref().and_then(|brakes: &Brakes<'_>| brakes.hold_until(now)) {
            self.held_until = Some(self.held_until.map_or(until, |earlier| earlier.min(until)));
            return tell(News::Held);
        }
        let permit = if at_least_one { None } else { node.files.ranges.clone().try_acquire_owned().ok() };
        let has_room = at_least_one || (permit.is_some() && max_bytes > 0);
        let slice = match has_room.then(|| node.resolve(&plan)).transpose() {
            Ok(slice) => slice.flatten(),
            Err(ReadError::Damaged(damage)) if matches!(reader, Reader::Repairer) => {
                node.troubles.damage_found.notify_one();
                return tell(News::Unreadable(damage.until));
            }
            Err(error) => return Err(node.read_failed(error)),
        };
        self.looks_without_room += usize::from(slice.is_none() && (!has_room || max_bytes < wanted.max_bytes));
        brakes.iter().for_each(|brakes| brakes.count(now, slice.as_ref().map_or(0, Slice::size)));
        let has_more = slice.as_ref().is_none_or(|slice| slice.next_offset() < until);
        let aborted = slice.as_ref().zip(aborts).map_or(Ok(Vec::new()), |(slice, aborts)| {
            node.read_disk(|wait| aborts.within(wanted.cursor.offset..slice.next_offset(), wait))
        })?;
        let news = slice.map_or(News::Nothing, |slice| {
            let reads_on = has_more && slice.size() >= ahead::MIN_BYTES && !matches!(reader, Reader::Repairer);
            let following = reads_on.then(|| plan.following(&slice, Timestamp::now())).flatten().map(Box::new);
            News::Records(Records { slice, hosted, aborted, following, _open_file: permit })
        });
        Ok(Answer { bounds, news, has_more })
    }

    /// As the leader: an in-sync replica in the consumer's rack, unless this broker is in it too.
    fn nearer_replica(&self, hosted: &Hosted, cursor: Cursor) -> Option<NodeId> {
        let (node, Asker::Consumer(rack @ Some(_), _)) = (self.node, &self.asker) else { return None };
        if !node.config.reads_by_rack || node.config.rack == *rack {
            return None;
        }
        let near = {
            let image = node.image.read();
            let is_near = |id: &NodeId| image.broker(*id).is_some_and(|it| !it.fenced && it.registration.rack == *rack);
            Vec::from_iter(image.partition(hosted.id)?.isr.iter().copied().filter(is_near))
        };
        hosted.look(|partition| partition.replica.leading(None).ok()?.nearest(&near, cursor.offset))
    }

    /// Hands each partition with something new to `tell`. One that the fetcher has never been told of is new.
    pub fn finish(self, mut tell: impl FnMut(&TopicKey, i32, Result<Answer, ResponseError>)) {
        let mut starving = Vec::new();
        for (place, answer) in self.answers {
            let slot = self.session.slot(place).expect("nothing is forgotten during a round");
            slot.answer = None;
            // A follower takes nothing else from an answer that has it cut its log.
            let is_heeded = |answer: &&Answer| !matches!(answer.news, News::Diverging(_) | News::Outrun(_));
            let told = answer.as_ref().ok().filter(is_heeded).map(|answer| answer.bounds);
            slot.was_left_out = answer.as_ref().is_ok_and(|it| it.has_more && it.size() == 0);
            let starved = slot.was_left_out || answer.as_ref().is_ok_and(|it| matches!(it.news, News::Held));
            let eventful = answer.as_ref().map_or(true, Answer::is_eventful);
            if std::mem::replace(&mut slot.told, told) != told || eventful {
                tell(&slot.topic, slot.index, answer);
            }
            if starved {
                starving.push(place);
            } else if eventful {
                // A fetcher that does not move gets the same answer again.
                self.session.inbox.mark(place);
            }
        }
        starving.extend(self.passed_over);
        self.session.inbox.mark_first(&starving);
    }
}
