//! The assignors: subscriptions and the last targets in, new targets out.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use highwater_common::{PartitionId, TopicId};

use crate::records::Partitions;

/// Each topic's number of partitions.
pub(super) type Topics = BTreeMap<TopicId, i32>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Assignor {
    /// Evens out the members' totals, and moves no partition that need not move.
    Uniform,
    /// Gives each member one run of each topic. Topics with equal counts and subscribers are split alike, for joins.
    Range,
}

/// One member, as an assignor sees it.
pub(super) struct Subscriber<'a> {
    /// An index into the subscriptions, which members share.
    pub subscription: usize,
    pub previous: &'a Partitions,
}

impl Assignor {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Uniform, Self::Range].into_iter().find(|assignor| assignor.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    /// A target for each of `members`, in their order.
    pub fn assign(self, subscriptions: &[&Topics], members: &[Subscriber]) -> Vec<Partitions> {
        let mut topics = Topics::new();
        for (topic, count) in subscriptions.iter().copied().flatten() {
            topics.entry(*topic).and_modify(|most| *most = *count.max(most)).or_insert(*count);
        }
        let mut plan = Plan { subscriptions, members, held: vec![Vec::new(); members.len()] };
        match self {
            Self::Uniform => {
                let free = plan.keep_previous(&topics);
                plan.hand_out(free);
                while plan.even_out() {}
            }
            Self::Range => plan.split_into_runs(&topics),
        }
        plan.held.into_iter().map(Partitions::from_iter).collect()
    }
}

/// Members are their indexes here.
struct Plan<'a> {
    subscriptions: &'a [&'a Topics],
    members: &'a [Subscriber<'a>],
    held: Vec<Vec<PartitionId>>,
}

impl Plan<'_> {
    fn wants(&self, member: usize, topic: TopicId) -> bool {
        self.subscriptions[self.members[member].subscription].contains_key(&topic)
    }

    /// Members keep the order of their runs, and newcomers go last, so that runs shift as little as they can.
    fn split_into_runs(&mut self, topics: &Topics) {
        let mut order: Vec<_> = (0..self.members.len()).collect();
        order.sort_by_key(|member| {
            let previous = self.members[*member].previous;
            (previous.is_empty(), previous.iter().next())
        });
        for (&topic, &count) in topics {
            let takers: Vec<_> = order.iter().copied().filter(|member| self.wants(*member, topic)).collect();
            let mut partitions = (0..count).map(|index| PartitionId { topic, index });
            for (place, member) in takers.iter().enumerate() {
                let share = partitions.len().div_ceil(takers.len() - place);
                self.held[*member].extend(partitions.by_ref().take(share));
            }
        }
    }

    /// Leaves each member what it had and may still have. Says for each partition whether it is left over.
    fn keep_previous(&mut self, topics: &Topics) -> BTreeMap<TopicId, Vec<bool>> {
        let mut free: BTreeMap<_, _> = topics.iter().map(|(id, count)| (*id, vec![true; *count as usize])).collect();
        for (member, Subscriber { previous, .. }) in self.members.iter().enumerate() {
            for partition in previous.iter() {
                let slot = free.get_mut(&partition.topic).and_then(|free| free.get_mut(partition.index as usize));
                if self.wants(member, partition.topic) && slot.is_some_and(std::mem::take) {
                    self.held[member].push(partition);
                }
            }
        }
        free
    }

    /// Gives each free partition to its least loaded subscriber, beginning with the topics that the fewest want.
    fn hand_out(&mut self, free: BTreeMap<TopicId, Vec<bool>>) {
        let takers = |plan: &Self, topic| Vec::from_iter((0..plan.members.len()).filter(|one| plan.wants(*one, topic)));
        let mut free: Vec<_> = free.into_iter().filter(|(_, free)| free.contains(&true)).collect();
        free.sort_by_cached_key(|(topic, _)| takers(self, *topic).len());
        for (topic, free) in free {
            let loads = takers(self, topic).into_iter().map(|member| Reverse((self.held[member].len(), member)));
            let mut loads: BinaryHeap<_> = loads.collect();
            for (index, _) in (0..).zip(free).filter(|(_, free)| *free) {
                let Some(mut least) = loads.peek_mut() else { break };
                let Reverse((load, member)) = &mut *least;
                self.held[*member].push(PartitionId { topic, index });
                *load += 1;
            }
        }
    }

    /// Moves partitions from the most loaded members to those with at least two fewer. Says whether any moved.
    fn even_out(&mut self) -> bool {
        let mut loads: BTreeSet<_> = self.held.iter().map(Vec::len).zip(0..).collect();
        let mut moved = false;
        while let Some((load, giver)) = loads.pop_last() {
            let mut tried = BTreeSet::new();
            let lighter = loads.iter().take_while(|(other, _)| other + 2 <= load);
            let found =
                lighter.filter(|(_, taker)| tried.insert(self.members[*taker].subscription)).find_map(|taker| {
                    let at = self.held[giver].iter().rposition(|partition| self.wants(taker.1, partition.topic))?;
                    Some((*taker, at))
                });
            if let Some(((taker_load, taker), at)) = found {
                let partition = self.held[giver].swap_remove(at);
                self.held[taker].push(partition);
                loads.remove(&(taker_load, taker));
                loads.extend([(taker_load + 1, taker), (load - 1, giver)]);
                moved = true;
            }
        }
        moved
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;
    use uuid::Uuid;

    use super::*;

    fn topics(counts: &[(u128, i32)]) -> Topics {
        counts.iter().map(|(id, count)| (TopicId(Uuid::from_u128(*id)), *count)).collect()
    }

    /// Member `i` has subscription `i`, counting round.
    fn assign(assignor: Assignor, subscriptions: &[&Topics], previous: &[Partitions]) -> Vec<Partitions> {
        let members = previous.iter().zip((0..subscriptions.len()).cycle());
        let members: Vec<_> = members.map(|(previous, subscription)| Subscriber { subscription, previous }).collect();
        assignor.assign(subscriptions, &members)
    }

    #[test]
    fn uniform_moves_only_what_a_newcomer_takes_or_a_leaver_had() {
        let subscription = topics(&[(1, 100), (2, 7), (3, 33)]);
        let mut targets = Vec::new();
        for size in (1..=20).chain((1..20).rev()) {
            let (before, growing) = (targets.clone(), size > targets.len());
            targets.resize(size, Partitions::default());
            targets = assign(Assignor::Uniform, &[&subscription], &targets);
            assert!(
                targets.iter().all(|target| (140 / size..=140usize.div_ceil(size)).contains(&target.iter().count()))
            );
            for (old, new) in before.iter().zip(&targets) {
                let (less, more) = if growing { (new, old) } else { (old, new) };
                assert!(less.iter().all(|partition| more.contains(partition)));
            }
        }
    }

    #[test]
    fn range_splits_equal_topics_alike_and_keeps_the_order_of_runs() {
        let subscription = topics(&[(1, 7), (2, 7)]);
        let mut targets = assign(Assignor::Range, &[&subscription], &vec![Partitions::default(); 2]);
        targets.insert(0, Partitions::default());
        let targets = assign(Assignor::Range, &[&subscription], &targets);
        for (target, run) in targets.iter().zip([&[5, 6][..], &[0, 1, 2], &[3, 4]]) {
            assert_eq!(Vec::from_iter(target.by_topic().map(|(_, indexes)| indexes)), [run, run]);
        }
    }

    #[test]
    fn every_partition_goes_to_exactly_one_of_its_subscribers() {
        let mut random = ChaCha8Rng::seed_from_u64(1);
        let mut targets = Vec::new();
        for round in 0..600 {
            let counts: Vec<_> = (0..5).map(|id| (id, random.random_range(1..12))).collect();
            let mut some = || topics(&Vec::from_iter(counts.iter().copied().filter(|_| random.random_bool(0.5))));
            let subscriptions = [&some(), &some(), &some()];
            let assignor = if round % 3 == 0 { Assignor::Range } else { Assignor::Uniform };
            targets.resize(random.random_range(3..9), Partitions::default());
            targets = assign(assignor, &subscriptions, &targets);

            let wanted: Topics = subscriptions.into_iter().flat_map(Topics::clone).collect();
            let given: Vec<_> = targets.iter().flat_map(Partitions::iter).collect();
            assert_eq!(given.len(), wanted.values().sum::<i32>() as usize);
            assert_eq!(given.len(), BTreeSet::from_iter(&given).len());
            for (member, target) in targets.iter().enumerate() {
                for partition in target.iter() {
                    assert!(partition.index < subscriptions[member % 3][&partition.topic]);
                    let rivals = (0..targets.len()).filter(|one| subscriptions[one % 3].contains_key(&partition.topic));
                    let least = rivals.map(|rival| targets[rival].iter().count()).min().unwrap();
                    assert!(assignor == Assignor::Range || target.iter().count() <= least + 1);
                }
            }
        }
    }
}
