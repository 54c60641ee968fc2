//! The bytes that the first release stores and sends. None of them may ever change.
//!
//! Each is written in hex, with a space between fields. A capital word stands for the bytes
//! that `PARTS` gives it.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::Arc;

use highwater_host::RealDisk;
use highwater_metadata::{Change, ImageVersion, Record, Snapshot};
use highwater_protocol::batch::crc32c;
use highwater_protocol::sealed::{seal, unseal};
use highwater_protocol::{Call, FoundingId, Frame, Header, IncarnationId, NodeId, Request};
use tempfile::TempDir;

use super::member;
use crate::quorum::format::{Checkpoint, Entry, LogId, Membership, Payload, Vote};
use crate::quorum::storage::journal::{FILE_NAME, Journal, JournalRecord};
use crate::quorum::transport::calls::{
    Addressed, Append, Appended, Ballot, BootstrapState, Discover, DiscoverReply, InstallSnapshot,
    Invite, RequestVote, Suspect, Suspicion, TransferLeader, Undelivered,
};
use crate::quorum::types::{BootstrapRecord, RaftEntry};

const PARTS: [(&str, &str); 11] = [
    ("ONE", "02 10 0000000000000001 00000000000000a1"),
    ("TWO", "04 10 0000000000000001 00000000000000a2"),
    ("THREE", "06 10 0000000000000001 00000000000000a3"),
    ("FOUNDING", "10 0000000000000001 00000000000000f0"),
    ("PROCESS", "10 0000000000000001 00000000000000c0"),
    ("ID", "07 ac02"),
    ("VOTE", "09 ONE 01"),
    ("BOOTSTRAP", "FOUNDING 02 ONE TWO"),
    ("MEMBERSHIP", "02 01 ONE 02 ONE TWO 01 THREE"),
    ("CHECKPOINT", "01 ID 01 03 04 MEMBERSHIP 05 01 08 d00f"),
    ("ADDRESS", "FOUNDING TWO PROCESS"),
];

const ID: LogId = LogId {
    term: 7,
    index: 300,
};

fn bytes(text: &str) -> Vec<u8> {
    let word = |word: &str| match PARTS.iter().find(|(name, _)| *name == word) {
        Some((_, part)) => bytes(part),
        None => (0..word.len())
            .step_by(2)
            .map(|at| u8::from_str_radix(&word[at..at + 2], 16).unwrap())
            .collect(),
    };
    text.split_whitespace().flat_map(word).collect()
}

fn sealed(text: &str) -> Vec<u8> {
    let content = bytes(text);
    [&content[..], &crc32c(&content).to_be_bytes()].concat()
}

fn vote() -> Vote {
    Vote {
        term: 9,
        candidate: member(1, 0xa1),
        is_elected: true,
    }
}

fn bootstrap_record() -> BootstrapRecord {
    BootstrapRecord {
        founding: FoundingId::from_random(0xf0 << 1),
        initial_voters: BTreeSet::from([member(1, 0xa1), member(2, 0xa2)]),
    }
}

fn membership() -> Membership {
    Membership {
        voters: vec![[member(1, 0xa1)].into(), bootstrap_record().initial_voters],
        learners: vec![member(3, 0xa3)],
    }
}

fn checkpoint() -> Checkpoint {
    Checkpoint {
        last: Some(ID),
        membership_id: Some(LogId { term: 3, index: 4 }),
        membership: membership(),
        metadata: Snapshot {
            version: ImageVersion(5),
            records: vec![Record::NextProducerId(1000)],
        },
    }
}

/// An entry of each kind, after a round trip through openraft's own type.
fn entries() -> [Entry; 3] {
    let change = Change {
        base: ImageVersion(6),
        records: vec![Record::NextProducerId(1000)],
    };
    let payloads = [
        Payload::Blank,
        Payload::Change(Arc::new(change)),
        Payload::Membership(membership()),
    ];
    payloads.map(|payload| RaftEntry::from(Entry { id: ID, payload }).into())
}

fn addressed<M>(message: M) -> Addressed<M> {
    Addressed {
        founding: bootstrap_record().founding,
        to: member(2, 0xa2),
        sender: IncarnationId::from_random(0xc0 << 1),
        message,
    }
}

/// Without its length.
fn message(frame: Frame) -> Vec<u8> {
    let mut buffers = Vec::new();
    frame.drain_into(&mut buffers);
    buffers.concat().split_off(4)
}

#[track_caller]
fn assert_call<C: Call + Debug>(call: C, key: i16, body: &str) {
    let sent = message(Header::of_call::<C>(1).encode_call(&call).unwrap());
    assert!(sent.starts_with(&bytes(&format!("{key:04x} 0000 00000001"))));
    let client_id_bytes = i16::from_be_bytes([sent[8], sent[9]]).max(0) as usize;
    assert_eq!(sent[10 + client_id_bytes..], bytes(body));

    let read = Request::parse(sent[..].into()).and_then(Request::decode_call::<C>);
    assert_eq!(format!("{:?}", read.unwrap()), format!("{call:?}"));
}

#[track_caller]
fn assert_reply<C: Call<Reply: Debug>>(reply: C::Reply, body: &str) {
    let (header, expected) = (Header::of_call::<C>(1), bytes(&format!("00000001 {body}")));
    assert_eq!(message(header.encode_reply::<C>(&reply).unwrap()), expected);
    let read = header.decode_reply::<C>(expected.into()).unwrap();
    assert_eq!(format!("{read:?}"), format!("{reply:?}"));
}

#[test]
fn each_journal_record_keeps_its_bytes() {
    let [blank, change, members] = entries().map(JournalRecord::Entry);
    for (record, body) in [
        (JournalRecord::Owner(member(1, 0xa1)), "00 ONE"),
        (JournalRecord::Bootstrap(bootstrap_record()), "01 BOOTSTRAP"),
        (JournalRecord::Vote(vote()), "02 VOTE"),
        (JournalRecord::Checkpoint(checkpoint()), "03 CHECKPOINT"),
        (blank, "04 ID 00"),
        (change, "04 ID 01 06 01 08 d00f"),
        (members, "04 ID 02 MEMBERSHIP"),
        (JournalRecord::Truncate(300), "05 ac02"),
        (JournalRecord::Committed(Some(ID)), "06 01 ID"),
    ] {
        let expected = sealed(&format!("48575152 0001 {body}"));
        assert_eq!(seal(&record), expected, "{record:?}");
        assert_eq!(unseal(&expected), Ok(record));
    }
}

#[test]
fn a_new_journal_is_two_slots_and_its_owner() {
    let directory = TempDir::new().unwrap();
    Journal::open(Arc::new(RealDisk), directory.path(), member(1, 0xa1)).unwrap();

    let mut slot = [bytes("0000000c"), sealed("4857514d 0001 a108")].concat();
    slot.resize(512, 0);
    let owner = [bytes("0000001d"), sealed("48575152 0001 00 ONE")].concat();
    let file = std::fs::read(directory.path().join(FILE_NAME)).unwrap();
    assert_eq!(file, [slot.repeat(2), owner].concat());
}

#[test]
fn discovery_keeps_its_bytes() {
    let discover = Discover {
        may_found: true,
        is_news: false,
    };
    assert_call(discover, 10_200, "01 00");
    for (bootstrap_state, state) in [
        (BootstrapState::Blank, "00"),
        (BootstrapState::Joining, "01"),
        (BootstrapState::Joined(bootstrap_record()), "02 BOOTSTRAP"),
    ] {
        let reply = DiscoverReply {
            member: member(2, 0xa2),
            voter_ids: vec![NodeId(1), NodeId(2)],
            bootstrap_state,
            has_lease: true,
        };
        assert_reply::<Discover>(reply, &format!("TWO 02 02 04 {state} 01"));
    }
}

#[test]
fn an_invitation_keeps_its_bytes() {
    let founding = bootstrap_record().founding;
    let invite = Invite {
        to: NodeId(2),
        founding,
        ancestors: vec![founding],
        controllers: [(NodeId(1), "c:7".parse().unwrap())].into(),
    };
    assert_call(invite, 10_381, "04 FOUNDING 01 FOUNDING 01 02 01 63 07");
    assert_reply::<Invite>(Some(member(2, 0xa2)), "01 TWO");
}

#[test]
fn replication_keeps_its_bytes() {
    let append = Append {
        vote: vote(),
        previous: Some(ID),
        entries: entries().into(),
        committed: None,
    };
    let body = "ADDRESS VOTE 01 ID 03 ID 00 ID 01 06 01 08 d00f ID 02 MEMBERSHIP 00";
    assert_call(addressed(append), 10_201, body);
    for (reply, body) in [
        (Ok(Appended::All), "00 00"),
        (Ok(Appended::UpTo(Some(ID))), "00 01 01 ID"),
        (Ok(Appended::Conflict), "00 02"),
        (Ok(Appended::HigherVote(vote())), "00 03 VOTE"),
        (Err(Undelivered::Blank), "01 00"),
        (Err(Undelivered::OtherCluster), "01 01"),
        (Err(Undelivered::OtherMember(member(2, 0xa2))), "01 02 TWO"),
        (Err(Undelivered::Stopping), "01 03"),
    ] {
        assert_reply::<Addressed<Append>>(reply, body);
    }

    let install = InstallSnapshot {
        vote: vote(),
        checkpoint: checkpoint(),
    };
    assert_call(addressed(install), 10_203, "ADDRESS VOTE CHECKPOINT");
    assert_reply::<Addressed<InstallSnapshot>>(Ok(vote()), "00 VOTE");
}

#[test]
fn elections_keep_their_bytes() {
    let request = RequestVote {
        vote: vote(),
        last: Some(ID),
        is_pre_vote: false,
        is_transfer: true,
    };
    assert_call(addressed(request), 10_202, "ADDRESS VOTE 01 ID 00 01");
    let ballot = Ballot {
        vote: vote(),
        last: Some(ID),
        is_granted: false,
    };
    assert_reply::<Addressed<RequestVote>>(Ok(ballot), "00 VOTE 01 ID 00");

    let transfer = TransferLeader {
        from: vote(),
        successor: member(3, 0xa3),
        last: Some(ID),
    };
    assert_call(addressed(transfer), 10_204, "ADDRESS VOTE THREE 01 ID");
    assert_reply::<Addressed<TransferLeader>>(Ok(()), "00");

    let suspect = Suspect {
        vote: vote(),
        incarnation: IncarnationId::from_random(0xc0 << 1),
    };
    assert_call(addressed(suspect), 10_205, "ADDRESS VOTE PROCESS");
    assert_reply::<Addressed<Suspect>>(Ok(Suspicion::NotShared), "00 00");
    assert_reply::<Addressed<Suspect>>(Ok(Suspicion::Shared { last: Some(ID) }), "00 01 01 ID");
}
