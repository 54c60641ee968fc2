//! The calls of a transactional producer, which tell the checker what they do and hear.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use highwater_protocol::messages::ProduceRequest;
use highwater_protocol::{ErrorCode, PartitionId};

use super::{Addressee, Instance};
use crate::check::{Consumed, Rare, StoredBatch, TransactionId};
use crate::cluster::{Acks, ClientError, Session, TransactionVersion};
use crate::workload::Actor;

const TIMEOUTS_MS: [u64; 3] = [1500, 3000, 6000];

pub(super) struct Transaction {
    pub id: TransactionId,
    /// The partitions that the coordinator is known to have taken in.
    pub added: BTreeSet<PartitionId>,
    /// Whether the coordinator is known to have begun it.
    pub has_begun: bool,
    /// Whether a batch has got no acknowledgement, and so has left its sequence in doubt.
    pub has_gap: bool,
}

/// A partition with its topic's name, which outlasts the topic.
pub(super) type Target = (Arc<str>, PartitionId);

impl Actor {
    /// Starts as a new process would, with no producer id.
    pub(super) async fn start_instance(
        &mut self,
        name: &'static str,
        version: TransactionVersion,
    ) -> Instance {
        let timeout = Duration::from_millis(self.chance.pick(&TIMEOUTS_MS));
        let mut instance = Instance {
            id: self.cluster.checker().next_instance(),
            name,
            session: Session::new(name, version, timeout),
        };
        while self.initialise(&mut instance).await.is_err() {
            self.back_off().await;
        }
        instance
    }

    pub(super) async fn initialise(&mut self, instance: &mut Instance) -> Result<(), ClientError> {
        let first_spared = self.cluster.checker().next_instance();
        let request = instance.session.init_request();
        let (_, response) = self.ask(instance, instance.coordinator(), &request).await?;
        let session = &mut instance.session;
        session.adopt(response.producer_id, response.producer_epoch);
        self.cluster.check(|checker| {
            instance.id = checker.initialised(instance.name, session.producer_id, first_spared)?;
            Ok(())
        });
        tracing::debug!("{} is initialised: {session:?}", instance.name);
        Ok(())
    }

    pub(super) fn begin(&self, instance: &Instance, consumed: Option<Consumed>) -> Transaction {
        let id = self.cluster.checker().begins(instance.id, consumed.clone());
        tracing::debug!("{id} begins, for {consumed:?}, in {:?}", instance.session);
        Transaction {
            id,
            added: BTreeSet::new(),
            has_begun: false,
            has_gap: false,
        }
    }

    pub(super) fn any_target(&mut self) -> Target {
        let partition = self.chance.pick(&self.partitions);
        (self.cluster.topic_name(partition), partition)
    }

    /// In the newer protocol the partition's leader does this.
    pub(super) async fn add(
        &mut self,
        instance: &Instance,
        transaction: &mut Transaction,
        (topic, partition): &Target,
    ) -> Result<(), ClientError> {
        if instance.is_v1() && !transaction.added.contains(partition) {
            let request = instance.session.add_request(topic, partition.index);
            self.ask(instance, instance.coordinator(), &request).await?;
            transaction.added.insert(*partition);
            transaction.has_begun = true;
            self.cluster.check(|checker| checker.added(transaction.id));
        }
        Ok(())
    }

    pub(super) fn next_batch(
        &mut self,
        instance: &mut Instance,
        transaction: &Transaction,
        (topic, partition): &Target,
    ) -> (Bytes, ProduceRequest) {
        let session = &mut instance.session;
        let batch = session.batch(*partition, &self.new_values());
        // The older protocol names the topic, so a batch for a deleted one may have reached its
        // successor. A batch that is found there could then be either.
        let image = self.cluster.image();
        let is_in_doubt = session.version == TransactionVersion::V1
            && !self.partitions.contains(partition)
            && (session.sequences.keys())
                .any(|&id| id.index == partition.index && image.partition(id).is_none());
        for stored in StoredBatch::parse_all(&batch).filter(|_| !is_in_doubt) {
            let producer = stored.header.producer.expect("the session has set it");
            self.cluster
                .checker()
                .sends(transaction.id, *partition, producer);
        }
        let request = session.produce_request(topic, *partition, batch.clone(), self.timeout / 2);
        (batch, request)
    }

    pub(super) async fn write_in(
        &mut self,
        instance: &mut Instance,
        transaction: &mut Transaction,
        target: &Target,
    ) -> Result<(), ClientError> {
        self.add(instance, transaction, target).await?;
        let (batch, request) = self.next_batch(instance, transaction, target);
        let partition = target.1;
        transaction.has_gap = true;
        let (leader, response) = self
            .ask(instance, Addressee::Leader(partition), &request)
            .await?;
        transaction.has_gap = false;
        transaction.added.insert(partition);

        // A topic that comes and goes may have been another by the time that it was written to.
        if self.partitions.contains(&partition) {
            let offset =
                self.cluster
                    .heard_produce(leader, partition, &batch, Acks::All, &response)?;
            self.cluster
                .check(|checker| checker.wrote(transaction.id, partition, offset));
            self.count_acknowledgement();
        }
        Ok(())
    }

    /// Commits if `work` has succeeded, and returns whether it did. An error ends the instance.
    pub(super) async fn conclude(
        &mut self,
        instance: &mut Instance,
        transaction: &Transaction,
        work: Result<(), ClientError>,
    ) -> Result<bool, ClientError> {
        let error = match work {
            Ok(()) => match self.end(instance, transaction, true).await {
                Ok(()) => return Ok(true),
                // The older protocol has no safe way to take back a commit that may have arrived.
                Err(error) if instance.is_v1() => return Err(error),
                Err(error) => error,
            },
            Err(error) => error,
        };
        tracing::debug!("{} fails: {error}", transaction.id);
        if is_fatal(&error, transaction) {
            return Err(error);
        }
        self.abort(instance, transaction).await.map(|()| false)
    }

    pub(super) async fn abort(
        &mut self,
        instance: &mut Instance,
        transaction: &Transaction,
    ) -> Result<(), ClientError> {
        if transaction.has_begun || !instance.is_v1() {
            self.end(instance, transaction, false).await?;
        }
        // Only a new epoch starts the sequences again.
        if transaction.has_gap && instance.is_v1() {
            self.initialise(instance).await?;
        }
        Ok(())
    }

    async fn end(
        &mut self,
        instance: &mut Instance,
        transaction: &Transaction,
        commits: bool,
    ) -> Result<(), ClientError> {
        if commits {
            self.cluster.checker().asks_to_commit(transaction.id);
        }
        let request = instance.session.end_request(commits);
        let (_, response) = self.ask(instance, instance.coordinator(), &request).await?;
        instance.session.ended(&response);
        tracing::debug!("{} has ended, and commits: {commits}", transaction.id);

        let image = self.cluster.image();
        let is_deleted = |id: &PartitionId| image.partition(*id).is_none();
        self.cluster.check(|checker| {
            if commits {
                let is_v1 = instance.is_v1();
                checker.note(if is_v1 {
                    Rare::CommitInV1
                } else {
                    Rare::CommitInV2
                });
            }
            if commits && transaction.added.iter().any(is_deleted) {
                checker.note(Rare::CommitAfterDeletion);
            }
            let session = &instance.session;
            checker.ended(
                transaction.id,
                commits,
                (session.producer_id, session.epoch),
            )
        });
        Ok(())
    }
}

/// Whether Java's producer would refuse even to abort. It does abort after a batch has failed.
fn is_fatal(error: &ClientError, transaction: &Transaction) -> bool {
    match error {
        ClientError::Refused(ErrorCode::ProducerFenced | ErrorCode::InvalidProducerIdMapping) => {
            true
        }
        ClientError::Refused(ErrorCode::InvalidProducerEpoch | ErrorCode::InvalidTxnState) => {
            !transaction.has_gap
        }
        _ => false,
    }
}
