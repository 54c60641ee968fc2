// The list of consumer groups, and one group with its lag, its members and its rebalances.

import { el } from "./dom.js";
import { clip, count, duration, number, time } from "./format.js";
import { command, dimmed, figures, groupLink, heading, joined, meter, named, note, nothing, numeric, pager, search, state, stateChoices, table, tabs, tools, topicLink } from "./parts.js";
import { asked, to } from "./place.js";
import { term } from "./terms.js";

const RANGES_LENGTH_MAX = 120;

// Its bars compare the rows in sight.
function lagColumn(rows, spell = (row) => number(row.lag)) {
  const most = Math.max(1, ...rows.map((row) => row.lag));
  return { title: "Lag", isNumber: true, sort: "", explained: "lag", cell: (row) => el("div.lag", row.lag > 0 && meter(row.lag / most), el("span", dimmed(spell(row)))) };
}

const others = (shown, total) => total > shown && el("span.muted", ` and ${number(total - shown)} more`);

export const groupTable = (rows) => table("groups", [
  { title: "Group", sort: "name", cell: (row) => groupLink(row.name) },
  { title: "State", cell: (row) => state(row.state) },
  { title: "Topics", isWide: true, cell: (row) => (row.topic_count ? [joined(row.topics.map((name) => topicLink(name))), others(row.topics.length, row.topic_count)] : dimmed("none")) },
  numeric("Members", "members", number, { sort: "members" }),
  numeric("Rebalances", "rebalances", number, { sort: "rebalances", explained: "rebalance" }),
  lagColumn(rows),
], rows, (row) => row.name);

export function groups(data) {
  const total = Object.values(data.counts).reduce((sum, value) => sum + value, 0);
  const none = asked("filter") || asked("status") ? nothing("No group matches") : nothing("There are no groups",
    "A group shows here once a consumer has joined it, or has committed an offset.",
    command(`highwater consume orders --group readers${data.head.server_option}`));
  return [
    heading("Groups"),
    !data.is_complete && note("doubtful", "Some coordinators do not answer, so groups may be missing."),
    tools(search("filter", "Filter by group or topic"), stateChoices("status", ["rebalancing", "stable", "empty"], data.counts, total, "statuses"), pager(data.groups)),
    data.groups.rows.length ? groupTable(data.groups.rows) : (data.is_complete && none),
  ];
}

const who = (member) => [named(member.instance_id ?? (member.client_id || member.id)), el("span.muted", ` at ${member.host.replace(/^\//, "")}`)];

function positions({ positions: listing }) {
  const records = (row) => to({ view: "topic", name: row.topic, tab: "records", order: "oldest", partition: row.partition, offset: row.committed });
  const columns = [
    { title: "Partition", sort: "name", cell: (row) => [topicLink(row.topic), `-${row.partition}`] },
    { title: "Member", isWide: true, cell: (row) => (row.member ? who(row.member) : dimmed("none")) },
    { title: "Committed", isNumber: true, cell: (row) => (row.committed == null ? dimmed("none") : el("a", { href: records(row), title: "The records that it reads next" }, number(row.committed))) },
    numeric("High watermark", "high_watermark", number, { explained: "watermark" }),
    lagColumn(listing.rows),
  ];
  return [
    tools(search("filter", "Filter by topic"), pager(listing)),
    listing.rows.length ? table("positions", columns, listing.rows, (row) => `${row.topic} ${row.partition}`) : nothing("No partitions"),
  ];
}

// Such as "0–3, 7".
function ranges(indexes) {
  const runs = [];
  for (const index of indexes.toSorted((a, b) => a - b)) {
    if (runs.at(-1)?.[1] === index - 1) runs.at(-1)[1] = index;
    else runs.push([index, index]);
  }
  return clip(runs.map(([first, last]) => (first === last ? first : `${first}–${last}`)).join(", "), RANGES_LENGTH_MAX);
}

function members({ members: listing }) {
  const assigned = ({ assignment, topic_count: total }) =>
    (total ? [assignment.map(([topic, indexes]) => el("div", topicLink(topic), ` ${ranges(indexes)}`)), others(assignment.length, total)] : dimmed("none"));
  const columns = [
    { title: "Client", cell: ({ name }) => [named(name.client_id), el("small.block", named(name.id))] },
    { title: "Host", cell: ({ name }) => name.host.replace(/^\//, "") },
    { title: "Instance", cell: ({ name }) => (name.instance_id == null ? dimmed("none") : named(name.instance_id)) },
    { title: "Partitions", isWide: true, cell: assigned },
  ];
  return [
    tools(search("filter", "Filter members"), pager(listing)),
    listing.rows.length ? table("members", columns, listing.rows, (row) => row.name.id) : nothing("No members"),
  ];
}

function rebalances({ rebalances: all, advice, summary }) {
  const item = ({ triggers, omitted, outcome }, index) => el("li", { key: triggers[0]?.time_ms },
    el("time", time(triggers[0]?.time_ms)),
    triggers.map((trigger) => el("div", trigger.member && [who(trigger.member), " "], el("bdi", trigger.text))),
    omitted > 0 && el("div.muted", `and ${count(omitted, "more change")}`),
    el("small", outcome ? `Settled in ${duration(outcome.took_ms)}, with ${count(outcome.member_count, "member")}.` : index ? "The next one interrupted it." : "It has not settled yet."));
  return [
    advice && note("doubtful", advice),
    all.length ? el("div.card", el("ol.timeline", { id: "rebalances" }, all.map(item))) : nothing("No rebalances"),
    el("p.footnote", `Its coordinator has had the group for ${duration(summary.watched_ms)}, and knows of no earlier ones.`),
  ];
}

const TABS = { members, rebalances };

export function group(data) {
  const { summary } = data;
  const tab = Object.hasOwn(TABS, asked("tab")) ? TABS[asked("tab")] : positions;
  return [
    heading(named(summary.name), { parent: "Groups", beside: state(summary.state) }),
    figures([
      [term("lag", "Lag"), number(summary.lag)],
      ["Members", number(summary.members)],
      [term("rebalance", "Rebalances"), number(summary.rebalances)],
      ["Protocol", summary.protocol, summary.assignor && [" ", named(summary.assignor)]],
    ]),
    tabs(["Partitions", "Members", "Rebalances"]),
    el("div", { key: asked("tab") }, tab(data)),
  ];
}
