//! The names and formats of everything in a data folder, and the small steps that name their path when they fail.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use highwater_common::Offset;
use highwater_common::disk::{Disk, PARTIAL_SUFFIX};
use highwater_common::metadata::check_topic_name;
use highwater_common::sealed::Format;
use serde::de::DeserializeOwned;

use crate::coherent::Coherent;
use crate::fault::{Fault, OrFault};

pub(crate) const CLEAN_STOP: Format = Format { name: "clean-stop marker", kind: *b"STOP", version: 1 };
pub(crate) const HIGH_WATERMARKS: Format = Format { name: "high watermark list", kind: *b"MARK", version: 1 };
pub(crate) const LABEL: Format = Format { name: "partition label", kind: *b"PART", version: 1 };
pub(crate) const CHECKPOINT: Format = Format { name: "log checkpoint", kind: *b"CKPT", version: 1 };
pub(crate) const INDEX: Format = Format { name: "segment index", kind: *b"INDX", version: 1 };
pub(crate) const ABORTS: Format = Format { name: "list of aborted transactions", kind: *b"ABRT", version: 1 };

pub(crate) const CLEAN_STOP_FILE: &str = "clean-stop";
pub(crate) const HIGH_WATERMARKS_FILE: &str = "high-watermarks";
pub(crate) const BALLAST_FILE: &str = "ballast";
pub(crate) const LABEL_FILE: &str = "partition";
/// Empty, and never synced: it only has to last as long as the page cache that it warns of.
pub(crate) const FAULTED_FILE: &str = "faulted";
/// Empty, and there while a cut is not yet durable.
pub(crate) const CUTTING_FILE: &str = "cut.partial";

pub(crate) const ASIDE_SUFFIX: &str = ".aside";
pub(crate) const DELETED_SUFFIX: &str = ".deleted";
const DRAFT_SUFFIX: &str = ".swap";
/// Leaves room in 255 bytes for a partition index, a number and a suffix.
const MAX_TOPIC_BYTES_IN_STEM: usize = 200;
const OFFSET_DIGITS: usize = 20;

/// The files that are named after an offset.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Segment,
    Index,
    Checkpoint,
    Aborts,
}

impl Kind {
    fn suffix(self) -> &'static str {
        match self {
            Self::Segment => ".log",
            Self::Index => ".hwindex",
            Self::Checkpoint => ".checkpoint",
            Self::Aborts => ".aborts",
        }
    }

    pub fn name(self, offset: Offset) -> String {
        format!("{:0OFFSET_DIGITS$}{}", offset.0, self.suffix())
    }

    fn parse(self, name: &str) -> Option<Offset> {
        let digits = name.strip_suffix(self.suffix())?;
        let plain = digits.len() == OFFSET_DIGITS && digits.bytes().all(|byte| byte.is_ascii_digit());
        digits.parse().ok().filter(|_| plain).map(Offset)
    }
}

/// What a partition's folder holds, each kind in rising order.
#[derive(Debug, Default)]
pub(crate) struct Listing {
    pub segments: Vec<Offset>,
    pub indexes: Vec<Offset>,
    pub checkpoints: Vec<Offset>,
    pub aborts: Vec<Offset>,
    pub partials: Vec<String>,
    pub drafts: Vec<String>,
    /// Whether anything was set aside in it, or put there by someone else.
    pub has_others: bool,
}

impl Listing {
    pub fn read(disk: &dyn Disk, folder: &Path) -> Result<Self, Fault> {
        let mut listing = Self::default();
        for entry in disk.list(folder).or_fault("list", folder)? {
            if entry.is_folder {
                listing.has_others = true;
            } else if let Some(base) = Kind::Segment.parse(&entry.name) {
                listing.segments.push(base);
            } else if let Some(base) = Kind::Index.parse(&entry.name) {
                listing.indexes.push(base);
            } else if let Some(end) = Kind::Checkpoint.parse(&entry.name) {
                listing.checkpoints.push(end);
            } else if let Some(last_marker) = Kind::Aborts.parse(&entry.name) {
                listing.aborts.push(last_marker);
            } else if entry.name.ends_with(PARTIAL_SUFFIX) {
                listing.partials.push(entry.name);
            } else if entry.name.ends_with(DRAFT_SUFFIX) {
                listing.drafts.push(entry.name);
            } else {
                listing.has_others |= entry.name != LABEL_FILE;
            }
        }
        Ok(listing)
    }
}

pub(crate) fn draft_name(number: u64) -> String {
    format!("{number}{DRAFT_SUFFIX}")
}

pub(crate) fn folder_name(topic: &str, index: i32) -> String {
    format!("{topic}-{index}")
}

pub(crate) fn parse_folder_name(name: &str) -> Option<(&str, i32)> {
    let (topic, index) = name.rsplit_once('-')?;
    let index = index.parse().ok()?;
    (check_topic_name(topic).is_ok() && folder_name(topic, index) == name).then_some((topic, index))
}

pub(crate) fn exists(disk: &dyn Disk, path: &Path) -> Result<bool, Fault> {
    match disk.open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        Err(error) if error.kind() != ErrorKind::IsADirectory => Err(Fault::io("look for", path, &error)),
        _ => Ok(true),
    }
}

/// The first `<stem>.<n><suffix>` that is not taken.
pub(crate) fn free_path(disk: &dyn Disk, folder: &Path, stem: &str, suffix: &str) -> Result<PathBuf, Fault> {
    let mut number = 0;
    loop {
        let path = folder.join(format!("{stem}.{number}{suffix}"));
        if !exists(disk, &path)? {
            return Ok(path);
        }
        number += 1;
    }
}

/// Gives a partition's folder a name that is no partition's.
pub(crate) fn move_away(disk: &dyn Disk, root: &Path, topic: &str, index: i32, suffix: &str) -> Result<PathBuf, Fault> {
    let stem = folder_name(&topic[..topic.floor_char_boundary(MAX_TOPIC_BYTES_IN_STEM)], index);
    let (from, to) = (root.join(folder_name(topic, index)), free_path(disk, root, &stem, suffix)?);
    disk.rename(&from, &to).or_fault("rename", &from)?;
    Ok(to)
}

/// Whether [`move_away`] gave this name to a folder that is to be deleted.
pub(crate) fn is_deleted(name: &str) -> bool {
    let parts = name.strip_suffix(DELETED_SUFFIX).and_then(|rest| rest.rsplit_once('.'));
    parts.is_some_and(|(stem, number)| parse_folder_name(stem).is_some() && number.parse::<u32>().is_ok())
}

pub(crate) fn remove_if_there(disk: &dyn Disk, path: &Path) -> Result<(), Fault> {
    match disk.remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.or_fault("remove", path),
    }
}

/// Reads a file that we can do without: a damaged one is logged, and counts as missing. A newer one is a fault.
pub(crate) fn read_if_sound<T: DeserializeOwned + Coherent>(
    disk: &dyn Disk,
    format: Format,
    path: &Path,
) -> Result<Option<T>, Fault> {
    let judge = |value: Option<T>| match value {
        Some(value) if !value.is_coherent() => {
            let problem = format_args!("the {} is damaged: its numbers cannot be a log's", format.name);
            Err(Fault::new(path, ErrorKind::InvalidData, problem))
        }
        value => Ok(value),
    };
    match format.read(disk, path).map_err(Fault::from).and_then(judge) {
        Err(fault) if fault.is_damage() => {
            tracing::warn!("ignoring {fault}");
            Ok(None)
        }
        read => read,
    }
}
