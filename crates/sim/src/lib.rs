//! Highwater's deterministic simulator.
//!
//! | Module | Job |
//! |---|---|
//! | `world` | machines, disks and the network, with their faults |
//! | `cluster` | real brokers and controllers on those machines, and clients for them |
//! | `check` | the promises, checked throughout every run of a cluster |

pub mod check;
pub mod cluster;
pub mod world;
