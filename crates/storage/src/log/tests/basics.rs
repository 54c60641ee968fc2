//! Copying, stopping and recovering.

use super::*;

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
