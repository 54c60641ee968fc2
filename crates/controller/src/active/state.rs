//! What the deciding task shares with the connections, and how they hand it a request.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use highwater_host::Host;
use highwater_metadata::condition::Condition;
use highwater_metadata::control::{ControlError, QuorumStatus};
use highwater_metadata::controllers::Controllers;
use highwater_metadata::protection::{Protection, ignores_acls};
use highwater_metadata::settings::Settings;
use highwater_metadata::{Configs, Image, ImageVersion};
use highwater_protocol::{Identity, IncarnationId, NodeId, Refusal};
use highwater_rpc::Certificates;
use highwater_security::acl::{Acls, Denials, Policy};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot};

use crate::decide::Draft;
use crate::mover::Findings;
use crate::quorum::Quorum;
use crate::sessions::Sessions;

/// How many requests may wait for a decision, and so how many share one commit at most.
pub(super) const JOBS_MAX: usize = 256;

/// Decides a request, and returns what answers it once the outcome is committed.
pub(super) type Job =
    Box<dyn FnOnce(&mut Draft, &mut Sessions) -> Box<dyn FnOnce(ImageVersion) + Send> + Send>;

/// What the deciding task shares with the connections.
pub(crate) struct ControllerState {
    pub id: NodeId,
    pub incarnation: IncarnationId,
    pub host: Host,
    pub quorum: Quorum,
    pub certificates: Certificates,
    /// What the settings show of it.
    protection: Protection,
    pub(super) cluster_id: Option<String>,
    pub(super) file: Arc<Configs>,
    /// Present while this controller is active.
    pub(super) sessions: Mutex<Option<Sessions>>,
    pub(super) mover: Mutex<Findings>,
    jobs: mpsc::Sender<Job>,
    /// Notified when a session calls for a change.
    pub wakeup: Notify,
    /// The voters whose release does not support the cluster's feature level.
    pub too_old: Mutex<BTreeSet<NodeId>>,
    /// Absent without an authorizer.
    pub policy: Option<Arc<Policy>>,
    pub denials: Arc<Denials>,
    /// Set once it has taken over, and so has all that was committed before it started.
    pub(super) has_been_active: AtomicBool,
}

pub(crate) struct Jobs(pub(super) mpsc::Receiver<Job>);

impl ControllerState {
    pub fn new(
        host: Host,
        settings: &Settings,
        incarnation: IncarnationId,
        quorum: Quorum,
    ) -> (Arc<Self>, Jobs) {
        let (jobs, queue) = mpsc::channel(JOBS_MAX);
        let certificates = Certificates::default();
        certificates.add_client(quorum.connector().security());
        let controller = Self {
            id: settings.node_id,
            incarnation,
            host,
            quorum,
            certificates,
            protection: Protection::of_settings(settings),
            cluster_id: settings.cluster_id.clone(),
            file: Arc::new(settings.explicit.clone()),
            sessions: Mutex::new(None),
            mover: Mutex::default(),
            jobs,
            wakeup: Notify::new(),
            too_old: Mutex::default(),
            policy: settings.acl_policy(),
            denials: Arc::default(),
            has_been_active: false.into(),
        };
        (Arc::new(controller), Jobs(queue))
    }

    pub fn image(&self) -> Arc<Image> {
        self.quorum.published().borrow().image.clone()
    }

    /// A controller has nothing to tell but its protection.
    pub fn condition(&self) -> Condition {
        let (mut condition, certificates) = (Condition::default(), &self.certificates);
        let expiring = certificates.expiring(self.host.wall_clock_ms());
        condition.protection =
            (self.protection.clone()).with_stores(expiring, certificates.has_refused_store());
        condition.protection.ignores_acls = ignores_acls(&self.file, &self.image());
        condition
    }

    /// Absent until it has caught up: the metadata on its disk may lack a Deny of long ago.
    pub fn acls(&self) -> Option<Acls> {
        let is_loaded = self.has_been_active.load(Ordering::Acquire) || self.quorum.has_caught_up();
        is_loaded.then(|| self.image().acls().clone())
    }

    pub fn identity(&self) -> Identity {
        let ready = self.quorum.leadership().borrow().leader.is_some();
        Identity {
            node: self.id,
            incarnation: self.incarnation,
            founding: self.quorum.founding(),
            ready,
        }
    }

    /// Describes the quorum, if this node leads it. A voter that is too old answers heartbeats
    /// but stores no change, so it is shown as one that does not answer.
    pub fn quorum_status(&self) -> Result<QuorumStatus, ControlError> {
        Ok(self.describe_controllers()?.quorum)
    }

    pub fn describe_controllers(&self) -> Result<Controllers, ControlError> {
        let mut controllers = self
            .quorum
            .describe()
            .ok_or_else(|| self.not_controller())?;
        let too_old = self.too_old.lock();
        for member in &mut controllers.quorum.members {
            member.silent_ms.take_if(|_| too_old.contains(&member.id));
        }
        Ok(controllers)
    }

    pub fn not_controller(&self) -> ControlError {
        ControlError::NotController {
            leader: self.quorum.leadership().borrow().leader,
        }
    }

    /// Fails unless this controller is active and in touch with a majority.
    pub fn with_sessions<T>(
        &self,
        use_them: impl FnOnce(&mut Sessions) -> T,
    ) -> Result<T, ControlError> {
        let mut sessions = self.sessions.lock();
        let sessions = sessions.as_mut().filter(|_| self.quorum.has_lease());
        sessions.map(use_them).ok_or_else(|| self.not_controller())
    }

    /// Runs a decision in its turn. Its result, even a refusal, is given only once a
    /// majority has confirmed that it was made on the latest image.
    pub async fn decide<T: Send + 'static>(
        &self,
        decide: impl FnOnce(&mut Draft, &mut Sessions) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<(T, ImageVersion), ControlError> {
        self.with_sessions(|_| ())?;
        let (reply, decided) = oneshot::channel();
        let job: Job = Box::new(move |draft, sessions| {
            let result = decide(draft, sessions);
            Box::new(move |version| drop(reply.send(result.map(|output| (output, version)))))
        });
        self.jobs
            .send(job)
            .await
            .map_err(|_| self.not_controller())?;
        Ok(decided.await.map_err(|_| self.not_controller())??)
    }

    /// Sends the brokers elsewhere. Call once the deciding task is dropped.
    pub fn retire(&self) {
        *self.sessions.lock() = None;
    }
}
