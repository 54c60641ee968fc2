//! Puts members and their partitions into the terms of a group's status.

use std::sync::Arc;

use highwater_metadata::Image;
use highwater_metadata::groups::MemberName;
use highwater_protocol::{PartitionId, StrBytes};

use crate::record::by_topic;

pub(crate) fn member_name(
    id: &str,
    instance_id: Option<&StrBytes>,
    client_id: &str,
    client_host: &str,
) -> MemberName {
    MemberName {
        id: id.to_owned(),
        instance_id: instance_id.map(|id| id.to_string()),
        client_id: client_id.to_owned(),
        host: client_host.trim_start_matches('/').to_owned(),
    }
}

/// In the order of the names. Leaves out topics that have been deleted.
pub(crate) fn by_topic_name<'a>(
    partitions: impl IntoIterator<Item = &'a PartitionId>,
    image: &Image,
) -> Vec<(Arc<str>, Vec<i32>)> {
    let topics = by_topic(partitions).into_iter();
    let named = topics.filter_map(|(id, indexes)| Some((image.topic(id)?.name.clone(), indexes)));
    let mut named = Vec::from_iter(named);
    named.sort();
    named
}
