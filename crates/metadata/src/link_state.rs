//! What the metadata holds of links. All of it is stored by position.

use std::fmt;
use std::sync::Arc;

use highwater_protocol::{Endpoint, ErrorCode, LeaderEpoch, Offset, PartitionId, Refusal, TopicId};
use highwater_security::Secret;
use highwater_security::acl::{Acl, AclChange};
use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

use crate::Configs;

const NAME_BYTES_MAX: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    /// Random. It tells the link from an earlier one of the same name.
    pub id: u128,
    pub name: Arc<str>,
    pub source: SourceAccess,
    /// Nothing is taken from a broker of any other cluster.
    pub source_cluster_id: String,
    /// A regular expression, which must match the whole of a topic's name.
    pub pattern: String,
    pub copies_acls: bool,
    /// Bytes a second, for each broker.
    pub throttle: Option<u64>,
    pub is_paused: bool,
}

/// How to reach a source.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceAccess {
    pub bootstrap: Vec<Endpoint>,
    /// A Java client's security settings, which name no file.
    pub client: Secret<Configs>,
}

/// Shows the bootstrap servers.
impl fmt::Display for SourceAccess {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let servers = self.bootstrap.iter().map(Endpoint::to_string);
        formatter.write_str(&Vec::from_iter(servers).join(","))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkedTopic {
    pub link: Arc<str>,
    /// Absent if the source has no topic ids.
    pub source_id: Option<TopicId>,
    /// The settings as they last came from the source. Only changes to them are followed.
    pub configs: Configs,
}

/// What a partition's next leader has to know, and cannot learn from its log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Progress {
    Copying(Checkpoint),
    Stopped(Stop),
}

/// It is committed before the records that it speaks of are appended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Where the source's log started when the copy began.
    pub origin: Offset,
    /// The source's leader epoch of the latest batch. Our own batches carry our own epochs.
    pub source_epoch: Option<LeaderEpoch>,
    /// When the copy began, or a later time at which it had all that the source had.
    pub caught_up_at_ms: i64,
}

/// Why a partition will never copy again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stop {
    Truncated { copied: Offset },
    Dropped { copied: Offset, start: Offset },
    Recreated,
    Compacted { at: Offset },
    OldFormat { at: Offset },
    Diverged { at: Offset },
}

/// As a clause.
impl fmt::Display for Stop {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Truncated { copied } => write!(
                formatter,
                "the source has truncated its log, and lost records that it had served; the copy ends at offset {copied}"
            ),
            Self::Dropped { copied, start } => write!(
                formatter,
                "the source deleted the records from offset {copied} up to {start} before they were copied"
            ),
            Self::Recreated => formatter.write_str("the source deleted the topic and made it anew"),
            Self::Compacted { at } => write!(
                formatter,
                "the copy was behind for longer than delete.retention.ms, so the source's compaction may have removed tombstones or transaction markers from offset {at} on"
            ),
            Self::OldFormat { at } => write!(
                formatter,
                "the source's records at offset {at} are in a message format from before Kafka 0.11"
            ),
            Self::Diverged { at } => write!(
                formatter,
                "the source's batches cannot continue the copy at offset {at}"
            ),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LinkRecord {
    /// Creates or replaces a link.
    Link(Arc<Link>),
    /// Its topics are unlinked first.
    Deleted(Arc<str>),
    Topic(TopicId, Arc<LinkedTopic>),
    /// The topic takes writes from now on.
    Unlinked(TopicId),
    /// The link never copies a topic of this name again.
    Promoted {
        link: Arc<str>,
        topic: Arc<str>,
    },
    Progress(PartitionId, Progress),
    /// Notes which ACLs a link has brought, so that it removes no others.
    Acl(Arc<str>, AclChange),
}

/// Cloning it is cheap.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Links {
    links: OrdMap<Arc<str>, Entry>,
    topics: OrdMap<TopicId, Arc<LinkedTopic>>,
    progress: OrdMap<PartitionId, Progress>,
}

#[derive(Clone, Debug, PartialEq)]
struct Entry {
    link: Arc<Link>,
    promoted: OrdSet<Arc<str>>,
    acls: OrdSet<Acl>,
}

impl Links {
    pub fn is_empty(&self) -> bool {
        self.links.is_empty()
    }

    /// In name order.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Link>> {
        self.links.values().map(|entry| &entry.link)
    }

    pub fn named(&self, name: &str) -> Option<&Arc<Link>> {
        self.links.get(name).map(|entry| &entry.link)
    }

    pub fn require(&self, name: &str) -> Result<&Arc<Link>, Refusal> {
        self.named(name).ok_or_else(|| {
            let message = format!("There is no link {name:?}.");
            Refusal::new(ErrorCode::ResourceNotFound, message)
        })
    }

    /// Absent unless the topic follows a source.
    pub fn topic(&self, id: TopicId) -> Option<&Arc<LinkedTopic>> {
        self.topics.get(&id)
    }

    /// The topics that follow this link's source.
    pub fn topics_of(&self, link: &str) -> Vec<TopicId> {
        let own = self.topics.iter().filter(|(_, it)| &*it.link == link);
        own.map(|(id, _)| *id).collect()
    }

    /// Refuses a change that only the source may make to a linked topic.
    pub fn check_unlinked(&self, id: TopicId, name: &str) -> Result<(), Refusal> {
        self.topic(id).map_or(Ok(()), |linked| {
            let link = &linked.link;
            let message = format!(
                "Topic {name} is read-only, because it follows another cluster through link {link}. \
                 Make it writable with: highwater link promote {link} {name}"
            );
            Err(Refusal::new(ErrorCode::PolicyViolation, message))
        })
    }

    pub fn progress(&self, id: PartitionId) -> Option<&Progress> {
        self.progress.get(&id)
    }

    pub fn promoted(&self, link: &str) -> OrdSet<Arc<str>> {
        let entry = self.links.get(link);
        entry.map(|it| it.promoted.clone()).unwrap_or_default()
    }

    /// Those that the link has brought.
    pub fn acls(&self, link: &str) -> OrdSet<Acl> {
        let entry = self.links.get(link);
        entry.map(|it| it.acls.clone()).unwrap_or_default()
    }

    pub(crate) fn replay(&mut self, record: &LinkRecord) {
        match record {
            LinkRecord::Link(link) => {
                let entry = Entry {
                    link: link.clone(),
                    promoted: self.promoted(&link.name),
                    acls: self.acls(&link.name),
                };
                self.links.insert(link.name.clone(), entry);
            }
            LinkRecord::Deleted(name) => drop(self.links.remove(name)),
            LinkRecord::Topic(id, topic) => drop(self.topics.insert(*id, topic.clone())),
            LinkRecord::Unlinked(id) => self.unlink(*id),
            LinkRecord::Promoted { link, topic } => {
                if let Some(entry) = self.links.get_mut(link) {
                    entry.promoted.insert(topic.clone());
                }
            }
            LinkRecord::Progress(id, progress) => {
                self.progress.insert(*id, progress.clone());
            }
            LinkRecord::Acl(link, change) => {
                if let Some(entry) = self.links.get_mut(link) {
                    match change {
                        AclChange::Add(acl) => entry.acls.insert(acl.clone()),
                        AclChange::Remove(acl) => entry.acls.remove(acl),
                    };
                }
            }
        }
    }

    pub(crate) fn unlink(&mut self, topic: TopicId) {
        if self.topics.remove(&topic).is_some() {
            let [first, last] = [0, i32::MAX].map(|index| PartitionId { topic, index });
            for id in Vec::from_iter(self.progress.range(first..=last).map(|(id, _)| *id)) {
                self.progress.remove(&id);
            }
        }
    }

    /// The records that build it from nothing.
    pub(crate) fn records(&self) -> Vec<LinkRecord> {
        let mut records = Vec::new();
        for (name, entry) in &self.links {
            records.push(LinkRecord::Link(entry.link.clone()));
            records.extend(entry.promoted.iter().map(|topic| LinkRecord::Promoted {
                link: name.clone(),
                topic: topic.clone(),
            }));
            let acls = entry.acls.iter().cloned().map(AclChange::Add);
            records.extend(acls.map(|change| LinkRecord::Acl(name.clone(), change)));
        }
        let (topics, progress) = (self.topics.iter(), self.progress.iter());
        records.extend(topics.map(|(id, it)| LinkRecord::Topic(*id, it.clone())));
        records.extend(progress.map(|(id, it)| LinkRecord::Progress(*id, it.clone())));
        records
    }
}

/// A name that passes needs no quoting in a command, a log or a metric.
pub fn check_link_name(name: &str) -> Result<(), Refusal> {
    let is_legal = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
    if name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.len() <= NAME_BYTES_MAX
        && name.chars().all(is_legal)
    {
        return Ok(());
    }
    let message = format!(
        "A link's name has up to {NAME_BYTES_MAX} ASCII letters, digits, '.', '_' and '-', and starts with a letter or a digit."
    );
    Err(Refusal::new(ErrorCode::InvalidRequest, message))
}
