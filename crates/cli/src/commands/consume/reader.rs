//! Reads some partitions of a topic from their leaders, and has the records printed.
//!
//! Each leader has one request outstanding, so a quiet broker never delays a busy one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use highwater_host::Host;
use highwater_protocol::messages::TopicName;
use highwater_protocol::{Endpoint, ErrorCode, Offset};
use tokio::time::Instant;

use super::poll::{Answer, Polled, Position, Wanted, poll};
use super::printer::Printer;
use crate::client::offsets::{Isolation, Logs, Offsets};
use crate::client::{BACKOFF, Leaders, Link};
use crate::terminal;

/// Finds new partitions, and leaders that were replaced without knowing it.
const REFRESH_INTERVAL: Duration = Duration::from_secs(5);

/// How long a partition is unreadable before the user is told.
const SILENCE_MAX: Duration = Duration::from_secs(5);

struct Partition {
    position: Position,
    /// Where to stop.
    end: Offset,
    /// Set while a request covers it.
    is_asked: bool,
    /// Set after a failure, until the leaders have been looked up again.
    awaits_refresh: bool,
    answered_at: Instant,
    was_reported: bool,
}

pub struct Reader {
    pub topic: TopicName,
    /// Where to stop, if anywhere. A partition that is not listed is newer, and is not read.
    pub ends: Option<Offsets>,
    pub refresh_at: Instant,
    isolation: Isolation,
    leaders: Leaders,
    partitions: BTreeMap<i32, Partition>,
    idle_links: BTreeMap<Endpoint, Link>,
    busy: BTreeSet<Endpoint>,
    printer: Printer,
}

impl Reader {
    pub fn new(topic: TopicName, isolation: Isolation, printer: Printer) -> Self {
        Self {
            topic,
            ends: None,
            refresh_at: Instant::now(),
            isolation,
            leaders: Leaders::new(),
            partitions: BTreeMap::new(),
            idle_links: BTreeMap::new(),
            busy: BTreeSet::new(),
            printer,
        }
    }

    pub fn logs<'a>(&'a self, partitions: &'a [i32]) -> Logs<'a> {
        Logs {
            topic: &self.topic,
            partitions,
            isolation: self.isolation,
        }
    }

    /// Does nothing to a partition that it has already.
    pub fn add(&mut self, index: i32, position: Position) {
        let end = self.ends.as_ref().map_or(Offset(i64::MAX), |ends| {
            ends.get(&index).copied().unwrap_or_default()
        });
        self.partitions.entry(index).or_insert(Partition {
            position,
            end,
            is_asked: false,
            awaits_refresh: false,
            answered_at: Instant::now(),
            was_reported: false,
        });
    }

    pub fn has(&self, index: i32) -> bool {
        self.partitions.contains_key(&index)
    }

    pub fn retain(&mut self, indexes: &BTreeSet<i32>) {
        self.partitions.retain(|index, _| indexes.contains(index));
    }

    /// The next offset of each partition in which that is known.
    pub fn offsets(&self) -> Offsets {
        let known = (self.partitions.iter()).filter_map(|(&index, it)| match it.position {
            Position::At(offset) => Some((index, offset)),
            _ => None,
        });
        known.collect()
    }

    pub fn is_at_end(&self) -> bool {
        self.ends.is_some() && self.partitions.values().all(Partition::is_at_end)
    }

    pub fn has_printed_enough(&self) -> bool {
        self.printer.is_done()
    }

    pub fn follow(&mut self, leaders: Leaders) {
        let is_whole = leaders.values().all(Option::is_some);
        self.refresh_at = Instant::now() + if is_whole { REFRESH_INTERVAL } else { BACKOFF };
        for (&index, partition) in &mut self.partitions {
            partition.awaits_refresh = false;
            if leaders.get(&index).is_none_or(Option::is_none) && !partition.is_at_end() {
                partition.fail(&self.topic, index, "it has no leader");
            }
        }
        self.leaders = leaders;
    }

    pub fn polls(&mut self) -> Vec<impl Future<Output = Polled> + use<>> {
        let planned = self.plan().into_iter();
        let polls = planned.map(|(address, wanted)| {
            let link = self.idle_links.remove(&address);
            poll(self.topic.clone(), self.isolation, address, link, wanted)
        });
        polls.collect()
    }

    /// What to ask of each leader that is not being asked already.
    fn plan(&mut self) -> BTreeMap<Endpoint, Vec<Wanted>> {
        let mut plan = BTreeMap::<_, Vec<_>>::new();
        for (&index, partition) in &mut self.partitions {
            if let Some(Some(leader)) = self.leaders.get(&index)
                && !(partition.is_asked
                    || partition.is_at_end()
                    || partition.awaits_refresh
                    || self.busy.contains(&leader.address))
            {
                partition.is_asked = true;
                let wanted = Wanted {
                    index,
                    leader_epoch: leader.epoch,
                    position: partition.position,
                };
                plan.entry(leader.address.clone()).or_default().push(wanted);
            }
        }
        self.busy.extend(plan.keys().cloned());
        plan
    }

    pub fn take(
        &mut self,
        Polled {
            address,
            mut wanted,
            outcome,
        }: Polled,
    ) -> Result<()> {
        self.busy.remove(&address);
        self.printer.begin_stint();
        // A stint may not reach every partition, so none is always last.
        if self.printer.is_member {
            let first = Host::on_current_runtime().random() as usize % wanted.len();
            wanted.rotate_left(first);
        }
        let (mut answers, lost) = match outcome {
            Ok((link, answers)) => {
                self.idle_links.insert(address, link);
                (answers, None)
            }
            Err(error) => (BTreeMap::new(), Some(format!("{error:#}"))),
        };

        for Wanted {
            index, position, ..
        } in wanted
        {
            // A group may have taken the partition away meanwhile, and given it back elsewhere.
            let partition = self.partitions.get_mut(&index);
            let Some(partition) = partition.filter(|it| it.position == position) else {
                continue;
            };
            let name = || format!("{}-{index}", self.topic.as_str());
            partition.is_asked = false;
            match (answers.remove(&index), partition.position) {
                (Some(Ok(Answer::Records(records, aborted))), Position::At(offset)) => {
                    let next = self
                        .printer
                        .print(
                            (self.topic.as_str(), index),
                            &records,
                            aborted,
                            offset..partition.end,
                        )
                        .with_context(|| format!("cannot print {}", name()))?;
                    partition.advance(Position::At(next));
                }
                (Some(Ok(Answer::Offset(found))), position) => {
                    // A log that was cut no longer reaches the end that it had.
                    if position == Position::Next && self.ends.is_some() {
                        partition.end = partition.end.min(found);
                    }
                    partition.advance(resume_at(position, found))
                }
                (Some(Err(rejection)), Position::At(offset))
                    if rejection.code == ErrorCode::OffsetOutOfRange =>
                {
                    terminal::warn(format_args!(
                        "{} no longer has offset {offset}; going on from the nearest",
                        name()
                    ));
                    partition.advance(Position::Lost(offset));
                }
                (Some(Err(rejection)), _) if rejection.code.is_retriable() => {
                    partition.fail(&self.topic, index, &rejection.to_string())
                }
                (Some(Err(rejection)), _) => bail!("cannot read {}: {rejection}", name()),
                _ => {
                    if let Some(cause) = &lost {
                        partition.fail(&self.topic, index, cause);
                    }
                }
            }
            if partition.awaits_refresh {
                self.refresh_at = self.refresh_at.min(Instant::now() + BACKOFF);
            }
        }
        Ok(())
    }
}

/// Where to go on from, now that the lookup for `position` has found an offset.
fn resume_at(position: Position, found: Offset) -> Position {
    match position {
        // The log's start has not passed it, so its end was cut.
        Position::Lost(offset) if found <= offset => Position::Next,
        _ => Position::At(found),
    }
}

impl Partition {
    fn is_at_end(&self) -> bool {
        matches!(self.position, Position::At(offset) if offset >= self.end)
    }

    fn advance(&mut self, position: Position) {
        self.position = position;
        self.answered_at = Instant::now();
        self.was_reported = false;
    }

    fn fail(&mut self, topic: &str, index: i32, cause: &str) {
        self.awaits_refresh = true;
        if !self.was_reported && self.answered_at.elapsed() > SILENCE_MAX {
            self.was_reported = true;
            terminal::warn(format_args!("waiting for {topic}-{index}: {cause}"));
        }
    }
}
