//! A leader's check that a partition belongs to a transaction, before its first write (KIP-890).

use std::sync::Arc;

use highwater_metadata::Image;
use highwater_metadata::settings::keys;
use highwater_protocol::{ErrorCode, LeaderEpoch, PartitionId};
use highwater_transactions::{Producer, Protocol, Request};
use tokio::time::timeout;

use super::relayed::{RelayedRequest, Results, Verification};
use super::{HOLD_MAX, TransactionCoordinator, state_partition};
use crate::state::Hold;

impl TransactionCoordinator {
    /// Asks the id's coordinator, wherever that is.
    pub(in crate::coordinator) async fn verify(
        self: Arc<Self>,
        transactional_id: String,
        producer: Producer,
        partitions: Vec<(Arc<str>, i32)>,
        adds: bool,
    ) -> Results {
        let verifies =
            || (self.broker.settings).live(&keys::TRANSACTION_VERIFICATION, &self.metadata.image());
        if !adds && !verifies() {
            return vec![Ok(()); partitions.len()];
        }
        let ids = {
            let image = self.metadata.image();
            Vec::from_iter(partitions.iter().map(|partition| id_of(&image, partition)))
        };
        let verification = Verification {
            transactional_id,
            producer_id: producer.id,
            producer_epoch: producer.epoch,
            partitions: ids.iter().flatten().copied().collect(),
            adds,
        };
        let mut results = self
            .ask_through_failover(&verification)
            .await
            .into_iter()
            .flatten();
        let result_of = |id: &Option<PartitionId>| match id {
            Some(_) => (results.next()).unwrap_or(Err(ErrorCode::CoordinatorNotAvailable)),
            None => Err(ErrorCode::UnknownTopicOrPartition),
        };
        ids.iter().map(result_of).collect()
    }

    /// Asks the successor of a coordinator that has just gone, as the producer would after a back-off.
    async fn ask_through_failover(&self, verification: &Verification) -> Option<Results> {
        if verification.partitions.is_empty() {
            return None;
        }
        let before = self.metadata.image();
        let results = self.ask_coordinator(verification).await;
        let is_disowned = |results: &Results| results.contains(&Err(ErrorCode::NotCoordinator));
        if !results.as_ref().is_none_or(is_disowned) {
            return results;
        }
        let home = state_partition(&before, &verification.transactional_id)?;
        let hold = Hold::for_successor(&self.broker, &before, home)?;
        hold.wait(&self.broker, &self.metadata).await;
        let epoch_in = |image: &Image| image.partition(home).map(|state| state.leader_epoch);
        if epoch_in(&self.metadata.image()) == epoch_in(&before) {
            return results;
        }
        self.ask_coordinator(verification).await
    }

    /// `None` if there is no coordinator, or it does not answer.
    async fn ask_coordinator(&self, verification: &Verification) -> Option<Results> {
        let latest_seen = self.latest_coordinator_seen(verification);
        let mut images = self.metadata.applied.subscribe();
        let home = state_partition(&images.borrow(), &verification.transactional_id)?;
        let leader_in = |image: &Image| image.partition(home)?.leader;
        let state = images.borrow().partition(home)?.clone();
        // This broker's metadata lags. The coordinator that it names may lag too, and vouch for a
        // transaction that its successor has ended.
        if Some(state.leader_epoch) < latest_seen {
            return None;
        }
        let coordinator = state.leader?;
        if coordinator == self.broker.id {
            return Some(self.verify_here(verification).await);
        }
        tokio::select! {
            biased;
            results = self.relay.send(coordinator, RelayedRequest::Verify(verification.clone())) => results,
            _ = images.wait_for(|image| leader_in(image) != Some(coordinator)) => None,
        }
    }

    /// As far as the producer's markers in these partitions tell.
    fn latest_coordinator_seen(&self, verification: &Verification) -> Option<LeaderEpoch> {
        let ids = verification.partitions.iter();
        let partitions = ids.filter_map(|&id| self.partitions.get(id));
        let epochs = partitions.filter_map(|it| it.coordinator_epoch_of(verification.producer_id));
        epochs.max()
    }

    pub(super) async fn verify_here(&self, verification: &Verification) -> Results {
        let results = self.try_to_verify(verification).await;
        results.unwrap_or_else(|error| vec![Err(error); verification.partitions.len()])
    }

    async fn try_to_verify(&self, verification: &Verification) -> Result<Results, ErrorCode> {
        let names = self.names_of(&verification.partitions).await;
        let names = names.ok_or(ErrorCode::CoordinatorNotAvailable)?;
        let producer = Producer {
            id: verification.producer_id,
            epoch: verification.producer_epoch,
        };
        let request = match verification.adds {
            true => Request::Add {
                producer,
                partitions: names.iter().cloned().collect(),
                protocol: Protocol::V2,
            },
            false => Request::Verify { producer },
        };
        let answer = self
            .carry_out(&verification.transactional_id, request)
            .await?;
        let check = |(topic, index): &(Arc<str>, i32)| answer.check_partition(topic, *index);
        Ok(names.iter().map(check).collect())
    }

    /// Waits a while if this broker's metadata lags behind the leader's. A coordinator that did not
    /// know a partition would take it for deleted, and owe it no marker. Any later coordinator is
    /// elected by later metadata, and so knows it too.
    async fn names_of(&self, ids: &[PartitionId]) -> Option<Vec<(Arc<str>, i32)>> {
        let name_of = |image: &Image, id: &PartitionId| {
            (image.partition(*id)).filter(|_| image.links().topic(id.topic).is_none())?;
            Some((image.topic(id.topic)?.name.clone(), id.index))
        };
        let (mut images, mut names) = (self.metadata.applied.subscribe(), None);
        let known = images.wait_for(|image| {
            names = ids.iter().map(|id| name_of(image, id)).collect();
            names.is_some()
        });
        let _ = timeout(HOLD_MAX, known).await;
        names
    }
}

fn id_of(image: &Image, (topic, index): &(Arc<str>, i32)) -> Option<PartitionId> {
    Some(PartitionId {
        topic: image.topic_named(topic)?.id,
        index: *index,
    })
}
