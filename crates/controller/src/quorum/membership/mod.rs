//! Who belongs to the quorum and who leads it: the first start, a change of voters and a failover.

mod bootstrap;
mod discovery;
mod failover;
mod invitations;
mod voters;
