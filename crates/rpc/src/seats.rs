//! Who may keep a connection to a listener.
//!
//! Clients have `connections_max` seats, and the cluster's own nodes have others. Nothing
//! tells the two apart before the first request, so a connection that finds the clients'
//! seats taken is let in as a guest. A node then moves to a seat of its own, an operator's
//! command stays a guest, and anyone else is closed.
//!
//! A connection beyond its address's limits is a guest too, and may only turn out to be a node.
//! The guests from an address that a node has come from are the last to be closed for room.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use highwater_host::Task;
use highwater_protocol::messages::ApiKey;
use highwater_protocol::{Call, Hello};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until};

use crate::admission::Ticket;

const NODE_ADDRESSES_MAX: usize = 4096;

/// A listener has room for one guest for so many descriptors, within `GUEST_ROOM`.
const DESCRIPTORS_PER_GUEST: usize = 128;
const GUEST_ROOM: RangeInclusive<usize> = 16..=256;

/// A full listener lets in one guest in this time. So the more room it has, the longer each
/// guest is safe from newer ones, as it needs to be if its machine is busy or far away.
const GUEST_INTERVAL: Duration = Duration::from_micros(625);

const SILENT_GUEST_IDLE_MAX: Duration = Duration::from_millis(500);
const OPERATOR_IDLE_MAX: Duration = Duration::from_secs(10);

/// The free seats of one listener.
#[derive(Clone)]
pub(crate) struct Seats {
    clients: Arc<Semaphore>,
    /// So many of the clients' seats are kept empty.
    withheld: Arc<AtomicUsize>,
    peers: Arc<Semaphore>,
    node_addresses: Arc<Mutex<BTreeSet<IpAddr>>>,
}

enum Held {
    Silent,
    Operator,
    Client(#[expect(dead_code, reason = "held until dropped")] OwnedSemaphorePermit),
    Peer(#[expect(dead_code, reason = "held until dropped")] OwnedSemaphorePermit),
}

/// How a connection stands with the limits on addresses and rates.
enum Standing {
    /// It is a node's, or has left.
    Exempt,
    Counted {
        ticket: Ticket,
        may_be_node: bool,
    },
    OverLimit(IpAddr),
}

impl Standing {
    fn address(&self) -> Option<IpAddr> {
        match self {
            Self::Exempt => None,
            Self::Counted { ticket, .. } => Some(ticket.address),
            Self::OverLimit(address) => Some(*address),
        }
    }

    fn is_refused(&self) -> bool {
        match self {
            Self::Exempt => false,
            Self::Counted { ticket, .. } => ticket.is_refused,
            Self::OverLimit(_) => true,
        }
    }
}

/// Whether a node may send this before it is known to be one.
fn is_greeting(key: i16) -> bool {
    use ApiKey::{ApiVersions, SaslAuthenticate, SaslHandshake};

    key == Hello::KEY
        || [ApiVersions, SaslHandshake, SaslAuthenticate]
            .map(|it| it as i16)
            .contains(&key)
}

/// One connection's right to stay. Its clones are the same seat.
#[derive(Clone)]
pub(crate) struct Seat {
    free: Seats,
    held: Arc<Mutex<Held>>,
    standing: Arc<Mutex<Standing>>,
}

impl Seats {
    pub fn new(clients: usize, peers: usize) -> Self {
        let seats = |count: usize| Arc::new(Semaphore::new(count.min(Semaphore::MAX_PERMITS)));
        Self {
            clients: seats(clients),
            withheld: Arc::default(),
            peers: seats(peers),
            node_addresses: Arc::default(),
        }
    }

    /// Nobody who is seated has to leave.
    pub fn withhold(&self, count: usize) {
        self.withheld.store(count, Relaxed);
    }

    /// A client's seat if one is free, and otherwise a guest's.
    pub fn take(&self) -> Seat {
        let seat = self.guest(Standing::Exempt);
        seat.try_as_client();
        seat
    }

    pub fn take_over_limit(&self, address: IpAddr) -> Seat {
        self.guest(Standing::OverLimit(address))
    }

    fn guest(&self, standing: Standing) -> Seat {
        Seat {
            free: self.clone(),
            held: Arc::new(Mutex::new(Held::Silent)),
            standing: Arc::new(Mutex::new(standing)),
        }
    }
}

impl Seat {
    pub fn with(self, ticket: Ticket, may_be_node: bool) -> Self {
        *self.standing.lock() = Standing::Counted {
            ticket,
            may_be_node,
        };
        self
    }

    /// Waits until the rates allow the connection, unless it may be a node's.
    pub async fn await_turn(&self) {
        if let Some(turn_at) = self.turn_for(Hello::KEY) {
            sleep_until(turn_at).await;
        }
    }

    /// When the rates allow a request with this key, unless that is now.
    pub fn turn_for(&self, key: i16) -> Option<Instant> {
        match &*self.standing.lock() {
            Standing::Counted {
                ticket,
                may_be_node,
            } => (ticket.turn_at)
                .filter(|&at| !(*may_be_node && is_greeting(key)) && at > Instant::now()),
            Standing::Exempt | Standing::OverLimit(_) => None,
        }
    }

    /// Whether the limits forbid a request with this key, even an operator's.
    pub fn is_shut_out(&self, key: i16) -> bool {
        self.standing.lock().is_refused() && !is_greeting(key)
    }

    fn is_at_node_address(&self) -> bool {
        let address = self.standing.lock().address();
        address.is_some_and(|address| self.free.node_addresses.lock().contains(&address))
    }

    fn over_limit(&self) -> Option<IpAddr> {
        match *self.standing.lock() {
            Standing::OverLimit(address) => Some(address),
            Standing::Exempt | Standing::Counted { .. } => None,
        }
    }

    pub fn is_guest(&self) -> bool {
        matches!(*self.held.lock(), Held::Silent | Held::Operator)
    }

    /// Gives a guest a client's seat, if one is free. Returns whether it is no guest now.
    pub fn try_as_client(&self) -> bool {
        if self.is_guest()
            && self.over_limit().is_none()
            && let Ok(permit) = self.free.clients.clone().try_acquire_owned()
            && self.free.clients.available_permits() >= self.free.withheld.load(Relaxed)
        {
            *self.held.lock() = Held::Client(permit);
        }
        !self.is_guest()
    }

    /// Moves to a peer's seat, if one is free.
    pub fn try_as_peer(&self) {
        let standing = std::mem::replace(&mut *self.standing.lock(), Standing::Exempt);
        let mut known = self.free.node_addresses.lock();
        if known.len() < NODE_ADDRESSES_MAX {
            known.extend(standing.address());
        }
        drop(known);
        if let Standing::Counted { ticket, .. } = standing {
            ticket.refund();
        }
        if let Ok(permit) = self.free.peers.clone().try_acquire_owned() {
            *self.held.lock() = Held::Peer(permit);
        }
    }

    /// Lets a guest stay for an operator's requests.
    pub fn stay_as_operator(&self) {
        *self.held.lock() = Held::Operator;
    }

    pub fn idle_max(&self, configured: Duration) -> Duration {
        let is_refused = self.standing.lock().is_refused();
        match *self.held.lock() {
            Held::Client(_) if is_refused => configured.min(SILENT_GUEST_IDLE_MAX),
            Held::Silent => configured.min(SILENT_GUEST_IDLE_MAX),
            Held::Operator => configured.min(OPERATOR_IDLE_MAX),
            Held::Client(_) | Held::Peer(_) => configured,
        }
    }

    /// Frees the seat, whatever clones remain.
    pub fn leave(&self) {
        *self.held.lock() = Held::Silent;
        *self.standing.lock() = Standing::Exempt;
    }
}

struct Guest {
    seat: Seat,
    arrived: Instant,
    task: Task<()>,
}

/// The tasks of a listener's connections. Dropping it closes them all.
pub(crate) struct Connections {
    seated: Vec<Task<()>>,
    /// The oldest first.
    guests: VecDeque<Guest>,
    guests_max: usize,
}

impl Connections {
    pub fn new(descriptor_limit: usize) -> Self {
        let room = descriptor_limit / DESCRIPTORS_PER_GUEST;
        Self {
            seated: Vec::new(),
            guests: VecDeque::new(),
            guests_max: room.clamp(*GUEST_ROOM.start(), *GUEST_ROOM.end()),
        }
    }

    /// How long a guest is safe from newer ones.
    fn guest_stay_min(&self) -> Duration {
        GUEST_INTERVAL * self.guests_max as u32
    }

    pub async fn add(&mut self, seat: Seat, task: Task<()>) {
        if self.seated.len() == self.seated.capacity() {
            self.seated.retain(|task| !task.is_finished());
        }
        if !seat.is_guest() {
            return self.seated.push(task);
        }
        let arrived = Instant::now();
        self.guests.push_back(Guest {
            seat,
            arrived,
            task,
        });
        while let Some(position) = self.guest_to_close() {
            let safe_until = self.guests[position].arrived + self.guest_stay_min();
            if let Some(position) = self.crowding_guest() {
                self.guests.remove(position);
            } else if Instant::now() < safe_until {
                sleep_until(safe_until).await;
            } else {
                self.guests.remove(position);
            }
        }
    }

    /// A guest of the address that has most beyond its limits, and of a node's only if there is no
    /// other. It is closed at once, so that such an address cannot slow accepting.
    fn crowding_guest(&self) -> Option<usize> {
        let mut crowds = BTreeMap::<_, Vec<_>>::new();
        for (position, Guest { seat, .. }) in self.guests.iter().enumerate() {
            if let Some(address) = seat.over_limit() {
                let key = (seat.is_at_node_address(), address);
                crowds.entry(key).or_default().push(position);
            }
        }
        // A node opens a few connections at once.
        crowds.retain(|&(is_node, _), crowd| !is_node || crowd.len() > self.guests_max / 2);
        let rank = |((is_node, _), crowd): &((bool, IpAddr), Vec<usize>)| (!is_node, crowd.len());
        let (_, crowd) = crowds.into_iter().max_by_key(rank)?;
        let (&oldest, &newest) = crowd.first().zip(crowd.last())?;
        let has_had_time = self.guests[oldest].arrived.elapsed() >= self.guest_stay_min();
        (has_had_time.then_some(oldest)).or((oldest != newest).then_some(newest))
    }

    /// If there are too many: the oldest that has said nothing, other than the newest, or
    /// else the oldest.
    fn guest_to_close(&mut self) -> Option<usize> {
        for guest in std::mem::take(&mut self.guests) {
            if !guest.seat.is_guest() {
                self.seated.push(guest.task);
            } else if !guest.task.is_finished() {
                self.guests.push_back(guest);
            }
        }
        let is_silent = |guest: &Guest| matches!(*guest.seat.held.lock(), Held::Silent);
        let earlier = || self.guests.iter().take(self.guests_max);
        let stranger = earlier().position(|it| is_silent(it) && !it.seat.is_at_node_address());
        let silent = stranger.or_else(|| earlier().position(is_silent));
        (self.guests.len() > self.guests_max).then_some(silent.unwrap_or(0))
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use highwater_host::Host;
    use tokio::sync::oneshot;
    use tokio::time::sleep;

    use super::*;

    const CONFIGURED: Duration = Duration::from_secs(600);

    /// What a listener has with 1,024 descriptors.
    const GUESTS_MAX: usize = 16;
    const GUEST_STAY_MIN: Duration = Duration::from_millis(10);

    #[test]
    fn a_guest_gets_a_clients_seat_once_one_is_left() {
        let seats = Seats::new(1, 0);
        let (client, guest) = (seats.take(), seats.take());
        assert!(!client.is_guest() && !guest.try_as_client());
        client.clone().leave();
        assert!(guest.try_as_client());
        assert!(seats.take().is_guest());
    }

    #[test]
    fn peers_have_seats_of_their_own_and_give_up_a_clients() {
        let seats = Seats::new(1, 2);
        let [first, second, third] = [(); 3].map(|()| seats.take());
        for seat in [&first, &second, &third] {
            seat.try_as_peer();
        }
        assert!(!first.is_guest() && !second.is_guest() && third.is_guest());
        assert!(!seats.take().is_guest());
    }

    #[test]
    fn a_guest_may_idle_only_briefly_and_never_longer_than_a_client() {
        let seats = Seats::new(1, 0);
        let (client, guest) = (seats.take(), seats.take());
        assert_eq!(client.idle_max(CONFIGURED), CONFIGURED);
        assert_eq!(guest.idle_max(CONFIGURED), SILENT_GUEST_IDLE_MAX);
        guest.stay_as_operator();
        assert_eq!(guest.idle_max(CONFIGURED), OPERATOR_IDLE_MAX);
        assert_eq!(guest.idle_max(Duration::ZERO), Duration::ZERO);
    }

    /// A listener with no seat for clients, and one for a peer.
    struct Full {
        seats: Seats,
        connections: Connections,
        /// One for each arrival. Its task holds the other end.
        lines: Vec<oneshot::Sender<()>>,
    }

    impl Full {
        fn new() -> Self {
            Self {
                seats: Seats::new(0, 1),
                connections: Connections::new(1024),
                lines: Vec::new(),
            }
        }

        async fn arrive(&mut self) -> Seat {
            self.arrive_in(self.seats.take()).await
        }

        async fn arrive_in(&mut self, seat: Seat) -> Seat {
            let (line, held) = oneshot::channel();
            let task = Host::on_current_runtime().spawn(async move {
                let _held = held;
                pending().await
            });
            self.lines.push(line);
            self.connections.add(seat.clone(), task).await;
            seat
        }

        /// Which of the arrivals have been closed.
        async fn closed(&self) -> Vec<usize> {
            sleep(Duration::from_millis(1)).await;
            let is_closed = |&arrival: &usize| self.lines[arrival].is_closed();
            (0..self.lines.len()).filter(is_closed).collect()
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_oldest_silent_guest_makes_room_once_it_has_had_time_to_speak() {
        let (mut listener, began) = (Full::new(), Instant::now());
        listener.arrive().await.stay_as_operator();
        for _ in 0..GUESTS_MAX {
            listener.arrive().await;
        }
        assert_eq!(began.elapsed(), GUEST_STAY_MIN);
        assert_eq!(listener.closed().await, [1]);
    }

    #[tokio::test(start_paused = true)]
    async fn with_more_descriptors_a_guest_has_longer_to_speak_and_accepting_is_no_slower() {
        let (mut listener, began) = (Full::new(), Instant::now());
        listener.connections = Connections::new(1 << 20);
        for _ in 0..=256 {
            listener.arrive().await;
        }
        assert_eq!(began.elapsed(), Duration::from_millis(160));
        for _ in 1..256 {
            listener.arrive().await;
        }
        assert_eq!(began.elapsed(), Duration::from_millis(160));
        assert_eq!(listener.closed().await, Vec::from_iter(0..256));
    }

    #[test]
    fn a_connection_beyond_its_limits_can_only_become_a_peer() {
        let seat = Seats::new(1, 0).take_over_limit([10, 0, 0, 1].into());
        assert!(!seat.try_as_client());
        assert!(seat.is_shut_out(ApiKey::Metadata as i16) && !seat.is_shut_out(Hello::KEY));
        seat.try_as_peer();
        assert!(seat.try_as_client() && !seat.is_shut_out(ApiKey::Fetch as i16));
    }

    #[tokio::test(start_paused = true)]
    async fn an_address_beyond_its_limits_neither_slows_accepting_nor_pushes_out_another() {
        let (mut listener, began) = (Full::new(), Instant::now());
        for last in [1].into_iter().chain([2; 100]) {
            let seat = listener.seats.take_over_limit([10, 0, 0, last].into());
            listener.arrive_in(seat).await;
        }
        assert_eq!(began.elapsed(), Duration::ZERO);
        assert_eq!(listener.closed().await, Vec::from_iter(GUESTS_MAX..=100));
    }

    #[tokio::test(start_paused = true)]
    async fn a_crowd_from_many_addresses_does_not_push_out_a_node_that_has_come_before() {
        let mut listener = Full::new();
        (listener.seats.take_over_limit([10, 0, 0, 1].into())).try_as_peer();
        for last in [1, 1, 1].into_iter().chain(2..100) {
            let seat = listener.seats.take_over_limit([10, 0, 0, last].into());
            listener.arrive_in(seat).await;
        }
        let closed = listener.closed().await;
        assert_eq!(closed.len(), 101 - GUESTS_MAX);
        assert!(closed[0] >= 3, "{closed:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn operators_cannot_keep_a_newcomer_out() {
        let mut listener = Full::new();
        for _ in 0..GUESTS_MAX {
            listener.arrive().await.stay_as_operator();
        }
        listener.arrive().await;
        assert_eq!(listener.closed().await, [0]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_guest_that_turns_out_to_be_a_peer_is_never_closed_for_room() {
        let mut listener = Full::new();
        listener.arrive().await.try_as_peer();
        for _ in 0..GUESTS_MAX + 2 {
            listener.arrive().await;
        }
        assert_eq!(listener.closed().await, [1, 2]);
    }
}
