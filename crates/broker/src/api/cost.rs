//! Says, before a request is decoded, whether it is cheap to handle. Each row of the table names
//! one of these functions.

use highwater_metadata::Image;
use highwater_protocol::Request;
use highwater_protocol::produce::Produce;

/// Decoding a request takes time in proportion to its size, and Produce's the least.
const CHEAP_REQUEST_BYTES_MAX: usize = 16 << 10;
const CHEAP_PRODUCE_BYTES_MAX: usize = 8 << 20;
const CHEAP_PRODUCE_ENTRIES_MAX: usize = 2000;

/// The largest cluster that is cheap to describe.
const CHEAP_METADATA_PARTITIONS_MAX: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cost {
    Cheap,
    Unknown,
    High,
    /// Whatever it costs, it has threads of its own.
    Survey,
}

/// For an API whose work is in proportion to its request, or that moves its own long steps to
/// the compute threads, as the group coordinator does.
pub(super) fn cheap_if_small(request: &Request, _: &Image) -> Cost {
    if_small(request, Cost::Cheap)
}

/// For an API that a small request can make costly. When in doubt, a row names this one.
pub(super) fn unknown(request: &Request, _: &Image) -> Cost {
    if_small(request, Cost::Unknown)
}

/// For a call that asks other nodes, and reports those that do not answer in time. If each of its
/// steps waited behind a crowd of clients, that time would run out on nodes that are sound.
pub(super) fn of_survey(request: &Request, _: &Image) -> Cost {
    if_small(request, Cost::Survey)
}

pub(super) fn of_metadata(request: &Request, image: &Image) -> Cost {
    if image.partition_count() <= CHEAP_METADATA_PARTITIONS_MAX {
        if_small(request, Cost::Cheap)
    } else {
        if_small(request, Cost::Unknown)
    }
}

/// Only decoding is judged here. The handler stops when it meets a costly batch.
pub(super) fn of_produce(request: &Request, _: &Image) -> Cost {
    let is_cheap = request.size() <= CHEAP_REQUEST_BYTES_MAX
        || (request.size() <= CHEAP_PRODUCE_BYTES_MAX
            && !Produce::has_more_entries_than(request, CHEAP_PRODUCE_ENTRIES_MAX));
    if is_cheap { Cost::Cheap } else { Cost::High }
}

fn if_small(request: &Request, cost: Cost) -> Cost {
    if request.size() <= CHEAP_REQUEST_BYTES_MAX {
        cost
    } else {
        Cost::High
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use highwater_metadata::{Record, Topic};
    use highwater_protocol::TopicId;
    use highwater_protocol::messages::ApiKey;

    use super::*;

    /// Of a request with a body of so many zeros, in a cluster of so many partitions.
    fn cost(api: ApiKey, body_bytes: usize, partitions: usize) -> Cost {
        let header = [0, api as u8, 0, 3, 0, 0, 0, 0, 0, 0];
        let message = [&header[..], &vec![0; body_bytes]].concat();
        let topic = Topic {
            id: TopicId::from_random(1),
            name: "orders".into(),
            configs: Default::default(),
            partitions: vec![Arc::default(); partitions],
            producers_forgotten_below: 0,
        };
        let mut image = Image::default();
        image.replay(&Record::Topic(Arc::new(topic))).unwrap();
        let request = Request::parse(message[..].into()).unwrap();
        let estimate = match api {
            ApiKey::Produce => of_produce,
            ApiKey::Metadata => of_metadata,
            ApiKey::CreateTopics => unknown,
            _ => cheap_if_small,
        };
        estimate(&request, &image)
    }

    #[test]
    fn a_request_is_cheap_only_if_it_is_small_and_its_api_is_known_to_be() {
        assert_eq!(cost(ApiKey::Fetch, CHEAP_REQUEST_BYTES_MAX, 1), Cost::Cheap);
        assert_eq!(
            cost(ApiKey::Fetch, CHEAP_REQUEST_BYTES_MAX + 1, 1),
            Cost::High
        );
        assert_eq!(cost(ApiKey::CreateTopics, 0, 1), Cost::Unknown);
    }

    #[test]
    fn a_small_write_is_cheap_and_a_huge_one_is_not() {
        assert_eq!(cost(ApiKey::Produce, 100, 1), Cost::Cheap);
        assert_eq!(
            cost(ApiKey::Produce, CHEAP_PRODUCE_BYTES_MAX + 1, 1),
            Cost::High
        );
    }

    #[test]
    fn metadata_is_cheap_only_in_a_small_cluster() {
        let most = CHEAP_METADATA_PARTITIONS_MAX;
        assert_eq!(cost(ApiKey::Metadata, 0, most), Cost::Cheap);
        assert_eq!(cost(ApiKey::Metadata, 0, most + 1), Cost::Unknown);
    }
}
