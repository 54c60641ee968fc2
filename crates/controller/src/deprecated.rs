//! The earlier names of public items, kept so that code which uses them still compiles.

#[deprecated(note = "renamed to `WhatIf`")]
pub type Foresight = crate::WhatIf;
