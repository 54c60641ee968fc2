//! The simulated disk keeps what POSIX promises and no more, with no runtime.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use highwater_host::{Disk, File};
use highwater_sim::world::SimDisk;

fn path(text: &str) -> &Path {
    Path::new(text)
}

/// A disk with a durable file `log`.
fn with_log(seed: u64, content: &[u8]) -> (SimDisk, Arc<dyn Disk>, Arc<dyn File>) {
    let disk = SimDisk::new(seed);
    let mount = disk.mount();
    mount.replace(path("log"), content).unwrap();
    let file = mount.open(path("log")).unwrap();
    (disk, mount, file)
}

fn outcomes<T: Ord>(outcome: impl Fn(u64) -> T) -> Vec<T> {
    Vec::from_iter((0..300).map(outcome).collect::<BTreeSet<_>>())
}

#[test]
fn errors_have_the_kinds_that_linux_gives() {
    let (_, disk, _) = with_log(0, b"");
    disk.ensure_directory(path("a/b")).unwrap();
    disk.ensure_directory(path("c")).unwrap();
    let rename = |from, to| disk.rename(path(from), path(to)).err();
    let long = "x".repeat(256);
    let _lock = disk.lock(path("lock")).unwrap();
    let cases = [
        (disk.open(path("none")).err(), ErrorKind::NotFound),
        (disk.create(path("none/x")).err(), ErrorKind::NotFound),
        (disk.create(path("a")).err(), ErrorKind::IsADirectory),
        (disk.create(path("log/x")).err(), ErrorKind::NotADirectory),
        (disk.create(path(&long)).err(), ErrorKind::InvalidFilename),
        (disk.list(path("log")).err(), ErrorKind::NotADirectory),
        (disk.remove_file(path("a")).err(), ErrorKind::IsADirectory),
        (
            disk.create_directory(path("a")).err(),
            ErrorKind::AlreadyExists,
        ),
        (disk.lock(path("lock")).err(), ErrorKind::WouldBlock),
        (rename("c", "a"), ErrorKind::DirectoryNotEmpty),
        (rename("a", "a/b/c"), ErrorKind::InvalidInput),
        (rename("log", "c"), ErrorKind::IsADirectory),
        (rename("c", "log"), ErrorKind::NotADirectory),
    ];
    for (error, kind) in cases {
        assert_eq!(error.map(|error| error.kind()), Some(kind));
    }
}

#[test]
fn a_power_cut_spares_synced_bytes_and_reports_what_it_did_to_the_rest() {
    let seen = outcomes(|seed| {
        let (disk, _, file) = with_log(seed, &[1; 700]);
        file.write_at(700, &[2; 2000]).unwrap();
        disk.kill();
        let loss = disk.cut_power();
        let content = disk.read_from("log", 0).unwrap();
        assert_eq!(content[..700], [1; 700]);
        assert_eq!(loss.touches("log"), content[700..] != [2; 2000]);
        match content.len() {
            700 => "none",
            2700 if loss.is_empty() => "all",
            2700 => "torn",
            _ => "prefix",
        }
    });
    assert_eq!(seen, ["all", "none", "prefix", "torn"]);
}

#[test]
fn an_unsynced_truncation_may_be_undone() {
    let sizes = outcomes(|seed| {
        let (disk, _, file) = with_log(seed, b"abcd");
        file.truncate(1).unwrap();
        disk.cut_power();
        disk.status("log").unwrap().size
    });
    assert_eq!(sizes, [1, 4]);
}

#[test]
fn a_name_is_durable_only_once_its_directory_or_the_file_system_is_synced() {
    let survives = |sync: fn(&dyn Disk)| {
        outcomes(|seed| {
            let disk = SimDisk::new(seed);
            let mount = disk.mount();
            mount.create_directory(path("a")).unwrap();
            mount.create(path("a/x")).unwrap().sync().unwrap();
            mount.sync_directory(path("a")).unwrap();
            sync(&*mount);
            let is_lost = disk.cut_power().touches("a/x");
            assert_eq!(is_lost, disk.status("a/x").is_none());
            !is_lost
        })
    };
    assert_eq!(survives(|_| ()), [false, true]);
    assert_eq!(
        survives(|disk| disk.sync_directory(path(".")).unwrap()),
        [true]
    );
    assert_eq!(
        survives(|disk| disk.sync_file_system(path("a")).unwrap()),
        [true]
    );
}

#[test]
fn a_renamed_file_has_exactly_one_name_after_a_power_cut() {
    let names = outcomes(|seed| {
        let (disk, mount, _) = with_log(seed, b"x");
        mount.ensure_directory(path("a")).unwrap();
        mount.rename(path("log"), path("a/b")).unwrap();
        mount.rename(path("a/b"), path("c")).unwrap();
        disk.cut_power();
        Vec::from_iter(disk.files("/").into_iter().map(|(path, _)| path))
    });
    assert_eq!(names, [[path("/a/b")], [path("/c")], [path("/log")]]);
}

#[test]
fn a_replacement_struck_at_any_step_leaves_the_old_content_or_the_new() {
    let contents = outcomes(|seed| {
        let (disk, mount, _) = with_log(seed, b"old");
        let strike = disk.cut_power_after(seed % 5 + 1);
        assert!(!strike.has_struck());
        assert!(mount.replace(path("log"), b"new").is_err());
        assert!(strike.has_struck());
        assert!(mount.remove_file(path("log")).is_err());
        disk.mount().read(path("log")).unwrap().unwrap()
    });
    assert_eq!(contents, [b"new", b"old"]);
}

#[test]
fn a_kill_releases_locks_and_a_dead_holder_cannot_release_its_successors() {
    let disk = SimDisk::new(0);
    let dead = disk.mount().lock(path("lock")).unwrap();
    disk.kill();
    let live = disk.mount().lock(path("lock")).unwrap();
    drop(dead);
    assert!(disk.mount().lock(path("lock")).is_err());
    drop(live);
    assert!(disk.mount().lock(path("lock")).is_ok());
}

#[test]
fn a_full_disk_takes_part_of_a_write_and_truncation_makes_room() {
    let (disk, mount, file) = with_log(0, b"ab");
    disk.set_free_bytes(Some(2));
    let error = file.write_at(2, b"cdef").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::StorageFull);
    assert_eq!(file.read_at(0, 10).unwrap(), b"abcd");
    assert!(mount.create(path("other")).is_err());
    file.truncate(0).unwrap();
    file.write_at(0, b"wxyz").unwrap();
    mount.remove_file(path("log")).unwrap();
}

#[test]
fn a_failed_sync_loses_what_was_unsynced_and_the_next_succeeds() {
    let (disk, _, file) = with_log(0, b"ab");
    file.write_at(2, b"cd").unwrap();
    let strike = disk.fail_next_sync();
    assert!(file.sync().is_err());
    assert!(strike.loss().unwrap().touches("log"));
    file.sync().unwrap();
    assert_eq!(file.read_at(0, 10).unwrap(), b"ab");
}

#[test]
fn damage_is_durable_and_counts_as_a_rewrite_where_an_append_does_not() {
    let (disk, _, file) = with_log(0, b"ab");
    file.write_at(2, b"cd").unwrap();
    file.sync().unwrap();
    assert_eq!(disk.status("log").unwrap().rewrites, 0);
    disk.flip_bit("log", 8).unwrap();
    disk.cut_file("log", 3).unwrap();
    disk.cut_power();
    assert_eq!(disk.status("log").unwrap().rewrites, 2);
    assert_eq!(disk.read_from("log", 1).unwrap(), b"cc");
    disk.remove_file("log").unwrap();
    disk.cut_power();
    assert_eq!(disk.status("log"), None);
}
