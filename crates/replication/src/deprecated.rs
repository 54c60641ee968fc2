//! The earlier names of public items, kept so that code which uses them still compiles.

use crate::{Cause, LeaderContext, Leadership};

#[deprecated(note = "renamed to `LeaderContext`")]
pub type Standing<'a> = LeaderContext<'a>;

impl Leadership {
    #[deprecated(note = "renamed to `check_isr`")]
    pub fn review(&mut self, context: LeaderContext) -> Option<Cause> {
        self.check_isr(context)
    }
}
