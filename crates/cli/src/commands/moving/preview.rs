//! Shows what a plan would do.

use highwater_metadata::Image;
use highwater_metadata::history::with_commas;
use highwater_metadata::moves::Move;
use highwater_planner::{Load, Plan};
use highwater_protocol::NodeId;
use serde_json::{Value, json};

use crate::terminal::{count, or_dash, spell_bytes, table};

const MOVES_SHOWN: usize = 10;

pub fn rack(image: &Image, id: NodeId) -> Option<&str> {
    image.broker(id)?.registration.rack.as_deref()
}

fn topic<'a>(image: &'a Image, planned: &Move) -> &'a str {
    let topic = image.topic(planned.partition.topic);
    topic.map_or("", |topic| &topic.name)
}

fn copied_bytes(plan: &Plan) -> u64 {
    let bytes = plan
        .moves
        .iter()
        .map(|it| it.bytes.saturating_mul(it.copies()));
    bytes.fold(0, u64::saturating_add)
}

fn copies(plan: &Plan) -> u64 {
    plan.moves.iter().map(Move::copies).sum()
}

fn warnings(plan: &Plan) -> Vec<String> {
    let mut warnings = Vec::from_iter(plan.obstacles());
    let short = plan.short_of_room.iter();
    warnings.extend(short.map(|id| format!("Broker {id} has too little free disk for its share.")));
    if plan.on_fewer_racks > 0 {
        let partitions = count(plan.on_fewer_racks, "partition");
        warnings.push(format!("{partitions} will be in fewer racks than now."));
    }
    warnings
}

pub fn describe(image: &Image, plan: &Plan) -> String {
    let brokers = plan.loads.iter().map(|(&id, [before, after])| {
        let change = |figure: fn(&Load) -> String| match (figure(before), figure(after)) {
            (before, after) if before == after => after,
            (before, after) => format!("{before} -> {after}"),
        };
        [
            id.to_string(),
            or_dash(rack(image, id)),
            change(|load| with_commas(load.replicas)),
            change(|load| with_commas(load.leaders)),
            change(|load| spell_bytes(load.bytes)),
        ]
    });
    let mut parts = vec![table(
        ["BROKER", "RACK", "REPLICAS", "LEADERS", "SIZE"],
        brokers,
    )];

    if !plan.moves.is_empty() {
        let mut largest = Vec::from_iter(&plan.moves);
        largest.sort_by_key(|it| {
            std::cmp::Reverse((it.bytes.saturating_mul(it.copies()), it.copies()))
        });
        let rows = largest.iter().take(MOVES_SHOWN).map(|planned| {
            [
                format!("{}-{}", topic(image, planned), planned.partition.index),
                format!("{:?}", planned.from),
                format!("{:?}", planned.to),
                or_dash((planned.copies() > 0).then(|| spell_bytes(planned.bytes))),
            ]
        });
        let mut moves = table(["PARTITION", "FROM", "TO", "TO COPY"], rows);
        if plan.moves.len() > MOVES_SHOWN {
            let more = with_commas((plan.moves.len() - MOVES_SHOWN) as u64);
            moves += &format!("\n and {more} more, which --json lists");
        }
        parts.push(moves);
        parts.push(format!(
            "The plan changes {}, and copies {} of {} in all.",
            count(plan.moves.len() as u64, "partition"),
            count(copies(plan), "replica"),
            spell_bytes(copied_bytes(plan)),
        ));
    }
    parts.extend(warnings(plan));
    parts.join("\n\n")
}

pub fn as_json(image: &Image, plan: &Plan) -> Value {
    let load =
        |it: &Load| json!({ "replicas": it.replicas, "leaders": it.leaders, "bytes": it.bytes });
    let brokers = plan.loads.iter().map(|(&id, [before, after])| {
        json!({ "id": id, "rack": rack(image, id), "before": load(before), "after": load(after) })
    });
    let moves = plan
        .moves
        .iter()
        .map(|it| move_as_json(topic(image, it), it));
    json!({
        "brokers": Vec::from_iter(brokers),
        "moves": Vec::from_iter(moves),
        "replicas_to_copy": copies(plan),
        "bytes_to_copy": copied_bytes(plan),
        "warnings": warnings(plan),
    })
}

pub fn move_as_json(topic: &str, planned: &Move) -> Value {
    json!({
        "topic": topic,
        "partition": planned.partition.index,
        "from": planned.from,
        "to": planned.to,
        "bytes": planned.bytes,
    })
}
