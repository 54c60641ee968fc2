//! The committed image, and the recent changes that led to it.

use std::sync::Arc;

use highwater_metadata::control::MetadataUpdate;
use highwater_metadata::{Change, Image, ImageVersion};
use imbl::Vector;

use super::types::{MESSAGE_WEIGHT_MAX, weight};

const HISTORY_WEIGHT_MAX: usize = 20 * MESSAGE_WEIGHT_MAX;

/// Cloning it is cheap.
#[derive(Clone, Debug, Default)]
pub struct Published {
    pub image: Arc<Image>,
    /// Consecutive, and ending at the image.
    history: Vector<Arc<Change>>,
    history_weight: usize,
}

impl Published {
    pub(crate) fn without_history(image: Arc<Image>) -> Self {
        Self {
            image,
            ..Self::default()
        }
    }

    /// The next changes for a reader at `applied`, or a snapshot if they are gone.
    pub fn update_since(&self, applied: ImageVersion) -> MetadataUpdate {
        let missing = self.image.version().0.saturating_sub(applied.0);
        let Some(first) = (self.history.len() as u64).checked_sub(missing) else {
            return MetadataUpdate::Snapshot(self.image.snapshot());
        };
        let mut taken_weight = 0;
        let changes = (first as usize..self.history.len()).map(|index| &self.history[index]);
        let changes = changes.take_while(|change| {
            let has_room = taken_weight < MESSAGE_WEIGHT_MAX;
            taken_weight += weight(change);
            has_room
        });
        MetadataUpdate::Changes(changes.cloned().collect())
    }

    /// Applies a change and remembers up to `changes_max`. False if the image refuses it.
    pub(crate) fn advance(&mut self, change: Arc<Change>, changes_max: u64) -> bool {
        let Ok(image) = self.image.apply(&change) else {
            return false;
        };
        self.image = Arc::new(image);
        self.history_weight += weight(&change);
        self.history.push_back(change);
        while (self.history.len() as u64 > changes_max || self.history_weight > HISTORY_WEIGHT_MAX)
            && let Some(oldest) = self.history.pop_front()
        {
            self.history_weight -= weight(&oldest);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use highwater_metadata::Record;

    use super::*;

    fn after(changes: u64, records_each: usize, changes_max: u64) -> Published {
        let mut published = Published::default();
        for base in (0..changes).map(ImageVersion) {
            let records = vec![Record::NextProducerId(7); records_each];
            assert!(published.advance(Arc::new(Change { base, records }), changes_max));
        }
        published
    }

    fn bases(published: &Published, applied: u64) -> Option<Vec<u64>> {
        match published.update_since(ImageVersion(applied)) {
            MetadataUpdate::Changes(changes) => Some(changes.iter().map(|c| c.base.0).collect()),
            MetadataUpdate::Snapshot(_) => None,
        }
    }

    #[test]
    fn a_reader_gets_the_changes_it_lacks_or_else_a_snapshot() {
        let published = after(5, 1, 3);
        assert_eq!(bases(&published, 1), None);
        assert_eq!(bases(&published, 2), Some(vec![2, 3, 4]));
        assert_eq!(bases(&published, 4), Some(vec![4]));
        assert_eq!(bases(&published, 5), Some(vec![]));
        assert_eq!(bases(&published, u64::MAX), Some(vec![]));
    }

    #[test]
    fn heavy_changes_are_sent_singly_and_forgotten_sooner() {
        let published = after(25, MESSAGE_WEIGHT_MAX, 1000);
        assert_eq!(bases(&published, 20), Some(vec![20]));
        assert_eq!(bases(&published, 0), None);
    }
}
