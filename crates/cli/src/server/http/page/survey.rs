//! One survey of the cluster, and what it shows to each viewer.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::Result;
use highwater_broker::StatusCollector;
use highwater_controller::WhatIf;
use highwater_diagnosis::{PartitionStatus, Report, count_by_status};
use highwater_metadata::Image;
use highwater_metadata::condition::Conditions;
use highwater_metadata::redaction::Viewer;
use highwater_metadata::survey::ClusterStatus;
use highwater_metadata::transactions::ClusterTransactions;
use highwater_protocol::NodeId;
use highwater_security::acl::Requester;
use serde::Serialize;
use tokio::sync::Mutex;

use crate::client::Bootstrap;
use crate::problems::problems;
use crate::terminal::count;

const PROBLEMS_SHOWN: usize = 8;

pub(super) struct Survey {
    node: NodeId,
    image: Arc<Image>,
    found: Arc<(ClusterStatus, Conditions, ClusterTransactions)>,
    /// One for each viewer that has asked, since they may not all see the same names.
    reports: Mutex<Vec<(Option<Requester>, Arc<Seen>)>>,
}

/// What one survey showed to one viewer.
pub(super) struct Seen {
    pub report: Report,
    pub verdict: Verdict,
    /// Where the brokers serve this page, for when this node stops answering.
    pub pages: BTreeMap<NodeId, String>,
    /// What a suggested command ends with, so that it finds this cluster.
    pub server_option: String,
}

/// The tone is `good` exactly if `highwater health` would succeed.
#[derive(Serialize)]
pub(super) struct Verdict {
    tone: &'static str,
    title: String,
    details: Vec<String>,
}

impl Survey {
    /// Makes the asker's report too, so that those who see the same need not wait for it.
    pub async fn take(
        collector: Arc<StatusCollector>,
        image: Arc<Image>,
        node: NodeId,
        asker: Option<Viewer>,
    ) -> Self {
        let (status, (conditions, transactions)) = tokio::join!(
            collector.survey(&image, None),
            collector.conditions_and_transactions(&image, None)
        );
        let survey = Self {
            node,
            image,
            found: Arc::new((status, conditions, transactions)),
            reports: Mutex::default(),
        };
        // The asker meets any failure again.
        let _ = survey.seen_by(asker).await;
        survey
    }

    pub async fn seen_by(&self, viewer: Option<Viewer>) -> Result<Arc<Seen>> {
        let mut reports = self.reports.lock().await;
        let requester = viewer.as_ref().map(|viewer| viewer.requester().clone());
        if let Some((_, seen)) = reports.iter().find(|it| it.0 == requester) {
            return Ok(seen.clone());
        }

        let mut pages = pages(&self.image, &self.found.1);
        pages.remove(&self.node);
        let (found, server_option) = (self.found.clone(), server_option(&self.image));
        let judge = move || {
            let (mut status, conditions, mut transactions) = Arc::unwrap_or_clone(found);
            if let Some(viewer) = viewer {
                viewer.redact_status(&mut status);
                viewer.redact_transactions(&mut transactions);
            }
            let report = Report::with_transactions(
                &status,
                &conditions,
                &transactions,
                None,
                &server_option,
                WhatIf::new,
            )?;
            anyhow::Ok(Seen {
                verdict: Verdict::of(&report),
                report,
                pages,
                server_option,
            })
        };
        let seen = Arc::new(tokio::task::spawn_blocking(judge).await??);
        reports.push((requester, seen.clone()));
        Ok(seen)
    }
}

impl Verdict {
    fn of(report: &Report) -> Self {
        let mut details = problems(report);
        let worst = count_by_status(&report.partitions).into_iter().next();
        let worst = worst.filter(|&(status, _)| status != PartitionStatus::Healthy);
        let some =
            |number: usize, how: &str| format!("{} {how}", count(number as u64, "partition"));
        let (tone, title) = match worst {
            _ if !report.has_metadata => ("bad", "State unknown".to_owned()),
            Some((PartitionStatus::Offline, number)) => ("bad", some(number, "offline")),
            Some((PartitionStatus::BelowMinimum, number)) => ("bad", some(number, "below minimum")),
            Some((PartitionStatus::Stalled, number)) => ("bad", some(number, "stalled")),
            _ if report.quorum.active.is_none() => ("bad", "No active controller".to_owned()),
            _ if report.disk_problems().next().is_some() => ("bad", "A disk needs care".to_owned()),
            Some((status, number)) => ("doubtful", some(number, &status.to_string())),
            None if details.is_empty() => ("good", "Healthy".to_owned()),
            None => ("doubtful", "Needs attention".to_owned()),
        };
        if details.is_empty() {
            details.push(match report.partitions.len() {
                0 => "The quorum is whole.".to_owned(),
                all => some(all, "fully replicated, and the quorum is whole."),
            });
        }
        details.truncate(PROBLEMS_SHOWN);
        Self {
            tone,
            title,
            details,
        }
    }
}

fn server_option(image: &Image) -> String {
    let mut active = image.brokers().filter(|broker| broker.is_active());
    let listener = active.find_map(|broker| broker.registration.listeners.last());
    let option = listener.map(|(_, address)| Bootstrap::new(vec![address.clone()]).as_option());
    option.unwrap_or_default()
}

/// A broker that listens on every address is named by the host that it advertises.
fn pages(image: &Image, conditions: &Conditions) -> BTreeMap<NodeId, String> {
    let pages = conditions.iter().filter_map(|(&id, condition)| {
        let mut address = condition.http_listener.clone()?;
        let is_wildcard = (address.host.parse()).is_ok_and(|ip: IpAddr| ip.is_unspecified());
        if is_wildcard || address.host.is_empty() {
            let (_, advertised) = image.broker(id)?.registration.listeners.last()?;
            address.host.clone_from(&advertised.host);
        }
        let secure = if condition.protection.serves_https {
            "s"
        } else {
            ""
        };
        Some((id, format!("http{secure}://{address}/")))
    });
    pages.collect()
}
