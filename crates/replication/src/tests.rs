use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use highwater_metadata::PartitionState;
use highwater_protocol::{BrokerEpoch, EpochEnd, LeaderEpoch, NodeId, Offset};

use super::*;

const LAG_MAX: Duration = Duration::from_secs(30);

/// Broker 1 leading replicas 1, 2 and 3, with a minimum of 2.
struct Story {
    leadership: Leadership,
    state: PartitionState,
    facts: Facts,
}

struct Facts {
    now: Instant,
    log_end: i64,
    unsynced: i64,
    stall_max: Option<Duration>,
    kept_waiting: Option<Instant>,
    active: BTreeMap<i32, i64>,
}

impl Facts {
    fn with<T>(&self, decide: impl FnOnce(LeaderContext) -> T) -> T {
        let active_epoch = &|id: NodeId| self.active.get(&id.0).copied().map(BrokerEpoch);
        decide(LeaderContext {
            now: self.now,
            log_end: Offset(self.log_end),
            durable_end: Offset(self.log_end - self.unsynced),
            stall_max: self.stall_max,
            lag_max: LAG_MAX,
            active_epoch,
            kept_waiting: &|_| self.kept_waiting,
        })
    }
}

fn ids(ids: &[i32]) -> Vec<NodeId> {
    ids.iter().copied().map(NodeId).collect()
}

impl Story {
    fn elected(isr: &[i32], log_end: i64) -> Self {
        let facts = Facts {
            now: Instant::now(),
            log_end,
            unsynced: 0,
            kept_waiting: None,
            stall_max: None,
            active: [(2, 1), (3, 1)].into(),
        };
        let state = PartitionState {
            replicas: ids(&[1, 2, 3]),
            isr: ids(isr),
            ..PartitionState::default()
        };
        let leadership =
            facts.with(|context| Leadership::new(NodeId(1), &state, 2, Offset(0), context));
        Self {
            leadership,
            state,
            facts,
        }
    }

    fn append(&mut self, records: i64) {
        let before = Offset(self.facts.log_end);
        self.facts.log_end += records;
        self.facts
            .with(|context| self.leadership.record_append(before, context));
    }

    fn fetch_as(&mut self, follower: i32, epoch: i64, offset: i64) {
        let fetch = FollowerFetch {
            follower: NodeId(follower),
            broker_epoch: BrokerEpoch(epoch),
            offset: Offset(offset),
        };
        self.facts
            .with(|context| self.leadership.record_fetch(fetch, context));
    }

    fn fetch(&mut self, follower: i32, offset: i64) {
        self.fetch_as(follower, 1, offset);
    }

    fn wait(&mut self, seconds: u64) {
        self.facts.now += Duration::from_secs(seconds);
        self.facts
            .with(|context| self.leadership.check_isr(context));
    }

    fn commit_isr(&mut self, isr: &[i32]) {
        self.state.isr = ids(isr);
        self.state.partition_epoch.0 += 1;
        self.facts
            .with(|context| self.leadership.update(&self.state, 2, context));
    }

    fn watermark(&self) -> i64 {
        self.leadership.high_watermark().0
    }

    fn proposed(&self) -> Option<Vec<i32>> {
        let mut isr: Vec<_> = self
            .leadership
            .proposal()?
            .isr
            .iter()
            .map(|(id, _)| id.0)
            .collect();
        isr.sort();
        Some(isr)
    }
}

#[test]
fn a_write_waits_for_the_whole_isr_and_not_for_a_quorum() {
    let mut story = Story::elected(&[1, 2, 3], 0);
    story.append(5);
    story.fetch(2, 5);
    assert_eq!(story.watermark(), 0);
    story.fetch(3, 3);
    assert_eq!(story.watermark(), 3);
}

#[test]
fn a_lagging_follower_is_awaited_until_the_metadata_drops_it() {
    let mut story = Story::elected(&[1, 2, 3], 0);
    story.append(5);
    story.fetch(2, 5);
    story.wait(30);
    assert_eq!(story.proposed(), None);
    story.wait(1);
    assert_eq!((story.proposed(), story.watermark()), (Some(vec![1, 2]), 0));
    story.commit_isr(&[1, 2]);
    assert_eq!((story.proposed(), story.watermark()), (None, 5));
}

#[test]
fn the_watermark_is_frozen_below_the_minimum_even_with_a_member_proposed() {
    let mut story = Story::elected(&[1], 0);
    story.append(2);
    story.fetch(2, 2);
    assert_eq!((story.proposed(), story.watermark()), (Some(vec![1, 2]), 0));
    story.commit_isr(&[1, 2]);
    assert_eq!(story.watermark(), 2);
}

#[test]
fn a_proposed_member_is_awaited_until_the_partition_epoch_rises() {
    let mut story = Story::elected(&[1, 2], 0);
    story.fetch(3, 0);
    story.append(5);
    story.fetch(2, 5);
    story.wait(60);
    assert_eq!(story.watermark(), 0);
    story.commit_isr(&[1, 2]);
    assert_eq!(story.watermark(), 5);
}

#[test]
fn reaching_a_stale_watermark_is_not_enough_to_join() {
    let mut story = Story::elected(&[1, 2], 10);
    story.fetch(3, 9);
    assert_eq!(story.proposed(), None);
    assert!(!story.leadership.is_watermark_current());
    story.fetch(3, 10);
    assert_eq!(story.proposed(), Some(vec![1, 2, 3]));
}

#[test]
fn an_old_process_s_progress_is_never_credited_to_the_new_one() {
    let mut story = Story::elected(&[1, 2], 10);
    story.facts.active.insert(3, 2);
    story.fetch_as(3, 2, 0);
    story.fetch_as(3, 1, 10);
    story.wait(1);
    assert_eq!(story.proposed(), None);
}

#[test]
fn an_idle_follower_stays_in_and_gets_its_full_allowance_at_the_next_write() {
    let mut story = Story::elected(&[1, 2, 3], 0);
    story.fetch(2, 0);
    story.fetch(3, 0);
    story.wait(600);
    story.append(1);
    story.wait(29);
    assert_eq!(story.proposed(), None);
}

#[test]
fn a_follower_that_trails_a_busy_leader_by_one_fetch_stays_in() {
    let mut story = Story::elected(&[1, 2], 0);
    for end in 0..100 {
        story.append(1);
        story.fetch(2, end);
        story.wait(1);
    }
    assert_eq!(story.proposed(), None);
}

#[test]
fn a_follower_that_was_fenced_when_it_caught_up_joins_once_it_is_active() {
    let mut story = Story::elected(&[1, 2], 0);
    story.facts.active.remove(&3);
    story.fetch(3, 0);
    assert_eq!(story.proposed(), None);
    story.facts.active.insert(3, 1);
    story.wait(0);
    assert_eq!(story.proposed(), Some(vec![1, 2, 3]));
}

#[test]
fn a_follower_that_always_answers_last_can_join_under_load() {
    let mut story = Story::elected(&[1, 2], 0);
    for end in 1..5 {
        story.append(10);
        story.fetch(2, end * 10);
        story.fetch(3, (end - 1) * 10);
    }
    assert_eq!(story.proposed(), Some(vec![1, 2, 3]));
}

impl Story {
    /// Broker 2 has five records that broker 3 has not fetched.
    fn with_a_stalled_follower(isr: &[i32]) -> Self {
        let mut story = Self::elected(isr, 0);
        story.facts.stall_max = Some(Duration::from_secs(1));
        story.stall();
        story
    }

    fn stall(&mut self) {
        self.fetch(3, self.facts.log_end);
        self.append(5);
        self.fetch(2, self.facts.log_end);
    }
}

#[test]
fn a_stalled_follower_is_evicted_early_and_waits_longer_each_time_to_rejoin() {
    let mut story = Story::with_a_stalled_follower(&[1, 2, 3]);
    for delay in [2, 4, 8] {
        story.wait(1);
        assert_eq!(story.proposed(), Some(vec![1, 2]));
        story.commit_isr(&[1, 2]);
        story.fetch(3, story.facts.log_end);
        story.wait(delay - 1);
        assert_eq!(story.proposed(), None);
        story.wait(1);
        assert_eq!(story.proposed(), Some(vec![1, 2, 3]));
        story.commit_isr(&[1, 2, 3]);
        story.stall();
    }
}

#[test]
fn the_time_that_the_leaders_disk_takes_does_not_count_against_a_follower() {
    let mut story = Story::with_a_stalled_follower(&[1, 2, 3]);
    story.facts.kept_waiting = Some(story.facts.now + Duration::from_secs(5));
    story.wait(5);
    assert_eq!(story.proposed(), None);
    story.wait(1);
    assert_eq!(story.proposed(), Some(vec![1, 2]));
}

#[test]
fn an_evicted_follower_rejoins_at_once_when_it_is_needed() {
    let mut story = Story::with_a_stalled_follower(&[1, 2, 3]);
    story.wait(1);
    story.commit_isr(&[1]);
    story.facts.active.remove(&2);
    story.fetch(3, 5);
    assert_eq!(story.proposed(), Some(vec![1, 3]));
}

#[test]
fn early_eviction_leaves_two_copies_even_with_a_minimum_of_one() {
    let mut story = Story::with_a_stalled_follower(&[1, 3]);
    story.facts.active.remove(&2);
    story.state.partition_epoch.0 += 1;
    story
        .facts
        .with(|context| story.leadership.update(&story.state, 1, context));
    story.wait(29);
    assert_eq!(story.proposed(), None);
}

#[test]
fn followers_are_not_blamed_when_none_of_them_is_served() {
    let mut story = Story::with_a_stalled_follower(&[1, 2, 3]);
    story.fetch(3, 5);
    story.append(5);
    story.wait(29);
    assert_eq!(story.proposed(), None);
}

#[test]
fn the_watermark_waits_for_the_leaders_own_sync() {
    let mut story = Story::elected(&[1, 2], 0);
    story.facts.unsynced = 5;
    story.append(5);
    story.fetch(2, 5);
    assert_eq!(story.watermark(), 0);
    story.facts.unsynced = 0;
    story
        .facts
        .with(|context| story.leadership.record_sync(context));
    assert_eq!(story.watermark(), 5);
}

#[test]
fn a_damaged_follower_joins_only_a_leader_that_is_damaged_too() {
    let mut story = Story::elected(&[1], 0);
    story.state.damaged = ids(&[2]);
    story.commit_isr(&[1]);
    story.fetch(2, 0);
    assert_eq!(story.proposed(), None);
    story.state.damaged = ids(&[1, 2]);
    story.commit_isr(&[1]);
    story.wait(0);
    assert_eq!(story.proposed(), Some(vec![1, 2]));
}

/// Looks an epoch up in a log given as the epoch of each record.
fn end_of(log: &[i32], wanted: LeaderEpoch) -> EpochEnd {
    let end = log.partition_point(|&epoch| epoch <= wanted.0);
    let epoch = log[..end]
        .last()
        .map_or(wanted, |&epoch| LeaderEpoch(epoch));
    EpochEnd {
        epoch,
        end: Offset(end as i64),
    }
}

#[test]
fn reconciliation_ends_at_exactly_the_common_prefix() {
    let cases: [(&[i32], &[i32], usize); 5] = [
        (&[0, 0, 1], &[0, 0], 2),
        (&[0, 0, 1], &[0, 0, 0], 2),
        (&[0, 2, 2, 4], &[0, 1, 1, 3], 1),
        (&[1, 3], &[0, 2, 2], 0),
        (&[], &[0], 0),
    ];
    for (leader, mut follower, common) in cases {
        while let Some(&last) = follower.last()
            && let Some(told) = divergence(end_of(follower, LeaderEpoch(last)), |epoch| {
                end_of(leader, epoch)
            })
        {
            let cut = truncation_point(told, |epoch| end_of(follower, epoch)).0 as usize;
            assert!(cut < follower.len());
            follower = &follower[..cut];
        }
        assert_eq!(follower.len(), common, "leader {leader:?}");
    }
}

#[test]
fn a_proposal_says_what_was_seen_of_those_that_it_drops() {
    let departures = |story: &Story| story.leadership.proposal().unwrap().departures.clone();

    let mut story = Story::elected(&[1, 2, 3], 0);
    story.facts.stall_max = Some(Duration::from_secs(1));
    story.fetch(2, 0);
    story.fetch(3, 0);
    story.wait(600);
    story.append(4210);
    story.fetch(2, 4210);
    story.wait(1);
    let stalled = "no fetch for 1.0 s, 4,210 records behind";
    assert_eq!(departures(&story), [(NodeId(3), stalled.into())]);

    let mut story = Story::elected(&[1, 2], 100);
    for offset in 0..31 {
        story.fetch(2, offset);
        story.wait(1);
    }
    let slow = "not caught up for 31.0 s, 70 records behind";
    assert_eq!(departures(&story), [(NodeId(2), slow.into())]);
}

#[test]
fn a_leader_rests_without_a_follower_that_is_away_once_it_has_left_the_isr() {
    let rests_without = |story: &Story, away| {
        (story.leadership).is_at_rest_without(Offset(0), |id| id == NodeId(away))
    };
    let mut story = Story::elected(&[1, 2, 3], 0);
    story.fetch(2, 0);
    assert!(!rests_without(&story, 3));
    story.commit_isr(&[1, 2]);
    assert!(rests_without(&story, 3) && !rests_without(&story, 2));
}

#[test]
fn a_leader_rests_only_while_every_replica_has_everything() {
    let rests = |story: &Story| story.leadership.is_at_rest(Offset(story.facts.log_end));
    let mut story = Story::elected(&[1, 2, 3], 0);
    story.fetch(2, 0);
    assert!(!rests(&story));
    story.fetch(3, 0);
    assert!(rests(&story));
    story.commit_isr(&[1, 2]);
    assert!(!rests(&story));
    story.commit_isr(&[1, 2, 3]);
    story.append(1);
    assert!(!rests(&story));
}

#[test]
fn a_shorter_stall_applies_only_to_its_follower_and_only_while_that_stands_still() {
    let mut story = Story::elected(&[1, 2, 3], 0);
    story.facts.stall_max = Some(Duration::from_secs(1));
    let short = Duration::from_millis(100);
    let check = |story: &mut Story, suspect| {
        story.facts.now += short;
        let shorter = |id| (id == NodeId(suspect)).then_some(short);
        (story.facts).with(|context| story.leadership.check_isr_with(context, shorter))
    };
    story.fetch(2, 0);
    story.fetch(3, 0);
    assert_eq!(check(&mut story, 3), None);

    story.append(1);
    story.fetch(2, 1);
    assert_eq!(check(&mut story, 2), None);
    let longest = (story.facts).with(|context| story.leadership.longest_stall(context));
    assert_eq!(longest, Some((short, NodeId(3))));
    assert_eq!(check(&mut story, 3), Some(Cause::Stall));
    assert_eq!(story.proposed(), Some(vec![1, 2]));
}
