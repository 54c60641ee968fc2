//! What a Highwater cluster promises now, and what stopping some of its nodes would cost.
//!
//! A [`Report`] is made from the cluster's status. Commands print it, and the page draws it. The
//! serialised names are the commands' JSON output, which scripts rely on. Nothing here performs
//! I/O or reads a clock.
//!
//! The caller supplies the controller's rules as [`ElectionRules`], so that a forecast cannot
//! differ from the decision. The tests that need those rules are in the controller's crate.
//!
//! | Module | Job |
//! |---|---|
//! | `nodes`, `disks` | the state of the controllers, the brokers and their disks |
//! | `partition`, `verdict` | the facts about one partition, and the same in plain words |
//! | `coordinators` | what trouble in an internal topic means for groups and transactions |
//! | `transactions` | the transactions that hold readers back or cannot end, and why |
//! | `hanging` | how a partition's leader finds a transaction that no coordinator will end |
//! | `risks` | settings that promise less than they seem to |
//! | `protection` | listeners that anyone can use, and certificates that run out |
//! | `lopsided` | brokers that do much more than others |
//! | `report` | all of those together |
//! | `stopping` | what stopping some nodes would cost |

mod context;
mod coordinators;
mod disks;
mod error;
pub mod hanging;
mod lopsided;
mod nodes;
mod partition;
mod protection;
mod report;
mod risks;
mod rules;
mod stopping;
#[cfg(test)]
mod tests;
mod transactions;
mod verdict;
mod words;

pub use coordinators::CoordinatorStatus;
pub use disks::DiskState;
pub use error::DiagnosisError;
pub use nodes::{Broker, BrokerStatus, Controller, ControllerStatus, Quorum};
pub use partition::{
    Partition, PartitionStatus, Replica, ReplicaRole, count_by_status, is_under_replicated,
};
pub use protection::{Weakness, WeaknessKind};
pub use report::Report;
pub use risks::{Risk, RiskKind};
pub use rules::ElectionRules;
pub use transactions::{Hold, Obstacle, Transaction, TransactionStatus, abort_command};
pub use words::spell_duration;
