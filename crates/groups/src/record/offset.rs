//! Kafka's `OffsetCommitValue`.

use bytes::Bytes;
use highwater_protocol::{StrBytes, TopicId};
use uuid::Uuid;

use super::{FLEXIBLE_VALUE, RecordError, TooLong, Writer, open_value};

/// The only version with an expiry time. It has neither a leader epoch nor a topic id.
const EXPIRING: i16 = 1;
const LEADER_EPOCH_SINCE: i16 = 3;

/// The leader epoch of an offset that a link has brought. The source's epoch would mean nothing in
/// the copy, so clients are told of none.
pub(crate) const INHERITED_EPOCH: i32 = -i32::from_be_bytes(*b"link");

/// The offset and the epoch are the client's to choose, and come back exactly as they were sent.
pub(crate) struct CommittedOffset {
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: StrBytes,
    pub committed_at_ms: i64,
    /// Set when an old client names its own retention time.
    pub expires_at_ms: Option<i64>,
    pub topic_id: Option<TopicId>,
}

impl CommittedOffset {
    pub(super) fn decode(value: &[u8]) -> Result<Self, RecordError> {
        let (version, mut value) = open_value(value)?;
        let offset = value.int64()?;
        let leader_epoch = (version >= LEADER_EPOCH_SINCE)
            .then(|| value.int32())
            .transpose()?;
        let metadata = value.string()?;
        let committed_at_ms = value.int64()?;
        let expires_at_ms = (version == EXPIRING).then(|| value.int64()).transpose()?;
        let topic_id = value.tagged_fields()?.map(Uuid::from_slice).transpose();
        let topic_id = topic_id.map_err(|_| RecordError::Malformed("a misshapen topic id"))?;
        Ok(Self {
            offset,
            leader_epoch: leader_epoch.unwrap_or(-1),
            metadata,
            committed_at_ms,
            expires_at_ms: expires_at_ms.filter(|time| *time != -1),
            topic_id: topic_id.filter(|id| !id.is_nil()).map(TopicId),
        })
    }

    pub(super) fn encode(&self) -> Result<Bytes, TooLong> {
        let version = self.expires_at_ms.map_or(FLEXIBLE_VALUE, |_| EXPIRING);
        let mut value = Writer::open(version, FLEXIBLE_VALUE);
        value.int64(self.offset);
        if version >= LEADER_EPOCH_SINCE {
            value.int32(self.leader_epoch);
        }
        value.string(&self.metadata)?;
        value.int64(self.committed_at_ms);
        if let Some(expires_at_ms) = self.expires_at_ms {
            value.int64(expires_at_ms);
        }
        value.tagged_fields(self.topic_id.as_ref().map(|id| &id.0.as_bytes()[..]));
        Ok(value.finish())
    }
}
