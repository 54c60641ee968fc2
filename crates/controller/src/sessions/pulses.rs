//! Fences a broker before its session ends, if independent witnesses agree that it is silent.
//!
//! The controller is one witness: it misses the pulses of the broker's control thread. The
//! brokers that exchange records with it are the others: they miss the answers of its data
//! threads. Load can hold up the second, and one bad link either, but neither holds up both.
//! A broker in the controller's own process shares its links, so it cannot accuse.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use highwater_metadata::liveness::{
    Delays, OUTAGE, PULSE_INTERVAL, Pulse, PulseReply, may_cut_short,
};
use highwater_metadata::settings::keys;
use highwater_metadata::{BrokerState, Image};
use highwater_protocol::NodeId;
use tracing::info;

use super::leaders::STEADY_MIN;
use super::{Session, Sessions};
use crate::decide::remedies;

/// However calm it has been, a broker may be silent for this long.
const SILENCE_MIN: Duration = Duration::from_millis(500);

/// What a broker said longer ago than this is not evidence.
const TESTIMONY_AGE_MAX: Duration = Duration::from_millis(300);

pub(super) const MISSED: &str = "neither the controller nor its peers hear from it";

/// The pulses of one broker.
#[derive(Default)]
pub(super) struct Pulses {
    /// Absent unless another is to follow.
    last: Option<Testimony>,
    delays: Delays,
    /// For how long the controller has not listened, since the last.
    excused: Duration,
}

struct Testimony {
    at: Instant,
    is_silent: BTreeMap<NodeId, bool>,
    is_disk_late: bool,
}

impl Pulses {
    pub fn discount(&mut self, pause: Duration) {
        if self.last.is_some() {
            self.excused += pause;
            self.delays.note(pause);
        }
    }

    pub fn are_expected(&self, now: Instant) -> bool {
        self.within(OUTAGE, now).is_some()
    }

    fn within(&self, age_max: Duration, now: Instant) -> Option<&Testimony> {
        self.last.as_ref().filter(|last| now < last.at + age_max)
    }
}

impl Session {
    /// Its last heartbeat or pulse.
    pub(super) fn last_sign(&self) -> Instant {
        let pulsed_at = self.pulses.last.as_ref().map(|last| last.at);
        self.heard_at.max(pulsed_at.unwrap_or(self.heard_at))
    }

    /// For how long it may give no sign, if the other brokers miss it too.
    fn silence_max(&self, now: Instant) -> Duration {
        if self.pulses.are_expected(now) && may_cut_short(&keys::SESSION_TIMEOUT, self.timeout) {
            self.pulses.delays.limit(SILENCE_MIN, self.timeout)
        } else {
            self.timeout
        }
    }

    /// Call for each sign of life, before it is recorded.
    pub(super) fn end_silence(&mut self, id: NodeId, now: Instant) {
        let silence = now.saturating_duration_since(self.last_sign());
        let limit = self.silence_max(now);
        if silence > limit / 2 && self.wish.is_some() && !self.is_missed {
            let (silence, limit) = (silence.as_millis(), limit.as_millis());
            info!("broker {id} was silent for {silence} ms, against a limit of {limit} ms");
        }
        // Its peers may have reported it meanwhile, and have yet to take that back.
        if silence > SILENCE_MIN + PULSE_INTERVAL && self.pulses.are_expected(now) {
            self.steady_since = now;
        }
    }
}

impl Sessions {
    /// Returns `None` if the sender is not the broker's latest process, and otherwise also
    /// whether the pulse accuses a broker anew.
    pub fn pulse(
        &mut self,
        mut pulse: Pulse,
        controller: NodeId,
        now: Instant,
    ) -> Option<(PulseReply, bool)> {
        let (id, is_last) = (pulse.broker, pulse.is_silent.is_empty());
        if id == controller {
            pulse.is_silent.retain(|_, is_silent| !*is_silent);
        }
        let session = (self.sessions.get_mut(&id)).filter(|it| it.epoch == pulse.epoch)?;
        session.end_silence(id, now);
        let pulses = &mut session.pulses;
        if let Some(last) = &pulses.last {
            let gap = now.saturating_duration_since(last.at);
            (pulses.delays).record(gap.saturating_sub(PULSE_INTERVAL), PULSE_INTERVAL);
        }
        let was_accused =
            |peer| (pulses.last.as_ref()).is_some_and(|it| it.is_silent.get(peer) == Some(&true));
        let accuses = (pulse.is_silent.iter()).any(|(peer, &is)| is && !was_accused(peer));
        pulses.excused = Duration::ZERO;
        pulses.last = (!is_last).then_some(Testimony {
            at: now,
            is_silent: pulse.is_silent,
            is_disk_late: pulse.is_disk_late,
        });

        let are_other_disks_prompt =
            pulse.is_disk_late && self.most_others_say(id, now, |_, it| Some(!it.is_disk_late));
        Some((
            PulseReply {
                are_other_disks_prompt,
            },
            accuses,
        ))
    }

    /// Adds to `changes` the fencing of each broker that all witnesses miss. One that some
    /// partition cannot do without gets its whole session.
    pub(super) fn fence_silent(
        &mut self,
        image: &Image,
        changes: &mut Vec<(NodeId, BrokerState, &str)>,
        now: Instant,
    ) {
        let is_missed = |id: NodeId, session: &Session| {
            now >= session.last_sign() + session.pulses.excused + session.silence_max(now)
                && self.most_others_say(id, now, |witness, it| {
                    // One that was itself cut off a moment ago misses everybody.
                    let is_steady = now >= witness.steady_since + STEADY_MIN;
                    it.is_silent
                        .get(&id)
                        .copied()
                        .filter(|&is_silent| is_steady || !is_silent)
                })
        };
        let missed: Vec<_> = (self.sessions.iter())
            .filter(|&(&id, session)| image.is_active(id) && is_missed(id, session))
            .map(|(&id, _)| id)
            .collect();
        for id in missed {
            let changed = changes.iter().map(|&(id, ..)| id);
            let leaving: Vec<_> = changed.filter(|&id| image.is_active(id)).collect();
            if !leaving.contains(&id)
                && !remedies::is_indispensable(image, id, &leaving)
                && let Some(session) = self.sessions.get_mut(&id)
            {
                session.is_missed = true;
                changes.push((id, BrokerState::Fenced, MISSED));
            }
        }
    }

    /// Whether most of the other brokers that have an answer to `question` say yes.
    fn most_others_say(
        &self,
        id: NodeId,
        now: Instant,
        question: impl Fn(&Session, &Testimony) -> Option<bool>,
    ) -> bool {
        let others = self.sessions.iter().filter(|&(&other, _)| other != id);
        let answers = others.filter_map(|(_, session)| {
            question(session, session.pulses.within(TESTIMONY_AGE_MAX, now)?)
        });
        answers
            .map(|is_yes| if is_yes { 1 } else { -1 })
            .sum::<i32>()
            > 0
    }
}
