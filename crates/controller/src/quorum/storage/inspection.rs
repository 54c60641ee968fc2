//! Reads a controller's directory before the start, and changes nothing.

use highwater_host::Disk;
use highwater_metadata::Record;
use highwater_protocol::FoundingId;

use super::contents::Contents;
use super::journal::Journal;
use super::store;
use crate::quorum::format::Payload;
use crate::quorum::{QuorumConfig, QuorumError};

/// The cluster that a directory belongs to, as far as it knows.
#[derive(Default)]
pub struct Inspected {
    pub founding: Option<FoundingId>,
    pub cluster_id: Option<String>,
    /// Its founding ids before it was recovered. Absent until the log has anything that could tell.
    pub ancestors: Option<Vec<FoundingId>>,
}

/// Fails where [`crate::quorum::Quorum::start`] would refuse the directory. It blocks.
pub fn inspect(
    disk: &(dyn Disk + 'static),
    config: &QuorumConfig,
) -> Result<Inspected, QuorumError> {
    config.for_raft()?;
    let Some(records) = Journal::read(disk, &config.directory)? else {
        return Ok(Inspected::default());
    };
    let contents = store::recover(records, config)?;
    Ok(Inspected {
        founding: contents
            .bootstrap_record
            .as_ref()
            .map(|bootstrap_record| bootstrap_record.founding),
        cluster_id: cluster_id(&contents),
        // The log of a recovered quorum begins with a snapshot.
        ancestors: (contents.snapshot.as_ref())
            .map(|it| it.snapshot.ancestors().to_vec())
            .or_else(|| contents.last().map(|_| Vec::new())),
    })
}

fn cluster_id(contents: &Contents) -> Option<String> {
    let entries = contents.entries.values();
    let committed = entries.take_while(|entry| Some(entry.id) <= contents.committed);
    let mut records = committed.flat_map(|entry| match &entry.payload {
        Payload::Change(change) => &change.records[..],
        Payload::Blank | Payload::Membership(_) => &[],
    });
    let snapshot = contents.snapshot.as_ref();
    let cluster = (snapshot.and_then(|snapshot| snapshot.snapshot.cluster())).or_else(|| {
        records.find_map(|record| match record {
            Record::Founded(cluster) => Some(cluster),
            _ => None,
        })
    });
    cluster.map(|cluster| cluster.id.clone())
}
