//! Moving a log's start, and starting a follower over.

use super::*;

fn by_age(age_ms: i64) -> Retention {
    Retention {
        age_ms: Some(age_ms),
        bytes: None,
    }
}

#[test]
fn retention_by_size_keeps_at_least_the_limit_and_less_than_a_segment_more() {
    let mut fixture = Fixture::with_batches(200);
    fixture.flush();
    let retention = Retention {
        age_ms: None,
        bytes: Some(5000),
    };
    let until = fixture.log.expired_until(retention, 0, Offset(400));
    fixture.delete_before(until.0);
    let sizes = fixture
        .files(".log")
        .into_iter()
        .map(|path| fs::metadata(path).unwrap().len());
    assert!((5000..7000).contains(&sizes.sum::<u64>()));
    assert_eq!(fixture.files(".index").len(), fixture.files(".log").len());
    fixture.assert_every_offset_reads_back();
}

#[test]
fn retention_by_age_goes_by_a_segments_latest_record_and_stops_at_the_watermark() {
    let mut fixture = Fixture::with_batches(100);
    let second = fixture.log.segments[1].extent;
    let mut expired = |now, committed| fixture.log.expired_until(by_age(50), now, committed);
    assert_eq!(expired(second.max_timestamp + 50, Offset(200)), second.base);
    assert_eq!(expired(second.max_timestamp + 51, Offset(200)), second.end);
    assert_eq!(expired(i64::MAX, second.end + -2), second.base);
    assert_eq!(expired(i64::MAX, Offset(200)), Offset(200));
}

#[test]
fn records_without_a_time_age_from_when_they_are_first_seen() {
    let mut fixture = Fixture::with_batches(0);
    fixture.append(0, -1);
    let mut expired = |now| fixture.log.expired_until(by_age(50), now, Offset(2)).0;
    assert_eq!([expired(1000), expired(1050), expired(1051)], [0, 0, 2]);
}

#[test]
fn a_segment_rolls_by_age_at_the_same_offsets_on_every_replica() {
    let (mut leader, mut follower) = (Fixture::with_batches(0), Fixture::with_batches(0));
    for fixture in [&mut leader, &mut follower] {
        fixture.log.configure(LogSettings {
            segment_ms: 25,
            ..SMALL
        });
    }
    (0..9).for_each(|n| leader.append(0, n * 10));
    follower.log.copy(&leader.bytes(), LeaderEpoch(0)).unwrap();
    for fixture in [leader, follower] {
        let bases = fixture
            .log
            .segments
            .iter()
            .map(|segment| segment.extent.base.0);
        assert_eq!(bases.collect::<Vec<_>>(), [0, 6, 12]);
    }
}

#[test]
fn a_log_that_has_lost_every_record_keeps_its_end_its_epoch_and_its_producers() {
    let mut fixture = Fixture::with_batches(100);
    fixture.flush();
    fixture.delete_before(200);
    fixture.restart();
    let log = &fixture.log;
    assert_eq!(
        (log.start(), log.end(), log.size()),
        (Offset(200), Offset(200), 0)
    );
    assert_eq!(log.last_epoch(), Some(LeaderEpoch(9)));
    assert_eq!(log.damaged_segments(), []);
    assert!(log.check_sequence(&batch(198, 0), 0).unwrap().is_some());
}

#[test]
fn a_listed_start_does_not_hide_records_that_were_written_since() {
    let mut fixture = Fixture::with_batches(100);
    fixture.flush();
    fixture.delete_before(120);
    assert!(fixture.log.truncate(Offset(40)).unwrap());
    assert_eq!(fixture.log.end(), Offset(0));
    (0..100).for_each(|_| fixture.append(20, 0));
    fixture.restart();
    assert_eq!(
        (fixture.log.start(), fixture.log.end()),
        (Offset(0), Offset(200))
    );
    fixture.assert_every_offset_reads_back();
}

#[test]
fn a_log_is_rebuilt_from_its_start_and_from_no_later_segment() {
    for (loses_first, end) in [(false, 200), (true, 0)] {
        let mut fixture = Fixture::with_batches(100);
        fixture.flush();
        fixture.delete_before(101);
        fixture.stop_cleanly();
        flip(&fixture.files(".state")[0], 9);
        if loses_first {
            fs::remove_file(&fixture.files(".log")[0]).unwrap();
        }
        fixture.restart();
        assert_eq!(
            (fixture.log.start().0, fixture.log.end().0),
            (end.min(101), end)
        );
    }
}

#[test]
fn a_follower_that_starts_over_recognises_the_retry_of_a_deleted_batch() {
    let (mut leader, mut follower) = (Fixture::with_batches(100), Fixture::with_batches(30));
    leader.flush();
    leader.delete_before(200);
    follower.log.restart(leader.log.start_state()).unwrap();
    follower.restart();
    assert_eq!(follower.files(".log").len(), 1);
    assert_eq!(follower.log.last_epoch(), Some(LeaderEpoch(9)));
    let retry = follower.log.check_sequence(&batch(196, 0), 0);
    assert_eq!(retry.unwrap().unwrap().base, Offset(196));

    leader.append(10, 0);
    follower.log.copy(&leader.bytes(), LeaderEpoch(10)).unwrap();
    assert_eq!(follower.bytes(), leader.bytes());
}

#[test]
fn a_wholly_expired_log_keeps_its_end_when_its_empty_last_segment_is_lost() {
    let mut fixture = Fixture::with_batches(50);
    fixture.flush();
    fixture.delete_before(100);
    let [last] = &fixture.files(".log")[..] else {
        panic!("not one segment")
    };
    fs::remove_file(last).unwrap();
    fixture.restart();
    let log = &fixture.log;
    assert_eq!((log.start(), log.end()), (Offset(100), Offset(100)));
    assert_eq!(log.damaged_segments(), []);
    fixture.append(5, 0);
    fixture.assert_every_offset_reads_back();
}
