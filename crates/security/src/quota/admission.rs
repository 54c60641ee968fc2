//! Decides whether a new connection may stay, and when it is served.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::entity::parse_address;
use super::{Bucket, Limit, Quotas};

/// A connection that would have to wait longer is refused. Java's clients give up after 10 s.
const WAIT_MAX: Duration = Duration::from_secs(5);
const ADDRESS_WAIT_MAX: Duration = Duration::from_secs(1);

const SWEEP_ADDRESSES_MIN: usize = 1024;

/// Reads `max.connections.per.ip.overrides`, a list of `ADDRESS:COUNT`.
pub fn parse_address_counts(list: &str) -> Option<BTreeMap<IpAddr, usize>> {
    let items = list.split(',').map(str::trim).filter(|it| !it.is_empty());
    let counts = items.map(|item| {
        let (address, count) = item.rsplit_once(':')?;
        Some((parse_address(address.trim())?, count.trim().parse().ok()?))
    });
    counts.collect()
}

/// What all the listeners of a node allow together. `None` is no limit.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ConnectionLimits {
    pub per_address: Option<usize>,
    pub overrides: BTreeMap<IpAddr, usize>,
    pub per_second: Option<usize>,
    /// By a listener's name: the most connections on it alone, and the most new ones in a second.
    pub listeners: BTreeMap<String, (Option<usize>, Option<usize>)>,
    /// After a rest, this long's worth of connections may come at once.
    pub burst: Duration,
    /// For the rate of each address.
    pub quotas: Quotas,
}

/// The limit that a connection is beyond.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Excess {
    AddressCount,
    AddressRate,
    Rate,
}

impl Excess {
    pub const ALL: &[Self] = &[Self::AddressCount, Self::AddressRate, Self::Rate];
}

/// The name of the setting or quota.
impl fmt::Display for Excess {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::AddressCount => "max.connections.per.ip",
            Self::AddressRate => "connection_creation_rate",
            Self::Rate => "max.connection.creation.rate",
        })
    }
}

/// How long a connection must wait. It counts until [`Admissions::release`].
pub type Admission = Result<Duration, Excess>;

/// Whose rate a bucket holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    Node,
    Listener(u16),
    Address(IpAddr),
}

/// The clients' connections to one node.
#[derive(Debug, Default)]
pub struct Admissions {
    limits: ConnectionLimits,
    open: BTreeMap<IpAddr, usize>,
    buckets: BTreeMap<Scope, Bucket>,
    left_by_sweep: usize,
}

impl Admissions {
    pub fn limits(&self) -> &ConnectionLimits {
        &self.limits
    }

    /// Connections that are open stay so.
    pub fn set_limits(&mut self, limits: ConnectionLimits) {
        self.limits = limits;
    }

    /// A refused connection uses up no rate, so one address cannot spend the others' share by
    /// knocking. The listener is given by its port and its own rate.
    pub fn admit(
        &mut self,
        address: IpAddr,
        (port, listener_rate): (u16, Option<usize>),
        now: Instant,
    ) -> Admission {
        let (address, limits) = (address.to_canonical(), &self.limits);
        let most = (limits.overrides.get(&address).copied()).or(limits.per_address);
        if most.is_some_and(|most| self.open.get(&address).unwrap_or(&0) >= &most) {
            return Err(Excess::AddressCount);
        }

        let own_rate = limits.quotas.for_address(address).map(|(_, it)| it.value());
        let rates = [
            (Scope::Address(address), own_rate),
            (Scope::Listener(port), listener_rate.map(|it| it as f64)),
            (Scope::Node, limits.per_second.map(|it| it as f64)),
        ];
        let (mut charged, mut wait) = (Vec::new(), Duration::ZERO);
        for (scope, rate) in rates {
            let Some(rate) = rate else { continue };
            let limit = Limit::new(rate, limits.burst);
            let known = self.buckets.get(&scope).cloned();
            let mut bucket = known.unwrap_or_else(|| Bucket::new(limit, now));
            bucket.set_limit(limit, now);
            let delay = bucket.charge(1.0, now);
            match scope {
                Scope::Address(_) if delay > ADDRESS_WAIT_MAX => return Err(Excess::AddressRate),
                _ if delay > WAIT_MAX => return Err(Excess::Rate),
                _ => wait = wait.max(delay),
            }
            charged.push((scope, bucket));
        }

        self.buckets.extend(charged);
        if self.buckets.len() >= SWEEP_ADDRESSES_MIN.max(2 * self.left_by_sweep) {
            self.buckets.retain(|_, bucket| !bucket.is_at_rest(now));
            self.left_by_sweep = self.buckets.len();
        }
        self.count(address);
        Ok(wait)
    }

    /// Counts a connection against its address, until [`Self::release`].
    pub fn count(&mut self, address: IpAddr) {
        *self.open.entry(address.to_canonical()).or_default() += 1;
    }

    /// Stops counting a connection that was admitted.
    pub fn release(&mut self, address: IpAddr) {
        let address = address.to_canonical();
        match self.open.get_mut(&address) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.open.remove(&address),
        }
    }

    /// Gives back the rate that a connection used, since it turned out to be a node's.
    pub fn refund(&mut self, address: IpAddr, port: u16, now: Instant) {
        let address = Scope::Address(address.to_canonical());
        for scope in [address, Scope::Listener(port), Scope::Node] {
            if let Some(bucket) = self.buckets.get_mut(&scope) {
                bucket.charge(-1.0, now);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::super::Quota;
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const LISTENER: (u16, Option<usize>) = (9092, None);

    fn address(last: u32) -> IpAddr {
        Ipv4Addr::from_bits(0x0a00_0000 + last).into()
    }

    fn admissions(set: impl FnOnce(&mut ConnectionLimits)) -> Admissions {
        let mut admissions = Admissions::default();
        admissions.limits.burst = 2 * SECOND;
        set(&mut admissions.limits);
        admissions
    }

    #[test]
    fn an_address_has_its_override_or_else_the_general_limit_until_one_leaves() {
        let mut node = admissions(|limits| {
            limits.per_address = Some(2);
            limits.overrides = parse_address_counts(" 10.0.0.2 : 3, [::1]:1,10.0.0.3:0").unwrap();
        });
        let now = Instant::now();
        let fill = |node: &mut Admissions, address| {
            let admitted = (0..9).filter(|_| node.admit(address, LISTENER, now).is_ok());
            admitted.count()
        };
        assert_eq!([1, 2, 3].map(|it| fill(&mut node, address(it))), [2, 3, 0]);
        assert_eq!(fill(&mut node, "::ffff:10.0.0.1".parse().unwrap()), 0);
        node.release(address(1));
        assert_eq!(fill(&mut node, address(1)), 1);
        (0..2).for_each(|_| node.release(address(1)));
        assert!(!node.open.contains_key(&address(1)));
    }

    #[test]
    fn overrides_must_be_addresses_with_counts() {
        for list in ["10.0.0.1", "host:1", "10.0.0.1:-1", "10.0.0.1:x", ":1"] {
            assert_eq!(parse_address_counts(list), None, "{list}");
        }
        assert_eq!(parse_address_counts("::1:5").unwrap().len(), 1);
    }

    #[test]
    fn beyond_a_rate_connections_wait_in_turn_and_then_are_refused() {
        let (now, wait) = (Instant::now(), |seconds| Ok(seconds * SECOND));
        let mut expected = Vec::from([0_u32, 0, 1, 2, 3, 4, 5].map(wait));
        expected.push(Err(Excess::Rate));
        for (per_second, listener) in [(Some(1), LISTENER), (None, (9092, Some(1)))] {
            let mut node = admissions(|limits| limits.per_second = per_second);
            let answers = Vec::from_iter((0..8).map(|it| node.admit(address(it), listener, now)));
            assert_eq!(answers, expected);
            let elsewhere = node.admit(address(1), (9093, None), now);
            assert_eq!(elsewhere.is_ok(), per_second.is_none());
            node.refund(address(1), 9092, now);
            assert_eq!(node.admit(address(1), listener, now), wait(5));
        }
    }

    #[test]
    fn an_address_that_floods_does_not_use_up_the_nodes_rate() {
        let mut node = admissions(|limits| {
            limits.per_second = Some(2);
            limits.quotas = Quotas::default().with("ip", Quota::Connections, 1.0);
        });
        let now = Instant::now();
        let answers = (0..100).map(|_| node.admit(address(1), LISTENER, now));
        let refused = answers.filter(|answer| *answer == Err(Excess::AddressRate));
        assert_eq!(refused.count(), 97);
        assert_eq!(node.admit(address(2), LISTENER, now), Ok(Duration::ZERO));
    }

    #[test]
    fn addresses_that_have_come_and_gone_are_forgotten() {
        let quotas = Quotas::default().with("ip", Quota::Connections, 1.0);
        let (mut node, start) = (admissions(|limits| limits.quotas = quotas), Instant::now());
        for number in 0..10_000 {
            let now = start + number * SECOND / 100;
            node.admit(address(number), LISTENER, now).unwrap();
            node.release(address(number));
        }
        assert!(node.buckets.len() <= SWEEP_ADDRESSES_MIN && node.open.is_empty());
    }
}
