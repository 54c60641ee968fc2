//! The replicas that are moving, whether the controller or an operator moves them.

use highwater_metadata::moves::{Balance, Departure, MoveRate, MovesStatus, Usages};
use highwater_metadata::redaction::HIDDEN;
use highwater_metadata::{Image, PartitionState, Topic};
use highwater_protocol::{NodeId, PartitionId};
use serde_json::{Value, json};

use super::Asked;

impl Asked<'_> {
    pub async fn moves(&self) -> Value {
        let image = self.sources.monitors.image();
        let is_moving =
            (image.topics().flat_map(|it| &it.partitions)).any(|it| it.is_reassigning());
        let told = self.sources.moves(is_moving).await;
        let (told, usages) = &*told;
        let status = told.clone().unwrap_or_else(|| image.moves().status());

        let mut moving = Vec::new();
        for topic in image.topics() {
            let partitions = topic.partitions().filter(|(_, it)| it.is_reassigning());
            moving.extend(partitions.map(|(id, state)| (&**topic, id, &**state)));
        }
        let row = |&(topic, id, state): &(&Topic, PartitionId, &PartitionState)| {
            let name = if self.sees_topic(&topic.name) {
                &*topic.name
            } else {
                HIDDEN
            };
            let before = state
                .replicas
                .iter()
                .filter(|it| !state.adding.contains(it));
            let (bytes, bytes_left) = copying(id, state, usages).unzip();
            let own = image.moves().running_on(id);
            json!({
                "topic": name,
                "partition": id.index,
                "from": Vec::from_iter(before),
                "to": Vec::from_iter(state.target()),
                "bytes": bytes,
                "bytes_left": bytes_left,
                "is_operators": own.is_none(),
                "empties": own.and_then(|it| it.empties),
            })
        };
        json!({
            "moves": self.query.listing(&moving, row),
            "moving": moving.len(),
            "departures": departures(&image, &status),
            "is_balancing": matches!(status.balance, Balance::Running(_)),
            "bytes_per_second": status.rate.map(MoveRate::bytes_per_second),
            "moves_left": status.moves_left,
            "bytes_left": status.moves_left.map(|_| status.bytes_left),
            "obstacles": status.obstacles,
        })
    }
}

/// What the new replicas have to copy in all, and what is left of that.
fn copying(id: PartitionId, state: &PartitionState, usages: &Usages) -> Option<(u64, u64)> {
    let size = |broker: NodeId| usages.get(&broker)?.bytes_of(id);
    let whole = size(state.leader?)?;
    let behind = state.adding.iter().filter(|it| !state.isr.contains(it));
    let left = behind.map(|&broker| whole.saturating_sub(size(broker).unwrap_or(0)));
    Some((whole * state.adding.len() as u64, left.sum()))
}

/// The brokers that are being emptied.
fn departures(image: &Image, status: &MovesStatus) -> Value {
    let leaving = status.departures.iter().filter_map(|(id, departure)| {
        let is_gone = match departure {
            Departure::Decommissioning => false,
            Departure::Gone => true,
            _ => return None,
        };
        let partitions = image.topics().flat_map(|topic| &topic.partitions);
        let replicas = partitions.filter(|it| it.replicas.contains(id)).count();
        Some(json!({ "broker": id, "is_gone": is_gone, "replicas": replicas }))
    });
    leaving.collect()
}
