//! The store against openraft's contract, and its recovery from whatever the file holds.

use std::fs;

use highwater_protocol::sealed::{Sealed, seal};
use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio::sync::watch;

use super::cluster::Cluster;
use super::host::lone_host;
use super::member;
use crate::quorum::QuorumError;
use crate::quorum::error::Failure;
use crate::quorum::format::{Entry, LogId, Payload};
use crate::quorum::storage::contents::Contents;
use crate::quorum::storage::journal::{FILE_NAME, Journal, JournalRecord, RECORDS_AT};
use crate::quorum::storage::state_machine::StateMachine;
use crate::quorum::storage::store::{OpenDirectory, Store};
use crate::quorum::types::{ReplicaKey, Types};

impl From<u64> for ReplicaKey {
    fn from(node: u64) -> Self {
        member(node as i32, 0)
    }
}

struct Builder;

impl StoreBuilder<Types, Store, StateMachine, (Cluster, OpenDirectory)> for Builder {
    async fn build(
        &self,
    ) -> Result<((Cluster, OpenDirectory), Store, StateMachine), StorageError<Types>> {
        let (cluster, host) = (Cluster::new(1), lone_host());
        let opened = Store::open(&host, &cluster.config(1), Failure::default()).await;
        let (store, directory) = opened.unwrap();
        let machine = StateMachine::new(store.clone(), watch::Sender::default(), 10);
        Ok(((cluster, directory), store, machine))
    }
}

#[tokio::test]
async fn the_store_passes_openrafts_suite() {
    Suite::test_all(Builder).await.unwrap();
}

fn entry(term: u64, index: u64) -> JournalRecord {
    let (id, payload) = (LogId { term, index }, Payload::Blank);
    JournalRecord::Entry(Entry { id, payload })
}

struct Directory(TempDir);

impl Directory {
    /// Holds `count` entries, each synced by itself.
    fn with_entries(count: u64) -> Self {
        let directory = Self(TempDir::new().unwrap());
        let (mut journal, _) = directory.open().unwrap();
        for index in 0..count {
            journal.append(&[entry(1, index)]).unwrap();
        }
        directory
    }

    fn open(&self) -> Result<(Journal, Vec<JournalRecord>), QuorumError> {
        let disk = lone_host().disk().clone();
        Journal::open(disk, self.0.path(), member(1, 0))
    }

    fn bytes(&self) -> Vec<u8> {
        fs::read(self.0.path().join(FILE_NAME)).unwrap()
    }

    fn open_with(&self, bytes: &[u8]) -> Result<Vec<JournalRecord>, QuorumError> {
        fs::write(self.0.path().join(FILE_NAME), bytes).unwrap();
        self.open().map(|(_, records)| records)
    }
}

#[tokio::test]
async fn a_torn_tail_is_erased_and_the_log_goes_on() {
    let directory = Directory::with_entries(3);
    let (synced, longer) = (directory.bytes(), Directory::with_entries(4).bytes());
    for end in synced.len()..longer.len() {
        let torn = [&synced, &longer[synced.len()..end]].concat();
        assert_eq!(
            directory.open_with(&torn).unwrap().last(),
            Some(&entry(1, 2))
        );
        assert!(
            directory.bytes()[synced.len()..]
                .iter()
                .all(|&byte| byte == 0)
        );
        directory.open().unwrap().0.append(&[entry(2, 3)]).unwrap();
        assert_eq!(directory.open().unwrap().1.last(), Some(&entry(2, 3)));
    }
}

#[tokio::test]
async fn no_flipped_bit_or_cut_in_synced_records_passes_for_a_shorter_log() {
    let directory = Directory::with_entries(3);
    let intact = directory.bytes();
    for position in 0..intact.len() {
        let mut flipped = intact.clone();
        flipped[position] ^= 1 << (position % 8);
        match directory.open_with(&flipped) {
            Ok(records) => assert!(position < RECORDS_AT && records.len() == 4),
            Err(error) => {
                assert!(position >= RECORDS_AT && matches!(error, QuorumError::Damaged { .. }));
            }
        }
        let cut = directory.open_with(&intact[..position]);
        assert!(matches!(cut, Err(QuorumError::Damaged { .. })));
    }
}

#[tokio::test]
async fn a_later_format_is_not_taken_for_damage() {
    #[derive(Serialize, Deserialize)]
    struct LaterMark;
    impl Sealed for LaterMark {
        const MAGIC: [u8; 4] = *b"HWQM";
        const VERSION: u16 = 2;
    }
    let sealed = seal(&LaterMark);
    let bytes = [&(sealed.len() as u32).to_be_bytes()[..], &sealed].concat();
    let opened = Directory::with_entries(0).open_with(&bytes);
    assert!(matches!(
        opened,
        Err(QuorumError::Version { version: 2, .. })
    ));
}

#[tokio::test]
async fn arbitrary_bytes_give_every_synced_record_or_an_error() {
    let directory = Directory::with_entries(8);
    let (intact, records) = (directory.bytes(), directory.open().unwrap().1);
    for seed in 0..500 {
        let mut random = SmallRng::seed_from_u64(seed);
        let mut bytes = intact.clone();
        bytes.resize_with(bytes.len() + random.random_range(0..40), || random.random());
        let start = random.random_range(0..bytes.len());
        let end = bytes.len().min(start + (1 << random.random_range(0..11)));
        bytes[start..end].fill_with(|| random.random());
        let spares_a_mark = start >= RECORDS_AT || end <= RECORDS_AT;
        match directory.open_with(&bytes) {
            Ok(found) if spares_a_mark => assert_eq!(found, records, "seed {seed}"),
            // Only damage to both the latest mark and the latest record can go unseen.
            Ok(found) => assert!(found.len() + 1 >= records.len(), "seed {seed}"),
            Err(error) => assert!(matches!(error, QuorumError::Damaged { .. }), "seed {seed}"),
        }
    }
}

#[test]
fn records_that_no_run_could_write_are_refused() {
    let recover = |tail: &[JournalRecord]| {
        let records = [&[JournalRecord::Owner(member(1, 0)), entry(2, 0)], tail].concat();
        Contents::recover(records).map(|contents| contents.last())
    };
    let last = Some(LogId { term: 3, index: 1 });
    let replaced = [
        entry(2, 1),
        entry(2, 2),
        JournalRecord::Truncate(1),
        entry(3, 1),
    ];
    assert_eq!(recover(&replaced), Ok(last));
    assert!(recover(&[entry(2, 2)]).is_err());
    assert!(recover(&[entry(1, 1)]).is_err());
    assert!(recover(&[JournalRecord::Committed(last)]).is_err());
}
