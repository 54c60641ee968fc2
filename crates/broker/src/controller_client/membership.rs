//! This broker's registration, and what the next heartbeat is to say of it.

use highwater_metadata::control::LogReport;
use highwater_protocol::{BrokerEpoch, IncarnationId};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// A broker that keeps stopping before it can register lists no more than this many.
const INTACT_INCARNATIONS_MAX: usize = 16;

#[derive(Default)]
pub(crate) struct Membership {
    pub epoch: watch::Sender<Option<BrokerEpoch>>,

    pub(super) state: Mutex<State>,
    /// Cancelled when the controller lets the broker go.
    pub(super) released: CancellationToken,
}

#[derive(Default)]
pub(super) struct State {
    /// Earlier incarnations whose writes are all on disk, until this one has registered.
    intact_since: Vec<IncarnationId>,
    /// The registration that the local replicas have caught up with.
    pub applied_epoch: Option<BrokerEpoch>,
    pub logs: Vec<LogReport>,
    pub is_leaving: bool,
    /// When the session that a controller last confirmed runs out.
    pub session_end: Option<Instant>,
}

impl Membership {
    pub fn intact_since(&self) -> Vec<IncarnationId> {
        self.state.lock().intact_since.clone()
    }

    pub fn set_intact_since(&self, mut incarnations: Vec<IncarnationId>) {
        incarnations.truncate(INTACT_INCARNATIONS_MAX);
        self.state.lock().intact_since = incarnations;
    }

    /// Returns whether the controller should hear of it at once.
    pub fn record_applied<'a>(
        &self,
        epoch: BrokerEpoch,
        logs: impl Iterator<Item = &'a LogReport>,
    ) -> bool {
        let logs: Vec<_> = logs.cloned().collect();
        let mut state = self.state.lock();
        let is_news = state.applied_epoch != Some(epoch) || state.logs != logs;
        (state.applied_epoch, state.logs) = (Some(epoch), logs);
        is_news
    }

    /// Asks for a hand-over. The future resolves when the controller lets the broker go.
    pub fn leave(&self) -> impl Future<Output = ()> + use<> {
        self.state.lock().is_leaving = true;
        self.released.clone().cancelled_owned()
    }

    pub fn is_in_touch(&self) -> bool {
        self.state.lock().session_end > Some(Instant::now())
    }

    pub async fn registered(&self) {
        let _ = self.epoch.subscribe().wait_for(Option::is_some).await;
    }
}
