//! Every request that a broker serves. ApiVersions and the dispatch are both made from this.

mod acls;
mod admin;
mod cluster;
mod commands;
mod console;
mod controllers;
mod data;
mod groups;
mod links;
mod logins;
mod peers;
mod transactions;

use std::sync::LazyLock;

use highwater_protocol::{Header, Request, WireError, apis};
use highwater_rpc::Reply;

use super::client::Client;
use super::context::Context;
use super::pipeline::Route;

type Rows = Vec<Box<dyn Route>>;

/// It is searched in order, so the rows of the two kinds of Fetch and of Produce come early.
static TABLE: LazyLock<Rows> = LazyLock::new(|| {
    let parts = [
        peers::rows(),
        kafka_apis(),
        commands::rows(),
        links::rows(),
        console::rows(),
        acls::command_rows(),
        controllers::call_rows(),
    ];
    parts.into_iter().flatten().collect()
});

/// In the order of their keys.
fn kafka_apis() -> Rows {
    let areas = [
        data::rows(),
        cluster::rows(),
        groups::rows(),
        logins::rows(),
        transactions::rows(),
        admin::rows(),
        acls::rows(),
        controllers::rows(),
    ];
    let mut rows = Rows::from_iter(areas.into_iter().flatten());
    rows.sort_by_key(|row| row.advertised().map(|api| api.key));
    rows
}

pub(super) fn find(header: &Header, is_peer: bool) -> Option<&'static dyn Route> {
    let mut rows = TABLE.iter().map(Box::as_ref);
    rows.find(|row| row.accepts(header, is_peer))
}

/// The Kafka APIs that a broker serves, as its ApiVersions lists them.
pub fn served_apis() -> Vec<apis::Api> {
    TABLE.iter().filter_map(|row| row.advertised()).collect()
}

fn api_versions(context: Context, _: &Client, request: Request) -> Result<Reply, WireError> {
    Ok(answer_api_versions(&context, &served_apis(), request))
}

pub(super) fn answer_api_versions(
    context: &Context,
    served: &[apis::Api],
    request: Request,
) -> Reply {
    let (image, node) = (&context.view.image, context.parts.broker.id);
    let me = image.cluster().map(|cluster| (&*cluster.id, node));
    let finalized = image.finalized_features();
    Reply::now(apis::answer_api_versions_as(me, served, finalized, request))
}

#[cfg(test)]
mod tests {
    use highwater_protocol::messages::{ApiVersionsRequest, MetadataRequest};
    use highwater_protocol::{CallKey, Hello, KafkaRequest};

    use super::*;
    use crate::log_tasks::GiveUp;
    use crate::peer::ReadBatches;

    #[test]
    #[allow(deprecated)]
    fn all_that_the_first_release_served_is_still_served() {
        let served = served_apis();
        for api in apis::BROKER {
            for version in api.versions.min..=api.versions.max {
                let header = Header {
                    key: api.key,
                    version,
                    correlation_id: 0,
                };
                assert!(apis::serves(&served, &header), "{header:?}");
            }
        }
    }

    #[test]
    fn every_call_is_in_the_table_of_keys() {
        for key in (10_000..11_000).filter(|&key| CallKey::of(key).is_none()) {
            let header = Header {
                key,
                version: 0,
                correlation_id: 0,
            };
            assert!(
                find(&header, false).or(find(&header, true)).is_none(),
                "key {key}"
            );
        }
    }

    #[test]
    fn no_request_fits_two_rows() {
        let apis = served_apis();
        for (key, is_peer) in (0..11_000).flat_map(|key| [(key, false), (key, true)]) {
            let served = apis.iter().find(|api| api.key == key);
            let header = Header {
                key,
                version: served.map_or(0, |api| api.versions.max),
                correlation_id: 0,
            };
            let rows = TABLE.iter().filter(|row| row.accepts(&header, is_peer));
            assert!(rows.count() <= 1, "key {key}");
        }
    }

    #[test]
    fn peers_and_clients_cannot_send_each_others_requests() {
        let senders = |header| [false, true].map(|is_peer| find(&header, is_peer).is_some());
        let metadata = Header {
            key: MetadataRequest::KEY,
            version: 1,
            correlation_id: 0,
        };
        assert_eq!(senders(metadata), [true, false]);
        assert_eq!(senders(Header::of_call::<GiveUp>(0)), [true, false]);
        assert_eq!(senders(Header::of_call::<ReadBatches>(0)), [false, true]);
        assert_eq!(senders(Header::of_call::<Hello>(0)), [true, true]);
    }

    #[test]
    fn only_api_versions_is_served_in_a_version_from_the_future() {
        for api in served_apis() {
            let header = Header {
                key: api.key,
                version: api.versions.max + 1,
                correlation_id: 0,
            };
            assert_eq!(
                find(&header, false).is_some(),
                api.key == ApiVersionsRequest::KEY
            );
        }
    }
}
