//! Evens out how many replicas the brokers hold.

use crate::layout::Layout;
use crate::level::{Passable, level};

/// A move is chosen among this many of the giver's replicas, from the first that may move on.
const SAMPLE: usize = 48;

/// With many replicas, chance spreads the topics well enough, and time counts for more.
const MANY_REPLICAS: usize = 500;
const SAMPLE_OF_MANY: usize = 8;

/// A prime, so that steps of it go through a whole list, and take its entries far apart.
const STRIDE: usize = 1_000_003;

/// Sizes that are closer than this are alike.
const GRAIN_BYTES: u64 = 1 << 20;

/// One move can open the way for another that was ruled out, so a few rounds are made.
const ROUNDS_MAX: usize = 4;

struct Replicas<'a> {
    layout: &'a mut Layout,
    held: Vec<Vec<usize>>,
    /// By giver and receiver, whether a search has found nothing to pass.
    is_blocked: Vec<Vec<bool>>,
    moves: usize,
}

pub(crate) fn even_out(layout: &mut Layout) {
    let (members, count) = (layout.members.clone(), layout.brokers.len());
    for _ in 0..ROUNDS_MAX {
        let mut replicas = Replicas {
            held: layout.movable_by_broker(),
            layout,
            is_blocked: vec![vec![false; count]; count],
            moves: 0,
        };
        if !level(&mut replicas, &members) {
            return;
        }
    }
}

impl Replicas<'_> {
    /// The places in the giver's list of those in a sample that may move. There is one
    /// at least, if any partition may.
    fn candidates(&self, from: usize, to: usize) -> impl Iterator<Item = usize> {
        let held = &self.held[from];
        let places = (0..held.len()).map(move |step| (self.moves + step) * STRIDE % held.len());
        let may_move = move |&place: &usize| self.layout.may_move(held[place], from, to);
        let sample = match held.len() > MANY_REPLICAS {
            true => SAMPLE_OF_MANY,
            false => SAMPLE,
        };
        let from_the_first = places.skip_while(move |place| !may_move(place));
        from_the_first.take(sample).filter(may_move)
    }
}

impl Passable for Replicas<'_> {
    fn count(&self, broker: usize) -> u64 {
        self.layout.brokers[broker].load.replicas
    }

    fn can_pass(&mut self, from: usize, to: usize) -> bool {
        if self.is_blocked[from][to] {
            return false;
        }
        if self.candidates(from, to).next().is_some() {
            return true;
        }
        self.is_blocked[from][to] = true;
        let layout = &*self.layout;
        if !(self.held[from].iter()).any(|&it| layout.keeps_racks(it, from, to)) {
            for (other, broker) in layout.brokers.iter().enumerate() {
                self.is_blocked[from][other] |= broker.rack == layout.brokers[to].rack;
            }
        }
        false
    }

    /// Prefers a replica that is to be copied anyway, then one whose size evens out the bytes too,
    /// and then one of a topic that the receiver has little of.
    fn pass(&mut self, from: usize, to: usize) {
        let layout = &*self.layout;
        let (giver, receiver) = (layout.brokers[from].load, layout.brokers[to].load);
        let surplus = giver.replicas.saturating_sub(receiver.replicas).max(2);
        let ideal = giver.bytes.saturating_sub(receiver.bytes) / surplus;
        let cost = |&place: &usize| {
            let partition = self.held[from][place];
            let found = &layout.partitions[partition];
            (
                found.original.contains(&from) && !found.original.contains(&to),
                found.bytes.abs_diff(ideal) / (ideal / 4).max(GRAIN_BYTES),
                layout.siblings(partition, to) - layout.siblings(partition, from),
            )
        };
        let Some(place) = self.candidates(from, to).min_by_key(cost) else {
            return;
        };

        let partition = self.held[from].swap_remove(place);
        self.held[to].push(partition);
        self.layout.relocate(partition, from, to);
        self.is_blocked[to].fill(false);
        self.moves += 1;
    }
}
