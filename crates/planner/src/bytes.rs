//! Evens out the brokers' bytes by swapping replicas, which leaves their counts as they are.

use std::cmp::Reverse;

use highwater_protocol::NodeId;

use crate::layout::Layout;

/// Two brokers are even if the lighter lacks no more than one part in this many of the heavier.
const TOLERANCE_DIVISOR: u64 = 10;

/// No smaller difference is worth any copying.
const TOLERANCE_BYTES_MIN: u64 = 16 << 20;

const ROUNDS_MAX: usize = 8;

pub(crate) fn even_out(layout: &mut Layout) {
    let mut held = layout.movable_by_broker();
    let mut order = layout.members.clone();
    let bytes = |layout: &Layout, broker: usize| layout.brokers[broker].load.bytes;
    let total: u128 = order.iter().map(|&it| u128::from(bytes(layout, it))).sum();
    let mean = (total / order.len().max(1) as u128) as u64;

    // By heavier and lighter broker, whether the two had nothing to swap.
    let mut is_fruitless = vec![vec![false; held.len()]; held.len()];
    for _ in 0..ROUNDS_MAX {
        let mut has_swapped = false;
        order.sort_by_key(|&it| Reverse(bytes(layout, it)));
        for (rank, &heavy) in order.iter().enumerate() {
            for &light in order[rank + 1..].iter().rev() {
                let (more, less) = (bytes(layout, heavy), bytes(layout, light));
                let gap = more.saturating_sub(less);
                if is_fruitless[heavy][light] || is_even(more, less) {
                    continue;
                }
                // A broker that is taken past the mean would have to be brought back.
                let to_mean = more.saturating_sub(mean).min(mean.saturating_sub(less));
                let wanted = if to_mean > gap / 8 { to_mean } else { gap / 2 };
                if swap(layout, &mut held, [heavy, light], wanted) {
                    has_swapped = true;
                    is_fruitless[heavy].fill(false);
                } else {
                    is_fruitless[heavy][light] = true;
                }
            }
        }
        if !has_swapped {
            return;
        }
    }
}

fn is_even(more: u64, less: u64) -> bool {
    more.saturating_sub(less) <= (more / TOLERANCE_DIVISOR).max(TOLERANCE_BYTES_MIN)
}

/// The brokers that would come closer to the heaviest by a replica for which they have no room.
pub(crate) fn short_of_room(layout: &Layout) -> Vec<NodeId> {
    let bytes = |broker: usize| layout.brokers[broker].load.bytes;
    let members = layout.members.iter().copied();
    let Some(heavy) = members.clone().max_by_key(|&it| bytes(it)) else {
        return Vec::new();
    };
    let held = (0..layout.partitions.len()).filter(|&it| layout.holds(heavy, it));
    let held = Vec::from_iter(held.filter(|&it| layout.is_movable(it)));
    let is_short = |&light: &usize| {
        !is_even(bytes(heavy), bytes(light))
            && held.iter().any(|&it| {
                layout.partitions[it].bytes < bytes(heavy) - bytes(light)
                    && !layout.has_room(light, it)
                    && layout.may_move_given_room(it, heavy, light)
            })
    };
    let short = members.filter(is_short);
    short.map(|it| layout.brokers[it].id).collect()
}

/// Shifts about `wanted` bytes in the fewest swaps: the largest replicas for the smallest.
/// Returns whether it made any.
///
/// The heavy broker needs no room yet, since each swap frees more than it brings. The controller
/// holds the small replica back until the room is there.
fn swap(layout: &mut Layout, held: &mut [Vec<usize>], pair: [usize; 2], mut wanted: u64) -> bool {
    let [heavy, light] = pair;
    let mut swapped = Vec::new();
    let (mut larger, mut smaller) = (held[heavy].iter().rev(), held[light].iter());
    while wanted > 0
        && let Some(&small) = smaller.find(|&&it| layout.may_move_given_room(it, light, heavy))
    {
        let size = |partition: usize| layout.partitions[partition].bytes;
        let gain = |large: usize| size(large).saturating_sub(size(small));
        let gap = layout.brokers[heavy].load.bytes;
        let gap = gap.saturating_sub(layout.brokers[light].load.bytes);
        // A swap may overshoot, as long as it brings the two clearly closer.
        let gain_max = (wanted.saturating_add(wanted / 2)).min(gap - gap / 4);
        // One that shifts little of what it copies is not worth making.
        let is_worthwhile = |&&large: &&usize| gain(large) > size(large) / 4;
        let Some(&large) = (larger.by_ref().take_while(is_worthwhile))
            .find(|&&it| gain(it) <= gain_max && layout.may_move(it, heavy, light))
        else {
            break;
        };
        wanted = wanted.saturating_sub(gain(large));
        layout.relocate(large, heavy, light);
        layout.relocate(small, light, heavy);
        swapped.push([small, large]);
    }
    if swapped.is_empty() {
        return false;
    }

    for (side, broker) in pair.into_iter().enumerate() {
        let mut given = Vec::from_iter(swapped.iter().map(|both| both[1 - side]));
        given.sort_unstable();
        held[broker].retain(|it| given.binary_search(it).is_err());
        held[broker].extend(swapped.iter().map(|received| received[side]));
        held[broker].sort();
    }
    true
}
