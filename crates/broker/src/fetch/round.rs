//! One Fetch request against its session: gathers what there is to tell, within the request's limits.

use std::time::Instant;

use highwater_common::{EpochEnd, Offset};
use highwater_log::Slice;
use highwater_wire::fetch_reply::Payload;
use kafka_protocol::ResponseError;
use tokio::sync::OwnedSemaphorePermit;

use super::session::{Session, TopicKey};
use super::watch::Fetcher;
use crate::core::FetchPosition;
use crate::node::Node;
use crate::partition::{Content, Reader};

/// Stored batches, still in their file.
pub struct Records {
    pub slice: Slice,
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

/// What to tell of one partition.
pub struct Answer {
    pub log_start: Offset,
    pub high_watermark: Offset,
    pub records: Option<Records>,
    pub diverging: Option<EpochEnd>,
    /// Whether a limit or a segment's end cut the records short.
    has_more: bool,
}

impl Answer {
    fn size(&self) -> usize {
        self.records.as_ref().map_or(0, Records::size)
    }
}

pub struct Round<'a> {
    node: &'a Node,
    session: &'a mut Session,
    limits: Limits,
    /// Whether the metadata shows a following broker unfenced under its epoch.
    eligible: bool,
    answers: Vec<(usize, Result<Answer, ResponseError>)>,
    marked: Vec<usize>,
    bytes: usize,
    /// Whether something was found that waiting cannot add to.
    urgent: bool,
}

impl<'a> Round<'a> {
    pub fn new(node: &'a Node, session: &'a mut Session, limits: Limits, eligible: bool) -> Self {
        let urgent = session.is_empty();
        Self { node, session, limits, eligible, answers: Vec::new(), marked: Vec::new(), bytes: 0, urgent }
    }

    /// Looks at the partitions that changed since the last look, and says whether it is time to answer.
    pub fn gather(&mut self, now: Instant) -> bool {
        let mut marked = std::mem::take(&mut self.marked);
        self.session.inbox.take(&mut marked);
        for place in marked.drain(..) {
            let Some(slot) = self.session.slot(place) else { continue };
            let at = *slot.answer.get_or_insert(self.answers.len());
            if let Some((_, Ok(earlier))) = self.answers.get(at) {
                self.bytes -= earlier.size();
            }
            let answer = self.look(now, place);
            match &answer {
                Ok(answer) => {
                    self.bytes += answer.size();
                    self.urgent |= answer.has_more || answer.diverging.is_some();
                }
                Err(_) => self.urgent = true,
            }
            match self.answers.get_mut(at) {
                Some((_, earlier)) => *earlier = answer,
                None => self.answers.push((place, answer)),
            }
        }
        self.marked = marked;
        self.urgent || self.bytes >= self.limits.min_bytes
    }

    pub async fn woken(&self) {
        self.session.inbox.woken().await;
    }

    fn look(&mut self, now: Instant, place: usize) -> Result<Answer, ResponseError> {
        let hosted = self.session.watch(self.node, place)?;
        let follower = match self.session.inbox.fetcher {
            Fetcher::Consumer(_) => None,
            Fetcher::Follower(follower, broker_epoch) => Some((follower, broker_epoch)),
        };
        let slot = self.session.slot(place).expect("the caller has the slot");
        let (cursor, stated) = (slot.wanted.cursor, slot.stated);
        let reader = follower.map_or(Reader::Consumer, |(follower, broker_epoch)| {
            let position = FetchPosition { follower, broker_epoch, log_end: cursor.offset, eligible: self.eligible };
            Reader::Follower(stated.then_some(position))
        });
        let max_bytes = slot.wanted.max_bytes.min(self.limits.max_bytes.saturating_sub(self.bytes));
        // The first batch goes out whatever its size, or a reader with small limits could never pass it.
        let at_least_one = self.bytes == 0;

        let view = hosted.change(|partition| partition.read(now, reader, cursor, max_bytes, at_least_one));
        // A position that was refused has not been counted yet.
        slot.stated &= view.is_err();
        let view = match view {
            Ok(view) => view,
            Err(error) => {
                self.session.unwatch(place);
                // The replica may be one that a deletion has just retired.
                return Err(self.node.replica(hosted.id).err().unwrap_or(error));
            }
        };
        let (log_start, high_watermark) = (view.log_start, view.high_watermark);
        let mut answer = Answer { log_start, high_watermark, records: None, diverging: None, has_more: false };
        match view.content {
            Content::Nothing => {}
            Content::Diverging(end) => answer.diverging = Some(end),
            Content::Records { plan, until } => {
                let permit = if at_least_one { None } else { self.node.files.ranges.clone().try_acquire_owned().ok() };
                let has_room = at_least_one || (permit.is_some() && max_bytes > 0);
                let slice = if has_room { self.node.resolve(&plan)? } else { None };
                answer.has_more = slice.as_ref().is_none_or(|slice| slice.next_offset() < until);
                answer.records = slice.map(|slice| Records { slice, _open_file: permit });
            }
        }
        Ok(answer)
    }

    /// Hands each partition with something new to `tell`. One that the fetcher has never been told of is new.
    pub fn finish(self, mut tell: impl FnMut(&TopicKey, i32, Result<Answer, ResponseError>)) {
        let mut starving = Vec::new();
        for (place, answer) in self.answers {
            let slot = self.session.slot(place).expect("nothing is forgotten during a round");
            slot.answer = None;
            let told = answer.as_ref().ok().map(|answer| (answer.log_start, answer.high_watermark));
            let starved = answer.as_ref().is_ok_and(|answer| answer.has_more && answer.records.is_none());
            let eventful = !answer.as_ref().is_ok_and(|answer| answer.records.is_none() && answer.diverging.is_none());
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
        self.session.inbox.mark_first(&starving);
    }
}
