//! Evens out how many partitions prefer each broker as their leader.

use crate::layout::Layout;
use crate::level::{Passable, level};

struct Leaders<'a> {
    layout: &'a mut Layout,
    /// By preferred leader and other replica. An entry stays after its leader has changed.
    shared: Vec<Vec<Vec<usize>>>,
}

pub(crate) fn even_out(layout: &mut Layout) {
    let (members, count) = (layout.members.clone(), layout.brokers.len());
    let mut movable =
        Vec::from_iter((0..layout.partitions.len()).filter(|&it| layout.is_movable(it)));
    // The last are taken first, and those that change anyway cost no further move.
    movable.sort_by_key(|&it| {
        let partition = &layout.partitions[it];
        partition.replicas != partition.original || partition.leader != Some(partition.replicas[0])
    });
    let mut leaders = Leaders {
        layout,
        shared: vec![vec![Vec::new(); count]; count],
    };
    movable.into_iter().for_each(|it| leaders.enter(it));
    level(&mut leaders, &members);
}

impl Leaders<'_> {
    fn enter(&mut self, partition: usize) {
        let replicas = &self.layout.partitions[partition].replicas;
        for &other in &replicas[1..] {
            self.shared[replicas[0]][other].push(partition);
        }
    }
}

impl Passable for Leaders<'_> {
    fn count(&self, broker: usize) -> u64 {
        self.layout.brokers[broker].load.leaders
    }

    fn can_pass(&mut self, from: usize, to: usize) -> bool {
        let (shared, partitions) = (&mut self.shared[from][to], &self.layout.partitions);
        while (shared.pop_if(|it| partitions[*it].replicas[0] != from)).is_some() {}
        !shared.is_empty()
    }

    fn pass(&mut self, from: usize, to: usize) {
        if let Some(partition) = self.shared[from][to].pop() {
            self.layout.prefer(partition, to);
            self.enter(partition);
        }
    }
}
