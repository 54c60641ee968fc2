//! What stopping some nodes would cost.

use std::collections::BTreeMap;

use highwater_metadata::history::name_partitions;
use highwater_metadata::{Election, PartitionState};
use highwater_protocol::NodeId;

use crate::report::Report;
use crate::words::{among, name_brokers};
use crate::{DiagnosisError, nodes};

impl Report {
    /// Empty if stopping these nodes blocks no write and breaks no quorum.
    pub fn reasons_not_to_stop(&self, ids: &[NodeId]) -> Result<Vec<String>, DiagnosisError> {
        let quorum = &self.quorum;
        for &id in ids {
            if !quorum.has_voter(id) && self.image.broker(id).is_none() {
                return Err(DiagnosisError::UnknownNode(id));
            }
        }
        if quorum.active.is_none() {
            return Ok(vec![
                "No controller is active, so nothing could take over.".to_owned(),
            ]);
        }

        // Brokers that do not answer are as good as gone already.
        let silent = nodes::silent(&self.brokers);
        let gone = [ids, &silent].concat();
        let unwritable = nodes::unwritable(&self.brokers);
        let mut reasons = Vec::new();
        if !quorum.survives(ids) {
            reasons.push(format!(
                "The quorum needs {} of its {} controllers, and would have {}.",
                quorum.majority(),
                quorum.controllers.len(),
                quorum.in_step_without(ids)
            ));
        }

        let future = self.rules.without(&gone);
        let is_lost = |id: &NodeId| ids.contains(id) && self.image.is_active(*id);
        let mut harmed = BTreeMap::<_, Vec<_>>::new();
        for topic in self.image.topics() {
            for (id, state) in topic
                .partitions()
                .filter(|(_, state)| state.replicas.iter().any(is_lost))
            {
                let (after, election) = future.settle(topic, state);
                if let Some(harm) = harm(
                    &after,
                    election,
                    self.image.min_isr(topic, state),
                    &unwritable,
                ) {
                    harmed
                        .entry(harm)
                        .or_default()
                        .push((&*topic.name, id.index));
                }
            }
        }
        let harms = harmed.into_iter();
        reasons.extend(
            harms.map(|(harm, names)| {
                format!("{} would {harm}.", name_partitions(names.into_iter()))
            }),
        );
        Ok(reasons)
    }
}

fn harm(
    after: &PartitionState,
    election: Option<Election>,
    minimum: usize,
    unwritable: &[NodeId],
) -> Option<String> {
    let unwritable = among(&after.isr, unwritable);
    if after.leader.is_none() {
        Some("have no leader".to_owned())
    } else if election.is_some_and(Election::may_lose_data) {
        Some("have an unclean election, which may lose data".to_owned())
    } else if after.isr.len() < minimum {
        let isr = name_brokers(&after.isr);
        Some(format!(
            "refuse acks=all, with only {isr} in the ISR and min.insync.replicas={minimum}"
        ))
    } else if after.isr.len() - unwritable.len() < minimum {
        let brokers = name_brokers(&unwritable);
        Some(format!(
            "depend on {brokers}, where nothing can be written to disk"
        ))
    } else {
        None
    }
}
