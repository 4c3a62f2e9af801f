//! The drills that come with the binary. They are files like any user's.

use std::path::Path;

use super::Script;

macro_rules! files {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!(concat!("../../drills/", $name, ".toml")))),*] };
}

/// In the order in which they are run.
pub fn built_in() -> Vec<Script> {
    let files = files![
        "controller-minority",
        "controller-majority",
        "data-leader",
        "metadata-churn",
        "majority-then-leader",
        "majority-then-follower",
        "full-restart",
        "slow-follower",
        "isolated-leader",
        "commit-order",
        "exactly-once",
        "rolling-restart",
        "forced-recovery",
        "disk-full",
        "corrupt-replica",
        "slow-disk",
        "hot-leaders",
    ];
    files.map(|(name, text)| Script::parse(Path::new(name), text).expect("the built-in drills are sound")).into()
}
