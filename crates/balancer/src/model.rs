//! A cluster whose partitions can be moved on paper, and the hard rules. It chooses no move.
//!
//! Loads are summed as integers, and replicas are kept sorted. So all that a search sees of a placement is the same to
//! the bit however it was reached, and a plan that ends where no step helps is followed by an empty one.

use std::collections::BTreeMap;

use highwater_common::NodeId;
use highwater_common::load::Weight;
use smallvec::SmallVec;

use crate::explain::Why;
use crate::scale::{DISK, INBOUND, LOADS, Loads, OUTBOUND, Scale, TOP, room};
use crate::{BrokerSample, MAX_DISK_USE, PartitionSample, RelativeLoad, SATURATION, Snapshot, relate};

/// An index into the snapshot's brokers.
pub(crate) type At = usize;
pub(crate) type Brokers = SmallVec<[At; 4]>;

pub(crate) struct Model<'a> {
    pub snapshot: &'a Snapshot,
    pub index: BTreeMap<i32, At>,
    pub brokers: Vec<Broker>,
    /// The brokers of each rack.
    pub racks: Vec<Vec<At>>,
    /// In the snapshot's order.
    pub parts: Vec<Part>,
    pub scales: Loads<Scale>,
    /// Each broker as it was before any move.
    pub at_first: Vec<Tally>,
    pub growth_days: u16,
    pub counts_on_freed_room: bool,
    /// The greatest true ratio of each load.
    peaks: Loads<f64>,
    moves_made: u64,
}

pub(crate) struct Broker {
    pub rack: usize,
    /// It is up and staying, so it counts towards the mean.
    pub counts: bool,
    pub is_saturated: bool,
    /// The most that its replicas may grow to.
    pub limit: u128,
    pub tally: Tally,
    /// What a byte adds to its level. 0 for an idle load, and for a broker that does not count.
    pub per_byte: Loads<f64>,
    /// Its loads as the search weighs them: see [`Scale`].
    pub level: Loads<f64>,
    pub cost: Loads<f64>,
    ratio: Loads<f64>,
    /// What has left it, grown.
    freed: u128,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub load: Loads<u128>,
    capped: Loads<u128>,
    /// The sizes of its replicas after their growth.
    pub grown: u128,
    pub replicas: usize,
    pub leaders: usize,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Place {
    /// Sorted.
    pub replicas: Brokers,
    pub leader: Option<At>,
}

pub(crate) struct Part {
    pub place: Place,
    pub origin: Place,
    /// The replicas that are down or out of sync.
    pub lagging: Brokers,
    /// It has a leader and no reassignment, so the controller can move it.
    pub can_move: bool,
    pub weight: Loads<u64>,
    pub capped: Loads<f64>,
    pub grown: u64,
    /// Set by the first move, and kept by later ones: it orders the plan.
    pub turn: u64,
    pub why: Option<Why>,
}

/// One replica, or just the leadership, goes from one broker to another. Leadership goes along with its replica.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Step {
    pub part: usize,
    pub from: At,
    pub to: At,
    pub copies: bool,
}

/// The hard rule that forbids something.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Obstacle {
    Absent,
    Rack,
    Saturated,
    Headroom,
}

fn weight(sample: &PartitionSample, replicas: usize) -> Loads<u64> {
    let outbound = sample.consume_bytes_per_sec + sample.produce_bytes_per_sec * (replicas as u64 - 1);
    [outbound, sample.produce_bytes_per_sec, sample.size_bytes]
}

impl Part {
    fn new(sample: &PartitionSample, snapshot: &Snapshot, index: &BTreeMap<i32, At>, growth_days: u16) -> Self {
        let mut replicas: Brokers = sample.replicas.iter().map(|id| index[id]).collect();
        let lags = |at: &At| snapshot.brokers[*at].down || sample.out_of_sync.contains(&snapshot.brokers[*at].id);
        let leader =
            sample.leader.map(|id| index[&id]).into_iter().chain(replicas.iter().copied()).find(|at| !lags(at));
        replicas.sort_unstable();
        let (lagging, place) = (replicas.iter().copied().filter(lags).collect(), Place { replicas, leader });
        Self {
            origin: place.clone(),
            place,
            lagging,
            can_move: leader.is_some() && !sample.reassigning,
            weight: weight(sample, sample.replicas.len()),
            capped: [0.0; 3],
            grown: sample.size_after(growth_days),
            turn: 0,
            why: None,
        }
    }

    pub fn added(&self) -> impl Iterator<Item = At> {
        self.place.replicas.iter().copied().filter(|at| !self.origin.replicas.contains(at))
    }

    pub fn removed(&self) -> impl Iterator<Item = At> {
        self.origin.replicas.iter().copied().filter(|at| !self.place.replicas.contains(at))
    }

    pub fn is_in_plan(&self) -> bool {
        self.place != self.origin || matches!(self.why, Some(Why::Pinned | Why::Given))
    }
}

impl<'a> Model<'a> {
    /// `leaving` is taken for cordoned, and its load for the others' to share.
    pub fn new(snapshot: &'a Snapshot, growth_days: u16, leaving: Option<NodeId>) -> Self {
        let index = BTreeMap::from_iter(snapshot.brokers.iter().enumerate().map(|(at, it)| (it.id, at)));
        let leaving = leaving.and_then(|node| index.get(&node.0).copied());
        let (mut rack_names, mut racks, mut brokers) = (BTreeMap::new(), Vec::new(), Vec::new());
        for (at, sample) in snapshot.brokers.iter().enumerate() {
            let rack = *rack_names.entry(sample.rack.as_deref().filter(|it| !it.is_empty())).or_insert(racks.len());
            racks.resize(racks.len().max(rack + 1), Vec::new());
            racks[rack].push(at);
            let usable = sample.disk_capacity_bytes.saturating_sub(sample.disk_other_bytes);
            brokers.push(Broker {
                rack,
                counts: sample.counts() && leaving != Some(at),
                is_saturated: sample.busy.max(sample.disk_busy) >= SATURATION,
                limit: (usable as f64 * MAX_DISK_USE) as u128,
                tally: Tally::default(),
                per_byte: [0.0; 3],
                level: [0.0; 3],
                cost: [0.0; 3],
                ratio: [0.0; 3],
                freed: 0,
            });
        }
        let parts = Vec::from_iter(snapshot.partitions.iter().map(|it| Part::new(it, snapshot, &index, growth_days)));

        let counted = snapshot.brokers.iter().zip(&brokers).filter(|(_, broker)| broker.counts);
        let capacities = Vec::from_iter(counted.map(|(sample, _)| sample.disk_capacity_bytes));
        let scales = LOADS.map(|load| {
            let bearers = |Place { replicas, leader }: &Place| {
                let all = if load == OUTBOUND { leader.as_slice() } else { replicas.as_slice() };
                all.iter().filter(|at| brokers[**at].counts || leaving == Some(**at)).count()
            };
            Scale::new(load, parts.iter().map(|it| (it.weight[load], bearers(&it.place))).collect(), &capacities)
        });
        for (broker, sample) in brokers.iter_mut().zip(&snapshot.brokers).filter(|(broker, _)| broker.counts) {
            let unit = |load: usize| Some(scales[load].unit? * room(load, sample.disk_capacity_bytes));
            broker.per_byte = LOADS.map(|load| unit(load).map_or(0.0, f64::recip));
        }

        let mut model = Self {
            snapshot,
            index,
            brokers,
            racks,
            parts,
            scales,
            at_first: Vec::new(),
            growth_days,
            counts_on_freed_room: true,
            peaks: [0.0; 3],
            moves_made: 0,
        };
        (0..model.parts.len()).for_each(|part| model.tally(part, true));
        model.at_first = model.tallies();
        model.refresh(0..model.brokers.len());
        model
    }

    pub fn id(&self, at: At) -> i32 {
        self.snapshot.brokers[at].id
    }

    pub fn tallies(&self) -> Vec<Tally> {
        self.brokers.iter().map(|broker| broker.tally).collect()
    }

    /// The loads before any move, among the brokers that counted then.
    pub fn loads_before(&self) -> Vec<RelativeLoad> {
        self.relate(&self.at_first, |at| self.snapshot.brokers[at].counts())
    }

    pub fn loads(&self) -> Vec<RelativeLoad> {
        self.relate(&self.tallies(), |at| self.brokers[at].counts)
    }

    fn relate(&self, tallies: &[Tally], counts: impl Fn(At) -> bool) -> Vec<RelativeLoad> {
        let weigh = |(at, tally): (At, &Tally)| {
            let [outbound_bytes_per_sec, inbound_bytes_per_sec, disk_bytes] = tally.load.map(narrow);
            let capacity = counts(at).then_some(self.snapshot.brokers[at].disk_capacity_bytes);
            (Weight { outbound_bytes_per_sec, inbound_bytes_per_sec, disk_bytes }, capacity)
        };
        relate(&Vec::from_iter(tallies.iter().enumerate().map(weigh)))
    }

    pub fn is_even(&self) -> bool {
        self.brokers.iter().all(|broker| broker.cost == [0.0; 3])
    }

    pub fn ratio(&self, at: At, load: usize) -> f64 {
        self.brokers[at].ratio[load]
    }

    /// No plan takes a load above this: it is the greatest that there is, or the top of what is even.
    pub fn ceilings(&self) -> Loads<f64> {
        self.peaks.map(|peak| peak.max(TOP))
    }

    /// How much more of each load would take a broker to the ceilings.
    pub fn bearable(&self, at: At) -> Loads<f64> {
        let (ceilings, capacity) = (self.ceilings(), self.snapshot.brokers[at].disk_capacity_bytes);
        LOADS.map(|load| match self.scales[load].mean {
            Some(mean) => (ceilings[load] - self.ratio(at, load)) * mean * room(load, capacity),
            None => f64::INFINITY,
        })
    }

    /// Whether a broker stays below the ceilings with this much more.
    pub fn can_bear(&self, at: At, more: Loads<f64>) -> bool {
        let bearable = self.bearable(at);
        LOADS.into_iter().all(|load| more[load] <= bearable[load])
    }

    /// What of a partition's `weights` a step takes along.
    pub fn carried(&self, step: Step, weights: Loads<f64>) -> Loads<f64> {
        let leads = self.parts[step.part].place.leader == Some(step.from);
        let only_if = |is_carried: bool, load: usize| if is_carried { weights[load] } else { 0.0 };
        [only_if(leads, OUTBOUND), only_if(step.copies, INBOUND), only_if(step.copies, DISK)]
    }

    /// How many of a partition's replicas, other than `besides`, are in a rack.
    pub fn rack_mates(&self, part: usize, rack: usize, besides: Option<At>) -> usize {
        let replicas = self.parts[part].place.replicas.iter();
        replicas.filter(|at| self.brokers[**at].rack == rack && Some(**at) != besides).count()
    }

    /// Why a broker may be given nothing at all.
    pub fn closed(&self, at: At) -> Option<Obstacle> {
        let broker = &self.brokers[at];
        if broker.counts { broker.is_saturated.then_some(Obstacle::Saturated) } else { Some(Obstacle::Absent) }
    }

    /// Why a broker may not be given a replica of a partition, racks aside.
    pub fn refuses(&self, at: At, part: usize) -> Option<Obstacle> {
        let broker = &self.brokers[at];
        let used = broker.tally.grown + if self.counts_on_freed_room { 0 } else { broker.freed };
        let is_full = used + u128::from(self.parts[part].grown) > broker.limit;
        self.closed(at).or(is_full.then_some(Obstacle::Headroom))
    }

    pub fn obstacle(&self, Step { part, from, to, copies }: Step) -> Option<Obstacle> {
        if !copies {
            return self.closed(to).or(self.parts[part].lagging.contains(&to).then_some(Obstacle::Absent));
        }
        let mates = |at: At| self.rack_mates(part, self.brokers[at].rack, Some(from));
        (mates(to) > mates(from)).then_some(Obstacle::Rack).or_else(|| self.refuses(to, part))
    }

    /// Whether balancing may take this step of a partition as it is placed now, the hard rules aside. It copies only
    /// healthy partitions, and leaves a cordoned broker to its decommissioning.
    pub fn is_step(&self, Step { part, from, to, copies }: Step) -> bool {
        let Part { place, can_move, lagging, .. } = &self.parts[part];
        let fits = match copies {
            true => lagging.is_empty() && place.replicas.contains(&from) && !place.replicas.contains(&to),
            false => place.leader == Some(from) && to != from && place.replicas.contains(&to),
        };
        fits && *can_move && self.brokers[from].counts
    }

    pub fn take(&mut self, step: Step, why: Option<Why>) {
        let mut place = self.parts[step.part].place.clone();
        place.leader = place.leader.map(|leader| if leader == step.from { step.to } else { leader });
        if step.copies {
            place.replicas.retain(|at| *at != step.from);
            place.replicas.push(step.to);
        }
        // What explains a copy outweighs what explains a later change of leader.
        let has_copied = self.parts[step.part].added().next().is_some();
        self.put(step.part, place, why.filter(|_| step.copies || !has_copied));
    }

    /// Moves a partition, whatever the rules say. Without `why`, its reason stays.
    pub fn put(&mut self, part: usize, mut place: Place, why: Option<Why>) {
        place.replicas.sort_unstable();
        self.tally(part, false);
        self.moves_made += 1;
        let it = &mut self.parts[part];
        let left = Brokers::from_iter(it.place.replicas.iter().copied().filter(|at| !place.replicas.contains(at)));
        left.iter().for_each(|at| self.brokers[*at].freed += u128::from(it.grown));
        it.turn = if it.place.replicas == it.origin.replicas { self.moves_made } else { it.turn };
        it.weight = weight(&self.snapshot.partitions[part], place.replicas.len());
        it.why = why.or(it.why);
        it.place = place.clone();
        self.tally(part, true);
        self.refresh(left.into_iter().chain(place.replicas));
    }

    fn tally(&mut self, part: usize, adds: bool) {
        let part = &mut self.parts[part];
        let capped = LOADS.map(|load| part.weight[load].min(self.scales[load].cap));
        part.capped = capped.map(|weight| weight as f64);
        let count = |sum: &mut u128, amount: u64| {
            *sum = if adds { *sum + u128::from(amount) } else { *sum - u128::from(amount) }
        };
        let count_one = |sum: &mut usize| *sum = if adds { *sum + 1 } else { *sum - 1 };
        for &at in &part.place.replicas {
            let (tally, leads) = (&mut self.brokers[at].tally, part.place.leader == Some(at));
            for load in LOADS.into_iter().filter(|load| leads || *load != OUTBOUND) {
                count(&mut tally.load[load], part.weight[load]);
                count(&mut tally.capped[load], capped[load]);
            }
            count(&mut tally.grown, part.grown);
            count_one(&mut tally.replicas);
            if leads {
                count_one(&mut tally.leaders);
            }
        }
    }

    fn refresh(&mut self, changed: impl Iterator<Item = At>) {
        let mut has_fallen = [false; 3];
        for at in changed {
            let (broker, capacity) = (&mut self.brokers[at], self.snapshot.brokers[at].disk_capacity_bytes);
            if !broker.counts {
                continue;
            }
            for (load, scale) in self.scales.iter().enumerate() {
                broker.level[load] = broker.tally.capped[load] as f64 * broker.per_byte[load];
                broker.cost[load] = scale.cost(broker.level[load]);
                let ratio =
                    scale.mean.map_or(0.0, |mean| broker.tally.load[load] as f64 / (mean * room(load, capacity)));
                has_fallen[load] |= broker.ratio[load] == self.peaks[load] && ratio < broker.ratio[load];
                (broker.ratio[load], self.peaks[load]) = (ratio, self.peaks[load].max(ratio));
            }
        }
        for load in LOADS.into_iter().filter(|load| has_fallen[*load]) {
            self.peaks[load] = self.brokers.iter().map(|broker| broker.ratio[load]).fold(0.0, f64::max);
        }
    }
}

impl BrokerSample {
    /// Whether it counts towards the mean.
    pub fn counts(&self) -> bool {
        !(self.down || self.cordoned || self.silent)
    }
}

pub(crate) fn narrow(sum: u128) -> u64 {
    u64::try_from(sum).unwrap_or(u64::MAX)
}
