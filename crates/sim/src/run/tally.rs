//! Counts what runs have done, to show that their checks had something to check.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use highwater_metadata::Election;

use crate::check::{Checker, Elected, Rare};
use crate::world::Trace;

type IsElection = fn(&Elected) -> bool;

const RARE_ELECTIONS: &[(&str, IsElection)] = &[
    ("election from the ELR", |elected| {
        elected.kind == Election::FromElr
    }),
    (
        "election from the ELR after a replica lost data",
        |elected| elected.kind == Election::FromElr && elected.follows_loss,
    ),
    ("empty ELR, most complete log elected", |elected| {
        elected.kind == Election::MostCompleteLog
    }),
    ("empty ELR after a loss within the guarantee", |elected| {
        elected.kind == Election::MostCompleteLog && elected.follows_loss && elected.is_guaranteed
    }),
    ("unclean election", |elected| {
        elected.kind == Election::Unclean
    }),
];

/// States that show only in the log, each with words from its line.
const RARE_LINES: &[(&str, &str)] = &[
    (
        "divergent follower truncates",
        "where the leader's log differs",
    ),
    ("snapshot installed at a controller", "installed a snapshot"),
    (
        "wiped controller votes again",
        "rejoins the quorum as a voter",
    ),
    (
        "broker returns with a new disk",
        "registered with a new disk",
    ),
    (
        "broker returns after a clean stop",
        "registered after a clean stop",
    ),
    ("torn log is cut in recovery", "cutting the log at offset"),
    (
        "full disk takes writes again",
        "the disk takes writes again",
    ),
    ("controller waits for disk space", "waiting for space"),
    ("damaged segment is repaired", "is repaired"),
    ("damaged segment is written anew", "is written anew"),
    ("retention deletes segments", "retention deletes"),
    ("records are deleted on request", ", on request"),
    (
        "follower starts over at its leader's start",
        "starting over at offset",
    ),
    ("log is compacted", "compacted up to"),
    ("hung disk is fenced", "its disk hangs"),
    ("stalled follower is evicted early", "has stalled"),
    ("cut-off leader is replaced", "cannot be reached by enough"),
    ("node exits on a disk fault", " exits: "),
    ("feature level is raised", "the feature level is raised"),
    ("balance is finished", "the balance is finished"),
    (
        "replica leaves a broker that is being emptied",
        "a broker is being emptied",
    ),
    ("broker is decommissioned", "is decommissioned"),
    ("gone broker is replaced", "has been gone for long"),
    ("controller undoes its move", "gave up its move"),
    ("linked topic is promoted in full", "is promoted in full"),
    ("linked topic is promoted by force", " by force"),
    ("linked partition stops", "stopped following link"),
    (
        "promotion aborts a transaction",
        "was open at its promotion",
    ),
    ("intruder is refused", "the intruder is refused"),
    ("producer is throttled", "throttles a producer"),
    ("faults outside a core stay for good", "only the core"),
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub runs: u64,
    pub simulated: Duration,
    /// Batches acknowledged under `acks=all`.
    pub acknowledged: u64,
    /// Transactions that committed under the guarantee.
    commits: u64,
    pub faults: BTreeMap<&'static str, u64>,
    pub partitions: u64,
    /// Those whose every committed record was guaranteed to the end.
    pub intact_partitions: u64,
    rare_states: BTreeMap<&'static str, u64>,
}

impl Tally {
    pub(super) fn count_elections(&mut self, elections: &[Elected]) {
        for (name, is_one) in RARE_ELECTIONS {
            let count = elections.iter().filter(|elected| is_one(elected)).count();
            self.rare_states.insert(name, count as u64);
        }
    }

    pub(super) fn count_transactions(&mut self, checker: &Checker) {
        self.commits = checker.commits();
        for &(rare, name) in Rare::ALL {
            self.rare_states.insert(name, checker.sightings_of(rare));
        }
    }

    pub(super) fn count_lines(&mut self, trace: &Trace) {
        for (name, words) in RARE_LINES {
            let count = trace
                .lines
                .iter()
                .filter(|line| line.text.contains(words))
                .count();
            self.rare_states.insert(name, count as u64);
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.runs += other.runs;
        self.simulated += other.simulated;
        self.acknowledged += other.acknowledged;
        self.commits += other.commits;
        self.partitions += other.partitions;
        self.intact_partitions += other.intact_partitions;
        for (sums, counts) in [
            (&mut self.faults, &other.faults),
            (&mut self.rare_states, &other.rare_states),
        ] {
            counts
                .iter()
                .for_each(|(name, count)| *sums.entry(name).or_default() += count);
        }
    }

    pub fn never_reached(&self) -> Vec<&'static str> {
        let states = self.rare_states.iter();
        states
            .filter(|(_, count)| **count == 0)
            .map(|(name, _)| *name)
            .collect()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let average = |sum: u64| sum as f64 / self.runs.max(1) as f64;
        writeln!(
            formatter,
            "On average: {:.1} faults, {:.0} acknowledged acks=all writes, {:.0} committed transactions, {:.0} simulated seconds",
            average(self.faults.values().sum()),
            average(self.acknowledged),
            average(self.commits),
            average(self.simulated.as_secs())
        )?;
        writeln!(
            formatter,
            "Partitions that were within the guarantee to the end: {} of {}",
            self.intact_partitions, self.partitions
        )?;
        for (title, counts) in [("Faults", &self.faults), ("Rare states", &self.rare_states)] {
            writeln!(formatter, "{title}:")?;
            for (name, count) in counts {
                writeln!(formatter, "{count:>9}  {}", name.replace('_', " "))?;
            }
        }
        Ok(())
    }
}
