//! What the journal's records add up to. Every read is served from here.

use std::collections::BTreeMap;

use highwater_metadata::controllers::{Addresses, QuorumRecord};
use highwater_metadata::{Extension, Record};

use super::journal::JournalRecord;
use crate::quorum::format::{Entry, LogId, Payload, Vote};
use crate::quorum::types::{BootstrapRecord, RaftSnapshot, ReplicaKey};

pub(crate) struct Contents {
    pub owner: ReplicaKey,
    pub bootstrap_record: Option<BootstrapRecord>,
    pub vote: Option<Vote>,
    pub snapshot: Option<RaftSnapshot>,
    /// The journal drops every entry that its snapshot covers. Memory keeps those after
    /// this one, for followers that are only a little behind.
    pub purged: Option<LogId>,
    pub entries: BTreeMap<u64, Entry>,
    pub committed: Option<LogId>,
    /// Of every roster in the log, since an election may need them before they are known to be
    /// committed. Empty if the cluster has no roster.
    pub addresses: Addresses,
}

impl Contents {
    /// Fails with the reason if no run of a controller could have written `records`.
    pub fn recover(records: Vec<JournalRecord>) -> Result<Self, String> {
        let Some(&JournalRecord::Owner(owner)) = records.first() else {
            return Err("it names no owner".into());
        };
        let mut contents = Self {
            owner,
            bootstrap_record: None,
            vote: None,
            snapshot: None,
            purged: None,
            entries: BTreeMap::new(),
            committed: None,
            addresses: Addresses::new(),
        };
        for record in records {
            contents.replay(record)?;
        }

        contents.purge(contents.snapshot_end());
        let ids = contents.entries.values().map(|entry| entry.id);
        if !LogId::are_consecutive(contents.purged, ids) {
            return Err("its entries are out of order".into());
        }
        if contents.committed > contents.last() {
            return Err("committed entries are missing".into());
        }
        Ok(contents)
    }

    pub fn replay(&mut self, record: JournalRecord) -> Result<(), String> {
        match record {
            JournalRecord::Owner(owner) => self.owner = owner,
            JournalRecord::Bootstrap(bootstrap_record) => {
                self.bootstrap_record = Some(bootstrap_record)
            }
            JournalRecord::Vote(vote) => self.vote = Some(vote),
            JournalRecord::Checkpoint(checkpoint) => {
                let snapshot = RaftSnapshot::try_from(checkpoint);
                self.snapshot = Some(snapshot.map_err(|error| error.to_string())?);
                self.gather_addresses();
            }
            JournalRecord::Entry(entry) => {
                self.addresses.extend(addresses_in(&entry));
                self.entries.insert(entry.id.index, entry);
            }
            JournalRecord::Truncate(index) => drop(self.entries.split_off(&index)),
            JournalRecord::Committed(id) => self.committed = id,
        }
        Ok(())
    }

    /// The fewest records that recover these contents.
    pub fn records(&self) -> Vec<JournalRecord> {
        let mut records = vec![JournalRecord::Owner(self.owner)];
        records.extend(self.bootstrap_record.clone().map(JournalRecord::Bootstrap));
        records.extend(self.vote.map(JournalRecord::Vote));
        let checkpoint = self.snapshot.as_ref().map(Into::into);
        records.extend(checkpoint.map(JournalRecord::Checkpoint));
        let uncovered = self
            .entries
            .range(LogId::index_after(self.snapshot_end())..);
        records.extend(uncovered.map(|(_, entry)| JournalRecord::Entry(entry.clone())));
        records.push(JournalRecord::Committed(self.committed));
        records
    }

    pub fn keep_if_latest(&mut self, snapshot: RaftSnapshot) {
        if snapshot.meta.last_log_id.map(Into::into) >= self.snapshot_end() {
            self.snapshot = Some(snapshot);
            self.gather_addresses();
        }
    }

    fn gather_addresses(&mut self) {
        let roster = self.snapshot.as_ref().and_then(|it| it.snapshot.roster());
        let mut addresses = roster.map(|roster| roster.addresses()).unwrap_or_default();
        let later = self
            .entries
            .range(LogId::index_after(self.snapshot_end())..);
        addresses.extend(later.flat_map(|(_, entry)| addresses_in(entry)));
        self.addresses = addresses;
    }

    pub fn purge(&mut self, last: Option<LogId>) {
        self.purged = self.purged.max(last);
        self.entries = self.entries.split_off(&LogId::index_after(last));
    }

    pub fn snapshot_end(&self) -> Option<LogId> {
        self.snapshot.as_ref()?.meta.last_log_id.map(Into::into)
    }

    pub fn last(&self) -> Option<LogId> {
        let last = self.entries.values().next_back();
        last.map(|entry| entry.id).or(self.purged)
    }
}

fn addresses_in(entry: &Entry) -> Addresses {
    let Payload::Change(change) = &entry.payload else {
        return Addresses::new();
    };
    let rosters = change.records.iter().filter_map(|record| match record {
        Record::Extension(Extension::Quorum(QuorumRecord::Roster(roster))) => Some(roster),
        _ => None,
    });
    rosters.flat_map(|roster| roster.addresses()).collect()
}
