//! The log is in Kafka's formats, spelled out here byte by byte.

use highwater_groups::{GroupRecord, RecordError};
use highwater_protocol::ErrorCode::*;
use proptest::prelude::*;

use crate::consumer::Consumer;
use crate::harness::*;
use crate::requests::*;

const OFFSET_KEY: &[u8] = b"\0\x01\0\x04shop\0\x06orders\0\0\0\0";
const GROUP_KEY: &[u8] = b"\0\x02\0\x04shop";

fn record(key: &'static [u8], fields: &[&[u8]]) -> GroupRecord {
    GroupRecord {
        key: key.into(),
        value: Some(fields.concat().into()),
    }
}

#[test]
fn an_offset_is_written_with_its_topic_id_or_else_its_expiry() {
    let mut broker = Broker::new();
    broker.commit(commit("", -1, 5));
    broker.commit(commit("", -1, 5).with_retention_time_ms(7));

    let [offset, now, expiry] = [5, WALL_CLOCK_MS, WALL_CLOCK_MS + 7].map(i64::to_be_bytes);
    let topic_id = 1_u128.to_be_bytes();
    assert_eq!(
        broker.log.records,
        [
            record(
                OFFSET_KEY,
                &[
                    b"\0\x04",
                    &offset,
                    &[0xff; 4],
                    b"\x01",
                    &now,
                    b"\x01\0\x10",
                    &topic_id
                ]
            ),
            record(OFFSET_KEY, &[b"\0\x01", &offset, b"\0\0", &now, &expiry]),
        ]
    );
    broker.move_coordinator();
    assert_eq!(broker.offsets(), [5]);
}

#[test]
fn a_group_is_written_at_version_three() {
    let mut broker = Broker::new();
    let [member] = broker.stable_group([join("")]);
    let id = member.as_bytes();
    let expected = record(
        GROUP_KEY,
        &[
            b"\0\x03\0\x08consumer\0\0\0\x01\0\x05range\0\x28",
            id,
            &WALL_CLOCK_MS.to_be_bytes(),
            b"\0\0\0\x01\0\x28",
            id,
            b"\xff\xff\0\x03app\0\x0a/127.0.0.1",
            &30_000_i32.to_be_bytes(),
            &10_000_i32.to_be_bytes(),
            b"\0\0\0\x06orders\0\0\0\x28",
            id,
        ],
    );
    assert_eq!(broker.log.records, [expected]);
}

#[test]
fn a_consumer_group_is_written_as_five_kinds_of_record() {
    let mut broker = Broker::new();
    Consumer::new("ann").beat(&mut broker);
    let (topic, two) = (1_u128.to_be_bytes(), 2_i32.to_be_bytes());
    let indexes = b"\x03\0\0\0\0\0\0\0\x01";
    let expected = [
        record(
            b"\0\x05\0\x04shop\0\x03ann",
            &[
                b"\0\0\0\0\x04app\x0b/127.0.0.1\x02\x07orders\x01",
                &30_000_i32.to_be_bytes(),
                b"\0\0",
            ],
        ),
        record(
            b"\0\x07\0\x04shop\0\x03ann",
            &[b"\0\0\x02", &topic, indexes, b"\0\0"],
        ),
        record(
            b"\0\x08\0\x04shop\0\x03ann",
            &[
                b"\0\0",
                &two,
                b"\0\0\0\0\0\x02",
                &topic,
                indexes,
                b"\x01\0\x09\x03",
                &two,
                &two,
                b"\x01\0",
            ],
        ),
        record(b"\0\x06\0\x04shop", &[b"\0\0", &two, b"\0"]),
    ];
    let (epoch, others) = broker.log.records.split_last().unwrap();
    assert_eq!(others, expected);
    assert_eq!(epoch.key, &b"\0\x03\0\x04shop"[..]);
    let (before_hash, hash) = epoch.value.as_ref().unwrap().split_at(9);
    assert_eq!(
        (before_hash, hash.len()),
        (&b"\0\0\0\0\0\x02\x01\0\x08"[..], 8)
    );
}

#[test]
fn the_oldest_and_the_flexible_group_formats_load() {
    let oldest: &[&[u8]] = &[
        b"\0\0\0\x01c\0\0\0\x07\0\x01p\0\x01m\0\0\0\x01",
        b"\0\x01m\0\0\0\0\0\0\x27\x10\0\0\0\x01s\0\0\0\x01a",
    ];
    let flexible: &[&[u8]] = &[
        b"\0\x04\x02c\0\0\0\x07\x02p\x02m\0\0\0\0\0\0\0\0\x02",
        b"\x02m\0\x01\x01\0\0\x27\x10\0\0\x27\x10\x02s\x02a\x01\x05\x01?\0",
    ];
    for fields in [oldest, flexible] {
        let mut broker = Broker::new();
        broker.log.records.push(record(GROUP_KEY, fields));
        broker.move_coordinator();
        assert_eq!(broker.sync_at_once(sync("m", 7, &[])).assignment, "a");
        assert_eq!(broker.heartbeat(heartbeat("m", 6)), Some(IllegalGeneration));
    }
}

#[test]
fn a_record_of_an_unknown_kind_is_named_as_such() {
    let mut shard = Broker::new().shard;
    assert_eq!(
        shard.replay(b"\0\x63", None, 0),
        Err(RecordError::UnknownType(99))
    );
    assert_eq!(
        shard.replay(GROUP_KEY, Some(b"\0\x05"), 0),
        Err(RecordError::UnknownVersion(5))
    );
}

proptest! {
    #[test]
    fn a_damaged_record_of_a_consumer_group_causes_no_panic(
        which: prop::sample::Index,
        position: prop::sample::Index,
        byte: u8,
    ) {
        let mut broker = Broker::new();
        let [mut ann, mut bob] = ["ann", "bob"].map(Consumer::new);
        ann.beat(&mut broker);
        bob.beat(&mut broker);
        broker.join(crate::embedded::join_owning("old", &[]));
        let record = which.get_mut(&mut broker.log.records);
        let mut value = record.value.clone().unwrap().to_vec();
        *position.get_mut(&mut value) = byte;

        if broker.shard.replay(&record.key, Some(&value), 0).is_ok() {
            record.value = Some(value.into());
            broker.move_coordinator();
            ann.beat(&mut broker);
            bob.beat(&mut broker);
            broker.pass(3 * CHECK_SECONDS);
        }
    }

    #[test]
    fn a_damaged_record_causes_no_panic_and_a_cut_one_is_refused(
        which in 0..2_usize,
        position: prop::sample::Index,
        byte: u8,
    ) {
        let mut broker = Broker::new();
        let [member, _] = broker.stable_static_pair();
        broker.commit(commit(&member, 1, 5));
        let GroupRecord { key, value } = broker.log.records[which].clone();
        let mut value = value.unwrap().to_vec();
        let position = position.index(value.len());
        let cut = broker.shard.replay(&key, Some(&value[..position]), 0);
        prop_assert_eq!(cut, Err(RecordError::Truncated));

        value[position] = byte;
        if broker.shard.replay(&key, Some(&value), 0).is_ok() {
            broker.log.records[which].value = Some(value.into());
            broker.move_coordinator();
            broker.join(join_static("", "east"));
            broker.pass(REBALANCE_SECONDS);
        }
    }
}
