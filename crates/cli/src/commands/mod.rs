//! One module for each command but `server`: its arguments, and a `run` that takes them.

pub mod acls;
pub mod backup;
pub mod can_i;
pub mod can_stop;
pub mod cluster;
pub mod consume;
pub mod controllers;
pub mod demo;
pub mod elect;
pub mod events;
pub mod explain;
pub mod give_up;
pub mod groups;
pub mod health;
pub mod link;
pub mod moving;
pub mod produce;
pub mod quotas;
pub mod ready;
pub mod recover;
pub mod set_aside;
pub mod topics;
pub mod transactions;
pub mod upgrade;
pub mod users;
