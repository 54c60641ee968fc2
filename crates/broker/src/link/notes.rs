//! What this broker has seen of one link's source. None of it outlasts the process.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use highwater_metadata::link::SkippedTopic;
use highwater_protocol::{LeaderEpoch, Offset, PartitionId};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tracing::{info, warn};

use super::Trouble;
use crate::state::Throttle;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Concern {
    Security,
    Topics,
    Acls,
    Offsets,
    ActiveGroups,
}

impl Concern {
    fn words(self) -> &'static str {
        match self {
            Self::Security => "connections cannot be secured",
            Self::Topics => "topics and their settings are not followed",
            Self::Acls => "ACLs are not followed",
            Self::ActiveGroups => "some groups keep their own offsets",
            Self::Offsets => "groups' offsets are not followed",
        }
    }
}

/// The source's last answer about a partition whose log continues the copy.
#[derive(Clone, Copy)]
pub(super) struct Heard {
    pub at: Instant,
    pub start: Offset,
    pub high_watermark: Offset,
    pub leader_epoch: LeaderEpoch,
}

#[derive(Clone, Default)]
pub(super) struct Seen {
    pub heard: Option<Heard>,
    pub trouble: Option<Trouble>,
    /// When the copy last had all that the source had.
    pub caught_up_at_ms: i64,
}

#[derive(Default)]
pub(super) struct Notes {
    link: Arc<str>,
    pub throttle: Throttle,
    pub copied_bytes: AtomicU64,
    /// Notified when the source's leaders may have changed.
    pub reroute: Notify,
    /// Held from reading groups' offsets to writing them, so that older ones never follow newer.
    pub offsets_turn: tokio::sync::Mutex<()>,
    pub skipped: Mutex<Vec<SkippedTopic>>,
    /// By the partition and our own leader epoch.
    partitions: Mutex<BTreeMap<(PartitionId, LeaderEpoch), Seen>>,
    problems: Mutex<BTreeMap<Concern, Trouble>>,
}

impl Notes {
    pub fn new(link: Arc<str>) -> Self {
        Self {
            link,
            ..Self::default()
        }
    }

    pub fn seen(&self, led: (PartitionId, LeaderEpoch)) -> Seen {
        let partitions = self.partitions.lock();
        partitions.get(&led).cloned().unwrap_or_default()
    }

    pub fn update(&self, led: (PartitionId, LeaderEpoch), change: impl FnOnce(&mut Seen)) {
        change(self.partitions.lock().entry(led).or_default());
    }

    pub fn keep_only(&self, is_led: impl Fn(&(PartitionId, LeaderEpoch)) -> bool) {
        self.partitions.lock().retain(|led, _| is_led(led));
    }

    /// The log gets a line when a problem begins, and one when it ends.
    pub fn set_problem(&self, concern: Concern, trouble: Option<Trouble>) {
        let (link, words) = (&self.link, concern.words());
        let mut problems = self.problems.lock();
        match (problems.remove(&concern), &trouble) {
            (None, Some(cause)) => warn!("link {link}: {words}: {}", cause.escape_debug()),
            (Some(_), None) => info!("link {link}: no longer true that {words}"),
            _ => {}
        }
        problems.extend(trouble.map(|trouble| (concern, trouble)));
    }

    pub fn problems(&self) -> Vec<String> {
        let problems = self.problems.lock();
        let told =
            (problems.iter()).map(|(concern, cause)| format!("{}: {cause}", concern.words()));
        told.collect()
    }

    /// Call when another broker follows the topics and the ACLs.
    pub fn forget_catalogue(&self) {
        self.skipped.lock().clear();
        (self.problems.lock()).retain(|it, _| !matches!(it, Concern::Topics | Concern::Acls));
    }
}
