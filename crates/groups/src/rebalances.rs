//! Why a shard's groups have rebalanced lately. It is kept in memory alone, so it starts anew
//! with each coordinator.
//!
//! Clients decide how often they rebalance and what they are called. So every text is
//! shortened, a group and a shard each keep only so much, and each has so many lines of the log.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use highwater_metadata::groups::{Cause, MemberName, Rebalance, Settled, Trigger};
use highwater_metadata::history::count;
use highwater_protocol::StrBytes;

const REBALANCES_PER_GROUP_MAX: usize = 20;
const TRIGGERS_PER_REBALANCE_MAX: usize = 5;
/// Beyond this, the groups that have been quiet for longest are forgotten.
const SHARD_BYTES_MAX: usize = 512 << 10;

const NAME_BYTES_MAX: usize = 120;
const REASON_BYTES_MAX: usize = 255;

const LOG_WINDOW: Duration = Duration::from_secs(60);
const GROUP_LINES_PER_WINDOW: usize = 20;
const SHARD_LINES_PER_WINDOW: usize = 60;

/// How many rebalances each cause has started. The shards of a broker share one.
#[derive(Debug, Default)]
pub struct RebalanceCounts([AtomicU64; Cause::ALL.len()]);

impl RebalanceCounts {
    pub fn by_cause(&self) -> impl Iterator<Item = (Cause, u64)> {
        let counts = self.0.iter().map(|count| count.load(Ordering::Relaxed));
        Cause::ALL.iter().copied().zip(counts)
    }
}

/// How far a group of either protocol is in a rebalance.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    /// Whatever happens now goes into the same assignment.
    Gathering,
    HandingOver,
    Settled,
}

/// A group before or after a step.
#[derive(Clone, Copy)]
pub(crate) struct Standing {
    pub phase: Phase,
    pub epoch: i32,
    pub member_count: u32,
}

/// Something that happened to a group's members during a step.
pub(crate) struct Note {
    trigger: Trigger,
    rebalances: bool,
}

impl Note {
    pub fn new(cause: Cause, member: Option<MemberName>) -> Self {
        let short = |text: String| shorten(&text, NAME_BYTES_MAX);
        let member = member.map(|name| MemberName {
            id: short(name.id),
            instance_id: name.instance_id.map(short),
            client_id: short(name.client_id),
            host: short(name.host),
        });
        let trigger = Trigger {
            time_ms: 0,
            cause,
            member,
            timeout_ms: None,
            reason: None,
        };
        Self {
            trigger,
            rebalances: true,
        }
    }

    pub fn after(mut self, timeout: Duration) -> Self {
        self.trigger.timeout_ms = Some(timeout.as_millis() as u64);
        self
    }

    pub fn saying(mut self, reason: Option<&str>) -> Self {
        let reason = reason.filter(|reason| !reason.is_empty());
        self.trigger.reason = reason.map(|reason| shorten(reason, REASON_BYTES_MAX));
        self
    }

    /// What needs no rebalance is only logged.
    pub fn rebalancing(self, rebalances: bool) -> Self {
        Self { rebalances, ..self }
    }
}

/// Keeps both ends, since a member's id ends with what sets it apart.
fn shorten(text: &str, bytes_max: usize) -> String {
    if text.len() <= bytes_max {
        return text.to_owned();
    }
    let start = &text[..text.floor_char_boundary(bytes_max * 2 / 3)];
    let end = &text[text.ceil_char_boundary(text.len() - bytes_max / 3)..];
    format!("{start}…{end}")
}

/// Counts the lines of the current window.
#[derive(Default)]
struct Allowance {
    ends: Option<Instant>,
    used: usize,
    withheld: u64,
}

impl Allowance {
    fn has_room(&mut self, lines_max: usize, now: Instant) -> bool {
        if self.ends.is_none_or(|ends| ends <= now) {
            (self.ends, self.used) = (Some(now + LOG_WINDOW), 0);
        }
        self.used < lines_max
    }
}

#[derive(Default)]
struct GroupHistory {
    rebalances: VecDeque<Rebalance>,
    count: u64,
    /// Of the last rebalance, until it has settled.
    began: Option<Instant>,
    lines: Allowance,
    /// Its key in `by_age`, and its share of the shard's bytes.
    turn: u64,
    bytes: usize,
}

impl GroupHistory {
    fn begin(&mut self, trigger: Trigger, now: Instant) {
        if self.rebalances.len() == REBALANCES_PER_GROUP_MAX {
            self.rebalances.pop_front();
        }
        self.rebalances.push_back(Rebalance {
            triggers: vec![trigger],
            omitted: 0,
            outcome: None,
        });
        self.count += 1;
        self.began = Some(now);
    }

    fn add(&mut self, trigger: Trigger) {
        if let Some(last) = self.rebalances.back_mut() {
            if last.triggers.len() == TRIGGERS_PER_REBALANCE_MAX {
                last.triggers.remove(1);
                last.omitted = last.omitted.saturating_add(1);
            }
            last.triggers.push(trigger);
        }
    }

    fn settle(&mut self, standing: Standing, now: Instant) -> Option<Settled> {
        let took = now.saturating_duration_since(self.began.take()?);
        let settled = Settled {
            took_ms: took.as_millis() as u64,
            epoch: standing.epoch,
            member_count: standing.member_count,
        };
        self.rebalances.back_mut()?.outcome = Some(settled);
        Some(settled)
    }

    fn size(&self) -> usize {
        let triggers = self.rebalances.iter().flat_map(|it| &it.triggers);
        let sizes = triggers.map(|trigger| {
            let names = trigger.member.iter().flat_map(|name| {
                let always = [&name.id, &name.client_id, &name.host];
                always.into_iter().chain(&name.instance_id)
            });
            let texts = names.chain(&trigger.reason).map(String::len);
            size_of::<Trigger>() + texts.sum::<usize>()
        });
        let entries = self.rebalances.capacity() * size_of::<Rebalance>();
        size_of::<Self>() + entries + sizes.sum::<usize>()
    }
}

#[derive(Default)]
pub(crate) struct Rebalances {
    pub counts: Arc<RebalanceCounts>,
    by_group: BTreeMap<StrBytes, GroupHistory>,
    by_age: BTreeMap<u64, StrBytes>,
    turns: u64,
    bytes: usize,
    lines: Allowance,
    unlogged: Vec<String>,
}

impl Rebalances {
    /// Takes in a step of a group. One that changed nothing costs nothing.
    pub fn record(
        &mut self,
        id: &StrBytes,
        [before, after]: [Standing; 2],
        notes: Vec<Note>,
        (now, wall_clock_ms): (Instant, i64),
    ) {
        let settles = after.phase == Phase::Settled;
        if notes.is_empty() && (!settles || before.phase == Phase::Settled) {
            return;
        }

        let mut history = self.forget_history(id).unwrap_or_default();
        let mut is_gathering = before.phase == Phase::Gathering && history.began.is_some();
        for note in notes {
            let mut trigger = note.trigger;
            trigger.time_ms = wall_clock_ms;
            let begins = note.rebalances && !is_gathering;
            self.log(id, &mut history, now, || tell(&trigger, begins));
            if begins {
                self.counts.0[trigger.cause as usize].fetch_add(1, Ordering::Relaxed);
                history.begin(trigger, now);
                is_gathering = true;
            } else if note.rebalances {
                history.add(trigger);
            }
        }
        if settles && let Some(settled) = history.settle(after, now) {
            self.log(id, &mut history, now, || {
                let members = count(settled.member_count.into(), "member");
                let Settled { took_ms, epoch, .. } = settled;
                format!("rebalanced in {took_ms} ms, and has {members} in generation {epoch}")
            });
        }
        self.keep(id, history);
    }

    fn log(
        &mut self,
        id: &str,
        history: &mut GroupHistory,
        now: Instant,
        text: impl FnOnce() -> String,
    ) {
        let has_room = history.lines.has_room(GROUP_LINES_PER_WINDOW, now)
            && self.lines.has_room(SHARD_LINES_PER_WINDOW, now)
            && self.unlogged.len() < SHARD_LINES_PER_WINDOW;
        if !has_room {
            history.lines.withheld += 1;
            return;
        }
        history.lines.used += 1;
        self.lines.used += 1;
        let mut line = format!("group {:?} {}", shorten(id, NAME_BYTES_MAX), text());
        if let withheld @ 1.. = mem::take(&mut history.lines.withheld) {
            line += &format!(" ({} about it left out)", count(withheld, "earlier line"));
        }
        self.unlogged.push(line);
    }

    fn keep(&mut self, id: &StrBytes, mut history: GroupHistory) {
        self.turns += 1;
        (history.turn, history.bytes) = (self.turns, id.len() + history.size());
        self.bytes += history.bytes;
        self.by_age.insert(history.turn, id.clone());
        self.by_group.insert(id.clone(), history);
        while self.bytes > SHARD_BYTES_MAX
            && let Some((_, quietest)) = self.by_age.pop_first()
        {
            self.forget(&quietest);
        }
    }

    pub fn forget(&mut self, id: &str) {
        self.forget_history(id);
    }

    fn forget_history(&mut self, id: &str) -> Option<GroupHistory> {
        let history = self.by_group.remove(id.as_bytes())?;
        self.by_age.remove(&history.turn);
        self.bytes -= history.bytes;
        Some(history)
    }

    pub fn count_of(&self, id: &str) -> u64 {
        (self.by_group.get(id.as_bytes())).map_or(0, |history| history.count)
    }

    pub fn count_of_each(&self) -> Vec<(String, u64)> {
        let groups = self.by_group.iter();
        groups.map(|(id, it)| (id.to_string(), it.count)).collect()
    }

    pub fn latest_of(&self, id: &str) -> Vec<Rebalance> {
        let history = self.by_group.get(id.as_bytes());
        history.map_or_else(Vec::new, |it| it.rebalances.iter().cloned().collect())
    }

    pub fn take_lines(&mut self) -> Vec<String> {
        mem::take(&mut self.unlogged)
    }
}

fn tell(trigger: &Trigger, begins: bool) -> String {
    let opening = if begins { "rebalances" } else { "changes" };
    match &trigger.member {
        Some(MemberName {
            id,
            client_id,
            host,
            ..
        }) => format!("{opening}: member {id:?} (client {client_id:?} at {host}) {trigger}"),
        None => format!("{opening}: {trigger}"),
    }
}
