//! All of a consumer group that the log holds, with its indexes. A copy is cheap, so a request
//! works on one, and the group adopts it once the difference is in the log.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use highwater_metadata::Image;
use highwater_metadata::groups::MemberName;
use highwater_protocol::{PartitionId, StrBytes};
use imbl::OrdMap;

use super::topics::Topics;
use crate::assignor::Subscriber;
use crate::naming::member_name;
use crate::record::{Current, GroupEpoch, Partitions, Profile, Progress};
use crate::tally::Tally;
use crate::{Assignor, GroupSettings};

/// As in Kafka, a group is born with this epoch and an empty assignment for it.
pub(super) const FIRST_EPOCH: i32 = 1;

#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Member {
    pub profile: Arc<Profile>,
    pub target: Arc<Partitions>,
    pub current: Arc<Current>,
}

impl Member {
    pub fn name(&self, id: &str) -> MemberName {
        let profile = &self.profile;
        let instance_id = profile.instance_id.as_ref();
        member_name(id, instance_id, &profile.client_id, &profile.client_host)
    }

    /// Its epoch, if it has all that it is due in it.
    fn settled_epoch(&self) -> Option<i32> {
        (self.current.progress == Progress::Stable).then_some(self.current.epoch)
    }
}

#[derive(Clone)]
pub(super) struct State {
    pub epoch: GroupEpoch,
    /// The group epoch for which the targets were computed.
    pub assignment_epoch: i32,
    /// The targets were read from the log, which lacks some if a damaged batch was given up.
    pub is_unverified: bool,
    pub topics: Topics,
    members: OrdMap<StrBytes, Member>,
    /// The member id that each static instance now holds.
    instances: OrdMap<StrBytes, StrBytes>,
    /// How many members hold each partition. Only the claims that a classic group brought along
    /// can make that more than one.
    holders: Tally<PartitionId>,
    /// How many members have settled in each epoch.
    settled: Tally<i32>,
    /// How many members ask for each assignor.
    votes: Tally<Assignor>,
    classic_count: usize,
    /// How many classic members offer each protocol.
    supporters: Tally<StrBytes>,
}

impl State {
    pub fn new(epoch: i32) -> Self {
        Self {
            epoch: GroupEpoch {
                number: epoch,
                topics_hash: Topics::default().refresh(&Image::default()),
            },
            assignment_epoch: epoch,
            is_unverified: false,
            topics: Topics::default(),
            members: OrdMap::new(),
            instances: OrdMap::new(),
            holders: Tally::default(),
            settled: Tally::default(),
            votes: Tally::default(),
            classic_count: 0,
            supporters: Tally::default(),
        }
    }

    pub fn members(&self) -> &OrdMap<StrBytes, Member> {
        &self.members
    }

    pub fn instance(&self, instance_id: &StrBytes) -> Option<(&StrBytes, &Member)> {
        self.members.get_key_value(self.instances.get(instance_id)?)
    }

    pub fn holder_count(&self, partition: &PartitionId) -> usize {
        self.holders.count(partition)
    }

    pub fn classic_count(&self) -> usize {
        self.classic_count
    }

    pub fn do_all_classic_members_support(&self, protocol: &StrBytes) -> bool {
        self.supporters.count(protocol) == self.classic_count
    }

    /// Whether the targets are those of an earlier epoch.
    pub fn is_assigning(&self) -> bool {
        self.assignment_epoch != self.epoch.number
    }

    pub fn are_all_reconciled(&self) -> bool {
        self.settled.count(&self.assignment_epoch) == self.members.len()
    }

    /// Replaces any member of the same id.
    pub fn insert(&mut self, id: StrBytes, member: Member) {
        let old = self.members.get(&id).cloned();
        if old.as_ref() == Some(&member) {
            return;
        }
        if let Some(epoch) = old.as_ref().and_then(Member::settled_epoch) {
            self.settled.remove(&epoch);
        }
        if let Some(epoch) = member.settled_epoch() {
            self.settled.add(&epoch);
        }
        let nobody = Member::default();
        let old = old.as_ref().unwrap_or(&nobody);

        // The new is counted first, so that what both subscribe to need not be matched again.
        if old.profile != member.profile {
            self.count_in(&member.profile);
            self.count_out(&id, &old.profile);
        }
        if old.current != member.current {
            self.release(&old.current);
            for partition in member.current.held() {
                self.holders.add(partition);
            }
        }
        if let Some(instance_id) = &member.profile.instance_id {
            self.instances.insert(instance_id.clone(), id.clone());
        }
        self.members.insert(id, member);
    }

    pub fn remove(&mut self, id: &StrBytes) {
        if let Some(member) = self.members.remove(id) {
            self.count_out(id, &member.profile);
            self.release(&member.current);
            if let Some(epoch) = member.settled_epoch() {
                self.settled.remove(&epoch);
            }
        }
    }

    fn count_in(&mut self, profile: &Profile) {
        self.topics.subscribe(profile);
        if let Some(assignor) = vote(profile) {
            self.votes.add(&assignor);
        }
        self.classic_count += usize::from(profile.classic.is_some());
        for protocol in protocols(profile) {
            self.supporters.add(protocol);
        }
    }

    fn count_out(&mut self, id: &StrBytes, profile: &Profile) {
        self.topics.unsubscribe(profile);
        if let Some(assignor) = vote(profile) {
            self.votes.remove(&assignor);
        }
        self.classic_count -= usize::from(profile.classic.is_some());
        for protocol in protocols(profile) {
            self.supporters.remove(protocol);
        }
        if let Some(instance_id) = &profile.instance_id
            && self.instances.get(instance_id) == Some(id)
        {
            self.instances.remove(instance_id);
        }
    }

    fn release(&mut self, current: &Current) {
        for partition in current.held() {
            self.holders.remove(partition);
        }
    }

    pub fn have_topics_changed(&mut self, image: &Image) -> bool {
        self.topics.refresh(image) != self.epoch.topics_hash
    }

    /// The epoch's topics are looked up only when it is assigned.
    pub fn begin_epoch(&mut self) {
        // Epochs below the first mean joining and leaving.
        self.epoch.number = self.epoch.number.wrapping_add(1).max(FIRST_EPOCH);
    }

    /// The assignor that most members ask for.
    pub fn assignor(&self, settings: &GroupSettings) -> Assignor {
        let offered = settings.assignors.iter().copied();
        let winner = offered.min_by_key(|assignor| Reverse(self.votes.count(assignor)));
        winner.unwrap_or(Assignor::Uniform)
    }

    /// Computes new targets if members or topics have changed, and tells whether they had.
    pub fn assign(&mut self, image: &Image, settings: &GroupSettings) -> bool {
        let is_unverified = mem::take(&mut self.is_unverified);
        if is_unverified {
            self.skip_forgotten_epochs();
        }
        if !self.is_assigning() {
            let is_stale = self.have_topics_changed(image)
                || (is_unverified && !self.are_targets_whole(image));
            if !is_stale {
                return false;
            }
            self.begin_epoch();
        }
        self.epoch.topics_hash = self.topics.refresh(image);

        // Members mostly subscribe alike, and each distinct subscription is looked up once.
        let before = self.members.clone();
        let (mut positions, mut subscriptions) = (BTreeMap::new(), Vec::new());
        let subscribers = Vec::from_iter(before.values().map(|member| {
            let profile = &member.profile;
            let position = positions.entry((&profile.regex, &profile.topics));
            Subscriber {
                instance_id: profile.instance_id.as_ref(),
                subscription: *position.or_insert_with(|| {
                    subscriptions.push(self.topics.of(profile, image));
                    subscriptions.len() - 1
                }),
                previous: &member.target,
            }
        }));
        let targets = self.assignor(settings).assign(&subscribers, &subscriptions);
        for ((id, member), target) in before.iter().zip(targets) {
            self.retarget(id, member, target);
        }
        self.assignment_epoch = self.epoch.number;
        true
    }

    /// A member may have reached an epoch whose own record is lost. If that number were used
    /// again, the member would count as reconciled with targets that it has never seen.
    fn skip_forgotten_epochs(&mut self) {
        let reached = self.members.values().map(|member| member.current.epoch);
        if let Some(newest) = reached.max().filter(|&epoch| epoch > self.assignment_epoch) {
            self.epoch.number = self.epoch.number.max(newest);
            self.begin_epoch();
        }
    }

    /// Whether each subscribed partition is in exactly one target. The topics must be fresh.
    fn are_targets_whole(&self, image: &Image) -> bool {
        let names = self.topics.names().into_iter();
        let topics = names.filter_map(|name| image.topic_named(name));
        let wanted: usize = topics.map(|topic| topic.partitions.len()).sum();
        let mut targeted = self.members.values().flat_map(|member| &*member.target);
        let mut seen = BTreeSet::new();
        targeted.all(|partition| seen.insert(partition)) && seen.len() == wanted
    }

    /// Takes from a member's target the topics that it no longer wants, which must not wait for
    /// the next assignment. Tells whether there were any.
    pub fn trim_target(&mut self, id: &StrBytes, image: &Image) -> bool {
        let member = self.members[id].clone();
        if member.target.is_empty() {
            return false;
        }
        self.topics.refresh(image);
        let wanted = member.target.iter().copied().filter(|partition| {
            let topic = image.topic(partition.topic);
            topic.is_some_and(|topic| self.topics.is_wanted_by(&member.profile, &topic.name))
        });
        let target = wanted.collect();
        self.retarget(id, &member, target)
    }

    fn retarget(&mut self, id: &StrBytes, member: &Member, target: Partitions) -> bool {
        let differs = *member.target != target;
        if differs {
            let mut member = member.clone();
            member.target = Arc::new(target);
            self.members.insert(id.clone(), member);
        }
        differs
    }
}

fn vote(profile: &Profile) -> Option<Assignor> {
    profile.assignor.as_deref().and_then(Assignor::named)
}

fn protocols(profile: &Profile) -> BTreeSet<&StrBytes> {
    let offered = profile.classic.iter().flat_map(|terms| &terms.protocols);
    offered.map(|protocol| &protocol.name).collect()
}
