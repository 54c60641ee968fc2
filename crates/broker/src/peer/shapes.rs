//! The bytes of the calls that only a broker answers, which never change once released.
//!
//! They are written in hex. A call with private fields is pinned in its own file.

use highwater_protocol::{Call, Frame, Header, LeaderEpoch, Offset, PartitionId, TopicId};

use super::{
    CleanedUntil, ReadBatches, ReadLeaderEpochs, ReadStartState, ReadStartWithTransactions,
};

/// A topic's id after its length, and partition 3.
pub const PARTITION: &str = "100000000000000001000000000000000106";

pub fn partition() -> PartitionId {
    PartitionId {
        topic: TopicId::from_random(2),
        index: 3,
    }
}

/// What follows the frame's length.
fn hex(frame: Frame) -> String {
    let mut buffers = Vec::new();
    frame.drain_into(&mut buffers);
    let bytes = buffers.concat();
    bytes[4..]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// Spaces may part the fields.
#[track_caller]
pub fn assert_bytes<C: Call>(
    key: i16,
    (call, body): (C, &str),
    (reply, reply_body): (C::Reply, &str),
) {
    let header = Header::of_call::<C>(1);
    let expected = format!("{key:04x} 0000 00000001 0009686967687761746572 {body}");
    assert_eq!(
        hex(header.encode_call(&call).unwrap()),
        expected.replace(' ', "")
    );
    let reply = hex(header.encode_reply::<C>(&reply).unwrap());
    assert_eq!(reply, format!("00000001 {reply_body}").replace(' ', ""));
}

/// For a reply that only another crate can build.
pub fn decode_reply<C: Call>(body: &str) -> C::Reply {
    let digits = format!("00000001 {body}").replace(' ', "");
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    let bytes = (0..digits.len()).step_by(2).map(byte).collect();
    Header::of_call::<C>(1).decode_reply::<C>(bytes).unwrap()
}

#[test]
fn the_first_releases_calls_keep_their_bytes() {
    let partition = partition();
    let (from, epoch) = (Offset(5), LeaderEpoch(6));
    assert_bytes(
        10_001,
        (ReadBatches { partition, from }, &format!("{PARTITION}0a")),
        (vec![200], "01c8"),
    );
    // The storage crate pins what a reply holds.
    assert_bytes(
        10_002,
        (
            ReadStartState { partition, epoch },
            &format!("{PARTITION}0c"),
        ),
        (None, "00"),
    );
    assert_bytes(
        10_003,
        (CleanedUntil(vec![partition]), &format!("01{PARTITION}")),
        (vec![from], "010a"),
    );
    assert_bytes(
        10_008,
        (ReadLeaderEpochs(vec![partition]), &format!("01{PARTITION}")),
        (vec![Some(epoch), None], "02010c00"),
    );
}

#[test]
fn the_start_of_a_log_with_transactions_keeps_its_bytes() {
    let (partition, epoch) = (partition(), LeaderEpoch(6));
    let call = ReadStartWithTransactions(ReadStartState { partition, epoch });
    let state = "08010000010e02000002000000040204140000010000";
    let transactions = "010c0106080210a01f00020c02000cd00f0e04000ed00f02020c040e01100600000c000000";
    let body = format!("01 {state} {transactions}");
    let reply = decode_reply::<ReadStartWithTransactions>(&body);
    assert_eq!(reply.as_ref().unwrap().0.base(), Offset(4));
    assert_bytes(10_007, (call, &format!("{PARTITION} 0c")), (reply, &body));
}
