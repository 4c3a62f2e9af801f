//! What the targets share: a limit on memory, seeds made of the repository's own files, and a file to read from.

mod memory;

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

pub use memory::within;
use rustix::fs::{MemfdFlags, memfd_create};

/// Writes the seeds to the folder that `FUZZ_SEEDS` names, if it is set. libFuzzer reads its folders after this.
pub fn sow(seeds: impl FnOnce() -> Vec<Vec<u8>>) {
    let Some(folder) = std::env::var_os("FUZZ_SEEDS") else { return };
    let seeds = seeds();
    assert!(!seeds.is_empty(), "the target has seeds");
    for (index, seed) in seeds.iter().enumerate() {
        fs::write(Path::new(&folder).join(index.to_string()), seed).unwrap();
    }
}

/// The text of each file with this extension in a folder of the repository, or below it.
pub fn texts(folder: &str, extension: &str) -> Vec<String> {
    let (mut paths, mut texts) = (vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(folder)], Vec::new());
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|found| found == extension) {
            texts.push(fs::read_to_string(path).unwrap());
        }
    }
    assert!(!texts.is_empty(), "{folder} has a .{extension} file");
    texts.sort();
    texts
}

/// The fenced blocks in the docs that are in this language.
pub fn examples(language: &str) -> Vec<String> {
    let (pages, opening) = (texts("docs", "md"), format!("{language}\n"));
    let blocks = pages.iter().flat_map(|page| page.split("```").skip(1).step_by(2));
    blocks.filter_map(|block| block.strip_prefix(&opening)).map(str::to_owned).collect()
}

/// The path of a file in memory, which holds `bytes` until the next call.
pub fn file_with(bytes: &[u8]) -> PathBuf {
    static FILE: LazyLock<File> = LazyLock::new(|| memfd_create("input", MemfdFlags::CLOEXEC).unwrap().into());
    FILE.write_all_at(bytes, 0).unwrap();
    FILE.set_len(bytes.len() as u64).unwrap();
    format!("/proc/self/fd/{}", FILE.as_raw_fd()).into()
}

/// Checks that a message starts with `path` and a line that `text` has, and gives the rest.
pub fn after_place<'a>(message: &'a str, path: &Path, text: &str) -> &'a str {
    let place = message.strip_prefix(&format!("{}:", path.display())).and_then(|rest| rest.split_once(": "));
    let (line, rest) = place.unwrap_or_else(|| panic!("no place in {message:?}"));
    let lines = text.replace("\r\n", "\n").split(['\n', '\r']).count();
    assert!(line.parse().is_ok_and(|line: usize| (1..=lines).contains(&line)), "{lines} lines, and {message:?}");
    rest
}

/// Gives one record batch the CRC of its bytes.
pub fn repair_batch(batch: &mut [u8]) {
    if let Some((head, checked)) = batch.split_at_mut_checked(21) {
        head[17..].copy_from_slice(&crc32c::crc32c(checked).to_be_bytes());
    }
}

/// Gives a sealed file the checksum of its bytes.
pub fn repair_seal(file: &mut [u8]) {
    if let Some((body, checksum)) = file.split_last_chunk_mut() {
        *checksum = crc32c::crc32c(body).to_be_bytes();
    }
}
