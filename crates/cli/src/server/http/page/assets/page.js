// Asks for the view that the URL names, draws it, and says when what it shows is stale.

import { follow } from "./chart.js";
import { cluster } from "./cluster.js";
import { el, harmless, toNodes } from "./dom.js";
import { clip } from "./format.js";
import { group, groups } from "./groups.js";
import { links } from "./links.js";
import { moves } from "./moves.js";
import { SIGNS, heading, nothing, state } from "./parts.js";
import { patch } from "./patch.js";
import { asked, changed, to } from "./place.js";
import { explanations } from "./terms.js";
import { topic, topics } from "./topics.js";
import { transactions } from "./transactions.js";

const TICK_MS = 250;
const POLL_MS = 1000;
// A hidden tab asks only for the verdict, which its title shows.
const HIDDEN_POLL_MS = 15000;
const TYPING_MS = 200;
const STALE_MS = 6000;
const TIMEOUT_MS = 15000;
const LINKS_MAX = 5;
const TITLE_LENGTH_MAX = 60;
const ICON_COLOURS = { good: "#1f6fc4", doubtful: "#c98500", bad: "#d0342c" };

const VIEWS = { cluster, topics, topic, groups, group, transactions, moves, links };
// Each with the letter that opens it.
const MENU = { Cluster: "c", Topics: "t", Groups: "g", Transactions: "a", Moves: "m", Links: "l" };
const PARENTS = { topic: "Topics", group: "Groups" };

const byId = (id) => document.getElementById(id);
const fill = (id, ...children) => patch(byId(id), toNodes(children));
const viewName = () => (Object.hasOwn(VIEWS, asked("view")) ? asked("view") : "cluster");
const menuItem = () => PARENTS[viewName()] ?? Object.keys(MENU).find((label) => label.toLowerCase() === viewName());
const menuPlace = (label) => to({ view: label === "Cluster" ? "" : label.toLowerCase() });
// Places with one subject differ only in their filters, so one's data can stand in for the next.
const subject = () => JSON.stringify([viewName(), asked("name"), asked("tab")]);

// What every answer says of the node and the cluster.
let head = null;
let shown = { subject: null, data: null };
// Records are read once for each place, and not polled.
let read = { place: null, data: null };
let heardAt = new Date();
// Time in which nothing was asked is not silence.
let waitingSince = null;
let failures = 0;
let refusal = null;
let requests = 0;
let dueAt = 0;
let lastKey = "";

async function ask(name, query) {
  try {
    // A page whose URL has a password may not fetch by a relative one.
    const url = new URL(`console/${name}.json${query}`, location.origin + location.pathname);
    const response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    return response.ok ? await response.json() : { error: (await response.text()).trim(), status: response.status };
  } catch {
    return { error: "The node did not answer." };
  }
}

async function readRecords() {
  const reading = (read = { place: location.search, data: read.data });
  reading.data = await ask("records", reading.place);
  if (reading === read) drawView();
}

async function refresh() {
  const [request, isHidden, about] = [++requests, document.hidden, subject()];
  dueAt = Infinity;
  waitingSince ??= performance.now();
  const data = await (isHidden ? ask("verdict", "") : ask(viewName(), location.search));
  if (request !== requests) return;

  failures = data.error ? failures + 1 : 0;
  refusal = data.status ? data.error : null;
  if (!data.error) [head, heardAt, waitingSince] = [data.head, new Date(), null];
  const pause = isHidden && failures !== 1 ? HIDDEN_POLL_MS : Math.max(POLL_MS, head?.poll_ms ?? 0);
  dueAt = performance.now() + pause;
  if (!data.error && !isHidden) {
    shown = { subject: about, data };
    if (data.shows_records && read.place !== location.search) readRecords();
    drawView();
  }
  drawFrame();
}

function content() {
  const name = viewName();
  const data = shown.subject === subject() ? shown.data : null;
  if (name === "cluster") return cluster(data);
  if (data && head.has_metadata && !data.missing) return VIEWS[name](data, read.data);
  const title = PARENTS[name] ? heading(asked("name"), { parent: PARENTS[name] }) : heading(menuItem());
  return [title, data ? nothing(head.has_metadata ? data.missing : "Unknown") : el("p.muted", "Loading…")];
}

function drawView() {
  fill("view", el("div", { key: viewName() }, content()));
}

function otherPages() {
  const pages = Object.entries(head?.other_pages ?? {}).slice(0, LINKS_MAX);
  const all = pages.map(([id, url]) => el("a", { key: id, href: url + location.search }, `broker ${id} at ${url}`));
  if (!all.length) return "It knew of no other node's page.";
  return ["Try ", all.flatMap((link) => [", or ", link]).slice(1)];
}

function notice(isSilent) {
  if (refusal) return `Stale: this node answers that ${refusal}`;
  if (isSilent) return [`Stale: this node has not answered since ${heardAt.toLocaleTimeString()}. `, otherPages()];
  if (!head || head.has_quorum) return null;
  return head.has_metadata
    ? "No controller is active, so leaders and ISRs are as last known and may be stale."
    : "This node has had no metadata since it started, so the state of the cluster is unknown.";
}

function drawTab(verdict) {
  const tone = verdict?.tone ?? "good";
  const place = PARENTS[viewName()] ? clip(asked("name"), TITLE_LENGTH_MAX) : menuItem();
  const parts = [tone !== "good" && `${SIGNS[tone]} ${verdict.title}`, place, "Highwater"];
  const title = harmless(parts.filter(Boolean).join(" · "));
  if (document.title !== title) document.title = title;

  const logo = document.querySelector("#brand path").getAttribute("d");
  const icon = `data:image/svg+xml,${encodeURIComponent(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24"><rect width="24" height="24" rx="6" fill="${ICON_COLOURS[tone]}"/><path d="${logo}" fill="none" stroke="#fff" stroke-width="2"/></svg>`)}`;
  if (byId("icon").href !== icon) byId("icon").href = icon;
}

const menuLink = (label) => el("a", { href: menuPlace(label), "aria-current": label === menuItem() ? "page" : null }, label);

function drawFrame() {
  // One lost request is no outage: a busy node closes its oldest connection.
  const isSilent = failures > 1 || refusal != null || (waitingSince != null && performance.now() - waitingSince > STALE_MS);
  const verdict = isSilent ? { tone: "bad", title: refusal ? "Refused" : "No answer" } : head?.verdict;
  const warning = notice(isSilent);
  fill("views", Object.keys(MENU).map(menuLink));
  fill("standing", verdict && el("a", { href: "?" }, state(verdict.title, verdict.tone)));
  fill("stale", warning && [`${SIGNS.bad} `, warning]);
  byId("stale").hidden = !warning;
  document.body.classList.toggle("is-stale", isSilent);
  drawTab(verdict);
  if (!head) return;
  fill("source", `as node ${head.node} sees the cluster`);
  fill("viewer", head.user == null ? null : ["Logged in as ", el("bdi", head.user)]);
}

function arrive() {
  // The last records stay in sight until the next have come, unless they are another topic's.
  read = { place: null, data: shown.subject === subject() ? read.data : null };
  drawView();
  drawFrame();
  refresh();
}

function go(place) {
  const before = [viewName(), asked("name")].join();
  if (place !== (location.search || "?")) history.pushState(null, "", place);
  arrive();
  if (before === [viewName(), asked("name")].join()) return;
  scrollTo(0, 0);
  byId("view").focus({ preventScroll: true });
}

// The clipboard needs HTTPS or loopback. Elsewhere the text is left selected.
async function copy(button) {
  const code = button.previousElementSibling;
  getSelection().selectAllChildren(code);
  await navigator.clipboard?.writeText(code.textContent).catch(() => {});
}

document.onclick = (event) => {
  const target = event.target.closest("a[href^='?'], [data-goes], [data-copy]");
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if ("copy" in target.dataset) copy(target);
  else go(target.dataset.goes ?? target.getAttribute("href"));
};

document.oninput = ({ target }) => {
  const name = target.dataset.asks;
  if (!name) return;
  const value = name === "time" && target.value ? new Date(target.value).getTime() : target.value;
  // An offset means something only in its partition, and a read starts at an offset or at a time.
  const voided = { partition: { offset: "" }, time: { offset: "" }, offset: { time: "" } }[name];
  history.replaceState(null, "", changed({ ...voided, [name]: value }));
  requests++;
  dueAt = performance.now() + TYPING_MS;
};

document.onkeydown = (event) => {
  if (event.target.matches("input") || event.ctrlKey || event.metaKey || event.altKey) return;
  const label = lastKey === "g" && Object.keys(MENU).find((each) => MENU[each] === event.key);
  const filter = event.key === "/" && document.querySelector("input.filter");
  lastKey = label ? "" : event.key;
  if (label) go(menuPlace(label));
  if (filter) filter.select();
  if (filter) event.preventDefault();
};

document.onpointermove = (event) => follow(event) && drawView();
window.onpopstate = arrive;

// A browser may freeze a hidden tab, so a request from before says nothing about the node.
document.onvisibilitychange = () => {
  requests++;
  waitingSince = null;
  dueAt = document.hidden ? performance.now() + HIDDEN_POLL_MS : 0;
};

fill("terms", explanations());
arrive();
setInterval(() => {
  if (performance.now() >= dueAt) refresh();
  else if (waitingSince != null) drawFrame();
}, TICK_MS);
