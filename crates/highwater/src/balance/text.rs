//! Loads, plans and their progress, as people read them.

use highwater_admin::balance::{Automatic, BalanceStatus, ClientHealth, MoveStage, PlanProgress, PlanState, Started};
use highwater_balancer::units::{bytes, rate, time};
use highwater_balancer::{
    Effect, HeavyPartition, PreferredElection, Proposal, RelativeLoad, Snapshot, Verdict, WorstLoads,
};

use crate::output::{self, count, list, or_dash, table};

const LOADS: [&str; 3] = ["outbound", "inbound", "disk"];
/// `--json` has the rest.
const MAX_MOVES: usize = 50;
const MAX_HEAVY: usize = 5;
const MAX_TROUBLES: usize = 5;

/// Each of a broker's loads, with its multiple of the mean.
fn cells(load: &RelativeLoad) -> [String; 3] {
    let amounts = [rate(load.outbound_bytes_per_sec), rate(load.inbound_bytes_per_sec), bytes(load.disk_bytes)];
    std::array::from_fn(|at| {
        load.ratios()[at].map_or(amounts[at].clone(), |ratio| format!("{} ({ratio:.2})", amounts[at]))
    })
}

fn change<T: ToString>(before: T, after: T) -> String {
    let (before, after) = (before.to_string(), after.to_string());
    if before == after { before } else { format!("{before} -> {after}") }
}

fn worst(before: WorstLoads, after: WorstLoads) -> Option<String> {
    let each = (0..3).filter_map(|at| {
        let [before, after] = [before, after].map(|worst| worst.ratios()[at].map(|ratio| format!("{ratio:.2}")));
        Some(format!("{} {}", LOADS[at], change(before?, after?)))
    });
    let each = Vec::from_iter(each).join(", ");
    (!each.is_empty()).then(|| format!("The busiest broker, in times the mean: {each}. The aim is 0.90 to 1.10."))
}

fn paragraphs(parts: impl IntoIterator<Item = Option<String>>) -> String {
    Vec::from_iter(parts.into_iter().flatten().filter(|part| !part.is_empty())).join("\n\n")
}

pub fn with_notes(text: String, notes: &[String]) -> String {
    notes.iter().fold(text, |text, note| format!("{text}\n  {note}"))
}

pub fn status(status: &BalanceStatus) -> String {
    let survey = &status.survey;
    let verdict = match survey.verdict {
        Verdict::Balanced => "The cluster is balanced.",
        Verdict::Unbalanced => "The cluster is not balanced; `highwater balance plan` shows what would help.",
        Verdict::Idle => "The cluster is idle.",
        Verdict::Measuring => "Not every broker has reported its load yet.",
    };
    let brokers = survey.brokers.iter().map(|it| {
        let states = [(!it.live, "down"), (it.cordoned, "cordoned"), (it.saturated, "saturated"), (true, "serving")];
        let [outbound, inbound, disk] = cells(&it.load);
        [
            it.id.to_string(),
            or_dash(it.rack.as_ref()),
            or_dash(states.into_iter().find(|it| it.0).map(|it| it.1)),
            it.leaders.to_string(),
            it.replicas.to_string(),
            outbound,
            inbound,
            disk,
            bytes(it.disk_in_a_week_bytes),
            bytes(it.disk_capacity_bytes),
            format!("{:.0}%", 100.0 * it.busy.max(it.disk_busy)),
        ]
    });
    let head = [
        "BROKER",
        "RACK",
        "STATE",
        "LEADS",
        "REPLICAS",
        "OUTBOUND",
        "INBOUND",
        "DISK",
        "IN A WEEK",
        "CAPACITY",
        "BUSY",
    ];
    let remarks = [election(&survey.preferred_election), automatic(&status.automatic)];
    paragraphs([
        Some(Vec::from_iter([verdict.to_owned()].into_iter().chain(worst(survey.worst, survey.worst))).join("\n")),
        Some(table(head, brokers)),
        heavy("HOTTEST", &survey.hottest),
        heavy("LARGEST", &survey.largest),
        Some([&survey.notes[..], &remarks].concat().join("\n")),
        status.plan.as_ref().map(progress),
    ])
}

fn heavy(title: &str, partitions: &[HeavyPartition]) -> Option<String> {
    let rows = partitions.iter().take(MAX_HEAVY).map(|it| {
        let [outbound, produce, consume] =
            [it.outbound_bytes_per_sec, it.produce_bytes_per_sec, it.consume_bytes_per_sec].map(rate);
        [
            format!("{}-{}", it.topic, it.partition),
            or_dash(it.leader),
            list(&it.replicas),
            outbound,
            produce,
            consume,
            bytes(it.size_bytes),
        ]
    });
    (!partitions.is_empty())
        .then(|| table([title, "LEADER", "REPLICAS", "OUTBOUND", "PRODUCE", "CONSUME", "SIZE"], rows))
}

fn election(it: &PreferredElection) -> String {
    let verb = match it.effect {
        Effect::None => return "A preferred election would change no leader.".into(),
        Effect::Helps => "would help",
        Effect::Hurts => "would hurt",
        Effect::Neutral => "would neither help nor hurt",
    };
    let ratios = it.outbound_now.zip(it.outbound_after);
    let ratios = ratios.map_or(String::new(), |(now, after)| {
        format!(", and take the worst outbound load from {now:.2} to {after:.2}")
    });
    format!("A preferred election {verb}: it would change {}{ratios}.", count(it.partitions, "leader"))
}

pub fn automatic(it: &Automatic) -> String {
    match it.mode.as_str() {
        "off" => "Automatic balancing is off.".into(),
        "leaders" => format!("Automatic balancing moves leaders, and {}.", it.state),
        _ => format!("Automatic balancing moves leaders and replicas, and {}.", it.state),
    }
}

/// JSON either way, but with a line for each entry.
pub fn snapshot(snapshot: &Snapshot) -> String {
    let brokers = Vec::from_iter(snapshot.brokers.iter().map(output::json)).join(",\n  ");
    let partitions = Vec::from_iter(snapshot.partitions.iter().map(output::json)).join(",\n  ");
    format!("{{\"brokers\": [\n  {brokers}\n], \"partitions\": [\n  {partitions}\n]}}")
}

pub fn proposal(it: &Proposal) -> String {
    let brokers = it.brokers.iter().map(|it| {
        let (before, after) = (cells(&it.before), cells(&it.after));
        let [outbound, inbound, disk] = [0, 1, 2].map(|at| change(&before[at], &after[at]));
        let (leads, replicas) =
            (change(it.leaders_before, it.leaders_after), change(it.replicas_before, it.replicas_after));
        [it.id.to_string(), leads, replicas, outbound, inbound, disk]
    });
    let moves = it.partitions.iter().take(MAX_MOVES).map(|it| {
        let copied = or_dash((it.bytes > 0).then(|| bytes(it.bytes)));
        [format!("{}-{}", it.topic, it.partition), list(&it.from), list(&it.replicas), copied, it.reason.clone()]
    });
    let more = it.partitions.len().saturating_sub(MAX_MOVES);
    let more = if more > 0 { format!("\n... and {more} more, which --json lists") } else { String::new() };
    paragraphs([
        Some(Vec::from_iter([it.summary.clone()].into_iter().chain(worst(it.before, it.after))).join("\n")),
        Some(table(["BROKER", "LEADS", "REPLICAS", "OUTBOUND", "INBOUND", "DISK"], brokers)),
        (!it.partitions.is_empty()).then(|| table(["PARTITION", "FROM", "TO", "COPIES", "REASON"], moves) + &more),
        Some(it.notes.join("\n")),
    ])
}

pub fn started(it: &Started) -> String {
    match (&it.plan, &it.proposal) {
        (Some(plan), _) => progress(plan),
        (None, proposal) => proposal.as_ref().map(|it| with_notes(it.summary.clone(), &it.notes)).unwrap_or_default(),
    }
}

/// A plan's state, in one line.
pub fn headline(plan: &PlanProgress) -> String {
    let subject = plan.subject.as_deref().unwrap_or_default();
    let name = match plan.purpose.as_str() {
        "automatic" => "The automatic plan".into(),
        "decommission" => format!("The plan to empty broker {subject}"),
        "replication_factor" => format!("The plan for the replication factor of {subject}"),
        _ => "The plan".into(),
    };
    let took = time(u64::try_from(plan.ended_at_ms.unwrap_or(0) - plan.started_at_ms).unwrap_or(0).div_ceil(1000));
    let state = match plan.state {
        PlanState::Running => "is running".into(),
        PlanState::Finished => format!("finished in {took}"),
        PlanState::Cancelled => format!("was cancelled after {took}"),
    };
    let counts = plan.counts;
    let others = [(counts.running, "copying"), (counts.not_gaining, "not gaining"), (counts.skipped, "skipped")];
    let others = others.into_iter().filter(|it| it.0 > 0).map(|(number, what)| format!(", {number} {what}"));
    let copied =
        (plan.bytes_total > 0).then(|| format!("; {} of {} copied", bytes(plan.bytes_copied), bytes(plan.bytes_total)));
    let left = plan.seconds_left.map(|seconds| format!("; about {} left", time(seconds)));
    let details = String::from_iter(others.chain(copied).chain(left));
    format!("{name} {state}: {} of {} done{details}.", counts.done, count(counts.total, "move"))
}

/// The moves that are stuck, or that were skipped other than by a cancel.
pub fn troubles(plan: &PlanProgress) -> Vec<String> {
    let moves = plan.moves.iter().filter(|_| plan.state != PlanState::Cancelled);
    let notes = moves.filter_map(|it| {
        let skipped = if it.state == MoveStage::Skipped { "skipped, since " } else { "" };
        Some(format!("{}-{}: {skipped}{}", it.topic, it.partition, it.note.as_ref()?))
    });
    notes.take(MAX_TROUBLES).collect()
}

fn progress(plan: &PlanProgress) -> String {
    let running = plan.moves.iter().filter(|it| it.state == MoveStage::Running).take(MAX_MOVES).map(|it| {
        let gain = it
            .gain_bytes_per_sec
            .map(|gain| format!("{}{}", if gain < 0 { "-" } else { "" }, rate(gain.unsigned_abs())));
        [
            format!("{}-{}", it.topic, it.partition),
            list(&it.from),
            list(&it.to),
            bytes(it.bytes),
            or_dash(it.behind_bytes.map(bytes)),
            or_dash(gain),
        ]
    });
    paragraphs([
        Some(with_notes(headline(plan), &troubles(plan))),
        (plan.counts.running > 0).then(|| table(["COPYING", "FROM", "TO", "SIZE", "BEHIND", "GAINS"], running)),
        plan.after.filter(|_| plan.state == PlanState::Finished).map(|after| outcome(plan, after)),
    ])
}

fn outcome(plan: &PlanProgress, after: ClientHealth) -> String {
    let is_busy =
        |at: &usize| plan.brokers.iter().any(|it| it.before.ratios()[*at].or(it.measured.ratios()[*at]).is_some());
    let rows = (0..3).filter(is_busy).flat_map(|at| {
        plan.brokers.iter().map(move |it| {
            let [before, predicted, measured] =
                [it.before, it.predicted, it.measured].map(|load| cells(&load)[at].clone());
            [LOADS[at].into(), it.id.to_string(), before, predicted, measured]
        })
    });
    let clients = [("before", plan.before), ("now", after)].map(|(when, it)| {
        let latency = it.produce_p99_micros.map(|micros| format!("{:.1} ms", micros as f64 / 1000.0));
        [when.into(), or_dash(latency), or_dash(it.consumer_lag)]
    });
    paragraphs([
        (0..3).any(|at| is_busy(&at)).then(|| table(["LOAD", "BROKER", "BEFORE", "PREDICTED", "MEASURED"], rows)),
        Some(table(["CLIENTS", "PRODUCE P99", "CONSUMER LAG"], clients)),
    ])
}
