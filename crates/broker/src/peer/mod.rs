//! The client for other brokers, and the calls between brokers.

mod calls;
mod client;
mod holdings;
mod leadership;
#[cfg(test)]
pub(crate) mod shapes;

pub(crate) use calls::{CleanedUntil, ReadBatches, ReadStartState, ReadStartWithTransactions};
pub(crate) use client::PeerClient;
pub(crate) use holdings::{Holdings, ListHoldings, find_holes};
pub(crate) use leadership::{Doubt, LeadershipCheck, ReadLeaderEpochs};
