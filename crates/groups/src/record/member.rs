//! The three values that Kafka keeps for each member of a consumer group.

use std::collections::{BTreeMap, BTreeSet};

use highwater_protocol::{PartitionId, StrBytes, TopicId};

use super::{Protocol, Reader, RecordError, TooLong, Writer};

pub(crate) type Partitions = BTreeSet<PartitionId>;

/// Partitions, each with the member epoch at which it was assigned.
pub(crate) type Holdings = BTreeMap<PartitionId, i32>;

/// What a member has said of itself: `ConsumerGroupMemberMetadataValue`.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Profile {
    pub instance_id: Option<StrBytes>,
    pub rack_id: Option<StrBytes>,
    pub client_id: StrBytes,
    pub client_host: StrBytes,
    pub topics: BTreeSet<StrBytes>,
    /// Empty if it has none.
    pub regex: StrBytes,
    pub rebalance_timeout_ms: i32,
    pub assignor: Option<StrBytes>,
    /// Present if it speaks the classic protocol.
    pub classic: Option<ClassicTerms>,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct ClassicTerms {
    pub session_timeout_ms: i32,
    pub protocols: Vec<Protocol>,
}

/// How far a member has come towards its target.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Progress {
    #[default]
    Stable = 0,
    /// It must give partitions up before it moves to the next epoch.
    Unrevoked = 1,
    /// It waits for partitions that others have yet to give up.
    Unreleased = 2,
}

/// What a member owns: `ConsumerGroupCurrentMemberAssignmentValue`.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Current {
    pub epoch: i32,
    pub previous_epoch: i32,
    pub progress: Progress,
    pub assigned: Holdings,
    pub revoking: Holdings,
}

impl Profile {
    pub(super) fn read(value: &mut Reader<'_>) -> Result<Self, RecordError> {
        Ok(Self {
            instance_id: value.nullable_string()?,
            rack_id: value.nullable_string()?,
            client_id: value.string()?,
            client_host: value.string()?,
            topics: value.array(Reader::string)?,
            regex: value.nullable_string()?.unwrap_or_default(),
            rebalance_timeout_ms: value.int32()?,
            assignor: value.nullable_string()?,
            classic: value
                .tagged_fields()?
                .map_or(Ok(None), ClassicTerms::read)?,
        })
    }

    pub(super) fn write(&self, value: &mut Writer) -> Result<(), TooLong> {
        value.nullable_string(self.instance_id.as_ref())?;
        value.nullable_string(self.rack_id.as_ref())?;
        value.string(&self.client_id)?;
        value.string(&self.client_host)?;
        value.length(self.topics.len())?;
        self.topics.iter().try_for_each(|name| value.string(name))?;
        value.string(&self.regex)?;
        value.int32(self.rebalance_timeout_ms);
        value.nullable_string(self.assignor.as_ref())?;
        let classic = self.classic.as_ref().map(ClassicTerms::write).transpose()?;
        value.tagged_fields(classic.map(Writer::finish).as_deref());
        Ok(())
    }
}

impl ClassicTerms {
    /// What opens a structure that could have been null.
    const PRESENT: i8 = 1;

    fn read(field: &[u8]) -> Result<Option<Self>, RecordError> {
        let mut field = Reader::nested(field);
        if field.int8()? != Self::PRESENT {
            return Ok(None);
        }
        let session_timeout_ms = field.int32()?;
        let protocols = field.array(|field| {
            let (name, metadata) = (field.string()?, field.bytes()?);
            field.tagged_fields()?;
            Ok(Protocol { name, metadata })
        })?;
        Ok(Some(Self {
            session_timeout_ms,
            protocols,
        }))
    }

    fn write(&self) -> Result<Writer, TooLong> {
        let mut field = Writer::nested();
        field.int8(Self::PRESENT);
        field.int32(self.session_timeout_ms);
        field.length(self.protocols.len())?;
        for protocol in &self.protocols {
            field.string(&protocol.name)?;
            field.bytes(&protocol.metadata)?;
            field.tagged_fields(None);
        }
        field.tagged_fields(None);
        Ok(field)
    }
}

impl Current {
    pub fn held(&self) -> impl Iterator<Item = &PartitionId> {
        self.assigned.keys().chain(self.revoking.keys())
    }

    pub(super) fn read(value: &mut Reader<'_>) -> Result<Self, RecordError> {
        let (epoch, previous_epoch) = (value.int32()?, value.int32()?);
        let progress = match value.int8()? {
            0 => Progress::Stable,
            1 => Progress::Unrevoked,
            2 => Progress::Unreleased,
            _ => return Err(RecordError::Malformed("an unknown member state")),
        };
        let assigned = read_holdings(value, epoch)?;
        let revoking = read_holdings(value, epoch)?;
        value.tagged_fields()?;
        Ok(Self {
            epoch,
            previous_epoch,
            progress,
            assigned,
            revoking,
        })
    }

    pub(super) fn write(&self, value: &mut Writer) -> Result<(), TooLong> {
        value.int32(self.epoch);
        value.int32(self.previous_epoch);
        value.int8(self.progress as i8);
        for holdings in [&self.assigned, &self.revoking] {
            write_partitions(value, holdings.keys(), Some(holdings))?;
        }
        value.tagged_fields(None);
        Ok(())
    }
}

/// Reads `ConsumerGroupTargetAssignmentMemberValue`.
pub(super) fn read_target(value: &mut Reader<'_>) -> Result<Partitions, RecordError> {
    let target = read_holdings(value, 0)?.into_keys().collect();
    value.tagged_fields()?;
    Ok(target)
}

pub(super) fn write_target(target: &Partitions, value: &mut Writer) -> Result<(), TooLong> {
    write_partitions(value, target, None)?;
    value.tagged_fields(None);
    Ok(())
}

fn read_holdings(value: &mut Reader<'_>, member_epoch: i32) -> Result<Holdings, RecordError> {
    let mut holdings = Holdings::new();
    for _ in 0..value.length()? {
        let topic = value.topic_id()?;
        let indexes: Vec<_> = value.array(Reader::int32)?;
        let epochs: Vec<_> = match value.tagged_fields()? {
            Some(field) => Reader::nested(field).array(Reader::int32)?,
            None => vec![member_epoch; indexes.len()],
        };
        if epochs.len() != indexes.len() {
            return Err(RecordError::Malformed(
                "partitions and epochs that do not pair up",
            ));
        }
        let partitions = indexes
            .into_iter()
            .map(|index| PartitionId { topic, index });
        holdings.extend(partitions.zip(epochs));
    }
    Ok(holdings)
}

fn write_partitions<'a>(
    value: &mut Writer,
    partitions: impl IntoIterator<Item = &'a PartitionId>,
    epochs: Option<&Holdings>,
) -> Result<(), TooLong> {
    let topics = by_topic(partitions);
    value.length(topics.len())?;
    for (topic, indexes) in topics {
        value.topic_id(topic);
        value.int32s(indexes.iter().copied())?;
        let mut field = None;
        if let Some(epochs) = epochs {
            let epochs = indexes
                .iter()
                .map(|&index| epochs[&PartitionId { topic, index }]);
            field.insert(Writer::nested()).int32s(epochs)?;
        }
        value.tagged_fields(field.map(Writer::finish).as_deref());
    }
    Ok(())
}

pub(crate) fn by_topic<'a>(
    partitions: impl IntoIterator<Item = &'a PartitionId>,
) -> BTreeMap<TopicId, Vec<i32>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for partition in partitions {
        topics
            .entry(partition.topic)
            .or_default()
            .push(partition.index);
    }
    topics
}
