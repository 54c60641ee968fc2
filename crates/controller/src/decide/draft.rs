//! A change in the making, and the image as it will be once that is committed.

use std::sync::Arc;

use highwater_metadata::settings::{Key, Value, keys};
use highwater_metadata::{Change, Configs, Image, PartitionState, Record, Topic};
use highwater_protocol::{ErrorCode, PartitionId, Refusal};

use super::history::describe::{Causes, describe_change};
use super::history::event_builder::{EventBuilder, Subject};
use super::rules::partition::{Revision, Rules};
use super::rules::{moves, reassignment};

pub(crate) struct Draft {
    image: Image,
    /// The settings in this controller's file.
    file: Arc<Configs>,
    records: Vec<Record>,
    events: EventBuilder,
    causes: Causes,
    has_elected: bool,
}

impl Draft {
    pub fn new(image: &Image, file: Arc<Configs>) -> Self {
        Self {
            image: image.clone(),
            file,
            records: Vec::new(),
            events: EventBuilder::after(image.history().totals()),
            causes: Causes::default(),
            has_elected: false,
        }
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    pub fn file(&self) -> &Configs {
        &self.file
    }

    pub fn push(&mut self, record: Record) {
        self.image
            .replay(&record)
            .expect("a decision names only what its image holds");
        assert!(
            record.level() <= self.image.feature_level(),
            "a decision writes only what every node can read"
        );
        self.records.push(record);
    }

    /// Adds an event to the history.
    pub fn note(&mut self, subject: Subject, text: impl AsRef<str>) {
        self.events.note(subject, text.as_ref());
    }

    /// Has the events of whatever `decide` does name the client that asked for it.
    pub fn acting_for<T>(
        &mut self,
        principal: Option<Arc<str>>,
        decide: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.events.author = principal;
        let outcome = decide(self);
        self.events.author = None;
        outcome
    }

    /// The changes of named clients that the events only sum up. The log must have each of them.
    pub fn take_untold(&mut self) -> Vec<String> {
        std::mem::take(&mut self.events.untold)
    }

    /// Gives the history the causes of whatever `decide` does to partitions.
    pub(super) fn because(&mut self, causes: Causes, decide: impl FnOnce(&mut Self)) {
        let outer = std::mem::replace(&mut self.causes, causes);
        decide(self);
        self.causes = outer;
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// Once this holds, whatever could depose a leader waits for the next change.
    pub fn has_elected(&self) -> bool {
        self.has_elected
    }

    /// The last record holds the change's events, if it has any.
    pub fn finish(mut self, time_ms: i64) -> Change {
        self.records.extend(self.events.into_record(time_ms));
        Change {
            base: self.image.version(),
            records: self.records,
        }
    }

    /// A default for topics: the cluster's, this controller's, or that of the first
    /// broker whose file sets it.
    pub fn setting<T: Value>(&self, key: &Key<T>) -> T {
        let brokers = self
            .image
            .brokers()
            .map(|broker| &broker.registration.settings);
        let mut sources = [self.image.configs(), &self.file]
            .into_iter()
            .chain(brokers);
        sources
            .find_map(|configs| key.find(configs))
            .unwrap_or_else(|| key.get(&self.file))
    }

    /// Passes every partition through `revise`, and records those that it changes.
    pub(super) fn revise_all(
        &mut self,
        revise: impl Fn(&PartitionState, &Rules) -> Option<Revision>,
    ) {
        let topics: Vec<_> = self.image.topics().cloned().collect();
        topics
            .iter()
            .for_each(|topic| self.revise_topic(topic, &revise));
    }

    pub(super) fn revise_topic(
        &mut self,
        topic: &Topic,
        revise: impl Fn(&PartitionState, &Rules) -> Option<Revision>,
    ) {
        let allows_unclean = self.allows_unclean(topic);
        for (id, state) in topic.partitions() {
            let rules = Rules {
                image: &self.image,
                min_isr: self.image.min_isr(topic, state),
                allows_unclean,
            };
            if let Some(revision) =
                revise(state, &rules).filter(|revision| revision.state != **state)
            {
                self.record_revision(id, state, revision);
            }
        }
    }

    /// Records what `revise` makes of one partition, under a new partition epoch even if
    /// nothing else changes.
    pub(super) fn revise(
        &mut self,
        id: PartitionId,
        revise: impl FnOnce(&PartitionState, &Rules) -> Revision,
    ) {
        let (Some(state), Ok(rules)) = (self.image.partition(id).cloned(), self.rules_of(id))
        else {
            return;
        };
        let revision = revise(&state, &rules);
        self.record_revision(id, &state, revision);
    }

    pub(super) fn state_of(&self, id: PartitionId) -> Result<&PartitionState, Refusal> {
        Ok(self.image.partition(id).ok_or_else(unknown_partition)?)
    }

    pub(super) fn rules_of(&self, id: PartitionId) -> Result<Rules<'_>, Refusal> {
        let topic = self.image.topic(id.topic).ok_or_else(unknown_partition)?;
        Ok(self.rules(topic, self.state_of(id)?))
    }

    pub(super) fn rules(&self, topic: &Topic, state: &PartitionState) -> Rules<'_> {
        Rules {
            image: &self.image,
            min_isr: self.image.min_isr(topic, state),
            allows_unclean: self.allows_unclean(topic),
        }
    }

    pub(super) fn allows_unclean(&self, topic: &Topic) -> bool {
        let key = &keys::UNCLEAN_ELECTION;
        key.find(&topic.configs)
            .unwrap_or_else(|| self.setting(key))
    }

    fn record_revision(&mut self, id: PartitionId, before: &PartitionState, revision: Revision) {
        let Some(topic) = self.image.topic(id.topic) else {
            return;
        };
        let min_isr = |state: &PartitionState| self.image.min_isr(topic, state);
        let Revision {
            mut state,
            election,
        } = match moves::must_wait_for_rack(&self.image, id, &revision.state) {
            true => revision,
            false => reassignment::complete_if_ready(revision, min_isr),
        };
        state.partition_epoch.0 += 1;
        let has_left = |id| !state.replicas.contains(id);
        if state.leader != before.leader || before.replicas.iter().any(has_left) {
            state.leader_epoch.0 += 1;
        }
        let text = describe_change(before, &state, election, min_isr(&state), &self.causes);
        if let Some(text) = text {
            let subject = Subject::Partition(&topic.name, id.index);
            self.events
                .note_revision(subject, &text, [before, &state], election);
        }
        self.has_elected |= election.is_some();
        self.push(Record::Partition {
            id,
            state: Arc::new(state),
            election,
        });
    }
}

fn unknown_partition() -> Refusal {
    let message = "The partition does not exist.";
    Refusal::new(ErrorCode::UnknownTopicOrPartition, message)
}
