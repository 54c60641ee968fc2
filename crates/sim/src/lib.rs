//! Highwater's deterministic simulator.
//!
//! | Module | Job |
//! |---|---|
//! | `world` | machines, disks and the network, with their faults |
//! | `cluster` | real brokers and controllers on those machines, and clients for them |
//! | `check` | the promises, checked throughout every run of a cluster |
//! | `workload` | the clients of a seeded run |
//! | `run` | a whole run from one seed: topology, faults and recovery |

pub mod check;
pub mod cluster;
pub mod run;
mod workload;
pub mod world;
