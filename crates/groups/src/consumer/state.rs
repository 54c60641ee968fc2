//! All of a consumer group that the log holds, with its indexes. A copy is cheap, so a request
//! works on one, and the group adopts it once the difference is in the log.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use highwater_metadata::Image;
use highwater_protocol::{PartitionId, StrBytes};
use imbl::OrdMap;

use super::topics::Topics;
use crate::assignor::Subscriber;
use crate::record::{Current, GroupEpoch, Partitions, Profile};
use crate::{Assignor, GroupSettings};

/// As in Kafka, a group is born with this epoch and an empty assignment for it.
pub(super) const FIRST_EPOCH: i32 = 1;

#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Member {
    pub profile: Arc<Profile>,
    pub target: Arc<Partitions>,
    pub current: Arc<Current>,
}

#[derive(Clone)]
pub(super) struct State {
    pub epoch: GroupEpoch,
    /// The group epoch for which the targets were computed.
    pub assignment_epoch: i32,
    pub topics: Topics,
    members: OrdMap<StrBytes, Member>,
    /// The member id that each static instance now holds.
    instances: OrdMap<StrBytes, StrBytes>,
    /// How many members hold each partition. Only the claims that a classic group brought along
    /// can make that more than one.
    holders: OrdMap<PartitionId, usize>,
}

impl State {
    pub fn new(epoch: i32) -> Self {
        Self {
            epoch: GroupEpoch {
                number: epoch,
                topics_hash: Topics::default().refresh(&Image::default()),
            },
            assignment_epoch: epoch,
            topics: Topics::default(),
            members: OrdMap::new(),
            instances: OrdMap::new(),
            holders: OrdMap::new(),
        }
    }

    pub fn members(&self) -> &OrdMap<StrBytes, Member> {
        &self.members
    }

    pub fn instance(&self, instance_id: &StrBytes) -> Option<(&StrBytes, &Member)> {
        self.members.get_key_value(self.instances.get(instance_id)?)
    }

    pub fn holder_count(&self, partition: &PartitionId) -> usize {
        self.holders.get(partition).copied().unwrap_or(0)
    }

    /// Replaces any member of the same id.
    pub fn insert(&mut self, id: StrBytes, member: Member) {
        if self.members.get(&id) == Some(&member) {
            return;
        }
        self.remove(&id);
        for partition in member.current.held() {
            *self.holders.entry(*partition).or_default() += 1;
        }
        if let Some(instance_id) = &member.profile.instance_id {
            self.instances.insert(instance_id.clone(), id.clone());
        }
        self.members.insert(id, member);
    }

    pub fn remove(&mut self, id: &StrBytes) {
        let Some(member) = self.members.remove(id) else {
            return;
        };
        for partition in member.current.held() {
            match self.holders.get_mut(partition) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.holders.remove(partition)),
            }
        }
        if let Some(instance_id) = &member.profile.instance_id
            && self.instances.get(instance_id) == Some(id)
        {
            self.instances.remove(instance_id);
        }
    }

    /// To be called once members have come, gone or changed their subscriptions.
    pub fn resubscribe(&mut self) {
        self.topics
            .subscribe(self.members.values().map(|member| &*member.profile));
    }

    pub fn have_topics_changed(&mut self, image: &Image) -> bool {
        self.topics.refresh(image) != self.epoch.topics_hash
    }

    pub fn begin_epoch(&mut self, image: &Image) {
        self.epoch = GroupEpoch {
            // Epochs below the first mean joining and leaving.
            number: self.epoch.number.wrapping_add(1).max(FIRST_EPOCH),
            topics_hash: self.topics.refresh(image),
        };
    }

    /// The assignor that most members ask for.
    pub fn assignor(&self, settings: &GroupSettings) -> Assignor {
        let mut votes = BTreeMap::<Assignor, usize>::new();
        for member in self.members.values() {
            if let Some(wanted) = member.profile.assignor.as_deref().and_then(Assignor::named) {
                *votes.entry(wanted).or_default() += 1;
            }
        }
        let offered = settings.assignors.iter().copied();
        let winner = offered.min_by_key(|assignor| Reverse(votes.get(assignor)));
        winner.unwrap_or(Assignor::Uniform)
    }

    /// Computes the targets of the present epoch. The topics must be fresh.
    pub fn assign(&mut self, assignor: Assignor, image: &Image) {
        let before = self.members.clone();
        let subscribers = before.values().map(|member| Subscriber {
            instance_id: member.profile.instance_id.as_ref(),
            topics: self.topics.of(&member.profile, image),
            previous: &member.target,
        });
        let targets = assignor.assign(&Vec::from_iter(subscribers));
        for ((id, member), target) in before.iter().zip(targets) {
            if *member.target != target {
                let target = Arc::new(target);
                self.members.insert(
                    id.clone(),
                    Member {
                        target,
                        ..member.clone()
                    },
                );
            }
        }
        self.assignment_epoch = self.epoch.number;
    }
}
