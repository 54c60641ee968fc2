//! Finds out from the other replicas that this broker has not been deposed without knowing it.
//!
//! Unless its election is unclean, a successor comes from the ISR or the ELR. It knows of its
//! election before it commits anything. So if none of them knows a later epoch, nothing has been
//! committed in one. That takes no quorum.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use highwater_host::Task;
use highwater_protocol::{Call, CallKey, LeaderEpoch, NodeId, PartitionId};
use highwater_rpc::Connection;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

use super::PeerClient;
use crate::partition::Partition;
use crate::state::{BrokerContext, MetadataCache};

const WAIT_MAX: Duration = Duration::from_millis(500);
const CALL_TIMEOUT: Duration = Duration::from_secs(2);
const QUESTIONS_PER_CALL_MAX: usize = 1000;

/// Asks another broker for the latest leader epoch that it has heard of, for each partition.
#[derive(Serialize, Deserialize)]
pub(crate) struct ReadLeaderEpochs(pub Vec<PartitionId>);

impl Call for ReadLeaderEpochs {
    const KEY: i16 = CallKey::ReadLeaderEpochs as i16;
    type Reply = Vec<Option<LeaderEpoch>>;
}

impl ReadLeaderEpochs {
    /// A process that has yet to hear of its own registration may know less than the one before.
    pub fn answer(self, broker: &BrokerContext, metadata: &MetadataCache) -> <Self as Call>::Reply {
        let image = metadata.received.borrow().clone();
        let is_registered = (image.broker(broker.id))
            .is_some_and(|it| it.registration.incarnation == broker.incarnation);
        let epoch = |id| Some(image.partition(id).filter(|_| is_registered)?.leader_epoch);
        self.0.into_iter().map(epoch).collect()
    }
}

/// Why a leader cannot be sure that it has no successor.
#[derive(Clone, Copy)]
pub(crate) enum Doubt {
    /// Not every replica that could succeed it has vouched for its epoch.
    Unconfirmed,
    /// Another replica knows a later epoch.
    Superseded,
}

type Question = (PartitionId, oneshot::Sender<Option<LeaderEpoch>>);

/// The task that puts everyone's questions to one other broker.
struct Asker {
    questions: mpsc::UnboundedSender<Question>,
    _task: Task<()>,
}

pub(crate) struct LeadershipCheck {
    peers: Arc<PeerClient>,
    askers: Mutex<BTreeMap<NodeId, Asker>>,
}

impl LeadershipCheck {
    pub fn new(peers: Arc<PeerClient>) -> Self {
        let askers = Mutex::default();
        Self { peers, askers }
    }

    /// The doubts about these leaderships. For a partition that is not listed, no cleanly elected
    /// leader after its epoch had committed anything before the call.
    pub async fn doubts(
        &self,
        led: Vec<(&Partition, LeaderEpoch)>,
    ) -> BTreeMap<PartitionId, Doubt> {
        let (mut doubts, mut answers) = (BTreeMap::new(), Vec::new());
        for (partition, epoch) in led {
            let id = partition.id;
            let Some(candidates) = self.candidates(partition, epoch) else {
                doubts.insert(id, Doubt::Unconfirmed);
                continue;
            };
            answers.extend((candidates.into_iter()).map(|peer| (id, epoch, self.ask(peer, id))));
        }
        let deadline = Instant::now() + WAIT_MAX;
        for (id, epoch, answer) in answers {
            match timeout_at(deadline, answer).await {
                Ok(Ok(Some(known))) if known <= epoch => {}
                Ok(Ok(Some(_))) => {
                    doubts.insert(id, Doubt::Superseded);
                }
                _ => {
                    doubts.entry(id).or_insert(Doubt::Unconfirmed);
                }
            }
        }
        doubts
    }

    /// Who could be elected next. `None` if the epoch has ended.
    fn candidates(&self, partition: &Partition, epoch: LeaderEpoch) -> Option<BTreeSet<NodeId>> {
        // First, since the metadata that ends a proposal is received before it is applied.
        let proposed = partition.proposal().map(|proposal| proposal.isr);
        let image = self.peers.metadata.received.borrow().clone();
        let state = (image.partition(partition.id)).filter(|it| it.leader_epoch == epoch)?;
        let mut candidates = BTreeSet::from_iter(state.isr.iter().chain(&state.elr).copied());
        candidates.extend(proposed.into_iter().flatten().map(|(id, _)| id));
        candidates.remove(&self.peers.broker.id);
        Some(candidates)
    }

    fn ask(&self, peer: NodeId, partition: PartitionId) -> oneshot::Receiver<Option<LeaderEpoch>> {
        let mut askers = self.askers.lock();
        let asker = askers.entry(peer).or_insert_with(|| {
            let (questions, queue) = mpsc::unbounded_channel();
            let _task =
                (self.peers.broker.host).spawn(keep_asking(self.peers.clone(), peer, queue));
            Asker { questions, _task }
        });
        let (reply, answer) = oneshot::channel();
        let _ = asker.questions.send((partition, reply));
        answer
    }
}

/// One call takes all the questions that are waiting. If it fails, they get no answer.
async fn keep_asking(
    peers: Arc<PeerClient>,
    peer: NodeId,
    mut queue: mpsc::UnboundedReceiver<Question>,
) {
    let (mut connection, mut questions) = (None, Vec::new());
    while queue
        .recv_many(&mut questions, QUESTIONS_PER_CALL_MAX)
        .await
        > 0
    {
        questions.retain(|(_, reply)| !reply.is_closed());
        if questions.is_empty() {
            continue;
        }
        let call = ReadLeaderEpochs(questions.iter().map(|&(id, _)| id).collect());
        let epochs;
        (connection, epochs) = exchange(&peers, peer, connection, &call).await.unzip();
        for ((_, reply), epoch) in questions.drain(..).zip(epochs.unwrap_or_default()) {
            let _ = reply.send(epoch);
        }
    }
}

/// The connection from the last call may have been closed since.
async fn exchange(
    peers: &PeerClient,
    peer: NodeId,
    last: Option<Connection>,
    call: &ReadLeaderEpochs,
) -> Option<(Connection, Vec<Option<LeaderEpoch>>)> {
    if let Some(mut connection) = last
        && let Ok(epochs) = connection.call(call, CALL_TIMEOUT).await
    {
        return Some((connection, epochs));
    }
    let mut connection = peers.connect(peer, CALL_TIMEOUT).await.ok()?;
    let epochs = connection.call(call, CALL_TIMEOUT).await.ok()?;
    Some((connection, epochs))
}
