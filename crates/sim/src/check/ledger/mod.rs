//! All that clients have been promised about one partition, held against its replicas.
//!
//! Every answer that implies a commit is a claim: an acknowledgement, a batch read, a
//! watermark. At every moment each member of the ISR and the ELR must bear out all claims,
//! unless it has lost data and has yet to register again. Only an election that the
//! guarantee does not cover cancels them, and claims under later leaders count anew.

#[cfg(test)]
mod tests;
mod transactions;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use highwater_metadata::{Election, PartitionState};
use highwater_protocol::{LeaderEpoch, NodeId, Offset};

use super::batch::{StoredBatch, batch_at, end_of};
use super::cleanup::Cleanup;
use super::committed::Committed;
use super::election::{elected, has_fleeting_leader};
use super::replica::Replica;
use super::walk::Walk;
use super::{Verdict, ensure};

/// How closely a check looks at the disks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Depth {
    /// Only as far as it takes to find what was just claimed.
    NewClaims,
    Everything,
}

/// What the latest offset was known to be when a lookup was sent.
#[derive(Clone, Copy, Debug, Default)]
pub struct Floor {
    /// The highest claim, and the last epoch in which it can have been made.
    claimed: (LeaderEpoch, Offset),
    /// The answer to the lookup of the highest epoch.
    looked_up: (LeaderEpoch, Offset),
    /// How far deletions had been acknowledged.
    deleted_until: Offset,
}

/// What has been claimed since the last election that was allowed to lose data.
#[derive(Default)]
struct History {
    /// The epoch that this election began, if there was one.
    since: Option<LeaderEpoch>,
    watermark: Offset,
    looked_up: (LeaderEpoch, Offset),
    committed: Committed,
    walk: Walk,
    /// Claimed batches that no replica has yet borne out.
    pending: Vec<(Offset, StoredBatch)>,
}

pub(super) struct Ledger {
    pub name: String,
    pub state: Arc<PartitionState>,
    pub replicas: BTreeMap<NodeId, Replica>,
    /// Those that lost data, and have not been in the ISR with a new process since.
    losers: BTreeSet<NodeId>,
    /// Those that lost data, with the number of the process that the loss struck.
    suspects: BTreeMap<NodeId, u64>,
    /// The lowest minimum ISR since the ISR last met the minimum of its time.
    copies_min: usize,
    history: History,
    /// How far deletions have been acknowledged since the last election that was not clean.
    deleted_until: Offset,
    /// The epoch that this election began.
    clean_since: LeaderEpoch,
    pub cleanup: Cleanup,
    /// What has been seen at each offset in each epoch, on any disk, before compaction.
    written: BTreeMap<(LeaderEpoch, Offset), StoredBatch>,
}

impl Ledger {
    pub fn new(
        name: String,
        state: Arc<PartitionState>,
        min_isr: usize,
        replicas: BTreeMap<NodeId, Replica>,
    ) -> Self {
        Self {
            name,
            state,
            replicas,
            losers: BTreeSet::new(),
            suspects: BTreeMap::new(),
            copies_min: min_isr,
            history: History::default(),
            deleted_until: Offset(0),
            clean_since: LeaderEpoch::default(),
            cleanup: Cleanup::default(),
            written: BTreeMap::new(),
        }
    }

    /// Whether every claim ever made still stands.
    pub fn is_intact(&self) -> bool {
        self.history.since.is_none()
    }

    pub fn has_losers(&self) -> bool {
        !self.losers.is_empty()
    }

    pub fn record_loss(&mut self, broker: NodeId, process: u64) {
        self.losers.insert(broker);
        self.suspects.insert(broker, process);
    }

    /// The metadata now holds the registration of this process of the broker.
    pub fn record_registration(&mut self, broker: NodeId, process: u64) {
        self.suspects
            .retain(|&id, struck| id != broker || *struck >= process);
    }

    /// Takes in the partition's next state. Returns the kind of its election, if any,
    /// judged from where the leader came from and not by the controller's word.
    pub fn advance(
        &mut self,
        state: &Arc<PartitionState>,
        min_isr: usize,
        allows_unclean: bool,
    ) -> Verdict<Option<Election>> {
        let before = std::mem::replace(&mut self.state, state.clone());
        let keeps_epoch = state.leader_epoch == before.leader_epoch;
        ensure!(
            state.leader_epoch > before.leader_epoch
                || (keeps_epoch && state.leader == before.leader),
            "one-leader-per-epoch",
            "{} went from {before:?} to {state:?}",
            self.name
        );
        ensure!(
            state
                .leader
                .is_none_or(|leader| state.isr.contains(&leader)),
            "leader-in-isr",
            "{} is {state:?}",
            self.name
        );
        ensure!(
            !has_fleeting_leader(&before, state),
            "elected-leader-outlasts-the-change",
            "{} went from {before:?} to {state:?}",
            self.name
        );

        let election = elected(&before, state).map(|leader| match () {
            () if before.isr.contains(&leader) => Election::FromIsr,
            () if before.elr.contains(&leader) => Election::FromElr,
            () if allows_unclean => Election::Unclean,
            () => Election::MostCompleteLog,
        });
        let may_lose = match election {
            Some(Election::Unclean) => true,
            Some(Election::MostCompleteLog) => self.losers.len() >= self.copies_min,
            _ => false,
        };
        if election.is_some_and(Election::may_lose_data) {
            (self.deleted_until, self.clean_since) = (Offset(0), state.leader_epoch);
        }
        if may_lose {
            self.history = History {
                since: Some(state.leader_epoch),
                ..History::default()
            };
            // Damage is dealt only to committed segments, which this election may undo.
            for replica in self.replicas.values_mut() {
                replica.matched = 0;
                replica.restore();
                replica.forget_scars();
            }
        }

        self.copies_min = if state.isr.len() >= min_isr {
            min_isr
        } else {
            self.copies_min.min(min_isr)
        };
        self.suspects.retain(|id, _| state.replicas.contains(id));
        self.losers.retain(|id| {
            state.replicas.contains(id)
                && (!state.isr.contains(id) || self.suspects.contains_key(id))
        });
        Ok(election)
    }

    /// Restores the damaged replicas among `brokers` that none of the others could repair.
    pub fn restore_unrepairable(&mut self, brokers: &[NodeId]) {
        self.replicas.values_mut().for_each(Replica::refresh);
        for id in brokers {
            let holds = |(other, replica): (&NodeId, &Replica), batch: &StoredBatch| {
                brokers.contains(other)
                    && [batch.header.base_offset, batch.header.end_offset() + -1]
                        .into_iter()
                        .all(|offset| {
                            batch_at(&replica.batches, offset).is_some_and(|copy| {
                                copy.header.leader_epoch == batch.header.leader_epoch
                            })
                        })
                    && !replica.unrepaired().iter().any(|lost| {
                        lost.header.base_offset < batch.header.end_offset()
                            && batch.header.base_offset < lost.header.end_offset()
                    })
            };
            let lacking = self
                .replicas
                .get(id)
                .map(Replica::unrepaired)
                .unwrap_or_default();
            if !lacking
                .iter()
                .all(|batch| self.replicas.iter().any(|other| holds(other, batch)))
            {
                self.replicas.entry(*id).and_modify(Replica::restore);
            }
        }
    }

    /// Whether the word of this epoch's leader still counts.
    fn counts(&self, epoch: LeaderEpoch) -> bool {
        Some(epoch) >= self.history.since
    }

    fn must_be_complete(&self, id: NodeId) -> bool {
        let is_member = self.state.isr.contains(&id) || self.state.elr.contains(&id);
        is_member && !self.suspects.contains_key(&id)
    }

    pub fn acknowledged(&mut self, broker: NodeId, offset: Offset, sent: StoredBatch) -> Verdict {
        // An acknowledgement names no epoch, and may come from a leader that an unclean
        // election has deposed. The batch on its disk tells.
        if !self.is_intact() {
            let Some(replica) = self.replicas.get_mut(&broker) else {
                return Ok(());
            };
            replica.read_appended();
            let stored = batch_at(&replica.batches, offset)
                .filter(|stored| stored.records() == sent.records());
            let epoch = stored.map(|stored| stored.header.leader_epoch);
            if !epoch.is_some_and(|epoch| self.counts(epoch)) {
                return Ok(());
            }
        }
        self.claim(offset, sent)?;
        self.verify(Depth::NewClaims)
    }

    pub fn acknowledged_mark(&mut self, broker: NodeId, mark: &[u8]) -> Verdict {
        let Some(replica) = self.replicas.get_mut(&broker) else {
            return Ok(());
        };
        replica.refresh();
        let is_marked = |batch: &&StoredBatch| {
            batch
                .records()
                .windows(mark.len())
                .any(|bytes| bytes == mark)
        };
        // If the broker has lost the record since, only reading it back can tell more. A later
        // copy is from a repeated request, and may not be committed yet.
        let Some(batch) = replica.batches.iter().find(is_marked).cloned() else {
            return Ok(());
        };
        self.acknowledged(broker, batch.header.base_offset, batch)
    }

    pub fn read(
        &mut self,
        epoch: LeaderEpoch,
        batches: &[StoredBatch],
        watermark: Offset,
    ) -> Verdict {
        ensure!(
            end_of(batches) <= watermark,
            "no-uncommitted-read",
            "a consumer of {} read up to {}, past the watermark {watermark}",
            self.name,
            end_of(batches)
        );
        if !self.counts(epoch) {
            return Ok(());
        }
        self.history.watermark = self.history.watermark.max(watermark);
        for batch in batches {
            if batch.header.is_compacted() {
                self.history.committed.check_remains(&self.name, batch)?;
            } else {
                self.claim(batch.header.base_offset, batch.clone())?;
            }
        }
        self.verify(Depth::NewClaims)
    }

    pub fn floor(&self) -> Floor {
        Floor {
            claimed: (self.state.leader_epoch, self.history.watermark),
            looked_up: self.history.looked_up,
            deleted_until: self.deleted_until,
        }
    }

    pub fn deleted(&mut self, epoch: LeaderEpoch, until: Offset) {
        if epoch >= self.clean_since {
            self.deleted_until = self.deleted_until.max(until);
        }
    }

    pub fn looked_up_start(&self, floor: Floor, start: Offset) -> Verdict {
        ensure!(
            start >= floor.deleted_until.min(self.deleted_until),
            "deleted-records-stay-deleted",
            "{} starts at offset {start}, and a client was told that all before {} is deleted",
            self.name,
            floor.deleted_until
        );
        Ok(())
    }

    pub fn looked_up(&mut self, floor: Floor, epoch: LeaderEpoch, latest: Offset) -> Verdict {
        if !self.counts(epoch) {
            return Ok(());
        }
        // A deposed leader that has yet to hear of it cannot know of later commits.
        for (earlier_epoch, earlier) in [floor.claimed, floor.looked_up] {
            ensure!(
                latest >= earlier || epoch < earlier_epoch || !self.counts(earlier_epoch),
                "latest-offset-never-falls",
                "that of {} fell from {earlier} to {latest}, in epoch {epoch}",
                self.name
            );
        }
        self.history.looked_up = self.history.looked_up.max((epoch, latest));
        self.history.watermark = self.history.watermark.max(latest);
        self.verify(Depth::NewClaims)
    }

    fn claim(&mut self, offset: Offset, batch: StoredBatch) -> Verdict {
        let history = &mut self.history;
        history.watermark = history
            .watermark
            .max(offset + i64::from(batch.header.record_count));
        let Some(committed) = history.committed.holding(offset) else {
            history.pending.push((offset, batch));
            return Ok(());
        };
        ensure!(
            committed.header.base_offset == offset && committed.records() == batch.records(),
            "committed-records-survive",
            "a client was told that {} has {:?} at offset {offset}, and its replicas have {:?}",
            self.name,
            batch.values(),
            committed.values()
        );
        Ok(())
    }

    pub fn verify(&mut self, depth: Depth) -> Verdict {
        let state = self.state.clone();
        for id in &state.replicas {
            let must_be_complete = self.must_be_complete(*id);
            let Some(replica) = self.replicas.get_mut(id) else {
                continue;
            };
            replica.is_bounded = self.cleanup.is_bounded();
            let watermark = self.history.watermark;
            if depth == Depth::Everything {
                replica.refresh();
            } else if !must_be_complete {
                continue;
            } else if replica.end() < watermark {
                replica.read_appended();
            }
            // What was last seen of a disk may be out of date, and is no ground for a verdict.
            if must_be_complete && !self.is_borne_out_by(*id) {
                self.replicas.entry(*id).and_modify(Replica::refresh);
            }
            self.attribute(*id)?;
            if must_be_complete {
                self.require_complete(*id)?;
            }
        }
        Ok(())
    }

    fn is_borne_out_by(&self, id: NodeId) -> bool {
        let (replica, history) = (&self.replicas[&id], &self.history);
        // Only a batch of the present epoch cannot have been replaced since it was seen.
        let last_epoch = replica
            .batches
            .last()
            .map(|batch| batch.header.leader_epoch);
        replica.end() >= history.watermark
            && (end_of(&replica.batches[..replica.matched]) >= history.watermark
                || last_epoch == Some(self.state.leader_epoch))
    }

    /// One leader writes all of an epoch, so an epoch and an offset name one batch.
    fn attribute(&mut self, id: NodeId) -> Verdict {
        let Some(replica) = self.replicas.get_mut(&id) else {
            return Ok(());
        };
        // A replica removes only what is committed, so a removal is a claim. But a power cut can take
        // the first segment too, so then the log's start counts only once the broker has recovered it.
        let mut removed_until = match self.suspects.contains_key(&id) {
            true => Offset(0),
            false => replica.base,
        };
        for batch in &replica.batches[replica.attributed..] {
            self.cleanup.observe(batch);
            if batch.header.is_compacted() {
                removed_until = batch.header.end_offset();
                continue;
            }
            if self.cleanup.is_stand_in(batch, &self.written) {
                continue;
            }
            match self
                .written
                .entry((batch.header.leader_epoch, batch.header.base_offset))
            {
                Entry::Vacant(slot) => drop(slot.insert(batch.clone())),
                Entry::Occupied(mut first) => ensure!(
                    first.get_mut().merge(batch),
                    "one-leader-per-epoch",
                    "{} has had both {} and {batch}",
                    self.name,
                    first.get()
                ),
            }
        }
        replica.attributed = replica.batches.len();
        // What a link copies may have been removed on its source.
        if self.history.since.is_none() && !self.cleanup.is_copy() {
            self.history.watermark = self.history.watermark.max(removed_until);
        }
        Ok(())
    }

    fn require_complete(&mut self, id: NodeId) -> Verdict {
        let (name, state, history) = (&self.name, &self.state, &mut self.history);
        let Some(replica) = self.replicas.get_mut(&id) else {
            return Ok(());
        };
        let check = match () {
            () if state.leader == Some(id) => "committed-records-survive",
            () if state.isr.contains(&id) => "isr-holds-committed",
            () => "elr-holds-committed",
        };
        let (end, watermark) = (replica.end(), history.watermark);
        ensure!(
            end >= watermark,
            check,
            "{name} is committed up to {watermark}, and the log of broker {id} ends at {end}; {state:?}"
        );

        let who = format_args!("{name} on broker {id}");
        self.cleanup.check_start(&who, replica.base)?;
        let mut has_new_gaps = false;
        let unmatched = replica.batches[replica.matched..].iter();
        for batch in unmatched.take_while(|batch| batch.header.base_offset < watermark) {
            if batch.header.is_compacted() {
                let (epoch, offsets) = (batch.header.leader_epoch, batch.offsets());
                let originals = self
                    .written
                    .range((epoch, offsets.start)..(epoch, offsets.end));
                for (_, original) in originals {
                    history.committed.agree(&who, original)?;
                }
                history.committed.check_remains(&who, batch)?;
                self.cleanup.check_thinned(&who, batch)?;
                has_new_gaps = true;
            } else if !self.cleanup.is_stand_in(batch, &self.written) {
                history.committed.agree(&who, batch)?;
            }
            replica.matched += 1;
        }
        if (has_new_gaps || std::mem::take(&mut replica.was_cut)) && history.since.is_none() {
            self.cleanup
                .check_keys(&who, &replica.batches, &history.committed)?;
        }

        // What is still not borne out was removed before any look at a disk.
        for (offset, batch) in std::mem::take(&mut history.pending) {
            self.claim(offset, batch)?;
        }
        self.history.pending.clear();
        Ok(())
    }
}
