//! Evens out a count, by passing one at a time from the broker with the most.
//!
//! If that broker can pass to none that has at least two fewer, a chain of brokers may do. When no
//! chain is left either, the counts are as even as they can be.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

pub(crate) trait Passable {
    fn count(&self, broker: usize) -> u64;

    fn can_pass(&mut self, from: usize, to: usize) -> bool;

    /// Called only right after [`Self::can_pass`] has agreed.
    fn pass(&mut self, from: usize, to: usize);
}

/// Returns whether anything was passed.
pub(crate) fn level(counts: &mut impl Passable, brokers: &[usize]) -> bool {
    let mut givers = brokers.to_vec();
    let mut has_passed = false;
    while let Some(&from) = givers.iter().min_by_key(|&&it| Reverse(counts.count(it))) {
        let steps = match neighbour(counts, brokers, from) {
            Some(to) => vec![(from, to)],
            None => chain(counts, brokers, from),
        };
        let mut is_complete = !steps.is_empty();
        for (giver, receiver) in steps {
            is_complete = is_complete && counts.can_pass(giver, receiver);
            if is_complete {
                counts.pass(giver, receiver);
                has_passed = true;
            }
        }
        if !is_complete {
            givers.retain(|&it| it != from);
        }
    }
    has_passed
}

/// The broker with the fewest that `from` can pass to, if it has at least two fewer.
fn neighbour(counts: &mut impl Passable, brokers: &[usize], from: usize) -> Option<usize> {
    let (mut best, mut below) = (None, counts.count(from).saturating_sub(1));
    for &to in brokers {
        if counts.count(to) < below && counts.can_pass(from, to) {
            (best, below) = (Some(to), counts.count(to));
        }
    }
    best
}

/// The fewest steps to a broker with at least two fewer, the last step first.
fn chain(counts: &mut impl Passable, brokers: &[usize], from: usize) -> Vec<(usize, usize)> {
    let below = counts.count(from).saturating_sub(1);
    if brokers.iter().all(|&it| counts.count(it) >= below) {
        return Vec::new();
    }
    let mut givers = BTreeMap::new();
    let mut unreached = Vec::from_iter(brokers.iter().copied().filter(|&it| it != from));
    let mut queue = VecDeque::from([from]);
    while let Some(giver) = queue.pop_front() {
        let reached = Vec::from_iter(unreached.extract_if(.., |it| counts.can_pass(giver, *it)));
        givers.extend(reached.iter().map(|&it| (it, giver)));
        if let Some(&end) = reached.iter().find(|&&it| counts.count(it) < below) {
            let step_to = |receiver: usize| Some((*givers.get(&receiver)?, receiver));
            return std::iter::successors(step_to(end), |&(giver, _)| step_to(giver)).collect();
        }
        queue.extend(reached);
    }
    Vec::new()
}
