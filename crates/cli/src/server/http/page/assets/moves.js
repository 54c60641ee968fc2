// The replicas that are moving between brokers, and why.

import { el } from "./dom.js";
import { bytes, count, number } from "./format.js";
import { command, figures, heading, meter, note, nothing, numeric, pager, section, state, table, tools, topicLink } from "./parts.js";

function progress({ bytes: whole, bytes_left: left }) {
  if (whole == null) return el("span.muted", "unknown");
  const share = whole ? 1 - left / whole : 1;
  return el("div.lag", meter(share), el("span", `${Math.floor(share * 100)}%`));
}

const cause = (row) => (row.is_operators ? "an operator" : row.empties == null ? "a balance" : `emptying broker ${row.empties}`);

const COLUMNS = [
  { title: "Partition", cell: (row) => [topicLink(row.topic), `-${row.partition}`] },
  { title: "Brokers", isWide: true, cell: (row) => `${row.from.join(", ")} → ${row.to.join(", ")}` },
  { title: "Started by", cell: cause },
  numeric("Left to copy", "bytes_left", bytes),
  { title: "Copied", isNumber: true, cell: progress },
];

function departure({ broker, is_gone: isGone, replicas }) {
  return el("article.card", { key: broker },
    el("h3", `Broker ${broker}`, state(isGone ? "being replaced" : "decommissioning", "busy")),
    el("p", isGone ? "It has been fenced for long, so its replicas are copied to other brokers." : "It gets nothing new, and is unregistered once it is empty."),
    el("p", `It still has ${count(replicas, "replica")}.`));
}

export function moves(data) {
  const option = data.head.server_option;
  const isOrdered = data.is_balancing || data.departures.length > 0;
  if (!isOrdered && !data.moving) {
    return [heading("Moves"), nothing("No replica is moving",
      "Balances, decommissions and reassignments show here while they run. This prints what a balance would move:",
      command(`highwater balance${option}`))];
  }
  const balance = data.is_balancing && el("article.card", { key: "balance" },
    el("h3", "Balance", state("running", "busy")),
    el("p", "The controller is evening out replicas, leaders and bytes across the brokers."));
  return [
    heading("Moves"),
    isOrdered && figures([
      ["Moving now", number(data.moving)],
      ["Moves left", number(data.moves_left)],
      ["Left to copy", bytes(data.bytes_left)],
      ["Throttle", data.bytes_per_second == null ? "none" : `${bytes(data.bytes_per_second)}/s`, data.bytes_per_second != null && " a broker"],
    ]),
    data.obstacles.map((text) => note("doubtful", text)),
    isOrdered && section("orders", "What the controller is doing", el("div.cards", { id: "orders" }, balance, data.departures.map(departure))),
    data.moving > 0 && section("moving", "Moving now", tools(pager(data.moves)), table("moves", COLUMNS, data.moves.rows, (row) => `${row.topic} ${row.partition}`)),
  ];
}
