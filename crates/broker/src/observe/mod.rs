//! What commands, the page and metrics read.

pub(crate) mod cluster_status;
pub(crate) mod monitor;
pub(crate) mod set_aside;
