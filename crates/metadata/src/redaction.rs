//! Takes out of the cluster's status and events whatever a viewer may not describe.
//!
//! A hidden topic keeps its partitions, under a name that no topic can have. If it were left out,
//! `health` and `can-stop` would call a cluster safe that is not.

use std::sync::Arc;

use highwater_protocol::TopicId;
use highwater_security::acl::{Acls, CLUSTER_NAME, Operation, Requester, ResourceType};

use crate::deletions::hide_groups;
use crate::history::Event;
use crate::link::LinkStatus;
use crate::quotas::QUOTA_EVENT;
use crate::settings::{group, keys};
use crate::survey::ClusterStatus;
use crate::transactions::{ClusterTransactions, LongOpen, Owner, TransactionName};
use crate::{Configs, OFFSETS_TOPIC, Record, TRANSACTIONS_TOPIC, Topic};

/// Stands for a name that the viewer may not see.
pub const HIDDEN: &str = "(hidden)";

const HIDDEN_EVENT: &str = "a topic that you may not describe was changed";

/// How an event that lists settings begins, and what comes before the list.
const SETTINGS_EVENTS: [&str; 2] = ["the settings of ", "the cluster's defaults "];
const BEFORE_SETTINGS: &str = "are now ";

/// Someone who may describe the cluster, and perhaps not all that is in it.
#[derive(Clone)]
pub struct Viewer {
    requester: Requester,
    acls: Acls,
}

impl Viewer {
    pub fn new(requester: Requester, acls: Acls) -> Self {
        Self { requester, acls }
    }

    pub fn requester(&self) -> &Requester {
        &self.requester
    }

    pub fn may(&self, operation: Operation, kind: ResourceType, name: &str) -> bool {
        self.requester.may(&self.acls, operation, kind, name)
    }

    /// Every cluster has the internal topics, and the verdicts on coordinators need their names.
    pub fn sees_topic(&self, name: &str) -> bool {
        [OFFSETS_TOPIC, TRANSACTIONS_TOPIC].contains(&name)
            || self.may(Operation::Describe, ResourceType::Topic, name)
    }

    pub fn sees_group(&self, id: &str) -> bool {
        self.may(Operation::Describe, ResourceType::Group, id)
    }

    pub fn sees_cluster_settings(&self) -> bool {
        let cluster = ResourceType::Cluster;
        self.may(Operation::DescribeConfigs, cluster, CLUSTER_NAME)
    }

    fn sees_settings_of(&self, topic: &str) -> bool {
        self.may(Operation::DescribeConfigs, ResourceType::Topic, topic)
    }

    pub fn redact_status(&self, status: &mut ClusterStatus) {
        for record in &mut status.metadata.records {
            match record {
                Record::Topic(topic) => self.redact_topic(topic),
                Record::History(events, _) => {
                    events.iter_mut().for_each(|it| self.redact_event(it));
                }
                Record::ClusterConfigs(configs) | Record::BrokerConfigs(_, configs)
                    if !self.sees_cluster_settings() =>
                {
                    keep_what_verdicts_need(configs);
                }
                _ => {}
            }
        }
    }

    fn redact_topic(&self, topic: &mut Arc<Topic>) {
        let is_hidden = !self.sees_topic(&topic.name);
        if !topic.configs.is_empty() && (is_hidden || !self.sees_settings_of(&topic.name)) {
            keep_what_verdicts_need(&mut Arc::make_mut(topic).configs);
        }
        if is_hidden {
            let name = hidden_name(topic.id);
            Arc::make_mut(topic).name = name;
        }
    }

    /// The event keeps its number and its time, so that a reader can tell where it is.
    pub fn redact_event(&self, event: &mut Arc<Event>) {
        if let Some(text) = hide_groups(&event.text, HIDDEN, |id| self.sees_group(id)) {
            Arc::make_mut(event).text = text;
        }
        if event.text.starts_with(QUOTA_EVENT) && !self.sees_cluster_settings() {
            Arc::make_mut(event).text = format!("{QUOTA_EVENT} {HIDDEN} have changed");
        }
        if let Some(rest) = event.text.strip_prefix(group::EVENT) {
            let id = rest.rsplit_once(" are now ").map(|(id, _)| id);
            if !id.is_some_and(|id| self.may(Operation::DescribeConfigs, ResourceType::Group, id)) {
                Arc::make_mut(event).text = format!("{}{HIDDEN} have changed", group::EVENT);
            }
        }
        let mut names = event.topics.iter().map(|(name, _)| name);
        let has_hidden_topic = !names.clone().all(|name| self.sees_topic(name));
        let has_hidden_settings = SETTINGS_EVENTS.iter().any(|it| event.text.starts_with(it))
            && match event.topics.is_empty() {
                true => !self.sees_cluster_settings(),
                false => !names.all(|name| self.sees_settings_of(name)),
            };
        if !has_hidden_topic && !has_hidden_settings {
            return;
        }

        let Event { topics, text, .. } = Arc::make_mut(event);
        if has_hidden_settings {
            let (start, _) = text.split_once(BEFORE_SETTINGS).unwrap_or_default();
            *text = format!("{start}{BEFORE_SETTINGS}{HIDDEN}");
        }
        for (name, partitions) in topics.iter_mut().filter(|(it, _)| !self.sees_topic(it)) {
            *name = HIDDEN.into();
            // Only an event about a whole topic has the name in its text too.
            if partitions.is_empty() {
                HIDDEN_EVENT.clone_into(text);
            }
        }
    }

    /// A hidden topic still counts in its link's state and lag.
    pub fn redact_links(&self, links: &mut [LinkStatus]) {
        for link in links {
            let following = link.topics.iter_mut().map(|topic| &mut topic.name);
            for name in following.filter(|name| !self.sees_topic(name)) {
                HIDDEN.clone_into(name);
            }
            // It often lists the names.
            let mut others = (link.promoted.iter()).chain(link.skipped.iter().map(|it| &it.name));
            if link.topics.iter().any(|it| it.name == HIDDEN)
                || !others.all(|it| self.sees_topic(it))
            {
                HIDDEN.clone_into(&mut link.pattern);
            }
            link.promoted.retain(|name| self.sees_topic(name));
            link.skipped.retain(|topic| self.sees_topic(&topic.name));
            for problem in &mut link.problems {
                hide_cause(problem, |id| self.sees_group(id));
            }
        }
    }

    pub fn redact_transactions(&self, transactions: &mut ClusterTransactions) {
        for of_broker in transactions.values_mut() {
            (of_broker.open.iter_mut()).for_each(|open| self.redact_owner(open));
            for ending in &mut of_broker.ending {
                self.redact_id(&mut ending.transaction.name);
            }
        }
    }

    pub fn redact_owner(&self, open: &mut LongOpen) {
        if let Owner::Coordinator(transaction) = &mut open.owner {
            self.redact_id(&mut transaction.name);
        }
    }

    /// An id that was cut short is judged by its start, which is all that is shown.
    fn redact_id(&self, id: &mut TransactionName) {
        if !self.may(Operation::Describe, ResourceType::TransactionalId, &id.text) {
            (id.text, id.is_whole) = (HIDDEN.to_owned(), false);
        }
    }
}

/// A link's problem is a concern, a colon and a cause, which has groups' ids between double quotes.
/// An id with an escape in it is not read back, and so counts as hidden.
fn hide_cause(problem: &mut String, sees_group: impl Fn(&str) -> bool) {
    let is_shown = |id: &str| !id.contains('\\') && sees_group(id);
    let is_open = problem.split('"').skip(1).step_by(2).all(is_shown);
    if !is_open {
        let (concern, _) = problem.split_once(": ").unwrap_or_default();
        *problem = format!("{concern}: {HIDDEN}");
    }
}

/// Someone who may describe the topic can look its id up.
fn hidden_name(id: TopicId) -> Arc<str> {
    format!("(hidden:{id})").into()
}

/// Whether a partition can survive a failure depends on these two.
fn keep_what_verdicts_need(configs: &mut Configs) {
    let needed = [keys::MIN_ISR.name(), keys::UNCLEAN_ELECTION.name()];
    configs.retain(|name, _| needed.contains(&name.as_str()));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_links_problem_names_no_hidden_group() {
        for (other, is_shown) in [("open2", true), ("secret", false), ("open\"secret", false)] {
            let told = format!("offsets are kept: \"open\", {other:?} ran here");
            let mut problem = told.clone();
            hide_cause(&mut problem, |id| id.starts_with("open"));
            match is_shown {
                true => assert_eq!(problem, told),
                false => assert_eq!(problem, "offsets are kept: (hidden)"),
            }
        }
    }
}
