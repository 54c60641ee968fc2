//! The active controller: what it holds, and the tasks that act on it.

mod event_loop;
mod levels;
mod moving;
pub(crate) mod probe;
mod state;

pub(crate) use state::ControllerState;
