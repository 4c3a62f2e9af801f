//! Runs seeds on every core, and reports the lowest that fails.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::{fmt, panic, thread};

use crate::check::{Checker, Objection, Rule};
use crate::plan::Bug;
use crate::reached::Reached;
use crate::story;
use crate::world::World;

const DEFAULT_SEEDS: u64 = 300;

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub bug: Option<Bug>,
    pub waived: &'static [Rule],
    /// Whether the story has every message too.
    pub traces: bool,
}

pub struct Failure {
    pub(crate) seed: u64,
    pub(crate) objection: Objection,
    pub(crate) story: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, objection: Objection { rule, detail }, story } = self;
        write!(f, "{story}\n{rule:?} is broken: {detail}\nReplay this failure with HIGHWATER_SEED={seed}")
    }
}

/// Runs the seed `HIGHWATER_SEED` and prints its story, with every message if `HIGHWATER_TRACE` is 1. Otherwise runs
/// `HIGHWATER_SEEDS` of them, from `HIGHWATER_FIRST_SEED` on.
pub fn run_chosen_seeds() -> Result<Reached, Failure> {
    let number = |name| std::env::var(name).ok().map(|text: String| text.parse::<u64>().expect(name));
    let Some(seed) = number("HIGHWATER_SEED") else {
        let first = number("HIGHWATER_FIRST_SEED").unwrap_or(0);
        return run_seeds(first..first + number("HIGHWATER_SEEDS").unwrap_or(DEFAULT_SEEDS), Options::default());
    };
    let (reached, story) =
        run_seed(seed, Options { traces: number("HIGHWATER_TRACE") == Some(1), ..Options::default() })?;
    println!("{story}");
    Ok(reached)
}

pub fn run_seed(seed: u64, options: Options) -> Result<(Reached, String), Failure> {
    story::begin(seed);
    let Checker { objection, reached, .. } = World::new(seed, options.bug, options.waived).run(options.traces);
    match objection {
        None => Ok((reached, story::end())),
        Some(objection) => Err(Failure { seed, objection, story: story::end() }),
    }
}

pub fn run_seeds(seeds: Range<u64>, options: Options) -> Result<Reached, Failure> {
    let (next, has_failed) = (AtomicU64::new(seeds.start), AtomicBool::new(false));
    // Seeds are handed out in order and each is finished, so the lowest failure is found on any number of cores.
    let work = || {
        let mut sum = Reached::default();
        while !has_failed.load(Ordering::Relaxed)
            && let seed = next.fetch_add(1, Ordering::Relaxed)
            && seed < seeds.end
        {
            let outcome = panic::catch_unwind(|| run_seed(seed, options));
            has_failed.fetch_or(!matches!(outcome, Ok(Ok(_))), Ordering::Relaxed);
            sum.add(&outcome.unwrap_or_else(|panic| panic::resume_unwind(panic))?.0);
        }
        Ok(sum)
    };
    let results: Vec<Result<Reached, Failure>> = thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let threads: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        threads.into_iter().map(|thread| thread.join().expect("a seed has panicked, as told above")).collect()
    });
    let mut sum = Reached::default();
    results.iter().flatten().for_each(|reached| sum.add(reached));
    results.into_iter().filter_map(Result::err).min_by_key(|failure| failure.seed).map_or(Ok(sum), Err)
}
