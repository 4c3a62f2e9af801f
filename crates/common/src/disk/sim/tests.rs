//! The simulated disk loses all that the contract lets it lose, and nothing else.

use std::collections::BTreeSet;

use super::*;
use crate::disk::{OsDisk, read_whole, replace_durably};

fn put(disk: &SimDisk, path: &str, bytes: &[u8]) -> Arc<dyn File> {
    let file = disk.create(path.as_ref()).unwrap();
    file.write_at(0, &mut [IoSlice::new(bytes)]).unwrap();
    file
}

fn put_durably(disk: &SimDisk, path: &str, bytes: &[u8]) -> Arc<dyn File> {
    replace_durably(disk, path.as_ref(), bytes).unwrap();
    disk.open(path.as_ref()).unwrap()
}

fn get(disk: &SimDisk, path: &str) -> Option<Vec<u8>> {
    read_whole(disk, path.as_ref()).ok()
}

/// Everything that `story` can end in.
fn outcomes<T: Ord>(story: impl Fn(&SimDisk) -> T) -> BTreeSet<T> {
    (0..200).map(|seed| story(&SimDisk::new(seed))).collect()
}

fn append_and_cut_power(disk: &SimDisk) -> Vec<u8> {
    put_durably(disk, "f", &[1; 64]).write_at(64, &mut [IoSlice::new(&[2; 128])]).unwrap();
    disk.cut_power();
    get(disk, "f").unwrap()
}

#[test]
fn unsynced_bytes_are_kept_dropped_torn_or_holed_and_synced_ones_stay() {
    let seen = outcomes(|disk| {
        let bytes = append_and_cut_power(disk);
        let (synced, tail) = bytes.split_at(64);
        assert_eq!(synced, [1; 64]);
        match tail.iter().position(|&byte| byte == 0) {
            Some(hole) if tail[hole..].contains(&2) => "holed",
            Some(_) => "size ahead of data",
            None if tail.is_empty() => "dropped",
            None if tail.len() < 128 => "torn",
            None => "kept",
        }
    });
    assert_eq!(seen, ["dropped", "holed", "kept", "size ahead of data", "torn"].into());
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..50 {
        assert_eq!(append_and_cut_power(&SimDisk::new(seed)), append_and_cut_power(&SimDisk::new(seed)));
    }
}

#[test]
fn an_unsynced_truncation_can_be_undone() {
    let seen = outcomes(|disk| {
        put_durably(disk, "f", b"abcd").truncate(1).unwrap();
        disk.cut_power();
        get(disk, "f").unwrap()
    });
    assert_eq!(seen, [b"a".to_vec(), b"abcd".to_vec()].into());
}

#[test]
fn unsynced_names_are_kept_or_lost_in_any_order() {
    let seen = outcomes(|disk| {
        put_durably(disk, "old", b"x");
        disk.remove_file("old".as_ref()).unwrap();
        put(disk, "new", b"y").sync().unwrap();
        disk.cut_power();
        (get(disk, "old").is_some(), get(disk, "new").is_some())
    });
    assert_eq!(seen.len(), 4);
}

#[test]
fn a_renamed_file_has_exactly_one_of_its_names() {
    let seen = outcomes(|disk| {
        put_durably(disk, "a", b"x");
        disk.rename("a".as_ref(), "b".as_ref()).unwrap();
        disk.rename("b".as_ref(), "c".as_ref()).unwrap();
        disk.cut_power();
        disk.list("/".as_ref()).unwrap().into_iter().map(|entry| entry.name).collect::<String>()
    });
    assert_eq!(seen, ["a", "b", "c"].map(String::from).into());
}

#[test]
fn a_synced_file_is_lost_with_its_unsynced_folder() {
    let story = |disk: &SimDisk, sync_parent: bool| {
        disk.create_folder("d".as_ref()).unwrap();
        put_durably(disk, "d/f", b"x");
        if sync_parent {
            disk.sync_folder("/".as_ref()).unwrap();
        }
        disk.cut_power();
        get(disk, "d/f").is_some()
    };
    assert_eq!(outcomes(|disk| story(disk, false)), [false, true].into());
    assert_eq!(outcomes(|disk| story(disk, true)), [true].into());
}

#[test]
fn a_replaced_file_is_old_or_new_at_every_crash_point() {
    let seen = (0..=5).flat_map(|operations| {
        outcomes(move |disk| {
            put_durably(disk, "f", &[1; 100]);
            disk.cut_power_after(operations);
            let returned = replace_durably(disk, "f".as_ref(), &[2; 200]).is_ok();
            disk.cut_power();
            (returned, get(disk, "f").unwrap())
        })
    });
    let allowed = [(false, vec![1; 100]), (false, vec![2; 200]), (true, vec![2; 200])];
    assert_eq!(seen.collect::<BTreeSet<_>>(), allowed.into());
}

#[test]
fn a_kill_keeps_the_cache_and_ends_open_files() {
    let disk = SimDisk::new(0);
    let file = put(&disk, "f", b"unsynced");
    disk.kill_after(1);
    assert!(file.size().is_ok() && !disk.is_down());
    assert!(file.size().is_err() && disk.is_down());
    disk.restart();
    assert!(file.size().is_err());
    assert_eq!(get(&disk, "f").unwrap(), b"unsynced");
}

#[test]
fn a_sync_that_succeeds_after_a_failure_stores_nothing() {
    let disk = SimDisk::new(0);
    let file = put(&disk, "f", b"data");
    disk.fail_sync_after(0);
    assert!(file.sync().is_err());
    file.sync().unwrap();
    assert_eq!(get(&disk, "f").unwrap(), b"data");
    file.forget_cached().unwrap();
    assert_eq!(get(&disk, "f").unwrap(), [0; 4]);
}

#[test]
fn a_failed_write_leaves_a_part() {
    let disk = SimDisk::new(0);
    disk.fail_write_after(1);
    let error = put(&disk, "f", b"one").write_at(3, &mut [IoSlice::new(b"two")]).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::StorageFull);
    assert!((3..6).contains(&get(&disk, "f").unwrap().len()));
}

#[test]
fn a_cold_file_is_read_only_by_waiting() {
    let disk = SimDisk::new(0);
    let (file, buffer) = (put(&disk, "f", b"data"), &mut [0; 4]);
    disk.chill_cache();
    assert_eq!(file.read_cached_at(0, buffer).unwrap_err().kind(), io::ErrorKind::WouldBlock);
    file.read_at(0, buffer).unwrap();
    file.read_cached_at(0, buffer).unwrap();
}

#[test]
fn damage_outlasts_a_power_cut() {
    let disk = SimDisk::new(0);
    put_durably(&disk, "f", &[0; 4]);
    disk.flip_byte("f".as_ref(), 1).unwrap();
    disk.shorten("f".as_ref(), 3).unwrap();
    disk.cut_power();
    assert_eq!(get(&disk, "f").unwrap(), [0, 0xff, 0]);
}

#[test]
fn it_answers_as_the_real_disk_does() {
    let story = |disk: &dyn Disk, root: &Path| {
        let at = |name: &str| root.join(name);
        let results = [
            disk.create_folder(&at("a/b")),
            disk.create_folder(&at("c")),
            replace_durably(disk, &at("a/f"), b"x"),
            disk.open(&at("none")).map(drop),
            disk.open(&at("a")).map(drop),
            disk.create(&at("none/f")).map(drop),
            disk.create(&at(&"n".repeat(256))).map(drop),
            disk.list(&at("a/f")).map(drop),
            disk.rename(&at("c"), &at("a")),
            disk.rename(&at("a"), &at("d")),
            disk.remove_folder(&at("d/b")),
            disk.remove_file(&at("a/f")),
            disk.open(&at("d/f")).and_then(|file| file.forget_cached().and(file.read_at(0, &mut [0; 2]))),
        ];
        (results.map(|result| result.map_err(|error| error.kind())), disk.list(&at("d")).unwrap())
    };
    let real = tempfile::tempdir().unwrap();
    assert_eq!(story(&SimDisk::new(0), "/".as_ref()), story(&OsDisk, real.path()));
}
