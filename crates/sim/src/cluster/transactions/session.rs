//! What a transactional producer remembers, and the requests that follow from it.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use highwater_protocol::batch::{Producer, crc32c};
use highwater_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use highwater_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use highwater_protocol::messages::*;
use highwater_protocol::{KafkaRequest, Offset, PartitionId, text};

use crate::cluster::requests::{self, Acks, version_of};

const CRC_AT: usize = 17;
const ATTRIBUTES_AT: usize = 21;
const TRANSACTIONAL_BIT: u8 = 1 << 4;
const TRANSACTION_KEY: i8 = 1;

/// Kafka's `transaction.version`, which a producer chooses by the versions of its requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionVersion {
    /// The producer adds its partitions, and keeps its epoch. It is all that librdkafka knows.
    V1,
    /// The brokers add the partitions, and each transaction ends with a new epoch.
    V2,
}

impl TransactionVersion {
    pub const BOTH: [Self; 2] = [Self::V1, Self::V2];

    /// The newest version of a request that still belongs to this protocol.
    pub fn of<R: KafkaRequest>(self) -> i16 {
        match (ApiKey::try_from(R::KEY), self) {
            (Ok(ApiKey::AddPartitionsToTxn), _) => 3,
            (Ok(ApiKey::Produce), Self::V1) => 11,
            (Ok(ApiKey::EndTxn | ApiKey::TxnOffsetCommit | ApiKey::InitProducerId), Self::V1) => 4,
            _ => version_of::<R>(),
        }
    }
}

/// One instance of a transactional producer. It sends nothing itself.
#[derive(Clone, Debug)]
pub struct Session {
    pub id: String,
    pub version: TransactionVersion,
    pub timeout: Duration,
    /// Both are -1 until it has been initialised.
    pub producer_id: i64,
    pub epoch: i16,
    pub(crate) sequences: BTreeMap<PartitionId, i32>,
}

impl Session {
    pub fn new(id: &str, version: TransactionVersion, timeout: Duration) -> Self {
        Self {
            id: id.to_owned(),
            version,
            timeout,
            producer_id: -1,
            epoch: -1,
            sequences: BTreeMap::new(),
        }
    }

    /// Goes on with the id and epoch that a coordinator has given.
    pub fn adopt(&mut self, producer_id: ProducerId, epoch: i16) {
        (self.producer_id, self.epoch) = (producer_id.0, epoch);
        self.sequences.clear();
    }

    /// Takes in a successful answer to [`Self::end_request`].
    pub fn ended(&mut self, response: &EndTxnResponse) {
        if self.version == TransactionVersion::V2 {
            self.adopt(response.producer_id, response.producer_epoch);
        }
    }

    pub fn find_request(&self) -> FindCoordinatorRequest {
        FindCoordinatorRequest::default()
            .with_key_type(TRANSACTION_KEY)
            .with_coordinator_keys(vec![text(&self.id)])
    }

    /// It names the present id and epoch, if there are any (KIP-360).
    pub fn init_request(&self) -> InitProducerIdRequest {
        InitProducerIdRequest::default()
            .with_transactional_id(Some(text(&self.id).into()))
            .with_transaction_timeout_ms(self.timeout.as_millis() as i32)
            .with_producer_id(self.producer_id.into())
            .with_producer_epoch(self.epoch)
    }

    pub fn add_request(&self, topic: &str, index: i32) -> AddPartitionsToTxnRequest {
        let topic = AddPartitionsToTxnTopic::default()
            .with_name(text(topic).into())
            .with_partitions(vec![index]);
        AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(text(&self.id).into())
            .with_v3_and_below_producer_id(self.producer_id.into())
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(vec![topic])
    }

    /// The partition's next batch, of values written as for [`requests::batch`].
    pub fn batch(&mut self, partition: PartitionId, values: &[impl AsRef<str>]) -> Bytes {
        let next = self.sequences.entry(partition).or_default();
        let producer = Producer {
            id: self.producer_id,
            epoch: self.epoch,
            sequence: *next,
        };
        *next += values.len() as i32;

        let mut batch = BytesMut::from(requests::batch(values, Some(producer)));
        batch[ATTRIBUTES_AT + 1] |= TRANSACTIONAL_BIT;
        let crc = crc32c(&batch[ATTRIBUTES_AT..]);
        batch[CRC_AT..ATTRIBUTES_AT].copy_from_slice(&crc.to_be_bytes());
        batch.freeze()
    }

    pub fn produce_request(
        &self,
        topic: &str,
        partition: PartitionId,
        batch: Bytes,
        timeout: Duration,
    ) -> ProduceRequest {
        let mut request = requests::produce(partition, batch, Acks::All, timeout);
        if self.version == TransactionVersion::V1 {
            let data = &mut request.topic_data[0];
            (data.name, data.topic_id) = (text(topic).into(), Default::default());
        }
        request.with_transactional_id(Some(text(&self.id).into()))
    }

    pub fn add_offsets_request(&self, group: &str) -> AddOffsetsToTxnRequest {
        AddOffsetsToTxnRequest::default()
            .with_transactional_id(text(&self.id).into())
            .with_producer_id(self.producer_id.into())
            .with_producer_epoch(self.epoch)
            .with_group_id(text(group).into())
    }

    /// It names no member and no generation.
    pub fn offset_request(
        &self,
        group: &str,
        topic: &str,
        index: i32,
        offset: Offset,
    ) -> TxnOffsetCommitRequest {
        let partition = TxnOffsetCommitRequestPartition::default()
            .with_partition_index(index)
            .with_committed_offset(offset.0);
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(text(topic).into())
            .with_partitions(vec![partition]);
        TxnOffsetCommitRequest::default()
            .with_transactional_id(text(&self.id).into())
            .with_group_id(text(group).into())
            .with_producer_id(self.producer_id.into())
            .with_producer_epoch(self.epoch)
            .with_topics(vec![topic])
    }

    pub fn end_request(&self, commits: bool) -> EndTxnRequest {
        EndTxnRequest::default()
            .with_transactional_id(text(&self.id).into())
            .with_producer_id(self.producer_id.into())
            .with_producer_epoch(self.epoch)
            .with_committed(commits)
    }
}

/// A request of a [`Session`], whose response holds one error code.
pub trait Answered: KafkaRequest<Response: Send> + Clone + Send + Sync + 'static {
    fn code(response: &Self::Response) -> i16;
}

macro_rules! answered {
    ($($request:ty: |$response:ident| $code:expr;)+) => {$(
        impl Answered for $request {
            fn code($response: &Self::Response) -> i16 {
                $code
            }
        }
    )+};
}

answered! {
    FindCoordinatorRequest: |response| response.coordinators[0].error_code;
    InitProducerIdRequest: |response| response.error_code;
    AddPartitionsToTxnRequest: |response| {
        response.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
    };
    ProduceRequest: |response| response.responses[0].partition_responses[0].error_code;
    AddOffsetsToTxnRequest: |response| response.error_code;
    TxnOffsetCommitRequest: |response| response.topics[0].partitions[0].error_code;
    EndTxnRequest: |response| response.error_code;
}
