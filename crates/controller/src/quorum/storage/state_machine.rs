//! Raft's state machine: replays committed changes into the published image.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use highwater_metadata::Image;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias;
use openraft::{EntryPayload, RaftSnapshotBuilder, StoredMembership};
use tokio::sync::watch;
use tracing::info;

use super::store::Store;
use crate::quorum::Published;
use crate::quorum::types::{Proposal, RaftLogId, RaftSnapshot, RaftSnapshotMeta, Types, Verdict};

pub(crate) struct StateMachine {
    store: Store,
    published: watch::Sender<Published>,
    history_max: u64,
    applied: RaftSnapshotMeta,
}

impl StateMachine {
    /// Starts from the store's snapshot.
    pub fn new(store: Store, published: watch::Sender<Published>, history_max: u64) -> Self {
        let snapshot = store.contents().snapshot.clone();
        let mut machine = Self {
            store,
            published,
            history_max,
            applied: RaftSnapshotMeta::default(),
        };
        if let Some(snapshot) = snapshot {
            machine.restore(snapshot);
        }
        machine
    }

    fn restore(&mut self, snapshot: RaftSnapshot) {
        self.applied = snapshot.meta;
        self.published
            .send_replace(Published::without_history(snapshot.snapshot));
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Arc<Image>;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<RaftLogId>, alias::StoredMembershipOf<Types>)> {
        let applied = self.applied.clone();
        Ok((applied.last_log_id, applied.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let mut verdict = Verdict::Applied;
            self.applied.last_log_id = Some(entry.log_id);
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(Proposal(change)) => {
                    let advance = |now: &mut Published| now.advance(change, self.history_max);
                    if !self.published.send_if_modified(advance) {
                        verdict = Verdict::Refused;
                    }
                }
                EntryPayload::Membership(membership) => {
                    let id = Some(entry.log_id);
                    self.applied.last_membership = StoredMembership::new(id, membership);
                }
            }
            if let Some(responder) = responder {
                responder.send(verdict);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        let snapshot = RaftSnapshot {
            meta: self.applied.clone(),
            snapshot: self.published.borrow().image.clone(),
        };
        let store = self.store.clone();
        SnapshotBuilder { store, snapshot }
    }

    async fn install_snapshot(
        &mut self,
        meta: &RaftSnapshotMeta,
        image: Arc<Image>,
    ) -> io::Result<()> {
        let version = image.version();
        let snapshot = RaftSnapshot {
            meta: meta.clone(),
            snapshot: image,
        };
        self.store.install_snapshot(snapshot.clone()).await?;
        self.restore(snapshot);
        info!("installed a snapshot from the quorum's leader, at metadata version {version}");
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<RaftSnapshot>> {
        Ok(self.store.contents().snapshot.clone())
    }
}

pub(crate) struct SnapshotBuilder {
    store: Store,
    snapshot: RaftSnapshot,
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = Arc<Image>;

    async fn build_snapshot(&mut self) -> io::Result<RaftSnapshot> {
        self.store.save_snapshot(self.snapshot.clone()).await?;
        Ok(self.snapshot.clone())
    }
}
