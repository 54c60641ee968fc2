//! The earlier names of public items, kept so that code which uses them still compiles.

#[deprecated(note = "renamed to `ClusterStatus`")]
pub type Survey = crate::survey::ClusterStatus;

// A type alias could not stand for a tuple struct in a constructor or a pattern.
#[deprecated(note = "renamed to `ImageVersion`")]
pub use crate::ImageVersion as Version;

// A type alias could not stand for an enum in an import of its variants.
#[deprecated(note = "renamed to `DesiredState`")]
pub use crate::control::DesiredState as Wish;
