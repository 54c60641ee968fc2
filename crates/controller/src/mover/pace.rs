//! Raises the automatic rate when a partition is written faster than its move may copy.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use highwater_metadata::Image;
use highwater_metadata::moves::{Move, MoveRate, Usages};
use highwater_protocol::{NodeId, PartitionId};

/// Progress is compared over this long, which spans several of the brokers' reports.
const WINDOW: Duration = Duration::from_secs(30);

const DOUBLINGS_MAX: u32 = 10;

/// In bytes, over all of a move's receivers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Progress {
    pub sender: Option<NodeId>,
    pub copied: u64,
    pub left: u64,
}

impl Progress {
    pub fn of(image: &Image, usages: &Usages, running: &Move) -> Self {
        let id = running.partition;
        let held_by = |broker| usages.get(&broker)?.bytes_of(id);
        let leader = image.partition(id).and_then(|state| state.leader);
        let size = leader.and_then(held_by).unwrap_or(running.bytes);
        let mut progress = Self {
            sender: leader,
            ..Self::default()
        };
        for broker in running.receivers().filter(|&it| image.is_receiving(id, it)) {
            let copied = held_by(broker).unwrap_or(0);
            progress.copied = progress.copied.saturating_add(copied);
            progress.left = progress.left.saturating_add(size.saturating_sub(copied));
        }
        progress
    }
}

#[derive(Default)]
pub(super) struct Pace {
    doublings: u32,
    /// The partitions for whose moves the rate was raised.
    hot: BTreeSet<PartitionId>,
    earlier: Option<(Instant, BTreeMap<PartitionId, Progress>)>,
}

impl Pace {
    pub fn rate(&self, configured: u64) -> u64 {
        configured.saturating_mul(1 << self.doublings)
    }

    /// Only a move that is held to the rate and still gains nothing counts. A higher rate would not
    /// help one that a fault or a slow disk holds up. The rate goes back once those have ended.
    pub fn observe(&mut self, rate: Option<MoveRate>, moves: &[(&Move, Progress)], now: Instant) {
        let (Some(MoveRate::Automatic(rate)), [_, ..]) = (rate, moves) else {
            *self = Self::default();
            return;
        };
        let is_hot = |(it, _): &(&Move, Progress)| self.hot.contains(&it.partition);
        if !self.hot.is_empty() && !moves.iter().any(is_hot) {
            *self = Self::default();
        }
        if let Some((since, earlier)) = &self.earlier {
            if now < *since + WINDOW {
                return;
            }
            let allowed = rate.saturating_mul((now - *since).as_secs());
            let behind = held_back(earlier, moves, allowed);
            self.doublings = DOUBLINGS_MAX.min(self.doublings + u32::from(!behind.is_empty()));
            self.hot.extend(behind);
        }
        let latest = moves.iter().map(|(it, progress)| (it.partition, *progress));
        self.earlier = Some((now, latest.collect()));
    }
}

/// The moves that copied and gained nothing, while their sender or a receiver used at least half
/// of the bytes that it was `allowed`.
fn held_back(
    earlier: &BTreeMap<PartitionId, Progress>,
    moves: &[(&Move, Progress)],
    allowed: u64,
) -> Vec<PartitionId> {
    let mut sent = BTreeMap::<Option<NodeId>, u128>::new();
    let mut received = BTreeMap::<NodeId, u128>::new();
    let mut behind = Vec::new();
    for &(running, after) in moves {
        let before = earlier.get(&running.partition);
        let copied = (after.copied).saturating_sub(before.map_or(0, |it| it.copied));
        *sent.entry(after.sender).or_default() += u128::from(copied);
        for to in running.receivers() {
            *received.entry(to).or_default() += u128::from(copied);
        }
        if copied > 0 && before.is_some_and(|before| after.left >= before.left.max(1)) {
            behind.push((running, after.sender));
        }
    }
    let half = u128::from(allowed / 2);
    behind.retain(|(running, sender)| {
        sent[sender] >= half || running.receivers().any(|to| received[&to] >= half)
    });
    behind.iter().map(|(it, _)| it.partition).collect()
}

#[cfg(test)]
mod tests {
    use highwater_protocol::TopicId;

    use super::*;

    /// Each window lists its moves: a topic, the bytes copied and the bytes left.
    fn rates(windows: &[&[(u128, u64, u64)]]) -> Vec<u64> {
        let (mut pace, mut now) = (Pace::default(), highwater_host::now());
        let observe = |window: &&[(u128, u64, u64)]| {
            let moves = Vec::from_iter(window.iter().map(|&(topic, copied, left)| {
                let running = Move {
                    partition: PartitionId {
                        topic: TopicId::from_random(topic << 8),
                        index: 0,
                    },
                    from: vec![NodeId(1)],
                    to: vec![NodeId(2)],
                    bytes: 0,
                    empties: None,
                };
                let sender = Some(NodeId(1));
                (
                    running,
                    Progress {
                        sender,
                        copied,
                        left,
                    },
                )
            }));
            let moves = Vec::from_iter(moves.iter().map(|(it, progress)| (it, *progress)));
            now += WINDOW;
            pace.observe(Some(MoveRate::Automatic(pace.rate(100))), &moves, now);
            pace.rate(100)
        };
        windows.iter().map(observe).collect()
    }

    #[test]
    fn the_rate_goes_back_when_the_move_that_raised_it_ends() {
        let seen = rates(&[
            &[(1, 0, 500), (2, 0, 90_000)],
            &[(1, 1000, 600), (2, 2000, 88_000)],
            &[(1, 4000, 100), (2, 5000, 85_000)],
            &[(2, 11_000, 79_000)],
        ]);
        assert_eq!(seen, [100, 200, 200, 100]);
    }

    #[test]
    fn the_rate_stays_if_it_is_not_what_holds_a_move_back() {
        assert_eq!(rates(&[&[(1, 0, 500)], &[(1, 300, 900)]]), [100, 100]);
    }
}
