//! The topics that a group's subscriptions come to. They follow from the members and the
//! metadata, so only their hash is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use highwater_metadata::{Image, Version};
use highwater_protocol::{StrBytes, TopicId, text};

use super::pattern;
use crate::record::Profile;

#[derive(Clone, Default)]
pub(super) struct Topics {
    named: Arc<BTreeSet<StrBytes>>,
    /// The names that each regular expression matches, once that has been worked out.
    matched: BTreeMap<StrBytes, Option<Arc<[StrBytes]>>>,
    /// Stands for all the topics that the expressions were tried on.
    tried_on: u64,
    hash: u64,
    as_of: Option<Version>,
}

impl Topics {
    pub fn subscribe<'a>(&mut self, profiles: impl Iterator<Item = &'a Profile>) {
        let (mut named, mut matched) = (BTreeSet::new(), BTreeMap::new());
        for profile in profiles {
            named.extend(&profile.topics);
            if !profile.regex.is_empty() {
                let known = self.matched.get(&profile.regex).cloned().flatten();
                matched.insert(profile.regex.clone(), known);
            }
        }
        self.named = Arc::new(named.into_iter().cloned().collect());
        self.matched = matched;
        self.as_of = None;
    }

    pub fn pattern_count(&self) -> usize {
        self.matched.len()
    }

    /// Catches up with the metadata, and returns a hash of the topics' ids and sizes.
    pub fn refresh(&mut self, image: &Image) -> i64 {
        if self.as_of != Some(image.version()) {
            self.match_patterns(image);
            let topics = self
                .names()
                .into_iter()
                .filter_map(|name| image.topic_named(name));
            self.hash = hash(topics.map(|topic| (topic.id, topic.partitions.len())));
            self.as_of = Some(image.version());
        }
        self.hash.cast_signed()
    }

    fn match_patterns(&mut self, image: &Image) {
        if self.matched.is_empty() {
            return;
        }
        // Most changes of the metadata leave the names as they were.
        let all = hash(image.topics().map(|topic| (topic.id, 0)));
        for (pattern, names) in &mut self.matched {
            if names.is_none() || all != self.tried_on {
                let regex = pattern::compile(pattern).ok();
                let matches = |name: &str| {
                    regex
                        .as_ref()
                        .is_some_and(|regex| regex.is_match(name.as_bytes()))
                };
                let topics = image.topics().filter(|topic| matches(&topic.name));
                *names = Some(topics.map(|topic| text(&topic.name)).collect());
            }
        }
        self.tried_on = all;
    }

    /// Every name that a member wants, as of the last refresh.
    pub fn names(&self) -> BTreeSet<&StrBytes> {
        let matched = self
            .matched
            .values()
            .flatten()
            .flat_map(|names| names.iter());
        self.named.iter().chain(matched).collect()
    }

    /// One member's topics with their sizes. `image` must be that of the last refresh.
    pub fn of(&self, profile: &Profile, image: &Image) -> BTreeMap<TopicId, i32> {
        let matched = self.matched.get(&profile.regex).and_then(Option::as_deref);
        let names = profile.topics.iter().chain(matched.unwrap_or_default());
        let topics = names.filter_map(|name| image.topic_named(name));
        topics
            .map(|topic| (topic.id, topic.partitions.len() as i32))
            .collect()
    }
}

/// FNV-1a. The result is stored, so it must not depend on the build.
fn hash(topics: impl Iterator<Item = (TopicId, usize)>) -> u64 {
    const BASIS: u64 = 0xcbf2_9ce4_8422_2325;
    const PRIME: u64 = 0x0100_0000_01b3;
    let bytes = topics.flat_map(|(id, size)| {
        id.0.into_bytes()
            .into_iter()
            .chain((size as u32).to_be_bytes())
    });
    bytes.fold(BASIS, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(PRIME)
    })
}
