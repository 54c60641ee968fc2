//! Takes into the history what a broker has done by itself.

use highwater_metadata::deletions::RecordEvent;

use super::{Draft, Subject};

pub(crate) fn record(draft: &mut Draft, event: &RecordEvent) {
    let is_copy = (draft.image().history().events().rev())
        .take_while(|(number, _)| *number > event.after)
        .any(|(_, told)| told.text.starts_with(&event.text));
    if is_copy {
        return;
    }
    draft.note(Subject::Cluster, &event.text);
    for (topic, indexes) in &event.partitions {
        for &index in indexes {
            draft.note(Subject::Partition(topic, index), &event.text);
        }
    }
}
