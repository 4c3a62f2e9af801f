//! The groups of one partition of the offsets topic, their timers, and which write each reply must wait for.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::time::Instant;

use highwater_common::ProducerId;
use highwater_common::config::GroupConfig;
use highwater_common::metadata::Image;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{GroupId, ListGroupsRequest, ListGroupsResponse};
use kafka_protocol::protocol::StrBytes;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use crate::context::{Caller, Context, Effects, GROUPS_LAST_WRITE, Now, Output, Reply, Ticket, WriteId, owned};
use crate::group::Group;
use crate::insight::{GroupFigures, GroupInsight, History, Rebalanced};
use crate::limits::{TICK_BYTES, TICK_GROUPS};
use crate::message::{Request, Response};

/// State changes at once, before its records are committed. Replies wait instead, so no client sees what could be lost.
pub struct Shard {
    config: GroupConfig,
    random: ChaCha8Rng,
    groups: BTreeMap<StrBytes, Box<Slot>>,
    /// One entry for each group that has a `wake_at`.
    timers: BTreeSet<(Instant, StrBytes)>,
    last_write: WriteId,
    /// What an answer about a group that does not exist depends on.
    last_removal: WriteId,
    /// When the search for expired offsets is next due, and where it goes on from.
    sweep: (Instant, Bound<StrBytes>),
    in_transaction: InTransaction,
    /// How many groups the broker's other shards have.
    others: usize,
}

/// The groups that each open transaction has committed offsets of.
pub(crate) type InTransaction = BTreeMap<ProducerId, BTreeSet<StrBytes>>;

struct Slot {
    /// The copy that the shard owns.
    id: StrBytes,
    group: Group,
    history: History,
    wake_at: Option<Instant>,
    last_write: WriteId,
}

impl Slot {
    fn new(id: StrBytes, group: Group, last_write: WriteId) -> Box<Self> {
        Box::new(Self { id, group, history: History::default(), wake_at: None, last_write })
    }
}

impl Shard {
    /// The first sweep is a whole interval away, so members that were joining at a failover are back before it.
    pub(crate) fn new(
        config: GroupConfig,
        seed: u64,
        groups: impl Iterator<Item = (StrBytes, Group)>,
        now: Now,
    ) -> Self {
        let mut shard = Self {
            sweep: (now.instant + config.offsets_retention_check_interval, Bound::Unbounded),
            config,
            random: ChaCha8Rng::seed_from_u64(seed),
            groups: BTreeMap::new(),
            timers: BTreeSet::new(),
            last_write: 0,
            last_removal: 0,
            in_transaction: InTransaction::new(),
            others: 0,
        };
        for (id, group) in groups {
            for producer in group.offsets.pending.producers() {
                shard.in_transaction.entry(producer).or_default().insert(id.clone());
            }
            let mut slot = Slot::new(id.clone(), group, 0);
            if slot.group.has_members() {
                slot.wake_at = Some(now.instant);
                shard.timers.insert((now.instant, id.clone()));
            }
            shard.groups.insert(id, slot);
        }
        shard
    }

    /// `ticket` gets exactly one reply, in these effects or in later ones.
    pub fn handle(&mut self, now: Now, image: &Image, caller: &Caller, ticket: Ticket, request: Request) -> Effects {
        let mut output = Output::default();
        let refusal = |error| request.failure(caller.version).response(error);
        if let Request::ListGroups(request) = &request {
            let response = Response::ListGroups(self.list(request));
            output.effects.replies.push(Reply { ticket, response, after: self.last_write });
        } else if let Some(GroupId(id)) = request.group_id() {
            match self.admit(id, &request) {
                Err(error) => output.effects.replies.push(Reply { ticket, response: refusal(error), after: 0 }),
                Ok(()) => self.step(now, image, id, &mut output, |group, cx| {
                    match group.handle(cx, caller, ticket, &request) {
                        Ok(()) => {}
                        Err(error) if matches!(request, Request::Heartbeat(_)) => {
                            cx.reply_at_once(ticket, refusal(error))
                        }
                        Err(error) => cx.reply(ticket, refusal(error)),
                    }
                }),
            }
        }
        if let (Request::TxnOffsetCommit(producer, commit), false) = (&request, output.effects.records.is_empty()) {
            output.effects.transaction = Some(*producer);
            self.in_transaction.entry(producer.id).or_default().insert(owned(&commit.group_id));
        }
        self.finish(output)
    }

    /// Takes in a marker that the driver has appended after all earlier writes. It is the next write.
    pub fn end_transaction(&mut self, producer: ProducerId, commits: bool) {
        self.last_write += 1;
        for id in self.in_transaction.remove(&producer).unwrap_or_default() {
            if let Some(slot) = self.groups.get_mut(&id) {
                slot.group.offsets.end_transaction(&id, producer, commits);
                slot.last_write = self.last_write;
            }
        }
    }

    pub fn group_count(&self) -> usize {
        self.groups.len()
    }

    /// Hears how much of `max.groups.per.broker` the broker's other shards take.
    pub fn set_others(&mut self, groups: usize) {
        self.others = groups;
    }

    /// Acts on the deadlines that have passed. It may leave some to the next tick, which is then due at once.
    pub fn tick(&mut self, now: Now, image: &Image) -> Effects {
        let mut output = Output::default();
        for _ in 0..TICK_GROUPS {
            if output.bytes >= TICK_BYTES {
                break;
            }
            if let Some((_, id)) = self.timers.first().filter(|(at, _)| *at <= now.instant).cloned() {
                self.step(now, image, &id, &mut output, |group, cx| {
                    *cx.wake_at = None;
                    group.wake(cx);
                });
            } else if self.sweep.0 > now.instant {
                break;
            } else if let Some((id, _)) = self.groups.range((self.sweep.1.clone(), Bound::Unbounded)).next() {
                let id = id.clone();
                self.step(now, image, &id, &mut output, Group::sweep);
                self.sweep.1 = Bound::Excluded(id);
            } else {
                self.sweep = (now.instant + self.config.offsets_retention_check_interval, Bound::Unbounded);
                break;
            }
        }
        self.finish(output)
    }

    /// When [`Self::tick`] is next due. Any call may change it. `None` while the shard has no groups.
    pub fn next_deadline(&self) -> Option<Instant> {
        let sweep = (!self.groups.is_empty()).then_some(self.sweep.0);
        self.timers.first().map(|(at, _)| *at).into_iter().chain(sweep).min()
    }

    /// The group as it is now, which includes what is not yet committed. `image` gives topics their names.
    pub fn inspect(&self, group: &str, now: Now, image: &Image) -> Option<GroupInsight> {
        let slot = self.groups.get(group.as_bytes())?;
        slot.group.insight(image, slot.history.as_of(now))
    }

    /// The figures of the first groups, until they hold about `room` groups and offsets, and how many groups are left.
    pub fn figures(&self, image: &Image, mut room: usize) -> (Vec<GroupFigures>, usize) {
        let figures = Vec::from_iter(self.groups.values().map_while(|slot| {
            room = room.checked_sub(1)?;
            let offsets = slot.group.offsets.figures(image);
            room = room.saturating_sub(offsets.iter().map(|(_, partitions)| partitions.len()).sum());
            let (members, History { commits, begun, .. }) = (slot.group.member_count(), &slot.history);
            Some(GroupFigures { id: slot.id.to_string(), members, commits: *commits, rebalances: *begun, offsets })
        }));
        let left = self.groups.len() - figures.len();
        (figures, left)
    }

    /// The ids of the shard's groups, in order.
    #[cfg(test)]
    pub(crate) fn group_ids(&self) -> impl Iterator<Item = &str> {
        self.groups.keys().map(StrBytes::as_str)
    }

    fn admit(&self, id: &StrBytes, request: &Request) -> Result<(), ResponseError> {
        use Request::*;
        request.check_group_id()?;
        let may_create =
            matches!(request, JoinGroup(_) | OffsetCommit(_) | TxnOffsetCommit(..) | ConsumerGroupHeartbeat(_));
        if may_create && self.others + self.groups.len() >= self.config.max_groups && !self.groups.contains_key(id) {
            return Err(ResponseError::PolicyViolation);
        }
        Ok(())
    }

    /// Lets one group act, whether or not it exists, and then does the shard's bookkeeping for it.
    fn step(
        &mut self,
        now: Now,
        image: &Image,
        id: &StrBytes,
        output: &mut Output,
        act: impl FnOnce(&mut Group, &mut Context),
    ) {
        let mut fresh = None;
        let slot = match self.groups.get_mut(id) {
            Some(slot) => slot,
            None => fresh.insert(Slot::new(owned(id), Group::default(), self.last_removal)),
        };
        let (records, replies, woken_at) = (output.effects.records.len(), output.effects.replies.len(), slot.wake_at);
        let Slot { id: group_id, group, history, wake_at, last_write } = &mut **slot;
        let (config, random) = (&self.config, &mut self.random);
        act(group, &mut Context { now, image, config, group_id, history, random, output, wake_at });

        if let Some(rebalance) = history.untold.take() {
            let (members, group) = (group.member_count(), group_id.to_string());
            output.effects.rebalances.push(Rebalanced { group, members, rebalance });
        }
        if output.effects.records.len() > records {
            *last_write = self.last_write + 1;
        }
        for reply in output.effects.replies[replies..].iter_mut().filter(|reply| reply.after == GROUPS_LAST_WRITE) {
            reply.after = *last_write;
        }
        *wake_at = wake_at.filter(|_| group.exists());
        if *wake_at != woken_at {
            woken_at.inspect(|at| _ = self.timers.remove(&(*at, group_id.clone())));
            self.timers.extend(wake_at.map(|at| (at, group_id.clone())));
        }
        if !group.exists() {
            self.last_removal = self.last_removal.max(*last_write);
            self.groups.remove(id);
        } else if let Some(slot) = fresh {
            self.groups.insert(slot.id.clone(), slot);
        }
    }

    fn finish(&mut self, output: Output) -> Effects {
        self.last_write += WriteId::from(!output.effects.records.is_empty());
        output.effects
    }

    fn list(&self, request: &ListGroupsRequest) -> ListGroupsResponse {
        let [states, types] = [&request.states_filter, &request.types_filter]
            .map(|filter| BTreeSet::from_iter(filter.iter().map(|name| name.trim().to_ascii_lowercase())));
        let passes = |filter: &BTreeSet<String>, name: &str| filter.is_empty() || filter.contains(&name.to_lowercase());
        let groups = self.groups.iter().filter_map(|(id, slot)| {
            let (protocol, protocol_type, state) = slot.group.summary()?;
            (passes(&states, state) && passes(&types, protocol.name())).then(|| {
                ListedGroup::default()
                    .with_group_id(GroupId(id.clone()))
                    .with_protocol_type(protocol_type)
                    .with_group_state(state.into())
                    .with_group_type(protocol.name().into())
            })
        });
        ListGroupsResponse::default().with_groups(groups.collect())
    }
}
