//! All that the nodes and the backup have, and which metadata to go on from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use highwater_metadata::recovery::{HeldReplica, Inventory};
use highwater_metadata::{Change, Image, ImageVersion};
use highwater_protocol::{FoundingId, NodeId};

use super::findings::{RebuildError, Source};
use crate::quorum::Survivor;

#[derive(Default)]
pub(super) struct Evidence {
    pub copies: BTreeMap<Source, Found>,
    /// The latest copy of each cluster, by its origin. The others are not kept.
    latest: BTreeMap<FoundingId, (Source, Image)>,
    own: Option<(NodeId, Survivor)>,
    pub brokers: BTreeMap<NodeId, Holdings>,
    /// Why each broker that was asked has not answered.
    pub silent: BTreeMap<NodeId, String>,
    /// The nodes that are in touch with an active controller.
    pub in_touch: BTreeSet<Source>,
    pub notes: Vec<String>,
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
}

impl Evidence {
    pub fn add_survivor(&mut self, node: NodeId, survivor: Option<Survivor>) {
        if let Some(survivor) = survivor {
            self.add_image(Source::Controller(node), survivor.committed.clone());
            self.own = Some((node, survivor));
        }
    }

    pub fn add_image(&mut self, source: Source, image: Image) {
        let Some((origin, cluster)) = image.origin().zip(image.cluster()) else {
            return;
        };
        let found = Found {
            origin,
            founding: cluster.founding,
            version: image.version(),
            is_used: image.brokers().next().is_some() || image.topics().next().is_some(),
        };
        self.copies.insert(source, found);
        if (self.latest.get(&origin)).is_none_or(|(_, known)| known.version() < image.version()) {
            self.latest.insert(origin, (source, image));
        }
    }

    pub fn add_inventory(&mut self, inventory: Inventory) {
        let (id, source) = (inventory.broker, Source::Broker(inventory.broker));
        let copy = inventory.metadata.and_then(|it| Image::restore(&it).ok());
        let judge = |replica: HeldReplica| {
            let state = copy.as_ref().and_then(|copy| copy.partition(replica.id));
            let is_placed = state.is_some_and(|state| state.replicas.contains(&id));
            (replica, is_placed)
        };
        let holdings = Holdings {
            founding: inventory.founding,
            replicas: inventory.replicas.into_iter().map(judge).collect(),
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
    pub fn latest(&self) -> Option<&(Source, Image)> {
        let used = self.copies.iter().filter(|(_, found)| found.is_used);
        let (_, found) = used.min_by_key(|(source, _)| match source {
            Source::Broker(_) => 0,
            Source::Backup => 1,
            Source::Controller(_) => 2,
        })?;
        self.latest.get(&found.origin)
    }

    /// The metadata to go on from, once nothing speaks against it. Whatever is of an unused
    /// cluster is dropped.
    pub fn conclude(&mut self) -> Result<(Source, Image), RebuildError> {
        let Some((source, image)) = self.latest().cloned() else {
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
        if let Some(&witness) = self.in_touch.iter().find(|it| self.copies.contains_key(it)) {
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
