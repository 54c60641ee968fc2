//! Tests that send requests through the whole pipeline.

mod authorization;
mod fixture;
mod idle;
mod surveys;
