//! Damages a data folder as an input says.

use std::path::Path;

use highwater_common::codec;
use highwater_fuzz::{repair_batch, repair_seal};

use crate::scenes::Files;

/// The kind of edit, the file, a position in two bytes, and two bytes that the kind gives a meaning.
pub const EDIT_BYTES: usize = 6;
pub const KINDS: u8 = 12;
/// In an edit's first byte: the file gets the checksums of its new bytes, so that it is wrong and looks sound.
pub const FORGES: u8 = 0x80;

const EXTREMES: [i64; 8] = [0, -1, i64::MIN, i64::MAX, i64::MAX - 3, 1 << 31, 1 << 32, 1 << 62];

pub fn is_segment(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "log" || extension == "swap")
}

pub fn apply(files: &mut Files, [kind, file, high, low, a, b]: [u8; EDIT_BYTES]) {
    let nth = |nth: u8| files.iter().nth(usize::from(nth) % files.len().max(1));
    let Some(((path, bytes), (_, other))) = nth(file).zip(nth(a)) else { return };
    let (mut path, mut bytes, other) = (path.clone(), bytes.clone(), other.clone());
    let at = usize::from(u16::from_be_bytes([high, low])) % (bytes.len() + 1);
    let span = |length: usize| at..bytes.len().min(at + length);
    let extreme = EXTREMES[usize::from(a) % EXTREMES.len()].wrapping_add((b as i8 / 16).into());
    let (range, new) = match (kind & !FORGES) % KINDS {
        0 => (span(1), vec![a]),
        1 => (span(1), bytes.get(at).map(|byte| byte.wrapping_add(a)).into_iter().collect()),
        2 => (span(a.into()), vec![b; a.into()]),
        3 => (span(0), vec![a, b]),
        4 => (span(a.into()), Vec::new()),
        5 => (at..bytes.len(), Vec::new()),
        // A number in a batch's header, and one in a sealed file.
        6 => (span(8), extreme.to_be_bytes().into()),
        7 => (span(1), codec::encode(&extreme)),
        8 => (at..bytes.len(), other),
        9 => (span(0), bytes[span(a.into())].to_vec()),
        10 => return drop(files.remove(&path)),
        _ => {
            if low % 2 == 0 {
                files.remove(&path);
            }
            let offset = if a >= 128 { extreme.unsigned_abs() } else { a.into() };
            let extension = path.extension().unwrap_or_default().to_string_lossy().into_owned();
            path.set_file_name(format!("{offset:020}.{extension}"));
            (span(0), Vec::new())
        }
    };
    bytes.splice(range, new);
    bytes.truncate(16 << 10);
    if kind & FORGES != 0 {
        if is_segment(&path) { repair_batches(&mut bytes) } else { repair_seal(&mut bytes) }
    }
    files.insert(path, bytes);
}

fn repair_batches(mut bytes: &mut [u8]) {
    while let Some(length) = bytes.get(8..12).map(|raw| u32::from_be_bytes(raw.try_into().unwrap()))
        && let Some(batch) = bytes.split_off_mut(..12 + length as usize)
    {
        repair_batch(batch);
    }
}
