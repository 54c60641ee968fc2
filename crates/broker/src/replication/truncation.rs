//! Brings a follower's log to where it can copy its leader's: by cutting off what the
//! leader lacks, or by starting over where the leader's log begins.

use std::sync::Arc;
use std::time::Duration;

use highwater_protocol::{Call, EpochEnd, LeaderEpoch, PartitionId};
use highwater_rpc::{Connection, RpcError};
use highwater_storage::LogStartState;
use serde::{Deserialize, Serialize};

use crate::node::Node;
use crate::partition::{Partition, Position};

/// Asks the leader of an epoch where its log begins.
#[derive(Serialize, Deserialize)]
pub(crate) struct ReadStartState {
    partition: PartitionId,
    epoch: LeaderEpoch,
}

impl Call for ReadStartState {
    const KEY: i16 = 10_002;
    type Reply = Option<LogStartState>;
}

impl ReadStartState {
    pub fn answer(self, node: &Node) -> Option<LogStartState> {
        node.partition(self.partition)?.start_state(self.epoch)
    }
}

/// A log from whose end the leader would not read on.
pub(crate) struct DivergedLog {
    pub partition: Arc<Partition>,
    pub asked: Position,
    /// Where the leader's log parts from it. Without this, the leader's starts later.
    pub diverging: Option<EpochEnd>,
}

impl DivergedLog {
    /// Holds up the metadata no longer than one partition takes. Returns false if
    /// fetching again at once is of no use.
    pub async fn truncate(
        self,
        node: &Node,
        leader: &mut Connection,
        limit: Duration,
    ) -> Result<bool, RpcError> {
        let Self {
            partition,
            asked,
            diverging,
        } = self;
        let signals = node.signals.clone();
        // After the metadata went back, this may be the only copy of what the leader lacks.
        if node.membership.seen.lock().is_in_doubt(partition.id)
            && !can_be_elected(node, partition.id)
        {
            signals.displaced.add(partition.id);
            return Ok(false);
        }
        if let Some(diverging) = diverging {
            let truncate = move || {
                let is_cut = partition.truncate(asked, diverging);
                is_cut.map_err(|error| signals.fail(error.into())) == Ok(true)
            };
            return Ok(change_layout(node, truncate).await);
        }

        let call = ReadStartState {
            partition: partition.id,
            epoch: asked.leader_epoch,
        };
        let start_state = leader.call(&call, limit).await?;
        let Some(start_state) =
            start_state.filter(|start_state| start_state.base() > asked.log_end)
        else {
            return Ok(false);
        };
        let restart = move || {
            let is_restarted = !signals.cannot_write()
                && partition
                    .restart(asked, start_state)
                    .map_err(|error| signals.write_failed(error))
                    .is_ok();
            if !is_restarted {
                partition.give_up_records(asked);
            }
            is_restarted
        };
        Ok(change_layout(node, restart).await)
    }
}

fn can_be_elected(node: &Node, id: PartitionId) -> bool {
    let image = node.image();
    let state = image.partition(id);
    state.is_some_and(|state| state.isr.contains(&node.id) || state.elr.contains(&node.id))
}

async fn change_layout(node: &Node, work: impl FnOnce() -> bool + Send + 'static) -> bool {
    let layout_lock = node.layout_lock.clone().lock_owned().await;
    let working = node.host.blocking(move || {
        let _layout_lock = layout_lock;
        work()
    });
    working.await
}
