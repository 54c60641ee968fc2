// Partitions as cards, with a bar for each replica's log.

import { el } from "./dom.js";
import { count, number } from "./format.js";
import { command, state, topicLink } from "./parts.js";
import { repeatedTerm, term } from "./terms.js";

export const STATUSES = ["offline", "below-minimum", "stalled", "under-replicated", "moving", "healthy", "invisible"];

const STANDINGS = {
  leader: () => "★ leader",
  isr: () => ["● ", repeatedTerm("isr", "ISR")],
  elr: () => ["◐ ", repeatedTerm("elr", "ELR")],
  "last-known-elr": () => ["◔ ", term("last-known-elr", "last known ELR")],
  adding: () => "+ being added",
  "out-of-sync": () => "○ out of sync",
};

// Long logs differ only at their ends, so the scale starts a little before the shortest.
function scale({ replicas, high_watermark: watermark }) {
  const offsets = [watermark, ...replicas.map((replica) => replica.end_offset)];
  const known = offsets.filter((offset) => offset != null);
  const [low, high] = [Math.min(...known), Math.max(...known, 1)];
  const start = Math.max(0, low - Math.max(high - low, 10));
  return (offset) => (100 * (offset - start)) / (high - start);
}

function bar({ is_up: isUp, end_offset: end }, watermark, position) {
  // Without the watermark, a bar could show neither what is committed nor what is missing.
  if (watermark == null) return el("div.track.unknown");
  const part = (className, property, percent) => el(`div.${className}`, { style: { [property]: `${percent}%` } });
  const committed = position(Math.min(end, watermark));
  return el(isUp ? "div.track" : "div.track.down",
    end != null && [part("committed", "width", committed), part("invisible", "width", position(end) - committed)],
    part("mark", "left", position(watermark)));
}

function replicaRow(replica, watermark, position) {
  const faults = (replica.is_up ? "" : ", down") + (replica.is_damaged ? ", damaged" : "");
  const behind = replica.lag ? ` (${number(replica.lag)} behind)` : "";
  const lag = replica.lag == null ? " (lag unknown)" : behind;
  return [
    el("span", `broker ${replica.broker}`),
    el(faults ? "span.standing.bad" : "span.standing", STANDINGS[replica.standing](), faults),
    bar(replica, watermark, position),
    el("span.end", replica.end_offset == null ? "unknown" : number(replica.end_offset) + lag),
  ];
}

export function partitionCard(partition) {
  const { topic, high_watermark: watermark, invisible_records: invisible } = partition;
  const position = scale(partition);
  const hidden = `${count(invisible ?? 0, "record")} written but invisible`;
  return el(`article.card.is-${partition.status}`, { key: `${topic}-${partition.partition}` },
    el("h3", el("span", topicLink(topic), `-${partition.partition}`), state(partition.status)),
    el("div.replicas", partition.replicas.map((replica) => replicaRow(replica, watermark, position))),
    el("small", `High watermark ${number(watermark)}, minimum ISR ${partition.min_insync_replicas}`),
    partition.verdict.map((sentence) => el("p", { key: sentence }, sentence)),
    partition.give_up_command && command(partition.give_up_command),
    invisible > 0 && el("p.doubtful", `${hidden}: ${partition.invisible_because}.`));
}

export const legend = () => el("p.legend",
  el("span", el("span.key.committed"), "committed"),
  el("span", el("span.key.invisible"), "written but invisible"),
  el("span", el("span.key.mark"), term("watermark", "high watermark")),
  el("span", "● ", term("isr", "ISR")),
  el("span", "◐ ", term("elr", "ELR")),
  el("span", "Bars show the end of each log."));

export function riskCard({ first, others }) {
  return el("article.card", { key: `${first.kind} ${first.topic}` },
    el("h3", el("span", el("span.doubtful", "▲ "), topicLink(first.topic), others > 0 && ` and ${count(others, "other topic")}`)),
    el("p", first.text),
    command(first.command));
}
