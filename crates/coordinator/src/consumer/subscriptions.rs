//! Resolves a group's subscriptions to topics. Members that subscribe alike share the work and the memory.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_common::MetadataOffset;
use highwater_common::metadata::{Image, Topic};
use kafka_protocol::protocol::StrBytes;
use regex::bytes::{Regex, RegexBuilder};

use super::assign::Topics;
use crate::limits::MAX_PATTERN_BYTES;
use crate::records::Subscription;

/// Matching a pattern looks at every topic, so a busy metadata log must not cause it on every heartbeat.
const MATCH_AT_MOST_EVERY: Duration = Duration::from_secs(1);

/// Compiles `pattern` to match whole names, as Kafka does.
pub(super) fn compile(pattern: &str) -> Result<Regex, regex::Error> {
    let build = |pattern: &str| {
        let build = |unicode| RegexBuilder::new(pattern).unicode(unicode).size_limit(MAX_PATTERN_BYTES).build();
        // Names are ASCII, and classes such as \w are far smaller without Unicode. Only \p needs it.
        build(false).or_else(|_| build(true))
    };
    // Alone first, since "a)(b" would be balanced by the brackets around it.
    build(pattern)?;
    build(&format!("^(?:{pattern})$"))
}

#[derive(Default)]
pub(super) struct Subscriptions {
    resolved: BTreeMap<Arc<Subscription>, Resolved>,
    /// The image that all of them were last resolved against.
    current_at: Option<MetadataOffset>,
}

struct Resolved {
    users: usize,
    regex: Option<Regex>,
    topics: Topics,
    as_of: Option<(MetadataOffset, Instant)>,
}

impl Subscriptions {
    pub fn contains(&self, subscription: &Subscription) -> bool {
        self.resolved.contains_key(subscription)
    }

    pub fn pattern_count(&self) -> usize {
        self.resolved.values().filter(|resolved| resolved.regex.is_some()).count()
    }

    /// Adds a user, and gives it the copy that is shared.
    pub fn add(&mut self, subscription: Arc<Subscription>) -> Arc<Subscription> {
        let entry = self.resolved.entry(subscription);
        let shared = entry.key().clone();
        let resolved = entry.or_insert_with(|| {
            self.current_at = None;
            let regex = shared.pattern.as_ref().and_then(|pattern| compile(pattern).ok());
            Resolved { users: 0, regex, topics: Topics::new(), as_of: None }
        });
        resolved.users += 1;
        shared
    }

    pub fn remove(&mut self, subscription: &Subscription) {
        let resolved = self.resolved.get_mut(subscription).expect("every member's subscription was added");
        resolved.users -= 1;
        if resolved.users == 0 {
            self.resolved.remove(subscription);
        }
    }

    /// Brings the topics up to date with `image`. Says whether any may have changed.
    pub fn refresh(&mut self, image: &Image, now: Instant) -> bool {
        if self.current_at.replace(image.offset()) == Some(image.offset()) {
            return false;
        }
        for (subscription, Resolved { regex, topics, as_of, .. }) in &mut self.resolved {
            match *as_of {
                Some((offset, _)) if offset == image.offset() => {}
                Some((_, at)) if regex.is_some() && now < at + MATCH_AT_MOST_EVERY => self.current_at = None,
                _ => {
                    let named = subscription.names.iter().filter_map(|name| image.topic_named(name));
                    let matching = |regex| image.topics().filter(move |topic| matches(regex, &topic.name));
                    let is_seen =
                        |topic: &&Topic| subscription.viewer.as_ref().is_none_or(|it| it.sees(image, &topic.name));
                    let found = named.chain(regex.iter().flat_map(matching).filter(is_seen));
                    *topics = found.map(|topic: &Topic| (topic.id, topic.partitions.len() as i32)).collect();
                    *as_of = Some((image.offset(), now));
                }
            }
        }
        true
    }

    /// Each subscription and its topics, in the order of the subscriptions.
    pub fn iter(&self) -> impl Iterator<Item = (&Subscription, &Topics)> {
        self.resolved.iter().map(|(subscription, resolved)| (&**subscription, &resolved.topics))
    }

    pub fn includes(&self, topic: &StrBytes) -> bool {
        self.resolved.iter().any(|(subscription, Resolved { regex, .. })| {
            subscription.names.contains(topic) || regex.as_ref().is_some_and(|regex| matches(regex, topic))
        })
    }

    /// FNV-1a, which unlike the standard hasher stays the same from release to release.
    pub fn hash(&self) -> i64 {
        let bytes = self.resolved.values().flat_map(|Resolved { topics, .. }| {
            let each = topics.iter().flat_map(|(id, count)| id.0.into_bytes().into_iter().chain(count.to_be_bytes()));
            (topics.len() as u32).to_be_bytes().into_iter().chain(each)
        });
        bytes.fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
            as i64
    }
}

fn matches(regex: &Regex, topic: &str) -> bool {
    regex.is_match(topic.as_bytes())
}
