//! Why the quorum cannot run, or cannot act.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use highwater_protocol::{FoundingId, NodeId, TooOld};
use tokio::sync::watch;

/// This node does not lead, or could not confirm in time that it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this controller does not lead the quorum")]
pub struct NotLeader;

/// Ends the controller. Each prints as one line.
#[derive(Clone, Debug, thiserror::Error)]
pub enum QuorumError {
    #[error("the controller quorum is misconfigured: {0}")]
    Config(String),
    #[error("{} is locked by another process", .0.display())]
    Locked(PathBuf),
    #[error("{} belongs to node {owner}, and this is node {node}", directory.display())]
    OtherNode {
        directory: PathBuf,
        owner: NodeId,
        node: NodeId,
    },
    #[error(
        "the cluster has the voters {founded:?}, but {configured:?} are configured; list them all, and change them with `highwater controllers`"
    )]
    OtherVoters {
        founded: Vec<NodeId>,
        configured: Vec<NodeId>,
    },
    #[error(
        "{} belongs to another cluster: its founding id is {ours}, and a majority of the voters report a different one ({theirs})",
        directory.display()
    )]
    OtherCluster {
        directory: PathBuf,
        ours: FoundingId,
        theirs: FoundingId,
    },
    #[error(
        "the quorum with founding id {by} has taken the place of this controller's; the log in {} is set aside, and the controller starts again as blank",
        directory.display()
    )]
    Superseded { directory: PathBuf, by: FoundingId },
    #[error(
        "`highwater recover` wrote the log in {}, but the old quorum works again, under controller {leader}; empty that directory to rejoin it, or stop it and recover again",
        directory.display()
    )]
    Needless { directory: PathBuf, leader: NodeId },
    #[error(
        "`highwater recover` wrote the log in {}, but it was run on another controller too, and that quorum has started, under controller {leader}; empty that directory to join it",
        directory.display()
    )]
    RecoveredTwice { directory: PathBuf, leader: NodeId },
    #[error(
        "the metadata log in {} is damaged ({cause}); if a majority of the controllers are intact, wipe that directory, and this one rejoins as blank; if not, run `highwater recover`",
        directory.display()
    )]
    Damaged { directory: PathBuf, cause: String },
    #[error(
        "the metadata log in {} has format version {version}, which this release cannot read",
        directory.display()
    )]
    Version { directory: PathBuf, version: u16 },
    #[error(transparent)]
    TooOld(TooOld),
    #[error("cannot {action} {}: {cause}", path.display())]
    Disk {
        action: &'static str,
        path: PathBuf,
        cause: Arc<io::Error>,
    },
    #[error("the controller quorum stopped: {0}")]
    Stopped(String),
}

impl QuorumError {
    pub(crate) fn disk(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Disk {
            action,
            path: path.to_owned(),
            cause: Arc::new(cause),
        }
    }

    pub(crate) fn stopped(cause: impl ToString) -> Self {
        Self::Stopped(cause.to_string().replace('\n', " "))
    }
}

/// Keeps the first fatal error, since later ones are its consequences.
#[derive(Clone, Default)]
pub(crate) struct Failure(watch::Sender<Option<QuorumError>>);

impl Failure {
    pub fn report(&self, error: QuorumError) {
        self.0.send_modify(|first| {
            first.get_or_insert(error);
        });
    }

    pub fn get(&self) -> Option<QuorumError> {
        self.0.borrow().clone()
    }

    pub async fn wait(&self) -> QuorumError {
        let mut errors = self.0.subscribe();
        let first = errors.wait_for(Option::is_some).await;
        let first = first.ok().and_then(|error| error.clone());
        first.expect("the sender outlives the wait")
    }
}
