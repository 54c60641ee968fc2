// The links that copy topics from other clusters, and how far each topic has come.

import { el } from "./dom.js";
import { bytes, count, duration, number } from "./format.js";
import { command, heading, named, note, nothing, numeric, pager, search, section, state, table, tools, topicLink } from "./parts.js";

const TONES = { caught_up: "good", copying: "busy", paused: "quiet", waiting: "doubtful", stopped: "bad" };

const copyState = (name) => state(name.replace("_", " "), TONES[name]);

function linkCard(link) {
  const fact = (title, ...value) => [el("dt", title), el("dd", value)];
  return el("article.card", { key: link.name },
    el("h3", named(link.name), copyState(link.state)),
    el("dl.facts",
      fact("Source", el("code", named(link.source))),
      fact("Pattern", el("code", named(link.pattern))),
      fact("Topics", `${number(link.topics)} following, ${number(link.promoted)} promoted`),
      fact("Lag", link.lag == null ? "unknown" : count(link.lag, "offset")),
      link.bytes_per_second != null && fact("Throttle", `${bytes(link.bytes_per_second)}/s a broker`)),
    link.problems.map((text) => note("doubtful", text)),
    link.skipped_count > 0 && el("details", el("summary", `${count(link.skipped_count, "topic")} skipped`),
      link.skipped.map(({ name, reason }) => el("p", named(name), `: ${reason}`))));
}

const COLUMNS = [
  { title: "Topic", cell: (row) => topicLink(row.name) },
  { title: "Link", cell: (row) => named(row.link) },
  { title: "State", isWide: true, cell: (row) => [copyState(row.state), row.reason && el("small.block", `Partition ${row.reason[0]}: ${row.reason[1]}`)] },
  numeric("Partitions", "partitions"),
  numeric("Source heard", "silent_ms", (ms) => (ms == null ? "unknown" : ms < 2000 ? "just now" : `${duration(ms)} ago`)),
  numeric("Lag", "lag"),
];

export function links(data) {
  if (!data.links.length) {
    return [heading("Links"), nothing("There are no links",
      "A link copies topics from a Kafka or another Highwater, and keeps every offset. This tells what would not carry over:",
      command(`highwater link check --from kafka1:9092${data.head.server_option}`))];
  }
  const { rows } = data.topics;
  return [
    heading("Links"),
    el("div.cards", { id: "links" }, data.links.map(linkCard)),
    section("topics", "Topics that follow",
      tools(search("filter", "Filter by topic or link"), pager(data.topics)),
      rows.length ? table("linked-topics", COLUMNS, rows, (row) => row.name) : nothing("No topics")),
  ];
}
