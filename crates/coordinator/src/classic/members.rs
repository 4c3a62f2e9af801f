//! The members of a classic group, with the counts that keep a join from looking at all of them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::SyncGroupResponse;
use kafka_protocol::protocol::StrBytes;

use crate::context::{Context, Ticket};
use crate::message::{Response, blank_join};
use crate::records::Identity;

/// What a member, or one of its protocols, is counted as beyond its strings.
pub(super) const FIXED_BYTES: usize = 64;

/// What a member asks for when it joins.
pub(super) struct Terms {
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    /// Each name once, with its metadata, best first.
    pub protocols: Vec<(StrBytes, Bytes)>,
}

impl Terms {
    pub fn bytes(&self) -> usize {
        self.protocols.iter().map(|(name, metadata)| FIXED_BYTES + name.len() + metadata.len()).sum()
    }
}

/// A request that waits for the rest of the group.
#[derive(Clone, Copy)]
pub(super) enum Parked {
    Join { ticket: Ticket, version: i16 },
    Sync { ticket: Ticket },
}

impl Parked {
    pub fn fail(self, cx: &mut Context, member_id: &StrBytes, error: ResponseError) {
        match self {
            Self::Join { ticket, version } => {
                let response = blank_join(member_id.clone(), version).with_error_code(error.code());
                cx.reply_at_once(ticket, Response::JoinGroup(response));
            }
            Self::Sync { ticket } => {
                let response = SyncGroupResponse::default().with_error_code(error.code());
                cx.reply_at_once(ticket, Response::SyncGroup(response));
            }
        }
    }
}

pub(super) struct Member {
    pub identity: Identity,
    pub terms: Terms,
    pub assignment: Bytes,
    /// While it has one, the member cannot send heartbeats, and the group's deadline stands in for its session.
    pub parked: Option<Parked>,
    pub session_ends: Instant,
    /// Whether it has asked for its assignment in this generation.
    pub synced: bool,
}

impl Member {
    pub fn has_joined(&self) -> bool {
        matches!(self.parked, Some(Parked::Join { .. }))
    }

    pub fn metadata(&self, protocol: &StrBytes) -> Bytes {
        let found = self.terms.protocols.iter().find(|(name, _)| name == protocol);
        found.map(|(_, metadata)| metadata.clone()).unwrap_or_default()
    }

    pub fn renew_session(&mut self, cx: &mut Context) {
        self.session_ends = cx.deadline(self.terms.session_timeout);
    }

    fn bytes(&self, id: &str) -> usize {
        FIXED_BYTES + id.len() + self.identity.bytes() + self.terms.bytes()
    }
}

/// A member's identity, terms and parked join change only while it is taken out.
#[derive(Default)]
pub(super) struct Members {
    by_id: BTreeMap<StrBytes, Member>,
    by_instance: BTreeMap<StrBytes, StrBytes>,
    /// How many members speak each protocol.
    speakers: BTreeMap<StrBytes, usize>,
    joined: usize,
    bytes: usize,
}

impl Members {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    /// How many wait for the answer to a join.
    pub fn joined(&self) -> usize {
        self.joined
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn get(&self, id: &StrBytes) -> Option<&Member> {
        self.by_id.get(id)
    }

    pub fn get_mut(&mut self, id: &StrBytes) -> Option<&mut Member> {
        self.by_id.get_mut(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&StrBytes, &Member)> {
        self.by_id.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&StrBytes, &mut Member)> {
        self.by_id.iter_mut()
    }

    pub fn ids_where(&self, mut wanted: impl FnMut(&Member) -> bool) -> Vec<StrBytes> {
        self.iter().filter(|(_, member)| wanted(member)).map(|(id, _)| id.clone()).collect()
    }

    pub fn holder_of(&self, instance_id: &StrBytes) -> Option<&StrBytes> {
        self.by_instance.get(instance_id)
    }

    pub fn check(&self, id: &StrBytes, instance_id: Option<&StrBytes>) -> Result<(), ResponseError> {
        match instance_id.map(|instance_id| self.holder_of(instance_id)) {
            Some(Some(holder)) if holder != id => Err(ResponseError::FencedInstanceId),
            Some(Some(_)) | None if self.by_id.contains_key(id) => Ok(()),
            _ => Err(ResponseError::UnknownMemberId),
        }
    }

    pub fn insert(&mut self, id: StrBytes, member: Member) {
        self.by_instance.extend(member.identity.instance_id.clone().map(|instance_id| (instance_id, id.clone())));
        member.terms.protocols.iter().for_each(|(name, _)| *self.speakers.entry(name.clone()).or_default() += 1);
        self.joined += usize::from(member.has_joined());
        self.bytes += member.bytes(&id);
        assert!(self.by_id.insert(id, member).is_none(), "member ids are unique");
    }

    pub fn remove(&mut self, id: &StrBytes) -> Option<(StrBytes, Member)> {
        let (id, member) = self.by_id.remove_entry(id)?;
        if let Some(instance_id) = &member.identity.instance_id {
            self.by_instance.remove(instance_id);
        }
        for (name, _) in &member.terms.protocols {
            let speakers = self.speakers.get_mut(name).expect("every protocol is counted");
            *speakers -= 1;
            if *speakers == 0 {
                self.speakers.remove(name);
            }
        }
        self.joined -= usize::from(member.has_joined());
        self.bytes -= member.bytes(&id);
        Some((id, member))
    }

    pub fn unpark_joins(&mut self, cx: &mut Context) -> Vec<(StrBytes, Ticket)> {
        self.joined = 0;
        self.unpark(cx, |parked| matches!(parked, Parked::Join { .. }))
    }

    pub fn unpark_syncs(&mut self, cx: &mut Context) -> Vec<(StrBytes, Ticket)> {
        self.unpark(cx, |parked| matches!(parked, Parked::Sync { .. }))
    }

    /// Takes the `wanted` requests, and starts their members' sessions afresh.
    fn unpark(&mut self, cx: &mut Context, wanted: fn(&mut Parked) -> bool) -> Vec<(StrBytes, Ticket)> {
        let parked = self.by_id.iter_mut().filter_map(|(id, member)| {
            let (Parked::Join { ticket, .. } | Parked::Sync { ticket }) = member.parked.take_if(wanted)?;
            member.renew_session(cx);
            Some((id.clone(), ticket))
        });
        parked.collect()
    }

    pub fn all_speak(&self, protocol: &StrBytes) -> bool {
        self.speakers.get(protocol).copied().unwrap_or(0) == self.len()
    }

    /// Each member votes for its best protocol among those that all speak. A tie goes to `current`, if it is in it.
    pub fn vote(&self, current: Option<&StrBytes>) -> Option<StrBytes> {
        let mut votes = BTreeMap::<&StrBytes, usize>::new();
        for member in self.by_id.values() {
            if let Some((name, _)) = member.terms.protocols.iter().find(|(name, _)| self.all_speak(name)) {
                *votes.entry(name).or_default() += 1;
            }
        }
        votes.into_iter().max_by_key(|(name, votes)| (*votes, Some(*name) == current)).map(|(name, _)| name.clone())
    }

    pub fn longest_rebalance_timeout(&self) -> Duration {
        self.by_id.values().map(|member| member.terms.rebalance_timeout).max().unwrap_or_default()
    }

    /// The topics in the members' subscriptions. `None` if one of them is not in the consumer protocol's form.
    pub fn subscribed_topics(&self) -> Option<BTreeSet<StrBytes>> {
        let mut topics = BTreeSet::new();
        for (_, metadata) in self.by_id.values().flat_map(|member| &member.terms.protocols) {
            topics.extend(super::embedded::subscribed_topics(metadata).ok()?);
        }
        Some(topics)
    }
}
