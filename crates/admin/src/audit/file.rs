//! The audit log's files: the one that grows, and four older ones, `.1` to `.4`.
//!
//! The oldest holds no refusal and no login. It takes in the changes of each file that falls out, and drops its own oldest beyond the
//! size of a file. So only changes can push out a change.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use highwater_common::disk::{self, PARTIAL_SUFFIX};

const OLDER_FILES: u8 = 4;
/// In a text, JSON escapes these quotes, so no caller can make a line look like a refusal or a login.
const NO_CHANGE: [&[u8]; 2] = [br#","outcome":"refused","#, br#" /api/v1/session","outcome":"#];

pub(super) struct Files {
    pub path: PathBuf,
    max_bytes: u64,
}

pub(super) fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).append(true).create(true).mode(0o600).open(path)
}

/// `None` if there is no such file.
fn existing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    outcome.map(Some).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(None) } else { Err(error) })
}

impl Files {
    /// A link is followed, so that rotation renames the file and not the link.
    pub fn new(path: &Path, max_bytes: u64) -> Self {
        Self { path: path.canonicalize().unwrap_or_else(|_| path.into()), max_bytes }
    }

    /// Takes out of `lines` those that it has written. It opens the file anew, which another program may have moved.
    pub fn append(&self, lines: &mut Vec<String>) -> io::Result<()> {
        while !lines.is_empty() {
            let mut file = open(&self.path)?;
            let found = file.metadata()?;
            if !found.is_file() {
                // A pipe or a terminal, such as /dev/stdout.
                return lines.drain(..).try_for_each(|line| file.write_all(line.as_bytes()));
            }
            let (size, mut last) = (found.len(), [b'\n']);
            if size > 0 {
                file.read_exact_at(&mut last, size - 1)?;
            }
            // A line that a crash has torn must not spoil the next.
            let (mut text, mut count) = (String::from(if last == [b'\n'] { "" } else { "\n" }), 0);
            for line in lines.iter() {
                let end = size + text.len() as u64;
                if end > 0 && end + line.len() as u64 > self.max_bytes {
                    break;
                }
                text += line;
                count += 1;
            }
            if count == 0 {
                self.rotate()?;
                continue;
            }
            let written = file.write_all(text.as_bytes()).and_then(|()| file.sync_data());
            let written = written.and_then(|()| if size == 0 { self.sync_folder() } else { Ok(()) });
            // The lines are written again, and must not be there twice.
            written.inspect_err(|_| drop(file.set_len(size)))?;
            lines.drain(..count);
        }
        Ok(())
    }

    fn named(&self, suffix: &str) -> PathBuf {
        let mut path = self.path.clone().into_os_string();
        path.push(suffix);
        path.into()
    }

    fn older(&self, nth: u8) -> PathBuf {
        if nth == 0 { self.path.clone() } else { self.named(&format!(".{nth}")) }
    }

    fn sync_folder(&self) -> io::Result<()> {
        File::open(disk::parent(&self.path))?.sync_all()
    }

    fn rotate(&self) -> io::Result<()> {
        let (falling, partial) = (self.older(OLDER_FILES - 1), self.named(PARTIAL_SUFFIX));
        if falling.exists() {
            // Half a copy would take the last room of a full disk.
            self.keep_changes(&falling, &partial).inspect_err(|_| drop(fs::remove_file(&partial)))?;
            fs::remove_file(falling)?;
        }
        (1..OLDER_FILES).rev().try_for_each(|nth| existing(fs::rename(self.older(nth - 1), self.older(nth))).map(drop))
    }

    fn keep_changes(&self, falling: &Path, partial: &Path) -> io::Result<()> {
        let is_change = |line: &Vec<u8>| !NO_CHANGE.iter().any(|it| line.windows(it.len()).any(|part| part == *it));
        let changes = || {
            let lines = BufReader::new(File::open(falling)?).split(b'\n');
            io::Result::Ok(lines.filter(|line| line.as_ref().map_or(true, is_change)))
        };
        let new_bytes = changes()?.map(|line| Ok(line?.len() as u64 + 1)).sum::<io::Result<u64>>()?;
        if new_bytes == 0 {
            return Ok(());
        }
        existing(fs::remove_file(partial))?;
        let (oldest, mut merged) = (self.older(OLDER_FILES), BufWriter::new(open(partial)?));
        if let Some(kept) = existing(File::open(&oldest))? {
            let excess = (kept.metadata()?.len() + new_bytes).saturating_sub(self.max_bytes);
            let mut kept = BufReader::new(kept);
            if excess > 0 {
                kept.seek(SeekFrom::Start(excess - 1))?;
                kept.skip_until(b'\n')?;
            }
            io::copy(kept.by_ref(), &mut merged)?;
        }
        changes()?.try_for_each(|line| merged.write_all(&line?).and_then(|()| merged.write_all(b"\n")))?;
        merged.into_inner()?.sync_data()?;
        fs::rename(partial, oldest)?;
        self.sync_folder()
    }
}
