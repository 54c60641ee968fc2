//! Tells the log what a committed change did.

use highwater_metadata::{Change, Election, Image, PartitionState, Record};
use tracing::{info, warn};

/// A change to more partitions than this is summed up. Possible losses are always told.
const LINES_MAX: usize = 100;

pub(crate) fn log(before: &Image, change: &Change, notes: &[String]) {
    notes
        .iter()
        .take(LINES_MAX)
        .for_each(|note| info!("{note}"));
    let mut untold = notes.len().saturating_sub(LINES_MAX);
    let mut told = 0;
    for record in &change.records {
        let Record::Partition {
            id,
            state,
            election,
        } = record
        else {
            continue;
        };
        let name = before
            .topic(id.topic)
            .map_or("a new topic", |topic| &topic.name);
        let how = match election {
            None => "",
            Some(Election::FromIsr) => "elected from the ISR: ",
            Some(Election::FromElr) => "elected from the ELR: ",
            Some(Election::MostCompleteLog) => {
                "unclean election of the most complete log, which may have lost data: "
            }
            Some(Election::Unclean) => "unclean election, which may have lost data: ",
        };
        let mut text = describe(state);
        if before
            .partition(*id)
            .is_some_and(|before| before.replicas != state.replicas)
        {
            text += &format!("; the replicas are now {:?}", state.replicas);
        }
        if election.is_some_and(Election::may_lose_data) {
            warn!("{name}-{}: {how}{text}", id.index);
        } else if told < LINES_MAX {
            told += 1;
            info!("{name}-{}: {how}{text}", id.index);
        } else {
            untold += 1;
        }
    }
    if untold > 0 {
        info!("and {untold} more changes like these");
    }
}

fn describe(state: &PartitionState) -> String {
    let PartitionState {
        leader,
        leader_epoch,
        isr,
        elr,
        last_known_elr,
        adding,
        removing,
        ..
    } = state;
    let mut text = match leader {
        Some(leader) => format!("leader {leader} in epoch {leader_epoch}, ISR {isr:?}"),
        None => "no leader".to_owned(),
    };
    for (name, members) in [
        ("ELR", elr),
        ("last known ELR", last_known_elr),
        ("adding", adding),
        ("removing", removing),
    ] {
        if !members.is_empty() {
            text += &format!(", {name} {members:?}");
        }
    }
    text
}
