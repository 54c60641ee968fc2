// The list of topics, and one topic with its partitions, records, settings, groups and events.

import { events, firstSteps } from "./cluster.js";
import { el } from "./dom.js";
import { bytes, count, duration, number, rate } from "./format.js";
import { groupTable } from "./groups.js";
import { STATUSES, legend, partitionCard, riskCard } from "./partitions.js";
import { choices, figures, heading, note, nothing, numeric, pager, search, section, state, stateChoices, table, tabs, tools, topicLink } from "./parts.js";
import { asked, to } from "./place.js";
import { records } from "./records.js";

const total = (counts) => Object.values(counts).reduce((sum, value) => sum + value, 0);

export function topics(data) {
  const columns = [
    { title: "Topic", sort: "name", cell: (row) => [topicLink(row.name), row.is_internal && el("span.tag", "internal")] },
    { title: "State", sort: "", cell: (row) => [state(row.status), row.status !== "healthy" && el("small", ` ${number(row.affected)} of ${number(row.partitions)}`)] },
    numeric("Partitions", "partitions", number, { sort: "partitions" }),
    numeric("Replicas", "replicas"),
    numeric("Records", "records", number, { sort: "records" }),
    numeric("Size", "bytes", bytes, { sort: "size" }),
    numeric("Records/s", "records_per_second", rate, { sort: "rate" }),
  ];
  if (!data.has_topics && !data.hidden) return [heading("Topics"), firstSteps(data.head.server_option)];
  return [
    heading("Topics"),
    tools(search("filter", "Filter topics"), stateChoices("status", STATUSES, data.counts, total(data.counts), "statuses"), pager(data.topics)),
    data.topics.rows.length ? table("topics", columns, data.topics.rows, (row) => row.name) : nothing("No topic matches"),
    el("p.footnote", "Records are counted by their offsets, so those that compaction removed count too. The size is that of one replica.",
      data.hidden > 0 && ` The ACLs hide ${count(data.hidden, "topic")} from you.`),
  ];
}

function brokersWith(partition, ...standings) {
  const ids = partition.replicas.filter((replica) => standings.includes(replica.standing)).map((replica) => replica.broker);
  return ids.length ? ids.join(", ") : el("span.muted", "none");
}

function partitions(data) {
  const { rows } = data.partitions;
  const ailing = rows.filter((row) => row.status !== "healthy" || row.invisible_records > 0);
  const browse = (row) => el("a", { href: to({ view: "topic", name: row.topic, tab: "records", partition: row.partition }) }, `Partition ${row.partition}`);
  const columns = [
    { title: "Partition", cell: browse },
    { title: "State", cell: (row) => state(row.status) },
    { title: "Leader", cell: (row) => row.leader ?? el("span.bad", "none") },
    { title: "Replicas", cell: (row) => row.replicas.map((replica) => replica.broker).join(", ") },
    { title: "ISR", explained: "isr", cell: (row) => brokersWith(row, "leader", "isr") },
    { title: "ELR", explained: "elr", cell: (row) => brokersWith(row, "elr") },
    numeric("First offset", "start"),
    numeric("High watermark", "high_watermark", number, { explained: "watermark" }),
    numeric("Size", "bytes", bytes),
  ];
  return [
    tools(stateChoices("status", STATUSES, data.counts, total(data.counts), "statuses"), pager(data.partitions)),
    rows.length ? table("partition-table", columns, rows, (row) => row.partition) : nothing("No partition matches"),
    ailing.length > 0 && section("ailing", "What is wrong", legend(), el("div.cards", { id: "partitions" }, ailing.map(partitionCard))),
    data.risks.length > 0 && section("risks", "Risks", el("div.cards", { id: "risks" }, data.risks.map((first) => riskCard({ first })))),
  ];
}

// Such as "7 d" beside 604800000.
function spelt({ name, value }) {
  const amount = Number(value);
  if (!/\.(ms|bytes)$/.test(name)) return null;
  if (amount === -1 || amount > Number.MAX_SAFE_INTEGER) return "no limit";
  return amount >= 1000 ? (name.endsWith(".ms") ? duration : bytes)(amount) : null;
}

function settings({ settings: all, refusal }) {
  if (refusal) return nothing("The settings are not shown", refusal);
  const sought = asked("filter").trim().toLowerCase();
  const rows = all.filter((row) => row.name.includes(sought) && (asked("source") === "" || row.source === asked("source")));
  const columns = [
    { title: "Setting", cell: (row) => [el("code", row.name), el("small.block", row.documentation)] },
    { title: "Value", cell: (row) => [row.value ? el("code", row.value) : el("span.muted", "not set"), el("small.block", spelt(row))] },
    { title: "Set by", cell: (row) => el(row.source === "topic" ? "span.tag.own" : "span.muted", row.source) },
  ];
  const own = all.filter((row) => row.source === "topic").length;
  return [
    tools(search("filter", "Filter settings"), choices("source", [["", `all ${all.length}`], ["topic", `set on this topic ${own}`]], { "aria-label": "Filter by source" })),
    rows.length ? table("settings", columns, rows, (row) => row.name) : nothing("No setting matches"),
  ];
}

function groups(data) {
  return [
    !data.is_complete && note("doubtful", "Some coordinators do not answer, so groups may be missing."),
    tools(pager(data.groups)),
    data.groups.rows.length ? groupTable(data.groups.rows) : nothing("No group reads this topic"),
  ];
}

const TABS = { records, settings, groups, events: (data) => events(data.events) };

export function topic(data, read) {
  const { summary } = data;
  const tab = Object.hasOwn(TABS, asked("tab")) ? TABS[asked("tab")] : partitions;
  return [
    heading(summary.name, { parent: "Topics", beside: state(summary.status) }),
    figures([
      ["Partitions", number(summary.partitions), ` × ${count(summary.replicas, "replica")}`],
      ["Records", number(summary.records)],
      ["Size", bytes(summary.bytes)],
      ["Records/s", rate(summary.records_per_second)],
    ]),
    tabs(["Partitions", "Records", "Settings", "Groups", "Events"]),
    el("div", { key: asked("tab") }, tab(data, read)),
  ];
}
