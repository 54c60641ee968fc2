//! The kernels' side of TCP: links, connections, and the packets on their way.
//!
//! Packets are never lost or reordered within a connection. One that cannot pass waits at
//! the head of its queue, which is how retransmission looks to a program.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::filter::{Filter, Framer};
use crate::world::Chance;

/// More callers than this, unaccepted, are refused.
const BACKLOG_MAX: usize = 1024;

/// One end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct EndId {
    pub connection: u64,
    pub is_client: bool,
}

impl EndId {
    pub fn peer(self) -> Self {
        let is_client = !self.is_client;
        Self { is_client, ..self }
    }
}

pub(crate) enum Packet {
    Open,
    Opened,
    Data(Bytes),
    Finish,
    Reset,
    /// Nothing passes this while the hold with this id lasts.
    Gate(u64),
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    /// The server's end, before the first packet reaches it.
    #[default]
    Unborn,
    Connecting,
    Open,
    Closed,
    /// Lost to a power cut, which the peer has not been told.
    Vanished,
}

#[derive(Default)]
pub(crate) struct End {
    pub address: usize,
    pub peer_address: usize,
    /// The server's port.
    pub port: u16,
    pub phase: Phase,
    pub is_reset: bool,
    pub has_finished: bool,
    pub has_peer_finished: bool,
    pub received: VecDeque<Bytes>,
    /// Bytes that this end wrote and its peer has not read.
    pub unread_bytes: usize,
    pub reader: Option<Waker>,
    pub writer: Option<Waker>,
    pub framer: Framer,
    outgoing: VecDeque<(Instant, Packet)>,
    is_stalled: bool,
}

impl End {
    pub fn is_live(&self) -> bool {
        matches!(self.phase, Phase::Connecting | Phase::Open)
    }

    fn reset(&mut self) {
        self.is_reset = true;
        self.outgoing.clear();
        self.wake();
    }

    fn wake(&mut self) {
        wake(&mut self.reader);
        wake(&mut self.writer);
    }
}

pub(super) fn wake(waker: &mut Option<Waker>) {
    if let Some(waker) = waker.take() {
        waker.wake();
    }
}

pub(crate) struct Link {
    pub is_blocked: bool,
    pub extra_delay: Duration,
    latency: Duration,
    jitter_max_ms: u64,
}

#[derive(Default)]
pub(crate) struct Backlog {
    pub waiting: VecDeque<EndId>,
    pub acceptor: Option<Waker>,
}

pub(crate) struct Fabric {
    pub chance: Chance,
    /// What a connection buffers in each direction, in both kernels together.
    pub window_bytes: usize,
    pub short_one_in: usize,
    pub names: Vec<Arc<str>>,
    pub ends: BTreeMap<EndId, End>,
    pub listeners: BTreeMap<(usize, u16), Backlog>,
    pub filters: BTreeMap<u64, Filter>,
    ids_taken: u64,
    unpowered: BTreeSet<usize>,
    links: BTreeMap<(usize, usize), Link>,
    /// When to look at the head of which end's queue.
    schedule: BTreeSet<(Instant, EndId)>,
    carrier: Option<Waker>,
}

impl Fabric {
    pub fn new(mut chance: Chance) -> Self {
        Self {
            window_bytes: chance.pick(&[64 << 10, 256 << 10, 1 << 20]),
            short_one_in: chance.pick(&[8, 64, 512]),
            chance,
            names: Vec::new(),
            ends: BTreeMap::new(),
            listeners: BTreeMap::new(),
            filters: BTreeMap::new(),
            ids_taken: 0,
            unpowered: BTreeSet::new(),
            links: BTreeMap::new(),
            schedule: BTreeSet::new(),
            carrier: None,
        }
    }

    pub fn take_id(&mut self) -> u64 {
        self.ids_taken += 1;
        self.ids_taken
    }

    pub fn attach(&mut self, name: Arc<str>) -> usize {
        self.names.push(name);
        self.names.len() - 1
    }

    pub fn resolve(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|known| **known == *name)
    }

    pub fn link(&mut self, from: usize, to: usize) -> &mut Link {
        self.links.entry((from, to)).or_insert_with(|| Link {
            is_blocked: false,
            extra_delay: Duration::ZERO,
            latency: self.chance.millis(1..=2),
            jitter_max_ms: self.chance.pick(&[0, 1, 1, 4]),
        })
    }

    fn draw_arrival(&mut self, from: usize, to: usize) -> Instant {
        let link = self.link(from, to);
        let (delay, jitter_max_ms) = (link.latency + link.extra_delay, link.jitter_max_ms);
        Instant::now() + delay + self.chance.millis(0..=jitter_max_ms)
    }

    pub fn connect(&mut self, from: usize, to: usize, port: u16) -> EndId {
        let client = EndId {
            connection: self.take_id(),
            is_client: true,
        };
        let end = |address, peer_address, phase| End {
            address,
            peer_address,
            port,
            phase,
            ..End::default()
        };
        self.ends.insert(client, end(from, to, Phase::Connecting));
        (self.ends).insert(client.peer(), end(to, from, Phase::Unborn));
        self.send(client, Packet::Open);
        client
    }

    /// Both ends of a connection are kept until nobody can refer to either.
    pub fn end(&mut self, id: EndId) -> &mut End {
        self.ends.get_mut(&id).expect("the connection is in use")
    }

    pub fn send(&mut self, id: EndId, packet: Packet) {
        let end = self.end(id);
        let (from, to) = (end.address, end.peer_address);
        let due = self.draw_arrival(from, to);
        let outgoing = &mut self.end(id).outgoing;
        outgoing.push_back((due, packet));
        if outgoing.len() == 1 {
            self.look_at(due, id);
        }
    }

    fn look_at(&mut self, due: Instant, id: EndId) {
        if self.schedule.first().is_none_or(|(next, _)| due < *next) {
            wake(&mut self.carrier);
        }
        self.schedule.insert((due, id));
    }

    /// Delivers what is due, and says when more will be.
    pub fn deliver_due(&mut self, carrier: &Waker) -> Option<Instant> {
        let now = Instant::now();
        self.carrier = None;
        while let Some(&(_, id)) = self.schedule.first().filter(|(due, _)| *due <= now) {
            self.schedule.pop_first();
            while let Some(packet) = self.take_due(id, now) {
                self.arrive(id.peer(), packet);
            }
            self.forget_if_over(id);
        }
        self.carrier = Some(carrier.clone());
        self.schedule.first().map(|(due, _)| *due)
    }

    fn take_due(&mut self, id: EndId, now: Instant) -> Option<Packet> {
        let end = self.ends.get_mut(&id)?;
        let (due, packet) = end.outgoing.front()?;
        if *due > now {
            self.schedule.insert((*due, id));
            return None;
        }
        end.is_stalled = self.links[&(end.address, end.peer_address)].is_blocked
            || self.unpowered.contains(&end.peer_address)
            || matches!(packet, Packet::Gate(hold) if self.filters.contains_key(hold));
        if end.is_stalled {
            return None;
        }
        end.outgoing.pop_front().map(|(_, packet)| packet)
    }

    fn arrive(&mut self, id: EndId, packet: Packet) {
        let end = self.end(id);
        match packet {
            Packet::Open => self.answer_call(id),
            Packet::Reset => end.reset(),
            Packet::Data(_) if !end.is_live() => self.refuse(id),
            _ if !end.is_live() || end.is_reset => {}
            Packet::Gate(_) => {}
            Packet::Opened => {
                end.phase = Phase::Open;
                wake(&mut end.reader);
            }
            Packet::Data(bytes) => {
                end.received.push_back(bytes);
                wake(&mut end.reader);
            }
            Packet::Finish => {
                end.has_peer_finished = true;
                wake(&mut end.reader);
            }
        }
    }

    fn answer_call(&mut self, id: EndId) {
        let end = self.end(id);
        let place = (end.address, end.port);
        let backlog = self.listeners.get_mut(&place);
        let Some(backlog) = backlog.filter(|backlog| backlog.waiting.len() < BACKLOG_MAX) else {
            return self.refuse(id);
        };
        backlog.waiting.push_back(id);
        wake(&mut backlog.acceptor);
        self.end(id).phase = Phase::Open;
        self.send(id, Packet::Opened);
    }

    fn refuse(&mut self, id: EndId) {
        let end = self.end(id);
        end.phase = Phase::Closed;
        if !std::mem::replace(&mut end.is_reset, true) {
            self.send(id, Packet::Reset);
        }
    }

    /// As on Linux, closing with bytes unread sends a reset in place of an orderly end.
    pub fn close(&mut self, id: EndId) {
        let Some(end) = self.ends.get_mut(&id).filter(|end| end.is_live()) else {
            return;
        };
        end.phase = Phase::Closed;
        end.wake();
        if matches!(end.outgoing.front(), Some((_, Packet::Open))) {
            end.outgoing.clear();
        } else if !std::mem::take(&mut end.received).is_empty() {
            self.refuse(id);
        } else if !end.is_reset && !end.has_finished {
            self.send(id, Packet::Finish);
        }
        self.forget_if_over(id);
    }

    fn forget_if_over(&mut self, id: EndId) {
        let is_over = |id| {
            self.ends.get(&id).is_some_and(|end: &End| {
                matches!(end.phase, Phase::Closed | Phase::Unborn) && end.outgoing.is_empty()
            })
        };
        if is_over(id) && is_over(id.peer()) {
            self.ends.remove(&id);
            self.ends.remove(&id.peer());
        }
    }

    fn select(&self, is_wanted: impl Fn(&End) -> bool) -> Vec<EndId> {
        let wanted = self.ends.iter().filter(|(_, end)| is_wanted(end));
        wanted.map(|(id, _)| *id).collect()
    }

    /// Gives the packets that could not pass another try.
    pub fn retransmit(&mut self) {
        for id in self.select(|end| end.is_stalled) {
            let end = self.end(id);
            let (from, to) = (end.address, end.peer_address);
            let due = self.draw_arrival(from, to);
            self.look_at(due, id);
        }
    }

    pub fn heal(&mut self) {
        for link in self.links.values_mut() {
            (link.is_blocked, link.extra_delay) = (false, Duration::ZERO);
        }
        self.retransmit();
    }

    pub fn break_connections(&mut self, one: usize, other: usize) {
        let pairs = [(one, other), (other, one)];
        let broken = self.select(|end| pairs.contains(&(end.address, end.peer_address)));
        broken.iter().for_each(|&id| self.end(id).reset());
        broken.iter().for_each(|&id| self.forget_if_over(id));
    }

    /// Resets the connections that were made to a port.
    pub fn hang_up(&mut self, address: usize, port: u16) {
        let is_open = |end: &End| end.phase == Phase::Open && !end.is_reset;
        let ends = self.select(|end| (end.address, end.port) == (address, port) && is_open(end));
        for id in ends.into_iter().filter(|id| !id.is_client) {
            self.end(id).reset();
            self.send(id, Packet::Reset);
        }
    }

    fn remove_listeners(&mut self, address: usize) {
        let removed = (self.listeners).extract_if(.., |place, _| place.0 == address);
        removed.for_each(|(_, mut backlog)| wake(&mut backlog.acceptor));
    }

    pub fn close_all(&mut self, address: usize) {
        self.remove_listeners(address);
        for id in self.select(|end| end.address == address) {
            self.close(id);
        }
    }

    pub fn power_off(&mut self, address: usize) {
        self.remove_listeners(address);
        self.unpowered.insert(address);
        for id in self.select(|end| end.address == address && end.phase != Phase::Unborn) {
            let end = self.end(id);
            end.phase = Phase::Vanished;
            end.received.clear();
            end.wake();
            // What is on the wire or held still arrives, but nobody will retransmit.
            let mut packets = end.outgoing.iter();
            let is_held = packets.any(|(_, packet)| matches!(packet, Packet::Gate(_)));
            if end.is_stalled && !is_held {
                end.outgoing.clear();
            }
        }
    }

    pub fn power_on(&mut self, address: usize) {
        if !self.unpowered.remove(&address) {
            return;
        }
        for id in self.select(|end| end.address == address && end.phase == Phase::Vanished) {
            self.end(id).is_reset = false;
            self.refuse(id);
        }
        self.retransmit();
    }
}
