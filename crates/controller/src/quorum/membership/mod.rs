//! Who belongs to the quorum and who leads it: the first start, a rejoin and a failover.

mod bootstrap;
mod failover;
mod rejoin;
