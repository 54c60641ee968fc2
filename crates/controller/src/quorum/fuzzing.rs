//! The store's recovery as a fuzz target. None of this is in the product's build.
//!
//! An input that starts with an even byte is a whole file. Any other is a list of
//! records, each after one byte of length, which are given good checksums. Each is also
//! tried as a call between controllers.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use highwater_host::Disk;
use highwater_metadata::{Change, Image, ImageVersion};
use highwater_protocol::batch::crc32c;
use highwater_protocol::sealed::{Sealed, seal, unseal};
use highwater_protocol::{Call, DirectoryId, FoundingId, Header, NodeId, Request};

use super::format::{Checkpoint, Entry, LogId, Membership, Payload, Vote};
use super::storage::contents::Contents;
use super::storage::journal::{FILE_NAME, Journal, JournalRecord};
use super::transport::calls::{
    Addressed, Append, Discover, InstallSnapshot, RequestVote, Suspect, TransferLeader,
};
use super::types::{BootstrapRecord, RaftEntry, ReplicaKey};

const WHOLE_FILE: u8 = 0;
const RECORDS: u8 = 1;

fn owner() -> ReplicaKey {
    let (node, directory) = (NodeId(1), DirectoryId::from_random(1));
    ReplicaKey { node, directory }
}

/// Good inputs, made in an empty `directory`.
pub fn samples(disk: &Arc<dyn Disk>, directory: &Path) -> Vec<Vec<u8>> {
    let id = |index| LogId { term: 1, index };
    let entry = |index, payload| {
        let id = id(index);
        JournalRecord::Entry(Entry { id, payload })
    };
    let membership = Membership {
        voters: vec![BTreeSet::from([owner()])],
        learners: Vec::new(),
    };
    let change = Change {
        base: ImageVersion(0),
        records: vec![highwater_metadata::Record::NextProducerId(1000)],
    };
    let records = [
        JournalRecord::Bootstrap(BootstrapRecord {
            founding: FoundingId::from_random(2),
            initial_voters: BTreeSet::from([owner()]),
        }),
        JournalRecord::Vote(Vote {
            term: 1,
            candidate: owner(),
            is_elected: true,
        }),
        JournalRecord::Checkpoint(Checkpoint {
            last: Some(id(0)),
            membership_id: Some(id(0)),
            membership: membership.clone(),
            metadata: Image::default().snapshot(),
        }),
        entry(1, Payload::Change(Arc::new(change))),
        entry(2, Payload::Blank),
        JournalRecord::Truncate(2),
        entry(2, Payload::Membership(membership)),
        JournalRecord::Committed(Some(id(1))),
    ];

    let (mut journal, _) = Journal::open(disk.clone(), directory, owner()).unwrap();
    journal.append(&records).unwrap();
    let file = disk.read(&directory.join(FILE_NAME)).unwrap().unwrap();
    let mut list = vec![RECORDS];
    for sealed in records.iter().map(seal) {
        let body = &sealed[head().len()..sealed.len() - size_of::<u32>()];
        list.push(body.len() as u8);
        list.extend(body);
    }
    vec![[vec![WHOLE_FILE], file].concat(), list]
}

/// Panics unless what `input` puts in an empty `directory` is refused, or else recovers
/// to the same contents after a compaction and a restart. Tells whether it recovered.
pub fn check(disk: &Arc<dyn Disk>, directory: &Path, input: &[u8]) -> bool {
    let open = || Journal::open(disk.clone(), directory, owner());
    match input.split_first() {
        Some((form, file)) if form % 2 == WHOLE_FILE => {
            disk.ensure_directory(directory).unwrap();
            disk.replace(&directory.join(FILE_NAME), file).unwrap();
        }
        Some((_, list)) => open().unwrap().0.append(&records_in(list)).unwrap(),
        None => return false,
    }

    let Ok((journal, records)) = open() else {
        return false;
    };
    drop(journal);
    let (mut journal, again) = open().unwrap();
    assert_eq!(again, records);
    let Ok(contents) = Contents::recover(records) else {
        return false;
    };
    for entry in contents.entries.values() {
        assert_eq!(Entry::from(RaftEntry::from(entry.clone())).id, entry.id);
    }

    journal.replace(&contents.records()).unwrap();
    drop(journal);
    let compacted = Contents::recover(open().unwrap().1).unwrap();
    let summary = |contents: Contents| {
        let ends = (contents.last(), contents.committed);
        (contents.owner, contents.vote, ends, contents.entries)
    };
    assert_eq!(summary(compacted), summary(contents));
    true
}

fn head() -> Vec<u8> {
    [
        &JournalRecord::MAGIC[..],
        &JournalRecord::VERSION.to_be_bytes(),
    ]
    .concat()
}

fn records_in(mut list: &[u8]) -> Vec<JournalRecord> {
    let mut records = Vec::new();
    while let Some((&length, rest)) = list.split_first() {
        let body;
        (body, list) = rest.split_at(rest.len().min(length.into()));
        let mut sealed = [&head(), body].concat();
        sealed.extend(crc32c(&sealed).to_be_bytes());
        records.extend(unseal::<JournalRecord>(&sealed));

        decode::<Discover>(body);
        decode::<Addressed<Append>>(body);
        decode::<Addressed<RequestVote>>(body);
        decode::<Addressed<InstallSnapshot>>(body);
        decode::<Addressed<TransferLeader>>(body);
        decode::<Addressed<Suspect>>(body);
    }
    records
}

fn decode<C: Call>(body: &[u8]) {
    let message = [&C::KEY.to_be_bytes()[..], &[0; 8], body].concat();
    let _ = Request::parse(message[..].into()).and_then(Request::decode_call::<C>);
    let _ = Header::of_call::<C>(0).decode_reply::<C>(Bytes::from([&[0; 4], body].concat()));
}

#[cfg(test)]
mod tests {
    use highwater_host::RealDisk;
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};
    use tempfile::TempDir;

    use super::*;

    #[test]
    fn records_with_good_checksums_are_refused_or_survive_a_compaction() {
        let disk: Arc<dyn Disk> = Arc::new(RealDisk);
        let recovers = |input: &[u8]| check(&disk, TempDir::new().unwrap().path(), input);
        let samples = samples(&disk, TempDir::new().unwrap().path());
        assert!(samples.iter().all(|sample| recovers(sample)));

        let mut random = SmallRng::seed_from_u64(0);
        let refused = (0..100).filter(|_| {
            let mut input = samples[usize::from(RECORDS)].clone();
            let at = random.random_range(1..input.len());
            input[at] = random.random_range(0..8);
            !recovers(&input)
        });
        assert!(refused.count() > 0);
    }
}
