//! All that the nodes and the backup have, and which metadata to go on from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use highwater_metadata::recovery::{HeldReplica, Inventory, Recovery};
use highwater_metadata::{Change, Image, ImageVersion, Snapshot};
use highwater_protocol::{Endpoint, FoundingId, NodeId};

use super::findings::{RebuildError, Source};
use crate::quorum::Survivor;

#[derive(Default)]
pub(super) struct Evidence {
    pub copies: BTreeMap<Source, Found>,
    /// The latest copy of each cluster, by its origin. The others are not kept.
    latest: BTreeMap<FoundingId, (Rank, Source, Image)>,
    unreadable: BTreeSet<Source>,
    own: Option<(NodeId, Survivor)>,
    pub brokers: BTreeMap<NodeId, Holdings>,
    /// Why each broker that was asked has not answered.
    pub silent: BTreeMap<NodeId, String>,
    /// Where no controller answered.
    pub unheard: BTreeSet<Endpoint>,
    /// The nodes that are in touch with an active controller.
    pub in_touch: BTreeSet<Source>,
    pub notes: Vec<String>,
}

/// How much of the cluster's history a copy has. Of two with as much, an original is the better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    version: ImageVersion,
    is_original: bool,
}

/// What is remembered of each copy of the metadata.
#[derive(Clone, Copy)]
pub(super) struct Found {
    pub origin: FoundingId,
    pub founding: FoundingId,
    pub version: ImageVersion,
    /// Wiped controllers that are started found a cluster in which nothing ever happens.
    is_used: bool,
}

pub(super) struct Holdings {
    /// Absent if the broker's disks are new.
    pub founding: Option<FoundingId>,
    /// Each with whether the broker's own copy of the metadata places it there.
    pub replicas: Vec<(HeldReplica, bool)>,
    /// That copy, if it has one.
    pub copy: Option<Image>,
}

impl Evidence {
    pub fn add_survivor(&mut self, node: NodeId, survivor: Option<Survivor>) {
        let Some(survivor) = survivor else {
            return;
        };
        let (source, image) = (Source::Controller(node), survivor.committed.clone());
        // A recovery that has never run knows no more than the metadata that it was made from.
        let unused = image.recovery().filter(|_| !survivor.has_voted);
        match unused.and_then(made_from) {
            Some(version) => {
                let rank = Rank {
                    version,
                    is_original: false,
                };
                self.add_ranked(source, image, rank);
            }
            None => self.add_image(source, image),
        }
        self.own = Some((node, survivor));
    }

    pub fn add_snapshot(&mut self, source: Source, snapshot: &Snapshot) {
        if let Some(image) = self.restore(source, snapshot) {
            self.add_image(source, image);
        }
    }

    fn restore(&mut self, source: Source, snapshot: &Snapshot) -> Option<Image> {
        let restored = Image::restore(snapshot);
        if let Err(cause) = &restored {
            (self.notes).push(format!("The copy of {source} cannot be read: {cause}."));
            self.unreadable.insert(source);
        }
        restored.ok()
    }

    pub fn add_image(&mut self, source: Source, image: Image) {
        let rank = Rank {
            version: image.version(),
            is_original: true,
        };
        self.add_ranked(source, image, rank);
    }

    fn add_ranked(&mut self, source: Source, image: Image, rank: Rank) {
        let Some((origin, cluster)) = image.origin().zip(image.cluster()) else {
            return;
        };
        let found = Found {
            origin,
            founding: cluster.founding,
            version: rank.version,
            is_used: image.brokers().next().is_some() || image.topics().next().is_some(),
        };
        self.copies.insert(source, found);
        if (self.latest.get(&origin)).is_none_or(|(known, ..)| *known < rank) {
            self.latest.insert(origin, (rank, source, image));
        }
    }

    pub fn add_inventory(&mut self, inventory: Inventory) {
        let (id, source) = (inventory.broker, Source::Broker(inventory.broker));
        let copy = inventory.metadata.and_then(|it| self.restore(source, &it));
        let judge = |replica: HeldReplica| {
            let state = copy.as_ref().and_then(|copy| copy.partition(replica.id));
            let is_placed = state.is_some_and(|state| state.replicas.contains(&id));
            (replica, is_placed)
        };
        let holdings = Holdings {
            founding: inventory.founding,
            replicas: inventory.replicas.into_iter().map(judge).collect(),
            copy: copy.clone(),
        };
        self.brokers.insert(id, holdings);
        self.silent.remove(&id);
        self.in_touch.extend(inventory.is_current.then_some(source));
        if let Some(copy) = copy {
            self.add_image(source, copy);
        }
    }

    /// The latest copy of the cluster that is meant: the brokers', or else the backup's, or
    /// else a controller's.
    pub fn latest(&self) -> Option<(Source, &Image)> {
        let used = self.copies.iter().filter(|(_, found)| found.is_used);
        let (_, found) = used.min_by_key(|(source, _)| match source {
            Source::Broker(_) => 0,
            Source::Backup => 1,
            Source::Controller(_) => 2,
        })?;
        let (_, source, image) = self.latest.get(&found.origin)?;
        Some((*source, image))
    }

    /// The metadata to go on from, once nothing speaks against it. Whatever is of an unused
    /// cluster is dropped.
    pub fn conclude(&mut self) -> Result<(Source, Image), RebuildError> {
        let Some((source, image)) = self.latest().map(|(source, it)| (source, it.clone())) else {
            let notes = self.notes.iter().map(|note| format!(". {note}"));
            return Err(RebuildError::NothingFound(notes.collect()));
        };
        let is_ours = |found: &Found| Some(found.origin) == image.origin();
        self.copies
            .retain(|_, found| found.is_used || is_ours(found));
        if let Some((&other, _)) = self.copies.iter().find(|(_, found)| !is_ours(found)) {
            return Err(RebuildError::MixedClusters(source, other));
        }
        let lineage = self.lineage(&image);
        for (&id, holdings) in &self.brokers {
            if holdings.founding.is_some_and(|it| !lineage.contains(&it)) {
                return Err(RebuildError::MixedClusters(source, Source::Broker(id)));
            }
        }
        let may_be_ours =
            |it: &&Source| self.copies.contains_key(it) || self.unreadable.contains(it);
        if let Some(&witness) = self.in_touch.iter().find(may_be_ours) {
            return Err(RebuildError::QuorumWorks(witness));
        }

        let further = self.own.as_ref().and_then(|(node, survivor)| {
            let further = continuation(&survivor.committed, &survivor.tail, &image)?;
            Some((Source::Controller(*node), further))
        });
        if let Some((source, further)) = &further {
            self.add_image(*source, further.clone());
        }
        Ok(further.unwrap_or((source, image)))
    }

    /// Every founding id that the cluster is known to have had, its first one first.
    pub fn lineage(&self, latest: &Image) -> Vec<FoundingId> {
        let mut lineage = latest.ancestors().to_vec();
        let own = latest.cluster().map(|cluster| cluster.founding);
        for founding in own
            .into_iter()
            .chain(self.copies.values().map(|it| it.founding))
        {
            if !lineage.contains(&founding) {
                lineage.push(founding);
            }
        }
        lineage
    }
}

/// The version that an unused recovery was made from. That may have been another unused one,
/// which has only one change after its gap: the one that tells of the recovery.
fn made_from(recovery: &Recovery) -> Option<ImageVersion> {
    let mut gaps = recovery.skipped.iter().rev();
    let mut base = gaps.next()?.start.0 - 1;
    for gap in gaps {
        if base != gap.end.next().0 {
            break;
        }
        base = gap.start.0 - 1;
    }
    Some(ImageVersion(base))
}

/// What the end of a controller's log makes of `latest`. It may have been committed, unless
/// `latest` shows that another leader replaced it.
fn continuation(committed: &Image, tail: &[Arc<Change>], latest: &Image) -> Option<Image> {
    let mut image = committed.clone();
    let mut passes_latest = image == *latest;
    for change in tail {
        if let Ok(next) = image.apply(change) {
            image = next;
            passes_latest |= image.version() == latest.version() && image == *latest;
        }
    }
    (passes_latest && image.version() > latest.version()).then_some(image)
}
