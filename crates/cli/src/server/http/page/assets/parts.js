// What the views are built from. A control only says where it leads, and page.js goes there.

import { el } from "./dom.js";
import { clip, number } from "./format.js";
import { asked, changed, to } from "./place.js";
import { isTerm, term } from "./terms.js";

const NAME_LENGTH_MAX = 260;

// Each state has a sign and a word as well as a colour.
export const SIGNS = { good: "✓", doubtful: "▲", bad: "✕", quiet: "○", busy: "→" };
const TONES = {
  good: ["active", "following", "healthy", "stable"],
  doubtful: ["draining", "behind", "moving", "under-replicated", "invisible", "open", "rebalancing"],
  quiet: ["empty"],
};
const toneOf = (name) => Object.keys(TONES).find((tone) => TONES[tone].includes(name)) ?? "bad";

export const state = (name, tone = toneOf(name)) => el(`span.state.${tone}`, `${SIGNS[tone]} `, isTerm(name) ? term(name, name) : name);

// Someone else's text, which must not reorder its neighbours.
export const named = (text) => el("bdi", text === "" ? "(no name)" : clip(text, NAME_LENGTH_MAX));

export const topicLink = (name, more = {}) => (name.startsWith("(hidden") ? el("span.muted", "(hidden)") : el("a", { href: to({ view: "topic", name, ...more }) }, name));
export const groupLink = (name) => el("a", { href: to({ view: "group", name }) }, named(name));
export const joined = (nodes) => nodes.flatMap((node) => [", ", node]).slice(1);

// A line ends between words or addresses, and not after an option's dash.
const words = (text) => text.split(/( )|(?<=,)/).filter(Boolean).map((word) => (word === " " ? word : el("span", word)));

export const command = (text) => el("div.command", el("code", words(text)), el("button", { type: "button", "data-copy": "", "aria-label": `Copy ${text}` }, "Copy"));

export const note = (tone, ...children) => el(`p.note.${tone}`, el("span.sign", { "aria-hidden": true }, SIGNS[tone]), el("span", children));

export const nothing = (title, ...children) => el("div.nothing", el("strong", title), children.map((child) => (typeof child === "string" ? el("p", child) : child)));

export const section = (key, title, ...children) => el("section", { key }, el("h2", title), children);

export function heading(title, { parent, beside } = {}) {
  const back = parent && el("a.back", { href: to({ view: parent.toLowerCase() }) }, `← ${parent}`);
  return el("div.heading", back, el("h1", title), beside);
}

export const figures = (all) => el("dl.figures", all.map(([label, value, remark]) =>
  el("div", el("dt", label), el("dd", value, remark && el("small", remark)))));

export function meter(share, tone = "") {
  const width = `${Math.min(Math.max(share, 0), 1) * 100}%`;
  return el(`span.meter.${tone}`, { "aria-hidden": true }, el("span", { style: { width } }));
}

export const search = (name, placeholder, id = name) =>
  el("input.filter", { id, type: "search", "data-asks": name, value: asked(name), placeholder, "aria-label": placeholder, maxlength: 256, autocomplete: "off", spellcheck: "false" });

// Buttons of which one is pressed. Each choice is a value and its label.
export const choices = (name, all, attributes) => el("span.choices", { role: "group", ...attributes }, all.map(([value, ...label]) =>
  el("button", { key: value, type: "button", "data-goes": changed({ [name]: value }), "aria-pressed": value === asked(name) }, label)));

// The states that occur, each with its count. One that is in use stays, so that the focus does.
export function stateChoices(name, order, counts, total, id) {
  const inUse = [asked(name), document.activeElement?.dataset.key];
  const shown = order.filter((each) => counts[each] || inUse.includes(each));
  const all = shown.map((each) => [each, state(each), ` ${number(counts[each] ?? 0)}`]);
  return choices(name, [["", `all ${number(total)}`], ...all], { id, "aria-label": "Filter by state" });
}

// The first tab is the one that the URL does not name.
export function tabs(labels) {
  return el("nav.tabs", { "aria-label": "Sections" }, labels.map((label, index) => {
    const tab = index ? label.toLowerCase() : "";
    const href = to({ view: asked("view"), name: asked("name"), tab });
    return el("a", { href, "aria-current": tab === asked("tab") ? "page" : null }, label);
  }));
}

// A button that is really disabled drops the focus.
export const step = (id, label, place) => el("button", { id, type: "button", "data-goes": place, "aria-disabled": !place }, label);

export function pager({ page, pages }) {
  return pages > 1 && el("nav.pager", { "aria-label": "Pages" },
    step("previous", "Previous", page > 1 ? changed({ page: page - 1 }) : null),
    el("span", { id: "position" }, `${number(page)} of ${number(pages)}`),
    step("next", "Next", page < pages ? changed({ page: page + 1 }) : null));
}

export const tools = (...children) => el("div.tools", children);

function columnHead({ title, explained, sort, isNumber }) {
  const isSorted = sort != null && sort === asked("sort");
  const order = isNumber ? "descending" : "ascending";
  const label = explained ? term(explained, title) : title;
  return el(isNumber ? "th.number" : "th", { scope: "col", "aria-sort": isSorted ? order : null },
    sort == null ? label : el("a", { href: changed({ sort }) }, title),
    sort != null && explained && [" ", term(explained, "?")]);
}

// A column has a `title` and a `cell` function. On a narrow screen each row becomes a card.
export function table(id, columns, rows, keyOf) {
  const cell = (row) => (column) => el(column.isNumber ? "td.number" : column.isWide ? "td.wide" : "td", { "data-title": column.title }, el("div", column.cell(row)));
  return el("div.card.sheet", { key: id }, el("table", { id },
    el("thead", el("tr", columns.map(columnHead))),
    el("tbody", rows.map((row) => el("tr", { key: keyOf(row) }, columns.map(cell(row)))))));
}

export const dimmed = (text) => (/^(0( B)?|unknown|none)$/.test(text) ? el("span.muted", text) : text);
export const numeric = (title, field, spell = number, more = {}) => ({ title, isNumber: true, cell: (row) => dimmed(spell(row[field])), ...more });
