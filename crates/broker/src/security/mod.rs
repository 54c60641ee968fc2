//! Who is asking, and what they may do.

mod authorizer;
mod permit;

pub(crate) use authorizer::{AllowAll, Authorizer, Caller, Operation, Principal, ResourceType};
pub(crate) use permit::{Authorized, Permit, Right};
