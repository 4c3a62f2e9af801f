//! Reads a topic back, and names every way in which it differs from what the ledger was promised.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Instant;

use highwater_client::{Cluster, Consumer, ConsumerOptions, Error, OffsetQuery};
use highwater_common::{Address, Offset};

use super::{Fate, Ledger};

/// The lists hold the numbers of records.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Findings {
    pub acknowledged: usize,
    pub refused: usize,
    pub unknown: usize,
    /// Acknowledged, and not there.
    pub lost: Vec<usize>,
    /// There more than once.
    pub duplicated: Vec<usize>,
    /// Acknowledged, and stored after an acknowledged record of its partition that was sent later.
    pub reordered: Vec<usize>,
    /// There, but not in its partition, or not at the offset that was acknowledged.
    pub misplaced: Vec<usize>,
    pub refused_but_present: Vec<usize>,
    /// The partition and offset of each record that has this load's mark, and that it did not send.
    pub garbled: Vec<(i32, Offset)>,
    /// This is no fault.
    pub unknown_but_present: Vec<usize>,
    /// How many records are someone else's. This is no fault.
    pub foreign: usize,
}

impl Findings {
    /// Whether every promise was kept. A load without one acknowledged record proves nothing, and does not pass.
    pub fn passed(&self) -> bool {
        self.acknowledged > 0 && self.garbled.is_empty() && self.faults().iter().all(|(_, numbers)| numbers.is_empty())
    }

    fn faults(&self) -> [(&'static str, &[usize]); 5] {
        [
            ("lost", &self.lost),
            ("duplicated", &self.duplicated),
            ("reordered", &self.reordered),
            ("misplaced", &self.misplaced),
            ("refused but present", &self.refused_but_present),
        ]
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const EXAMPLES: usize = 5;
        let Self { acknowledged, refused, unknown, garbled, .. } = self;
        let present = self.unknown_but_present.len();
        write!(f, "{acknowledged} acknowledged, {refused} refused, {unknown} unknown ({present} of them present)")?;
        for (fault, numbers) in self.faults().into_iter().filter(|(_, numbers)| !numbers.is_empty()) {
            write!(f, "; {} {fault}, starting with {:?}", numbers.len(), &numbers[..numbers.len().min(EXAMPLES)])?;
        }
        if let Some((partition, offset)) = garbled.first() {
            write!(f, "; {} garbled, starting at offset {offset} of partition {partition}", garbled.len())?;
        }
        Ok(())
    }
}

impl Ledger {
    /// Reads every partition up to its high watermark, with a client of its own.
    pub async fn verify(&self, bootstrap: Vec<Address>, deadline: Instant) -> Result<Findings, Error> {
        let cluster = Cluster::new(bootstrap, "ledger-check");
        let ends = cluster.list_offsets(&self.topic, None, OffsetQuery::Latest, deadline).await?;
        let retry_for = deadline.saturating_duration_since(Instant::now());
        let mut consumer =
            Consumer::open(&cluster, &self.topic, ConsumerOptions { retry_for, ..Default::default() }).await?;
        for start in cluster.list_offsets(&self.topic, None, OffsetQuery::Earliest, deadline).await? {
            consumer.assign(start.partition, start.offset.unwrap_or(Offset(0)))?;
        }
        let mut checker = Checker::new(self);
        while ends.iter().any(|end| consumer.position(end.partition) < end.offset) {
            if Instant::now() >= deadline {
                return Err(Error::Expired("reading the topic back"));
            }
            for record in consumer.poll(deadline).await? {
                checker.see(record.partition, record.offset, &record.value.unwrap_or_default());
            }
        }
        Ok(checker.finish())
    }
}

/// Is shown each partition's records in the order of their offsets.
pub(super) struct Checker<'a> {
    ledger: &'a Ledger,
    sightings: Vec<Sightings>,
    /// For each partition, the highest acknowledged number so far.
    highest: BTreeMap<i32, usize>,
    findings: Findings,
}

#[derive(Clone, Copy, Default)]
struct Sightings {
    count: u8,
    in_place: bool,
}

impl<'a> Checker<'a> {
    pub fn new(ledger: &'a Ledger) -> Self {
        let sightings = vec![Sightings::default(); ledger.entries.len()];
        Self { ledger, sightings, highest: BTreeMap::new(), findings: Findings::default() }
    }

    pub fn see(&mut self, partition: i32, offset: Offset, value: &[u8]) {
        let Ledger { entries, stamp, .. } = self.ledger;
        if !stamp.is_on(value) {
            self.findings.foreign += 1;
            return;
        }
        let Some(number) = stamp.number(value).filter(|&number| number < entries.len()) else {
            self.findings.garbled.push((partition, offset));
            return;
        };
        let (entry, seen) = (entries[number], &mut self.sightings[number]);
        seen.count = seen.count.saturating_add(1);
        let Fate::Acknowledged(promised) = entry.fate else {
            // A send that was given up may still land after later ones, so it has no place in the order.
            seen.in_place |= partition == entry.partition;
            return;
        };
        seen.in_place |= (partition, offset) == (entry.partition, promised);
        let highest = self.highest.entry(partition).or_default();
        if seen.count == 1 && number < *highest {
            self.findings.reordered.push(number);
        }
        *highest = number.max(*highest);
    }

    pub fn finish(self) -> Findings {
        let mut findings = self.findings;
        for (number, (entry, seen)) in self.ledger.entries.iter().zip(self.sightings).enumerate() {
            let present = seen.count > 0;
            let (total, list, listed) = match entry.fate {
                Fate::Acknowledged(_) => (&mut findings.acknowledged, &mut findings.lost, !present),
                Fate::Refused => (&mut findings.refused, &mut findings.refused_but_present, present),
                Fate::Unknown => (&mut findings.unknown, &mut findings.unknown_but_present, present),
            };
            *total += 1;
            list.extend(listed.then_some(number));
            findings.duplicated.extend((seen.count > 1).then_some(number));
            findings.misplaced.extend((present && !seen.in_place).then_some(number));
        }
        findings
    }
}
