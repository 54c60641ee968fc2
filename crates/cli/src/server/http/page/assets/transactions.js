// Transactions: those that hold readers back, and all that have yet to end.

import { el } from "./dom.js";
import { clip, count, duration, number } from "./format.js";
import { command, heading, joined, named, note, nothing, numeric, pager, search, section, state, table, tools, topicLink } from "./parts.js";
import { asked } from "./place.js";

const ID_LENGTH_MAX = 120;
const STATES = { Ongoing: "open", PrepareCommit: "committing", PrepareAbort: "aborting" };

export function slowTransaction(transaction) {
  const { transactional_id: id, producer_id: producer, holds_back: holds, status } = transaction;
  const name = id == null ? null : clip(transaction.is_id_shortened ? `${id}…` : id, ID_LENGTH_MAX);
  // One producer may hang in several partitions.
  const place = status === "hanging" ? `${holds[0].topic}-${holds[0].partition}` : "";
  return el("article.card", { key: `${producer} ${place}` },
    el("h3", el("bdi", name ?? `Producer ${producer}`), state(status)),
    name != null && el("small", `Producer ${producer}`),
    transaction.verdict.map((sentence) => el("p", sentence)),
    transaction.abort_command && command(transaction.abort_command));
}

const COLUMNS = [
  { title: "Transactional id", cell: (row) => [named(row.name.text), !row.name.is_whole && "…"] },
  { title: "State", cell: (row) => state(STATES[row.state] ?? row.state, "busy") },
  { title: "Topics", isWide: true, cell: (row) => joined(row.topics.map((name) => topicLink(name))) },
  numeric("Partitions", "partitions"),
  numeric("Producer", "producer_id", String),
  numeric("Age", "age_ms", duration),
  numeric("Timeout", "timeout_ms", duration),
];

export function transactions(data) {
  const { rows } = data.open;
  const none = asked("filter") ? nothing("No transaction matches") : nothing("No transaction is open", "One shows here from its first write until it is committed or aborted.");
  return [
    heading("Transactions"),
    !data.is_complete && note("doubtful", "Some coordinators do not answer, so transactions may be missing."),
    tools(search("filter", "Filter by id or topic"), pager(data.open)),
    data.slow.length > 0 && section("slow", "Holding readers back",
      el("div.cards", { id: "transactions" }, data.slow.map(slowTransaction)),
      data.more_slow > 0 && el("p.footnote", `And ${number(data.more_slow)} more.`)),
    section("open", "Not yet ended, oldest first", rows.length ? table("open", COLUMNS, rows, (row) => row.producer_id) : none),
    data.omitted > 0 && el("p.footnote", `This leaves out ${count(data.omitted, "newer transaction")}, which highwater transactions lists.`),
  ];
}
