//! How much this broker's disks hold.

use std::sync::Arc;

use highwater_metadata::moves::Usage;

use super::PartitionTable;

impl PartitionTable {
    pub async fn usage(self: &Arc<Self>) -> Usage {
        self.read_for_monitoring(|table| {
            let replicas = table.all().into_iter().map(|it| (it.id, it.size()));
            // Directories that give the same figures share a file system.
            let mut spaces = Vec::from_iter(table.directories.iter().filter_map(|it| it.space()));
            spaces.retain(|&(total, _)| total > 0);
            spaces.sort();
            spaces.dedup_by(|a, b| a.0 == b.0 && a.1.abs_diff(b.1) < 1 << 20);
            let add =
                |a: (u64, u64), b: (u64, u64)| (a.0.saturating_add(b.0), a.1.saturating_add(b.1));
            Usage::new(replicas.collect(), spaces.into_iter().reduce(add))
        })
        .await
    }
}
