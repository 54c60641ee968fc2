//! Keeps a fetcher running for each leader that the local replicas follow.

use std::collections::BTreeMap;
use std::sync::Arc;

use highwater_host::Task;
use highwater_protocol::{BrokerEpoch, LeaderEpoch, NodeId, PartitionId};

use super::fetcher::Assignment;
use super::{FetcherContext, fetcher};

pub(crate) struct FetcherManager {
    context: Arc<FetcherContext>,
    following: BTreeMap<NodeId, Assignment>,
    fetchers: BTreeMap<NodeId, (BrokerEpoch, Assignment, Task<()>)>,
}

impl FetcherManager {
    pub fn new(context: FetcherContext) -> Self {
        Self {
            context: Arc::new(context),
            following: BTreeMap::new(),
            fetchers: BTreeMap::new(),
        }
    }

    /// Takes effect with the next [`Self::start_and_stop`], as a removal does.
    pub fn add_partition(&mut self, id: PartitionId, leader: NodeId, epoch: LeaderEpoch) {
        self.following.entry(leader).or_default().insert(id, epoch);
    }

    pub fn remove_partition(&mut self, id: PartitionId) {
        for assignment in self.following.values_mut() {
            assignment.remove(&id);
        }
    }

    pub fn stop_all(&mut self) {
        self.fetchers.clear();
    }

    /// A fetcher whose partitions change starts over, which also ends its long poll.
    pub fn start_and_stop(&mut self, epoch: BrokerEpoch) {
        self.following
            .retain(|_, assignment| !assignment.is_empty());
        self.fetchers.retain(|leader, (started_in, assignment, _)| {
            *started_in == epoch && self.following.get(leader) == Some(assignment)
        });
        for (&leader, assignment) in &self.following {
            self.fetchers.entry(leader).or_insert_with(|| {
                let task = fetcher::start(self.context.clone(), leader, epoch, assignment.clone());
                (epoch, assignment.clone(), task)
            });
        }
    }
}
