//! Runs the seeds that `HIGHWATER_SEED` or `HIGHWATER_SEEDS` choose, and prints what they reached.

use std::process::ExitCode;
use std::time::Instant;

fn main() -> ExitCode {
    let start = Instant::now();
    match highwater_simulation::run_chosen_seeds() {
        Ok(reached) => {
            println!("{reached}No checker objected. It took {:.1?}.", start.elapsed());
            ExitCode::SUCCESS
        }
        Err(failure) => {
            eprintln!("{failure}");
            ExitCode::FAILURE
        }
    }
}
