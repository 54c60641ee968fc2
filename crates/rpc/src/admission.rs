//! Holds a node's listeners to its limits on each address's connections, and on new connections.
//!
//! The cluster's own nodes are never held to them. On a listener that nodes use, nothing tells a
//! node from a client before its greeting. So there a connection waits, or is closed, only at its
//! first request that no node would send.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use highwater_host::now;
use highwater_security::quota::{Admissions, ConnectionLimits, Excess};
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::warn;

const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// Shared by all the listeners of a node. The default has no limits.
#[derive(Clone, Default)]
pub struct ConnectionQuotas(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    admissions: Admissions,
    /// Until it is known, nodes may use any.
    node_listeners: Option<BTreeSet<String>>,
    refused: BTreeMap<Excess, u64>,
    delayed: u64,
    warned_at: Option<Instant>,
}

impl ConnectionQuotas {
    /// Takes effect on the connections that come after it.
    pub fn set_limits(&self, limits: ConnectionLimits) {
        self.0.lock().admissions.set_limits(limits);
    }

    /// Names the listeners that the cluster's nodes connect to.
    pub fn set_node_listeners(&self, names: BTreeSet<String>) {
        self.0.lock().node_listeners = Some(names);
    }

    /// How many connections were beyond each limit.
    pub fn refused(&self) -> Vec<(Excess, u64)> {
        let refused = &self.0.lock().refused;
        let count = |excess: &Excess| (*excess, refused.get(excess).copied().unwrap_or(0));
        Excess::ALL.iter().map(count).collect()
    }

    /// How many connections had to wait for their turn.
    pub fn delayed(&self) -> u64 {
        self.0.lock().delayed
    }

    /// A listener may have a rate of its own.
    pub fn for_listener(&self, name: &str, per_second: Option<usize>) -> ListenerQuotas {
        ListenerQuotas {
            node: self.clone(),
            name: name.to_owned(),
            per_second,
        }
    }
}

/// One listener's part in [`ConnectionQuotas`].
#[derive(Clone, Default)]
pub struct ListenerQuotas {
    node: ConnectionQuotas,
    name: String,
    per_second: Option<usize>,
}

impl ListenerQuotas {
    /// The most clients' connections that the settings allow at this moment.
    pub(crate) fn connections_max(&self) -> Option<usize> {
        let state = self.node.0.lock();
        state.admissions.limits().listeners.get(&self.name)?.0
    }

    pub(crate) fn is_used_by_nodes(&self) -> bool {
        let names = &self.node.0.lock().node_listeners;
        (names.as_ref()).is_none_or(|names| names.contains(&self.name))
    }

    /// `None` if the connection is beyond its address's limits. A flood from other addresses can
    /// put a node beyond the general rates, so such a connection still gets a ticket to a seat.
    pub(crate) fn admit(&self, address: IpAddr, port: u16) -> Option<Ticket> {
        let state = &mut *self.node.0.lock();
        let live = state.admissions.limits().listeners.get(&self.name);
        let per_second = live.map_or(self.per_second, |&(_, per_second)| per_second);
        let admission = (state.admissions).admit(address, (port, per_second), now());
        let wait = match admission {
            Ok(wait) => wait,
            Err(excess) => {
                *state.refused.entry(excess).or_default() += 1;
                if (state.warned_at).is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
                    state.warned_at = Some(Instant::now());
                    warn!("refusing connections from clients at {address}: they exceed {excess}");
                }
                if excess != Excess::Rate {
                    return None;
                }
                state.admissions.count(address);
                Duration::ZERO
            }
        };
        state.delayed += u64::from(!wait.is_zero());
        Some(Ticket {
            node: self.node.clone(),
            address,
            port,
            is_refused: admission.is_err(),
            turn_at: (!wait.is_zero()).then(|| Instant::now() + wait),
        })
    }
}

/// Counts a connection against its address until it is dropped.
pub(crate) struct Ticket {
    node: ConnectionQuotas,
    pub address: IpAddr,
    port: u16,
    /// Only a node may use it.
    pub is_refused: bool,
    /// When the rates allow it to be served, unless that is at once.
    pub turn_at: Option<Instant>,
}

impl Ticket {
    /// For a connection that turned out to be a node's.
    pub fn refund(self) {
        if !self.is_refused {
            (self.node.0.lock().admissions).refund(self.address, self.port, now());
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.node.0.lock().admissions.release(self.address);
    }
}
