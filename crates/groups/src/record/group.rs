//! Kafka's `GroupMetadataValue`: a classic group as of its last completed rebalance.

use bytes::Bytes;
use highwater_protocol::messages::JoinGroupRequest;
use highwater_protocol::{StrBytes, text};

use super::{FLEXIBLE_VALUE, Reader, RecordError, TooLong, Writer, open_value};

const REBALANCE_TIMEOUT_SINCE: i16 = 1;
const TIMESTAMP_SINCE: i16 = 2;
const INSTANCE_ID_SINCE: i16 = 3;
const WRITTEN_VERSION: i16 = 3;

/// An assignor that a member can use, and its subscription in that assignor's terms.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Protocol {
    pub name: StrBytes,
    pub metadata: Bytes,
}

impl Protocol {
    pub fn offered(request: &JoinGroupRequest) -> Vec<Self> {
        let protocols = request.protocols.iter().map(|protocol| Self {
            name: text(&protocol.name),
            metadata: Bytes::copy_from_slice(&protocol.metadata),
        });
        protocols.collect()
    }
}

#[derive(Default)]
pub(crate) struct StoredGroup {
    pub protocol_type: StrBytes,
    pub generation: i32,
    pub protocol: Option<StrBytes>,
    pub leader: Option<StrBytes>,
    pub written_at_ms: i64,
    pub members: Vec<StoredMember>,
}

pub(crate) struct StoredMember {
    pub id: StrBytes,
    pub instance_id: Option<StrBytes>,
    pub client_id: StrBytes,
    pub client_host: StrBytes,
    pub rebalance_timeout_ms: i32,
    pub session_timeout_ms: i32,
    pub subscription: Bytes,
    pub assignment: Bytes,
}

impl StoredGroup {
    pub(super) fn decode(value: &[u8]) -> Result<Self, RecordError> {
        let (version, mut value) = open_value(value)?;
        let mut group = Self {
            protocol_type: value.string()?,
            generation: value.int32()?,
            protocol: value.nullable_string()?,
            leader: value.nullable_string()?,
            written_at_ms: -1,
            members: Vec::new(),
        };
        if version >= TIMESTAMP_SINCE {
            group.written_at_ms = value.int64()?;
        }
        for _ in 0..value.length()? {
            group
                .members
                .push(StoredMember::decode(&mut value, version)?);
        }
        value.tagged_fields()?;
        Ok(group)
    }

    pub(super) fn encode(&self) -> Result<Bytes, TooLong> {
        let mut value = Writer::open(WRITTEN_VERSION, FLEXIBLE_VALUE);
        value.string(&self.protocol_type)?;
        value.int32(self.generation);
        value.nullable_string(self.protocol.as_ref())?;
        value.nullable_string(self.leader.as_ref())?;
        value.int64(self.written_at_ms);
        value.length(self.members.len())?;
        for member in &self.members {
            value.string(&member.id)?;
            value.nullable_string(member.instance_id.as_ref())?;
            value.string(&member.client_id)?;
            value.string(&member.client_host)?;
            value.int32(member.rebalance_timeout_ms);
            value.int32(member.session_timeout_ms);
            value.bytes(&member.subscription)?;
            value.bytes(&member.assignment)?;
        }
        Ok(value.finish())
    }
}

impl StoredMember {
    fn decode(value: &mut Reader<'_>, version: i16) -> Result<Self, RecordError> {
        let id = value.string()?;
        let instance_id = (version >= INSTANCE_ID_SINCE).then(|| value.nullable_string());
        let instance_id = instance_id.transpose()?.flatten();
        let (client_id, client_host) = (value.string()?, value.string()?);
        let rebalance_timeout_ms = (version >= REBALANCE_TIMEOUT_SINCE).then(|| value.int32());
        let rebalance_timeout_ms = rebalance_timeout_ms.transpose()?.filter(|ms| *ms != -1);
        let session_timeout_ms = value.int32()?;
        let (subscription, assignment) = (value.bytes()?, value.bytes()?);
        value.tagged_fields()?;
        Ok(Self {
            id,
            instance_id,
            client_id,
            client_host,
            rebalance_timeout_ms: rebalance_timeout_ms.unwrap_or(session_timeout_ms),
            session_timeout_ms,
            subscription,
            assignment,
        })
    }
}
