//! What is wrong with the disk, as opposed to a request.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use highwater_common::sealed::{self, Broken};

/// A file that cannot be written, synced or read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct Fault {
    pub path: PathBuf,
    pub problem: String,
    /// The system's. For bytes that were read and are wrong it is `InvalidData` or `UnexpectedEof`, and for a newer
    /// format `Unsupported`.
    pub kind: ErrorKind,
}

impl Fault {
    pub(crate) fn new(path: impl Into<PathBuf>, kind: ErrorKind, problem: impl Display) -> Self {
        Self { path: path.into(), problem: problem.to_string(), kind }
    }

    pub(crate) fn io(action: &str, path: &Path, error: &io::Error) -> Self {
        Self::new(path, error.kind(), format_args!("cannot {action} it: {error}"))
    }

    /// Whether a write found no room. It has changed nothing, and the folder goes on. A failed sync is never this.
    pub fn is_full(&self) -> bool {
        matches!(self.kind, ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
    }

    /// For a step that cannot be taken back, after which even a full disk fails the folder.
    pub(crate) fn for_good(self) -> Self {
        if self.is_full() { Self { kind: ErrorKind::Other, ..self } } else { self }
    }

    pub(crate) fn is_damage(&self) -> bool {
        matches!(self.kind, ErrorKind::InvalidData | ErrorKind::UnexpectedEof)
    }
}

impl From<sealed::ReadError> for Fault {
    fn from(error: sealed::ReadError) -> Self {
        match error {
            sealed::ReadError::Io { path, error } => Self::io("read", &path, &error),
            sealed::ReadError::Broken { path, broken } => match broken {
                Broken::Damaged { .. } => Self::new(path, ErrorKind::InvalidData, broken),
                Broken::Newer { .. } => Self::new(path, ErrorKind::Unsupported, broken),
            },
        }
    }
}

pub(crate) trait OrFault<T> {
    fn or_fault(self, action: &str, path: &Path) -> Result<T, Fault>;
    fn or_sync_fault(self, path: &Path) -> Result<T, Fault>;
}

impl<T> OrFault<T> for io::Result<T> {
    fn or_fault(self, action: &str, path: &Path) -> Result<T, Fault> {
        self.map_err(|error| Fault::io(action, path, &error))
    }

    fn or_sync_fault(self, path: &Path) -> Result<T, Fault> {
        self.or_fault("sync", path).map_err(Fault::for_good)
    }
}
