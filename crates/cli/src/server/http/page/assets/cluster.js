// The cluster: whether it is well, how to reach it, how busy it is, and what needs attention.

import { chart } from "./chart.js";
import { el } from "./dom.js";
import { bytes, clip, count, number, rate, time } from "./format.js";
import { STATUSES, legend, partitionCard, riskCard } from "./partitions.js";
import { SIGNS, choices, command, figures, meter, note, nothing, pager, search, section, state, stateChoices, tools } from "./parts.js";
import { asked, to } from "./place.js";
import { slowTransaction } from "./transactions.js";

const RACK_LENGTH_MAX = 60;
const EVENT_LENGTH_MAX = 1000;
const NEARLY_FULL = 0.9;
const DISK_FAULTS = { full: "disk full", "refuses-writes": "disk takes no writes", hangs: "disk hangs" };

function verdict({ head: { verdict }, addresses, brokers }) {
  const disks = brokers.map((broker) => broker.disk_problem).filter(Boolean);
  const list = (id, texts) => el("ul", { id }, texts.map((text) => el("li", { key: text }, text)));
  return el("section.card.verdict",
    el("div", { id: "verdict" },
      el("h1", el(`span.badge.${verdict.tone}`, { "aria-hidden": true }, SIGNS[verdict.tone]), verdict.title),
      list("problems", verdict.details.filter((text) => !disks.includes(text))),
      list("disks", disks)),
    addresses.length > 0 && el("div", { id: "addresses" }, addresses.map(({ listener, servers }) =>
      [el("small", `Clients connect to ${listener} at`), command(servers)])));
}

export const firstSteps = (option) => nothing("There are no topics yet",
  "Create one, write a record to it, and it will show up here.",
  command(`highwater topics create orders${option}`),
  command(`echo hello | highwater produce orders${option}`));

function throughput(history) {
  const perSecond = (spell) => (value) => `${spell(value)}/s`;
  return el("section", { key: "throughput" },
    el("div.titled", el("h2", "Throughput"), choices("span", [["", "10 min"], ["hour", "1 hour"]], { "aria-label": "Time span" })),
    el("div.charts", { id: "throughput" },
      chart({ title: "Bytes", series: { in: history.bytes_in, out: history.bytes_out }, spell: perSecond(bytes), base: 1024 }, history),
      chart({ title: "Records", series: { in: history.records_in }, spell: perSecond(rate), base: 1000 }, history)));
}

function brokerCard({ id, state: name, rack, disk }, load = {}) {
  const used = load.disk_bytes && 1 - load.free_bytes / load.disk_bytes;
  return el("li.card", { key: id },
    el("div.titled", el("strong", `Broker ${id}`), state(name)),
    Object.hasOwn(DISK_FAULTS, disk) && state(DISK_FAULTS[disk]),
    rack != null && el("small", `rack ${clip(rack, RACK_LENGTH_MAX)}`),
    el("small", `Leads ${number(load.leaders ?? 0)} of its ${count(load.replicas ?? 0, "replica")}`),
    used != null && [meter(used, used > NEARLY_FULL ? "bad" : ""), el("small", `${bytes(load.bytes)} stored. Disk: ${bytes(load.free_bytes)} free`)]);
}

function nodes(data) {
  const brokers = data.brokers.map((broker) => brokerCard(broker, data.loads[broker.id]));
  const controller = ({ id, state: name }) => el("li", { key: id }, el("strong", `Controller ${id}`), " ", state(name));
  return el("div.split", { key: "nodes" },
    section("brokers", "Brokers", el("ul.nodes", { id: "brokers" }, brokers.length ? brokers : el("li.muted", data.has_metadata ? "None has registered." : "Unknown.")),
      data.lopsided && el("div", { id: "lopsided" }, note("doubtful", data.lopsided))),
    section("quorum", "Controller quorum", el("div.card.quorum",
      el("ul", { id: "controllers" }, data.quorum.controllers.map(controller)),
      el("small", { id: "quorum" }, data.quorum.verdict))));
}

function partitions(data) {
  const filter = search("topic", "Topic or partition");
  if (!data) return section("partitions", "Partitions", tools(filter));
  const total = Object.values(data.counts).reduce((sum, value) => sum + value, 0);
  const counts = { ...data.counts, invisible: data.with_invisible_records };
  const none = asked("topic").trim() || asked("status") ? "No partition matches." : "No partitions.";
  return section("partitions", "Partitions",
    tools(filter, data.has_metadata && stateChoices("status", STATUSES, counts, total, "statuses"), pager(data)),
    data.partitions.length > 0 && legend(),
    el("div.cards", { id: "partitions" }, data.partitions.length ? data.partitions.map(partitionCard) : el("p.muted", data.has_metadata ? none : "Unknown.")));
}

function weaknessCard({ kind, text }) {
  const tone = kind === "expired-certificate" ? "bad" : "doubtful";
  const title = kind.replaceAll("-", " ").replace("acls", "ACLs").replace("http", "HTTP");
  return el("article.card", { key: text }, el("h3", el("span", el(`span.${tone}`, `${SIGNS[tone]} `), title)), el("p", text));
}

export function events(all) {
  const item = ({ number: key, time_ms: ms, text, is_loss: isLoss }) =>
    el(isLoss ? "li.bad" : "li", { key }, el("time", time(ms)), isLoss && `${SIGNS.bad} `, clip(text, EVENT_LENGTH_MAX));
  return el("ol.timeline", { id: "events" }, all.length ? all.map(item) : el("li.muted", "None."));
}

function aside(data) {
  const risks = [...data.weaknesses.map(weaknessCard), ...data.risks.map(riskCard)];
  return el("aside",
    risks.length > 0 && section("risks", "Risks", el("div.stack", { id: "risks" }, risks)),
    data.has_metadata && section("events", "Events", events(data.events)));
}

function totals({ totals: all, brokers }) {
  const active = brokers.filter((broker) => broker.state === "active").length;
  return figures([
    ["Brokers", number(active), active < brokers.length && ` of ${brokers.length} active`],
    ["Topics", el("a", { href: to({ view: "topics" }) }, number(all.topics))],
    ["Partitions", number(all.partitions)],
    ["Stored", bytes(all.bytes), all.bytes != null && " with replicas"],
  ]);
}

export function cluster(data) {
  // The filter can be typed into before the first answer has come.
  if (!data) return el("div.split", { key: "partitions" }, partitions(null));
  const hasBrokers = data.brokers.length > 0;
  return [
    verdict(data),
    hasBrokers && data.totals.topics === 0 && el("div", { key: "next", id: "next-step" }, firstSteps(data.head.server_option)),
    data.has_metadata && totals(data),
    hasBrokers && throughput(data.throughput),
    nodes(data),
    data.transactions.length > 0 && el("section", { key: "slow", id: "slow" },
      el("h2", "Transactions that hold readers back"),
      el("div.cards", { id: "transactions" }, data.transactions.map(slowTransaction)),
      data.has_more_transactions && note("doubtful", el("a", { href: to({ view: "transactions" }) }, "There are more."))),
    el("div.split", { key: "partitions" }, partitions(data), aside(data)),
  ];
}
