//! Counts and times a broker's requests: the only metrics that the data path pays for.

use std::sync::OnceLock;

use highwater_broker::Monitor;
use highwater_protocol::messages::ApiKey;
use highwater_rpc::Exchange;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

/// More than Kafka has.
const API_KEYS: usize = 128;

const BUCKETS_S: [f64; 14] = [
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0,
];

type Labels = [(&'static str, String); 2];

#[derive(Clone)]
pub(super) struct Requests {
    durations: Family<Labels, Histogram>,
    received: Family<Labels, Counter>,
    sent: Family<Labels, Counter>,
}

/// Those of one API and one kind of caller.
struct Series {
    durations: Histogram,
    received: Counter,
    sent: Counter,
}

impl Requests {
    pub fn of(broker: Option<&Monitor>) -> Self {
        let requests = Self {
            durations: Family::new_with_constructor(|| Histogram::new(BUCKETS_S)),
            received: Family::default(),
            sent: Family::default(),
        };
        if let Some(broker) = broker {
            broker.meter_requests(requests.clone().into_meter());
        }
        requests
    }

    /// Looks each series up once, so that a request costs no hashing.
    fn into_meter(self) -> impl Fn(Exchange, bool) {
        let slots: Vec<[OnceLock<Series>; 2]> = (0..API_KEYS).map(|_| Default::default()).collect();
        move |exchange, is_peer| {
            let (Ok(api), Some(slot)) = (
                ApiKey::try_from(exchange.key),
                slots.get(exchange.key as usize),
            ) else {
                return;
            };
            let series = slot[usize::from(is_peer)].get_or_init(|| self.series(api, is_peer));
            series
                .durations
                .observe(exchange.began.elapsed().as_secs_f64());
            series.received.inc_by(exchange.request_bytes as u64);
            series.sent.inc_by(exchange.response_bytes as u64);
        }
    }

    fn series(&self, api: ApiKey, is_peer: bool) -> Series {
        let caller = if is_peer { "broker" } else { "client" };
        let labels = [("api", format!("{api:?}")), ("caller", caller.to_owned())];
        Series {
            durations: self.durations.get_or_create_owned(&labels),
            received: self.received.get_or_create_owned(&labels),
            sent: self.sent.get_or_create_owned(&labels),
        }
    }

    pub fn register(&self, registry: &mut Registry) {
        let Self {
            durations,
            received,
            sent,
        } = self.clone();
        registry.register(
            "request_duration_seconds",
            "From a request to its answer, with the wait for replicas or records",
            durations,
        );
        registry.register("request_bytes", "Bytes of requests", received);
        registry.register("response_bytes", "Bytes of responses", sent);
    }
}
