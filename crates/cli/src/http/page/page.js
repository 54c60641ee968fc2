// Draws page.json once a second. Everything from the cluster is set as text, never as markup.

const POLL_MS = 1000;
const STALE_MS = 6000;
const TIMEOUT_MS = 15000;

// Each state has a sign and a word as well as a colour.
const SIGNS = { good: "✓", doubtful: "▲", bad: "✕" };
const TONES = {
  active: "good", following: "good", healthy: "good",
  draining: "doubtful", behind: "doubtful", moving: "doubtful", "under-replicated": "doubtful",
};
const STATUSES = ["offline", "below-minimum", "stalled", "under-replicated", "moving", "healthy"];
const STANDINGS = {
  leader: "★ leader", isr: "● ISR", elr: "◐ ELR",
  "last-known-elr": "◔ last known ELR", adding: "+ being added", "out-of-sync": "○ out of sync",
};

const view = { topic: "", status: "", page: 1 };
const drawn = new Map();
let latest = null;
let heardAt = Date.now();
let hasFailed = false;
let requests = 0;

const byId = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en-US");
const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.filter((child) => child != null));
  return made;
}

function state(name) {
  const tone = TONES[name] ?? "bad";
  return element("span", `state ${tone}`, `${SIGNS[tone]} ${name}`);
}

// Leaves a part alone while its data is the same, so that a selection in it survives.
function fill(id, data, draw) {
  const key = JSON.stringify(data);
  if (drawn.get(id) !== key) {
    drawn.set(id, key);
    byId(id).replaceChildren(...draw(data));
  }
}

function node(role, { id, state: name, rack }) {
  const place = rack == null ? null : element("small", "", `rack ${rack}`);
  return element("li", "", element("strong", "", `${role} ${id}`), state(name), place);
}

// Long logs differ only at their ends, so the scale starts a little before the shortest.
function scale({ replicas, high_watermark: watermark }) {
  const offsets = [watermark, ...replicas.map((replica) => replica.end_offset)];
  const known = offsets.filter((offset) => offset != null);
  const [low, high] = [Math.min(...known), Math.max(...known, 1)];
  const start = Math.max(0, low - Math.max(high - low, 10));
  return (offset) => (100 * (offset - start)) / (high - start);
}

function bar(replica, watermark, position) {
  const track = element("div", replica.is_up ? "track" : "track down");
  const add = (className, property, percent) => {
    track.appendChild(element("div", className)).style[property] = `${percent}%`;
  };
  if (replica.end_offset != null) {
    const committed = position(Math.min(replica.end_offset, watermark ?? 0));
    add("committed", "width", committed);
    add("invisible", "width", position(replica.end_offset) - committed);
  }
  if (watermark != null) add("mark", "left", position(watermark));
  return track;
}

function replicaRow(replica, watermark, position) {
  const faults = (replica.is_up ? "" : ", down") + (replica.is_damaged ? ", damaged" : "");
  const lag = replica.lag ? ` (${number(replica.lag)} behind)` : "";
  return [
    element("span", "", `broker ${replica.broker}`),
    element("span", faults ? "standing bad" : "standing", STANDINGS[replica.standing] + faults),
    bar(replica, watermark, position),
    element("span", "", replica.end_offset == null ? "unknown" : number(replica.end_offset) + lag),
  ];
}

function partitionCard(partition) {
  const { high_watermark: watermark, invisible_records: invisible } = partition;
  const position = scale(partition);
  const rows = partition.replicas.flatMap((replica) => replicaRow(replica, watermark, position));
  const mark = watermark == null ? "unknown" : number(watermark);
  const hidden = `${count(invisible ?? 0, "record")} written but invisible`;
  return element("article", "",
    element("h3", "", `${partition.topic}-${partition.partition}`, state(partition.status)),
    element("div", "replicas", ...rows),
    element("small", "", `High watermark ${mark}, minimum ISR ${partition.min_insync_replicas}`),
    ...partition.verdict.map((sentence) => element("p", "", sentence)),
    invisible ? element("p", "doubtful", `${hidden}: ${partition.invisible_because}.`) : null,
  );
}

function riskCard({ first, others }) {
  const more = others ? ` and ${count(others, "other topic")}` : "";
  return element("article", "",
    element("strong", "doubtful", `${SIGNS.doubtful} ${first.topic}${more}`),
    element("p", "", first.text),
    element("code", "", first.command),
  );
}

function eventItem({ time_ms: time, text, is_loss: isLoss }) {
  const when = element("time", "", new Date(time).toLocaleString());
  return element("li", isLoss ? "bad" : "", when, isLoss ? `${SIGNS.bad} ${text}` : text);
}

function statusButtons({ counts, chosen }) {
  const total = Object.values(counts).reduce((sum, value) => sum + value, 0);
  const shown = STATUSES.filter((status) => counts[status] || status === chosen);
  return ["", ...shown].map((status) => {
    const label = status ? [state(status), ` ${number(counts[status] ?? 0)}`] : [`all ${number(total)}`];
    const button = element("button", "", ...label);
    button.ariaPressed = String(status === chosen);
    button.onclick = () => show({ status, page: 1 });
    return button;
  });
}

function draw(data) {
  byId("source").textContent = `as node ${data.node} sees the cluster`;
  byId("quorum").textContent = data.quorum.verdict;
  byId("position").textContent = `${number(data.page)} of ${number(data.pages)}`;
  byId("previous").disabled = data.page === 1;
  byId("next").disabled = data.page === data.pages;
  fill("brokers", data.brokers, (all) => all.map((each) => node("Broker", each)));
  fill("controllers", data.quorum.controllers, (all) => all.map((each) => node("Controller", each)));
  fill("statuses", { counts: data.counts, chosen: view.status }, statusButtons);
  fill("partitions", data.partitions, (all) => (all.length ? all.map(partitionCard) : ["No partitions."]));
  fill("risks", data.risks, (all) => (all.length ? [element("h2", "", "Risks"), ...all.map(riskCard)] : []));
  fill("events", data.events, (all) => all.map(eventItem));
}

function drawStaleness() {
  const age = Date.now() - heardAt;
  const isSilent = hasFailed || age > STALE_MS;
  let notice = "";
  if (isSilent) {
    notice = `${SIGNS.bad} Stale: this node has not answered for ${Math.round(age / 1000)} s. Try another node's page.`;
  } else if (latest && latest.quorum.active == null) {
    notice = `${SIGNS.bad} No controller is active, so leaders and ISRs are as last known and may be stale.`;
  }
  if (byId("stale").textContent !== notice) byId("stale").textContent = notice;
  byId("stale").hidden = !notice;
  document.body.classList.toggle("is-stale", isSilent);
}

async function refresh() {
  const request = ++requests;
  const url = `page.json?${new URLSearchParams(view)}`;
  const data = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) })
    .then((response) => response.json())
    .catch(() => null);
  if (request !== requests) return;
  hasFailed = data == null;
  if (data) {
    [latest, heardAt, view.page] = [data, Date.now(), data.page];
    draw(data);
  }
  drawStaleness();
}

function show(change) {
  Object.assign(view, change);
  refresh();
}

byId("topic").oninput = (event) => show({ topic: event.target.value, page: 1 });
byId("previous").onclick = () => show({ page: view.page - 1 });
byId("next").onclick = () => show({ page: view.page + 1 });
setInterval(drawStaleness, POLL_MS);
for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}
