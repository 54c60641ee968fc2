use std::collections::BTreeMap;
use std::time::Duration;

use highwater_metadata::transactions::TransactionName;
use highwater_protocol::{Offset, TopicId};

use super::*;
use crate::observe::console_state::History;
use crate::peer::shapes::{PARTITION, assert_bytes, partition};

fn call(is_newest_first: bool, count: u32) -> ReadRecords {
    ReadRecords {
        topic: TopicId::from_random(2),
        partitions: Vec::new(),
        is_newest_first,
        count,
        containing: String::new(),
    }
}

/// All the rest of a partition whose records have these times, from `place` on.
fn rest(partition: i32, times: &[i64], place: Offset, is_newest_first: bool) -> RecordPage {
    let all = (0..).zip(times).map(|(offset, &timestamp_ms)| ShownRecord {
        partition,
        offset: Offset(offset),
        timestamp_ms,
        key: None,
        value: None,
        headers: Vec::new(),
        has_more_headers: false,
        outcome: Outcome::Visible,
    });
    let mut records = Vec::from_iter(all.filter(|it| (it.offset < place) == is_newest_first));
    let mut next = Offset(times.len() as i64);
    if is_newest_first {
        records.reverse();
        next = Offset(0);
    }
    let has_more = false;
    RecordPage {
        records,
        progress: [(partition, Progress { next, has_more })].into(),
        examined: 0,
    }
}

#[test]
fn paging_shows_each_record_once_whatever_the_times() {
    let logs: [&[i64]; 3] = [&[1, 9, 2, 2, 7], &[], &[5, 5, 0, 8, 3, 3, 3]];
    for (is_newest_first, count) in [(true, 1), (true, 4), (false, 1), (false, 5)] {
        let call = call(is_newest_first, count);
        let edge = Offset(if is_newest_first { 99 } else { 0 });
        let mut places = Vec::from_iter((0..3).map(|index| (index, edge)));
        let mut shown = BTreeMap::<_, Vec<_>>::new();
        while !places.is_empty() {
            let page = places
                .iter()
                .fold(RecordPage::default(), |all, &(index, place)| {
                    all.merge(
                        rest(index, logs[index as usize], place, is_newest_first),
                        &call,
                    )
                });
            assert!((1..=count as usize).contains(&page.records.len()));
            for record in page.records {
                shown
                    .entry(record.partition)
                    .or_default()
                    .push(record.offset.0);
            }
            let onward = page.progress.into_iter().filter(|(_, it)| it.has_more);
            places = onward.map(|(index, it)| (index, it.next)).collect();
        }
        if is_newest_first {
            shown.values_mut().for_each(|offsets| offsets.reverse());
        }
        let all = [(0, Vec::from_iter(0..5)), (2, Vec::from_iter(0..7))];
        assert_eq!(shown, BTreeMap::from(all));
    }
}

#[test]
fn throughput_ignores_deleted_topics_and_spreads_over_a_pause() {
    let history = History::default();
    let before = [("a".into(), [100, 0, 1]), ("b".into(), [900, 900, 9])].into();
    let after = [("a".into(), [160, 20, 5]), ("c".into(), [40, 0, 2])].into();
    history.note(7, &before, &after, Duration::from_secs(10));
    let expected = Throughput {
        step: 7,
        bytes_in: 50,
        bytes_out: 10,
        records_in: 3,
    };
    assert_eq!(history.samples(), [expected]);
}

#[test]
fn the_calls_keep_their_bytes() {
    let logs = BrokerLogs {
        led: vec![LedLog {
            partition: partition(),
            start: Offset(1),
            high_watermark: Offset(2),
            bytes: 3,
        }],
        bytes: 4,
        disk: Some((6, 5)),
        throughput: vec![Throughput {
            step: 7,
            bytes_in: 8,
            bytes_out: 9,
            records_in: 10,
        }],
        topic_defaults: [("a".to_owned(), (Some("b".to_owned()), 5))].into(),
    };
    let reply = format!("01{PARTITION}020403 04 010605 010e08090a 01016101016205");
    assert_bytes(10_410, (InspectLogs, ""), (logs, &reply));

    let mut read = call(true, 50);
    read.partitions = vec![
        (0, Start::Edge),
        (1, Start::Before(Offset(2))),
        (2, Start::Time(3)),
    ];
    read.containing = "a".to_owned();
    let mut page = rest(1, &[4], Offset(0), false);
    page.records[0].value = Some(Field::new(b"bc", 1));
    page.records[0].headers = vec![(Field::new(b"d", 1), None)];
    page.records[0].outcome = Outcome::HeldBack;
    let topic = &PARTITION[..PARTITION.len() - 2];
    assert_bytes(
        10_411,
        (read, &format!("{topic} 03 0000 020104 040206 01 32 0161")),
        (page, "01 02 00 08 00 01016202 0101640100 00 02 01020200 00"),
    );

    let ids = CoordinatedIds {
        open: vec![OpenTransaction {
            name: TransactionName::new("a"),
            producer_id: 1,
            state: "b".to_owned(),
            age_ms: 2,
            timeout_ms: 3,
            partitions: 4,
            topics: vec!["c".into()],
        }],
        open_count: 5,
        shards: 6,
    };
    let reply = "01 016101 02 0162 02 06 04 010163 05 06";
    assert_bytes(10_412, (ListOpenTransactions, ""), (ids, reply));
}
