//! The data of the live page: one screenful, however large the cluster.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use highwater_broker::Surveyor;
use highwater_host::Host;
use serde_json::json;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::Watched;
use crate::client::Bootstrap;
use crate::report::Report;

/// All viewers share one survey for this long.
const REPORT_LIFE: Duration = Duration::from_millis(500);

const PARTITIONS_PER_PAGE: usize = 24;
const EVENTS_SHOWN: usize = 50;
const RISKS_SHOWN: usize = 20;

pub(super) struct Page {
    surveyor: Surveyor,
    latest: Mutex<Option<(Instant, Arc<Report>)>>,
}

impl Page {
    pub fn new(watched: &Watched) -> Self {
        let host = Host::on_current_runtime();
        let surveyor = match &watched.broker {
            Some(broker) => broker.surveyor(host),
            None => Surveyor::new(host, watched.settings.voters.clone()),
        };
        Self {
            surveyor,
            latest: Mutex::default(),
        }
    }

    /// The query may hold a part of a `topic`'s name, a `status` and a `page` number.
    pub async fn state(&self, watched: &Watched, query: &str) -> Result<String> {
        let report = self.report(watched).await?;
        let query: BTreeMap<_, _> = form_urlencoded::parse(query.as_bytes()).collect();
        let asked = |name| query.get(name).map_or("", |value| value.trim());
        let (topic, status) = (asked("topic"), asked("status"));

        let mut partitions: Vec<_> = (report.partitions.iter())
            .filter(|partition| partition.topic.contains(topic))
            .filter(|partition| status.is_empty() || partition.status.to_string() == status)
            .collect();
        partitions.sort_by_key(|partition| (partition.status, partition.topic.starts_with("__")));
        let pages = partitions.len().div_ceil(PARTITIONS_PER_PAGE).max(1);
        let page = asked("page").parse().unwrap_or(1).clamp(1, pages);

        let events = report.image.history().events().rev().filter(|(_, event)| {
            topic.is_empty() || event.topics.iter().any(|(name, _)| name.contains(topic))
        });
        let events = events.take(EVENTS_SHOWN).map(|(_, event)| {
            json!({ "time_ms": event.time_ms, "text": event.to_string(), "is_loss": event.may_have_lost_data })
        });
        let risks = report.risks_alike().filter_map(|mut alike| {
            alike.retain(|risk| risk.topic.contains(topic));
            Some(json!({ "first": alike.first()?, "others": alike.len() - 1 }))
        });
        let state = json!({
            "node": watched.settings.node_id,
            "quorum": report.quorum,
            "brokers": report.brokers,
            "counts": report.counts(),

            "page": page,
            "pages": pages,
            "partitions": partitions.chunks(PARTITIONS_PER_PAGE).nth(page - 1).unwrap_or_default(),
            "risks": risks.take(RISKS_SHOWN).collect::<Vec<_>>(),
            "events": events.collect::<Vec<_>>(),
        });
        Ok(state.to_string())
    }

    async fn report(&self, watched: &Watched) -> Result<Arc<Report>> {
        let mut latest = self.latest.lock().await;
        if let Some((_, report)) = latest
            .as_ref()
            .filter(|(made, _)| made.elapsed() < REPORT_LIFE)
        {
            return Ok(report.clone());
        }
        let image = watched.image();
        let survey = self.surveyor.survey(&image, None).await;
        let active = image.brokers().filter(|broker| broker.is_active());
        let listener = active
            .filter_map(|broker| broker.registration.listeners.last())
            .next();
        let option = listener.map(|(_, address)| Bootstrap::new(vec![address.clone()]).as_option());

        let judge = move || Report::new(&survey, None, &option.unwrap_or_default());
        let report = Arc::new(tokio::task::spawn_blocking(judge).await??);
        *latest = Some((Instant::now(), report.clone()));
        Ok(report)
    }
}
