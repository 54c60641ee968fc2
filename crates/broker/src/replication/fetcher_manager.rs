//! Keeps fetchers running for the partitions that the local replicas follow.

use std::collections::BTreeMap;
use std::sync::Arc;

use highwater_host::Task;
use highwater_protocol::{BrokerEpoch, LeaderEpoch, NodeId, PartitionId};

use super::FetcherContext;
use super::assignments::{Assignments, FetcherId};
use super::fetcher;

pub(crate) struct FetcherManager {
    context: Arc<FetcherContext>,
    assignments: Assignments,
    /// Whom each partition follows now, if it has been mentioned since the fetchers were started.
    news: BTreeMap<PartitionId, Option<(NodeId, LeaderEpoch)>>,
    fetchers: BTreeMap<FetcherId, (BrokerEpoch, Task<()>)>,
}

impl FetcherManager {
    pub fn new(context: FetcherContext) -> Self {
        Self {
            context: Arc::new(context),
            assignments: Assignments::default(),
            news: BTreeMap::new(),
            fetchers: BTreeMap::new(),
        }
    }

    /// Takes effect with the next [`Self::start_and_stop`], as a removal does.
    pub fn add_partition(&mut self, id: PartitionId, leader: NodeId, epoch: LeaderEpoch) {
        self.news.insert(id, Some((leader, epoch)));
    }

    pub fn remove_partition(&mut self, id: PartitionId) {
        self.news.insert(id, None);
    }

    pub fn stop_all(&mut self) {
        self.fetchers.clear();
    }

    /// A fetcher whose partitions change starts over, which also ends its long poll.
    pub fn start_and_stop(&mut self, epoch: BrokerEpoch) {
        let changed = self.assignments.update(std::mem::take(&mut self.news));
        self.fetchers
            .retain(|id, (started_in, _)| *started_in == epoch && !changed.contains(id));
        for (&id, assignment) in self.assignments.iter() {
            self.fetchers.entry(id).or_insert_with(|| {
                let context = self.context.clone();
                let task = fetcher::start(context, id.leader, epoch, assignment.clone());
                (epoch, task)
            });
        }
    }
}
