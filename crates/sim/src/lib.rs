//! Highwater's deterministic simulator.

pub mod world;
