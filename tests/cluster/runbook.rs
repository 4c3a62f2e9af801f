//! Runs the commands that a page of the docs prints, so that a runbook cannot drift from the binary.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs};

use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::{NamedTempFile, tempdir};

const DEADLINE: Duration = Duration::from_secs(90);

/// The fenced `sh` blocks between `heading`, which is given without its `#` marks, and the next heading of any level.
fn script(page: &str, heading: &str) -> String {
    let (mut script, mut fence, mut is_wanted) = (String::new(), None, false);
    for line in page.lines() {
        match (fence, line.trim_start().strip_prefix("```")) {
            (None, Some(language)) => fence = Some(language),
            (Some(_), Some(_)) => fence = None,
            (Some("sh"), None) if is_wanted => script.extend([line, "\n"]),
            (None, None) if line.starts_with('#') => is_wanted = line.trim_start_matches('#').trim() == heading,
            _ => {}
        }
    }
    script
}

/// Runs the `sh` blocks under `heading` in `docs/<page>` as one script, in an empty folder and with no input.
///
/// Gives both output streams as one text, and panics with it if the script fails or outlasts the deadline. It blocks the
/// calling thread, so a test with a load in the background needs a runtime with several.
#[track_caller]
pub fn run(page: &str, heading: &str, variables: &[(&str, &str)]) -> String {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs");
    let script = script(&fs::read_to_string(docs.join(page)).unwrap(), heading);
    assert!(!script.is_empty(), "{page} has no commands under {heading:?}");

    let own = Path::new(env!("CARGO_BIN_EXE_highwater")).parent().unwrap().to_owned();
    let path = env::join_paths([own].into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap()))).unwrap();
    let (folder, mut printed) = (tempdir().unwrap(), NamedTempFile::new().unwrap());
    let sink = fs::File::options().append(true).open(&printed).unwrap();
    let mut bash = Command::new("bash");
    bash.args(["-euo", "pipefail", "-c", &script]).current_dir(&folder).process_group(0);
    bash.env_clear().env("PATH", path).envs(variables.iter().copied());
    let mut bash = bash.stdin(Stdio::null()).stdout(sink.try_clone().unwrap()).stderr(sink).spawn().unwrap();

    let deadline = Instant::now() + DEADLINE;
    while bash.try_wait().unwrap().is_none() {
        if Instant::now() > deadline {
            // The shell has not been reaped, so the id of its group is still its own.
            kill_process_group(Pid::from_child(&bash), Signal::KILL).unwrap();
            break;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    let (status, mut output) = (bash.wait().unwrap(), String::new());
    printed.read_to_string(&mut output).unwrap();
    assert!(status.success(), "{page}, {heading:?}, ended with {status}:\n{script}\n--- it printed ---\n{output}");
    output
}

#[test]
fn only_the_shell_blocks_under_the_heading_are_taken() {
    let page = "# A\n```sh\nno\n```\n## B\n```sh\n# a comment\none\n```\n```text\nno\n```\n1. Then\n   ```sh\n   two\n   ```\n\
                ### C\n```sh\nno\n```\n";
    assert_eq!(script(page, "B"), "# a comment\none\n   two\n");
}
