//! Fills one response: reads, and waits until there is enough or time is up.

use std::collections::VecDeque;

use highwater_protocol::ErrorCode;
use highwater_rpc::{Budget, Lease};
use tokio::time::{Instant, timeout_at};

use super::slot::{Cold, PartitionAnswer, ReadParams};
use super::{LogReader, Session};
use crate::partition::{Found, Reader, Served};
use crate::security::Permit;
use crate::state::{Allowances, ThrottledBy};

/// A waiting fetch holds what it has read, so it never waits for more than this.
const MIN_BYTES_MAX: usize = 1 << 20;

/// A smaller response takes nothing from the shared budget.
const UNLEASED_BYTES_MAX: usize = 64 << 10;

pub(crate) struct FetchParams {
    /// A consumer's rack, if it may read from a follower there.
    pub rack: Option<String>,
    pub bytes_min: usize,
    pub bytes_max: usize,
    /// Not even the first batch goes.
    pub is_over_quota: bool,
    pub deadline: Instant,
}

struct PendingFetch<'a> {
    log_reader: &'a LogReader,
    permit: &'a Permit,
    session: &'a mut Session,
    /// Absent for followers, whom no consumer may starve.
    budget: Option<&'a Budget>,
    rack: Option<&'a str>,
    lease: Option<Lease>,
    bytes_max: usize,
    is_over_quota: bool,
    bytes: usize,
    /// The slots that have been read, in order.
    touched: Vec<usize>,
    is_urgent: bool,
    /// The throttle that kept the last pass from reading a slot.
    held_back_by: Option<ThrottledBy>,
}

impl LogReader {
    /// Returns the partitions to answer with, and the lease that covers their memory.
    pub async fn gather(
        &self,
        permit: &Permit,
        session: &mut Session,
        params: FetchParams,
        budget: &Budget,
    ) -> (Vec<PartitionAnswer>, Option<Lease>) {
        let wakeups = session.wakeups.clone();
        let mut pending = PendingFetch {
            log_reader: self,
            permit,
            budget: session.reader.is_consumer().then_some(budget),
            is_urgent: session.slots.is_empty(),
            session,
            rack: params.rack.as_deref(),
            held_back_by: None,
            lease: None,
            bytes_max: params.bytes_max,
            is_over_quota: params.is_over_quota,
            bytes: 0,
            touched: Vec::new(),
        };
        let mut is_time_up = Instant::now() >= params.deadline;
        loop {
            pending.pass().await;
            if is_time_up
                || pending.is_urgent
                || pending.bytes >= params.bytes_min.min(MIN_BYTES_MAX)
            {
                return pending.finish().await;
            }
            pending.lease = None;
            let wake_at = if let Some(by) = pending.held_back_by {
                params.deadline.min(self.quotas.leader.of(by).retry_at())
            } else {
                params.deadline
            };
            let _ = timeout_at(wake_at, wakeups.woken()).await;
            is_time_up = Instant::now() >= params.deadline;
        }
    }
}

impl PendingFetch<'_> {
    fn room(&self) -> usize {
        // Responses shrink as memory gets short, so no fetch queues behind huge ones.
        let affordable = |budget: &Budget| budget.spare().max(MIN_BYTES_MAX);
        let bytes_max = self.budget.map_or(usize::MAX, affordable);
        bytes_max.min(self.bytes_max).saturating_sub(self.bytes)
    }

    /// Reads each slot that is marked.
    async fn pass(&mut self) {
        let image = self.log_reader.metadata.image();
        let reader = self.session.reader;
        let is_follower = !reader.is_consumer();
        let allowances = match is_follower {
            true => self.log_reader.quotas.leader.allowances(&image),
            false => Allowances::default(),
        };
        self.held_back_by = None;
        let mut cold: Vec<Cold> = Vec::new();
        let mut cold_bytes = 0;
        let mut marked = VecDeque::from(self.session.wakeups.take());
        for slot in marked
            .iter()
            .filter_map(|number| self.session.slots.get(number))
        {
            slot.unmark();
        }
        while let Some(number) = marked.pop_front() {
            // The first batch of a response goes whatever its size, so that readers advance.
            let at_least_one = self.bytes == 0 && cold.is_empty() && !self.is_over_quota;
            let room = self.room();
            let Some(slot) = self.session.slots.get_mut(&number) else {
                continue;
            };
            if !slot.has_share() {
                self.touched.push(number);
            }
            let read_params = ReadParams {
                permit: self.permit,
                reader,
                rack: self.rack,
                allowances,
                room,
                at_least_one,
            };
            let read = slot.read(&self.log_reader.partitions, &image, read_params);
            self.is_urgent |= is_follower && slot.has_new_bounds(self.log_reader.reads_by_rack);
            if let Some(by) = slot.throttled_by().filter(|&by| allowances.is_used_up(by)) {
                self.held_back_by = Some(by);
                slot.mark();
            }
            match read {
                // The partitions before it have the first claim on the room.
                Some(Found::Ready(served))
                    if served.batches.size > room.saturating_sub(cold_bytes)
                        && !cold.is_empty() =>
                {
                    self.read_cold(std::mem::take(&mut cold)).await;
                    cold_bytes = 0;
                    marked.push_front(number);
                }
                Some(Found::Ready(served)) => self.take_in(number, Ok(served)),
                // By now, compaction may have removed the marker of an abort that the response
                // lists. The consumer would then skip that producer's committed records too.
                Some(Found::Cold(_)) if slot.lists_aborts() => self.is_urgent = true,
                Some(Found::Cold(read)) => {
                    cold_bytes += read.bytes_max();
                    cold.push((number, read));
                }
                None => self.is_urgent = true,
            }
        }
        if !cold.is_empty() {
            self.read_cold(cold).await;
        }
    }

    async fn read_cold(&mut self, cold: Vec<Cold>) {
        let mut room = self.room();
        let planned: usize = cold.iter().map(|(_, read)| read.bytes_max()).sum();
        self.lease_for(self.bytes + planned.min(room)).await;

        let (_reading, turn) = match self.session.reader {
            Reader::Follower(follower, _) => {
                (Some(self.log_reader.slow_reads.begin(follower)), None)
            }
            Reader::Consumer(_) => (None, self.log_reader.client_reads.turn_to_fetch().await),
        };
        let reads = self.log_reader.broker.host.blocking(move || {
            let _turn = turn;
            let run = |(number, mut read): Cold| {
                read.limit(room);
                let batches = read.run();
                room =
                    room.saturating_sub(batches.iter().flatten().map(|batches| batches.size).sum());
                (number, read, batches)
            };
            cold.into_iter().map(run).collect::<Vec<_>>()
        });
        for (number, read, batches) in reads.await {
            if let Some(slot) = self.session.slots.get(&number) {
                let served = slot.finish_read(self.session.reader, &read, batches);
                self.take_in(number, served);
            }
        }
    }

    fn take_in(&mut self, number: usize, served: Result<Served, ErrorCode>) {
        let Some(slot) = self.session.slots.get_mut(&number) else {
            return;
        };
        // A consumer gets an empty batch only by itself, and so in its next response.
        if self.session.reader.is_consumer()
            && served
                .as_ref()
                .is_ok_and(|served| slot.would_add_empty(&served.batches))
        {
            self.is_urgent = true;
            return;
        }
        let size = served.as_ref().map_or(0, |served| served.batches.size);
        if let Some(by) = slot.throttled_by() {
            self.log_reader.quotas.leader.of(by).charge(size);
        }
        self.bytes += size;
        self.is_urgent |= served.is_err();
        slot.add(served);
        self.is_urgent |= slot.has_more();
    }

    async fn lease_for(&mut self, bytes: usize) {
        if let Some(budget) = self
            .budget
            .filter(|_| self.lease.is_none() && bytes > UNLEASED_BYTES_MAX)
        {
            self.lease = Some(budget.clone().lease(bytes).await);
        }
    }

    async fn finish(mut self) -> (Vec<PartitionAnswer>, Option<Lease>) {
        self.lease_for(self.bytes).await;
        let (reader, is_full) = (self.session.reader, self.session.is_full);
        if let Reader::Follower(follower, _) = reader
            && self.bytes > 0
        {
            self.log_reader.broker.signals.exchanges.record(follower);
        }
        let slots = &mut self.session.slots;

        // Those that were left out get the first turn next time.
        for number in &self.touched {
            slots
                .entry(*number)
                .and_modify(|slot| slot.mark_if_passed_over());
        }
        let answers = self
            .touched
            .iter()
            .filter_map(|number| slots.get_mut(number)?.answer(reader, is_full));
        (answers.collect(), self.lease)
    }
}
