use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use highwater_host::RealDisk;
use highwater_protocol::batch::{BatchBuilder, Producer, Rules};
use highwater_protocol::{DirectoryId, IncarnationId, NodeId, PartitionId, TopicId};
use proptest::prelude::*;
use tempfile::TempDir;

use super::*;
use crate::{Listed, LogDirectory, ReplicaName};

const SMALL: LogSettings = LogSettings {
    segment_bytes: 2000,
    index_interval_bytes: 200,
};

/// A log directory with one replica, two open files at most, and small segments.
struct Fixture {
    root: TempDir,
    directory: Option<LogDirectory>,
    log: Log,
}

fn id() -> PartitionId {
    PartitionId {
        topic: TopicId::from_random(1),
        index: 0,
    }
}

fn lock(root: &Path) -> Result<LogDirectory, StorageError> {
    static LOCKS: AtomicU64 = AtomicU64::new(0);
    let storage = Storage::new(Arc::new(RealDisk), 2, 500);
    LogDirectory::lock(
        &storage,
        root,
        NodeId(1),
        DirectoryId::from_random(LOCKS.fetch_add(2, Ordering::Relaxed).into()),
    )
}

/// Two records of producer 7, which say where they belong.
fn batch(offset: i64, timestamp: i64) -> ValidBatch {
    let mut builder = BatchBuilder::new(timestamp);
    builder.push(None, Some(offset.to_string().as_bytes()));
    builder.push(None, Some((offset + 1).to_string().as_bytes()));
    let producer = Producer {
        id: 7,
        epoch: 0,
        sequence: offset as i32,
    };
    ValidBatch::new(builder.finish(Some(producer)), &Rules::default(), &mut 0).unwrap()
}

impl Fixture {
    fn with_batches(count: i64) -> Self {
        let root = TempDir::new().unwrap();
        let directory = lock(root.path()).unwrap();
        let mut log = directory
            .create(ReplicaName {
                topic: "orders",
                id: id(),
            })
            .unwrap();
        log.configure(SMALL);
        let mut fixture = Self {
            root,
            directory: Some(directory),
            log,
        };
        (0..count).for_each(|n| fixture.append(n as i32 / 10, n * 10));
        fixture
    }

    fn append(&mut self, epoch: i32, timestamp: i64) {
        let end = self.log.end();
        self.log
            .append(batch(end.0, timestamp), LeaderEpoch(epoch), end, 0)
            .unwrap();
    }

    fn flush(&mut self) {
        self.directory
            .as_ref()
            .unwrap()
            .flush(&[self.log.plan_flush().unwrap()])
            .unwrap();
    }

    fn stop_cleanly(&mut self) {
        self.flush();
        let listed = Listed {
            id: id(),
            high_watermark: Offset(0),
            log_end: self.log.end(),
            has_saved_state: self.log.has_saved_state(),
            damaged_segments: self.log.damaged_segments(),
        };
        let directory = self.directory.as_ref().unwrap();
        directory.write_manifest(vec![listed]).unwrap();
        directory
            .mark_clean(vec![IncarnationId::from_random(1)])
            .unwrap();
    }

    /// Returns whether the start was clean.
    fn restart(&mut self) -> bool {
        self.directory = None;
        let mut opened = self
            .directory
            .insert(lock(self.root.path()).unwrap())
            .open()
            .unwrap();
        if let Some(found) = opened.replicas.pop() {
            self.log = found.log;
            self.log.configure(SMALL);
        }
        !opened.intact_since.is_empty()
    }

    fn files(&self, suffix: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.root.path().join("orders-0")).unwrap();
        let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        paths.retain(|path| path.to_str().unwrap().ends_with(suffix));
        paths.sort();
        paths
    }

    fn read(&self, from: i64, bytes_max: usize) -> Batches {
        match self.log.read(Span {
            from: Offset(from),
            until: self.log.end(),
            bytes_max,
            at_least_one: true,
        }) {
            Read::Ready(batches) => batches,
            Read::Cold(read) => read.run().unwrap().unwrap(),
        }
    }

    fn bytes(&self) -> Vec<u8> {
        let (mut bytes, mut next) = (Vec::new(), Offset(0));
        while next < self.log.end() {
            let read = self.read(next.0, 700);
            bytes.extend(read.buffers.concat());
            next = read.next;
        }
        bytes
    }

    fn assert_every_offset_reads_back(&self) {
        for offset in 0..self.log.end().0 {
            let bytes = self.read(offset, 1).buffers.concat();
            let [Ok(batch)] = batches(&bytes).collect::<Vec<_>>()[..] else {
                panic!("not one batch")
            };
            let records = batch.records(0).unwrap();
            let record = records
                .iter()
                .flatten()
                .find(|record| record.offset.0 == offset);
            assert_eq!(record.unwrap().value, Some(offset.to_string().as_bytes()));
        }
    }

    fn offset_at(&self, timestamp: i64) -> Option<i64> {
        Some(
            self.log
                .search_time(timestamp)?
                .run()
                .unwrap()
                .unwrap()
                .offset
                .0,
        )
    }
}

fn cut(path: &Path, bytes: u64) {
    let file = fs::OpenOptions::new().write(true).open(path).unwrap();
    file.set_len(file.metadata().unwrap().len() - bytes)
        .unwrap();
}

#[test]
fn a_follower_that_copies_the_log_has_the_same_bytes_and_recognises_retries() {
    let (leader, mut follower) = (Fixture::with_batches(100), Fixture::with_batches(0));
    follower.log.copy(&leader.bytes(), LeaderEpoch(9)).unwrap();
    assert!(follower.files(".log").len() > 3);
    assert_eq!(follower.bytes(), leader.bytes());
    let retry = follower.log.check_sequence(&batch(190, 0), 0);
    assert_eq!(retry.unwrap().unwrap().base, Offset(190));
}

#[test]
fn a_follower_refuses_batches_that_are_corrupt_misplaced_or_from_a_later_epoch() {
    let (leader, mut follower) = (Fixture::with_batches(11), Fixture::with_batches(0));
    let mut bytes = leader.bytes();
    assert!(matches!(
        follower.log.copy(&bytes, LeaderEpoch(0)),
        Err(CopyError::OutOfPlace { .. })
    ));
    let second = leader.read(2, 1).buffers.concat();
    assert!(matches!(
        follower.log.copy(&second, LeaderEpoch(1)),
        Err(CopyError::OutOfPlace { .. })
    ));
    bytes[65] ^= 1;
    assert!(matches!(
        follower.log.copy(&bytes, LeaderEpoch(1)),
        Err(CopyError::Batch(_))
    ));
    assert_eq!(follower.log.end(), Offset(0));
}

#[test]
fn a_clean_stop_counts_once() {
    let mut fixture = Fixture::with_batches(50);
    fixture.stop_cleanly();
    assert!(fixture.restart());
    fixture.assert_every_offset_reads_back();
    assert!(!fixture.restart());
}

#[test]
fn a_torn_tail_is_cut_at_the_last_whole_batch() {
    let mut fixture = Fixture::with_batches(60);
    cut(fixture.files(".log").last().unwrap(), 5);
    fixture.restart();
    assert_eq!(fixture.log.end(), Offset(118));
    fixture.append(9, 0);
    fixture.assert_every_offset_reads_back();
}

#[test]
fn losing_the_record_of_a_log_makes_it_a_new_disk() {
    let losses: [fn(&Fixture); 2] = [
        |fixture| fs::remove_file(&fixture.files(".state")[0]).unwrap(),
        |fixture| fs::remove_dir_all(fixture.root.path().join("orders-0")).unwrap(),
    ];
    for lose in losses {
        let mut fixture = Fixture::with_batches(100);
        fixture.stop_cleanly();
        let before = fixture.directory.as_ref().unwrap().id();
        lose(&fixture);
        assert!(!fixture.restart());
        assert_ne!(fixture.directory.as_ref().unwrap().id(), before);
    }
}

#[test]
fn a_log_that_is_rebuilt_without_its_state_keeps_aside_what_it_cannot_use() {
    let mut fixture = Fixture::with_batches(100);
    fixture.stop_cleanly();
    let segments = fixture.files(".log").len();
    flip(&fixture.files(".state")[0], 9);
    cut(&fixture.files(".log")[1], 5);
    assert!(!fixture.restart());
    assert_eq!(
        (
            fixture.files(".log").len(),
            fixture.files(".damaged-1").len()
        ),
        (2, segments - 1)
    );
    fixture.assert_every_offset_reads_back();
}

fn flip(path: &Path, position: usize) {
    let mut bytes = fs::read(path).unwrap();
    bytes[position] ^= 1;
    fs::write(path, bytes).unwrap();
}

impl Fixture {
    /// Scrubs every segment, patching from `peer`. Returns how often it met damage.
    fn scrub(&self, peer: Option<&Self>) -> usize {
        let (mut next, mut found, mut stuck_at) = (Offset(0), 0, None);
        while let Some(mut scrub) = self.log.scrub(next) {
            next = scrub.base() + 1;
            loop {
                match scrub.step().unwrap() {
                    Scrubbed::Sound(_) => {}
                    Scrubbed::Finished => break scrub.clear_mark().unwrap(),
                    Scrubbed::Damaged(offset) => {
                        found += 1;
                        let Some(peer) = peer.filter(|_| stuck_at.replace(offset) != Some(offset))
                        else {
                            break;
                        };
                        scrub
                            .patch(&peer.read(offset.0, 300).buffers.concat())
                            .unwrap();
                    }
                }
            }
        }
        found
    }
}

#[test]
fn a_cut_or_missing_segment_keeps_its_place_and_is_refilled_from_a_peer() {
    let damages: [fn(&[PathBuf]); 3] = [
        |segments| cut(&segments[1], 500),
        |segments| fs::remove_file(&segments[0]).unwrap(),
        |segments| fs::remove_file(segments.last().unwrap()).unwrap(),
    ];
    let peer = Fixture::with_batches(100);
    for damage in damages {
        let mut fixture = Fixture::with_batches(100);
        fixture.stop_cleanly();
        damage(&fixture.files(".log"));
        fixture.restart();
        assert_eq!(
            (fixture.log.end(), fixture.log.damaged_segments().len()),
            (Offset(200), 1)
        );
        assert_eq!(fixture.read(120, 1).next, Offset(122));

        fixture.scrub(Some(&peer));
        assert_eq!(fixture.log.damaged_segments(), []);
        assert_eq!(fixture.bytes(), peer.bytes());
    }
}

#[test]
fn a_flipped_bit_anywhere_in_a_batch_is_never_served_and_is_repaired() {
    let (fixture, peer) = (Fixture::with_batches(40), Fixture::with_batches(40));
    for position in 0..fixture.read(0, 1).size {
        flip(&fixture.files(".log")[0], position);
        let span = Span {
            from: Offset(0),
            until: Offset(80),
            bytes_max: 500,
            at_least_one: true,
        };
        let Read::Cold(read) = fixture.log.read(span) else {
            panic!("the tail is too short for this")
        };
        assert!(read.run().is_err(), "byte {position}");
        assert_eq!(fixture.log.damaged_segments(), [Offset(0)]);
        assert_eq!((fixture.scrub(Some(&peer)), fixture.scrub(None)), (1, 0));
    }
}

#[test]
fn a_peer_on_another_branch_of_history_is_no_source_of_repair() {
    let (fixture, mut peer) = (Fixture::with_batches(5), Fixture::with_batches(0));
    (0..5).for_each(|n| peer.append(3, n * 10));
    flip(&fixture.files(".log")[0], 70);
    fixture.scrub(Some(&peer));
    assert_eq!(fixture.log.damaged_segments(), [Offset(0)]);
}

#[test]
fn a_known_flip_is_remembered_across_a_restart() {
    let mut fixture = Fixture::with_batches(5);
    flip(&fixture.files(".log")[0], 70);
    assert_eq!(fixture.scrub(None), 1);
    fixture.stop_cleanly();
    fixture.restart();
    assert_eq!(fixture.log.damaged_segments(), [Offset(0)]);
}

#[test]
fn a_truncation_waits_for_damage_below_it_and_removes_damage_above_it() {
    let mut fixture = Fixture::with_batches(3);
    let second = fixture.read(0, 1).size;
    flip(&fixture.files(".log")[0], second + 7);
    assert!(!fixture.log.truncate(Offset(4)).unwrap());
    assert_eq!(fixture.log.end(), Offset(6));
    assert!(fixture.log.truncate(Offset(2)).unwrap());
    assert_eq!(fixture.scrub(None), 0);
}

#[test]
fn lost_or_wrong_indexes_cost_no_data() {
    let mut fixture = Fixture::with_batches(100);
    fixture.stop_cleanly();
    fs::remove_file(&fixture.files(".index")[0]).unwrap();
    assert!(fixture.restart());
    fixture.flush();
    let index = &fixture.files(".index")[1];
    fs::write(index, vec![0; fs::read(index).unwrap().len()]).unwrap();
    assert_eq!(fixture.log.end(), Offset(200));
    fixture.assert_every_offset_reads_back();
}

#[test]
fn a_read_that_a_truncation_overtook_returns_nothing() {
    let mut fixture = Fixture::with_batches(20);
    let span = Span {
        from: Offset(2),
        until: Offset(40),
        bytes_max: 500,
        at_least_one: true,
    };
    let Read::Cold(read) = fixture.log.read(span) else {
        panic!("the tail is too short for this")
    };
    fixture.log.truncate(Offset(2)).unwrap();
    (0..20).for_each(|_| fixture.append(5, 0));
    assert!(read.run().unwrap().is_none());
}

#[test]
fn a_flush_that_a_truncation_overtook_claims_nothing() {
    let mut fixture = Fixture::with_batches(60);
    let flush = fixture.log.plan_flush().unwrap();
    fixture.log.truncate(Offset(2)).unwrap();
    fixture.directory.as_ref().unwrap().flush(&[flush]).unwrap();
    assert!(!fixture.log.has_saved_state());
}

#[test]
fn a_directory_is_refused_if_locked_or_someone_elses() {
    let mut fixture = Fixture::with_batches(0);
    let root = fixture.root.path().to_owned();
    assert!(
        lock(&root)
            .err()
            .unwrap()
            .to_string()
            .contains("another process has it locked")
    );
    fixture.directory = None;
    let storage = Storage::new(Arc::new(RealDisk), 2, 0);
    let other = LogDirectory::lock(&storage, &root, NodeId(2), DirectoryId::from_random(2));
    assert!(
        other
            .err()
            .unwrap()
            .to_string()
            .contains("it belongs to node 1")
    );
}

#[derive(Clone, Debug)]
enum Step {
    Append(Vec<i64>),
    Truncate(prop::sample::Index),
    Flush,
    Restart,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        3 => prop::collection::vec(0..500i64, 1..30).prop_map(Step::Append),
        2 => any::<prop::sample::Index>().prop_map(Step::Truncate),
        1 => Just(Step::Flush),
        1 => Just(Step::Restart),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 60,
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_log_behaves_like_a_list_of_batches(steps in prop::collection::vec(step(), 1..12)) {
        let mut fixture = Fixture::with_batches(0);
        let mut model: Vec<(i32, i64)> = Vec::new();
        for (epoch, step) in (0..).zip(steps) {
            match step {
                Step::Append(timestamps) => {
                    timestamps.iter().for_each(|&timestamp| fixture.append(epoch, timestamp));
                    model.extend(timestamps.iter().map(|&timestamp| (epoch, timestamp)));
                }
                Step::Truncate(at) => {
                    let offset = at.index(model.len() * 2 + 1);
                    fixture.log.truncate(Offset(offset as i64)).unwrap();
                    model.truncate(offset / 2);
                }
                Step::Flush => fixture.flush(),
                Step::Restart => drop(fixture.restart()),
            }

            let end = model.len() as i64 * 2;
            prop_assert_eq!(fixture.log.end(), Offset(end));
            prop_assert_eq!(fixture.log.last_epoch(), model.last().map(|batch| LeaderEpoch(batch.0)));
            prop_assert_eq!(fixture.log.max_timestamp(), model.iter().map(|batch| batch.1).max());
            for timestamp in (0..520).step_by(37) {
                let first = model.iter().position(|batch| batch.1 >= timestamp);
                prop_assert_eq!(fixture.offset_at(timestamp), first.map(|batch| batch as i64 * 2));
            }
            for retried in (0..=end).rev().step_by(2).take(6) {
                let copy = fixture.log.check_sequence(&batch(retried, 0), 0).unwrap();
                prop_assert_eq!(copy.map(|copy| copy.base.0), (retried < end).then_some(retried));
            }
        }
        fixture.assert_every_offset_reads_back();
        prop_assert!(fixture.files(".damaged-1").is_empty());
    }
}
