//! What one broker asks of another for a transaction: to write a marker, or to verify partitions.
//!
//! Kafka has an API for each. But a connection answers in order, so one partition that cannot
//! commit would hold up all that is behind it. Here each request has a number, and a reply carries
//! whichever requests have finished, even those of earlier calls. A call is answered as soon as one
//! has, or the next call arrives. The sender keeps a call open while any request is unfinished.

use std::time::Duration;

use highwater_protocol::batch::{Marker, TransactionResult};
use highwater_protocol::{
    Call, CallKey, ErrorCode, IncarnationId, LeaderEpoch, NodeId, PartitionId,
};
use serde::{Deserialize, Serialize};

/// A call is answered after this long even if nothing has finished, as a sign of life.
pub(super) const CALL_WAIT_MAX: Duration = Duration::from_secs(1);

/// The most requests that are unfinished on one connection.
pub(super) const UNFINISHED_MAX: usize = 65_536;

/// It is sent only at a feature level that has transactions.
#[derive(Serialize, Deserialize)]
pub(crate) struct Relay {
    pub(super) origin: Origin,
    pub(super) requests: Vec<(u64, RelayedRequest)>,
}

impl Call for Relay {
    const KEY: i16 = CallKey::Relay as i16;

    /// The numbers of finished requests, each with an error code for each of its partitions.
    type Reply = Vec<(u64, Vec<i16>)>;
}

/// Tells a sender's connections apart, since it repeats its requests on the next one.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Origin {
    pub node: NodeId,
    pub incarnation: IncarnationId,
    pub connection: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) enum RelayedRequest {
    Marker(RelayedMarker),
    Verify(Verification),
}

impl RelayedRequest {
    pub fn partition_count(&self) -> usize {
        match self {
            Self::Marker(_) => 1,
            Self::Verify(verification) => verification.partitions.len(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct RelayedMarker {
    pub partition: PartitionId,
    pub leader_epoch: LeaderEpoch,
    pub raises_epoch: bool,
    producer_id: i64,
    producer_epoch: i16,
    commits: bool,
    coordinator_epoch: i32,
}

impl RelayedMarker {
    pub fn new(
        partition: PartitionId,
        leader_epoch: LeaderEpoch,
        marker: Marker,
        raises_epoch: bool,
    ) -> Self {
        Self {
            partition,
            leader_epoch,
            raises_epoch,
            producer_id: marker.producer_id,
            producer_epoch: marker.producer_epoch,
            commits: marker.result == TransactionResult::Commit,
            coordinator_epoch: marker.coordinator_epoch,
        }
    }

    pub fn marker(&self) -> Marker {
        Marker {
            producer_id: self.producer_id,
            producer_epoch: self.producer_epoch,
            result: match self.commits {
                true => TransactionResult::Commit,
                false => TransactionResult::Abort,
            },
            coordinator_epoch: self.coordinator_epoch,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Verification {
    pub transactional_id: String,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub partitions: Vec<PartitionId>,
    /// Whether the partitions are to be added, as in version 2 of the protocol.
    pub adds: bool,
}

/// One for each of a request's partitions.
pub(super) type Results = Vec<Result<(), ErrorCode>>;

pub(super) fn to_codes(results: Results) -> Vec<i16> {
    let errors = results.into_iter().map(Result::err);
    errors
        .map(|error| error.map_or(0, |it| it.code()))
        .collect()
}

pub(super) fn from_codes(codes: Vec<i16>) -> Results {
    let errors = codes.into_iter().map(ErrorCode::try_from_code);
    errors.map(|error| error.map_or(Ok(()), Err)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::peer::shapes::{PARTITION, assert_bytes, partition};

    #[test]
    fn the_call_keeps_its_bytes() {
        let marker = Marker {
            producer_id: 5,
            producer_epoch: 6,
            result: TransactionResult::Commit,
            coordinator_epoch: 7,
        };
        let marker = RelayedMarker::new(partition(), LeaderEpoch(4), marker, false);
        let verification = Verification {
            transactional_id: "ab".into(),
            producer_id: 5,
            producer_epoch: 6,
            partitions: vec![partition()],
            adds: true,
        };
        let relay = Relay {
            origin: Origin {
                node: NodeId(1),
                incarnation: IncarnationId::from_random(4),
                connection: 3,
            },
            requests: vec![
                (8, RelayedRequest::Marker(marker)),
                (9, RelayedRequest::Verify(verification)),
            ],
        };
        let origin = "02 1000000000000000010000000000000002 03";
        let marker = format!("08 00 {PARTITION} 08 00 0a 0c 01 0e");
        let verification = format!("09 01 026162 0a 0c 01 {PARTITION} 01");
        let codes = to_codes(vec![Ok(()), Err(ErrorCode::InvalidTxnState)]);
        assert_bytes(
            10_090,
            (relay, &format!("{origin} 02 {marker} {verification}")),
            (vec![(9, codes)], "01 09 02 00 60"),
        );
    }
}
