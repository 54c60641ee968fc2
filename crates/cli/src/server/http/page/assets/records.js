// The browser for records. They are anyone's bytes, so they are only ever shown as text.

import { el, lines } from "./dom.js";
import { bytes, clip, count, localTime, number, preciseTime } from "./format.js";
import { choices, note, nothing, search, step, tools } from "./parts.js";
import { asked, changed, to } from "./place.js";

const PREVIEW_LENGTH = 200;
const INDENTS_MAX = 20;
const JSON_TOKEN = /"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s"{}[\],:]+/g;
const OUTCOMES = {
  aborted: ["aborted", "Its transaction was aborted, so read_committed consumers skip it."],
  "held-back": ["held back", "It is in or behind an open transaction, so read_committed consumers do not see it yet."],
};

// Moves only the blanks. To parse and print it would round large numbers and drop repeated keys.
function indented(text) {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, INDENTS_MAX))}`;
  return text.match(JSON_TOKEN).map((token) => {
    if (token === "{" || token === "[") return depth++, token + newLine();
    if (token === "}" || token === "]") return depth--, newLine() + token;
    return token === "," ? token + newLine() : token === ":" ? ": " : token;
  }).join("");
}

const spaced = (hex) => hex.replace(/../g, "$& ").trimEnd();

function preview(field) {
  if (field == null || field.bytes === 0) return el("span.muted", field ? "empty" : "null");
  if (field.hex != null) return [el("span.tag", "hex"), spaced(field.hex.slice(0, PREVIEW_LENGTH))];
  return el("bdi", clip(field.text.replace(/\s+/g, " "), PREVIEW_LENGTH));
}

function whole(title, field) {
  if (field == null || field.bytes === 0) return [el("dt", title), el("dd", preview(field))];
  const text = field.hex == null ? indented(field.text) : spaced(field.hex).replace(/(.{47}) /g, "$1\n");
  const facts = [bytes(field.bytes), field.hex != null && "in hex", field.is_cut && "only its start is shown"];
  return [el("dt", title, el("small.block", facts.filter(Boolean).join(", "))), el("dd", el("pre", lines(text)))];
}

function headers({ headers: all, has_more_headers: hasMore }) {
  const inline = (field) => (field?.text ? el("bdi", field.text, field.is_cut && "…") : preview(field));
  return all.length > 0 && [
    el("dt", "Headers", hasMore && el("small.block", `the first ${all.length}`)),
    el("dd", el("ul.headers", all.map(([name, value]) => el("li", el("strong", inline(name)), " ", inline(value))))),
  ];
}

function row(record) {
  const { partition, offset, key, value } = record;
  const [tag, meaning] = OUTCOMES[record.outcome] ?? [];
  const isAlone = asked("only") !== "";
  const alone = to({ view: "topic", name: asked("name"), tab: "records", order: "oldest", partition, offset, only: 1 });
  return el("details.record", { key: `${partition} ${offset} ${isAlone}`, open: isAlone ? "" : null },
    el("summary",
      el("time", preciseTime(record.timestamp_ms)),
      el("span.partition", partition),
      el("span.offset", number(offset)),
      el("code.record-key", preview(key)),
      el("code.record-value", tag && el("span.tag.doubtful", tag), preview(value))),
    el("dl", whole("Key", key), whole("Value", value), headers(record),
      meaning && [el("dt", "Transaction"), el("dd", meaning)],
      !isAlone && el("dd.last", el("a", { href: alone }, value?.is_cut ? "Open it alone, with more of its value" : "Open it alone"))));
}

function controls(partitions) {
  const field = (label, name, attributes) => el("label", { key: name }, label, el("input", { id: name, "data-asks": name, value: asked(name), ...attributes }));
  const time = asked("time") === "" ? "" : (localTime(Number(asked("time")))?.slice(0, -4) ?? "");
  return tools(
    search("containing", "Search keys, values, headers"),
    choices("order", [["", "Newest"], ["oldest", "Oldest"]], { "aria-label": "Order" }),
    field("Partition", "partition", { type: "number", min: 0, max: partitions - 1, placeholder: "all" }),
    (asked("partition") !== "" || partitions === 1) && field("From offset", "offset", { type: "number", min: 0 }),
    field("From time", "time", { type: "datetime-local", step: 1, value: time }),
    el("button", { id: "reload", type: "button", "data-goes": changed({}) }, "Reload"));
}

function list({ records: all, examined, unread, cursor, partitions_left_out: leftOut }) {
  const isSearch = asked("containing") !== "";
  const onward = isSearch ? "Search on" : asked("order") === "oldest" ? "Newer" : "Older";
  const titles = ["Time", "Partition", "Offset", "Key", "Value"];
  return [
    unread.length > 0 && note("bad", `Could not read partition ${clip(unread.join(", "), 100)}: there is no leader, it does not answer, or its log is damaged there.`),
    leftOut > 0 && note("doubtful", `This leaves out the last ${count(leftOut, "partition")}. Choose a partition to read it.`),
    all.length
      ? el("div.card.sheet", { id: "records" }, el("div.record-titles", { "aria-hidden": true }, titles.map((title) => el("span", title))), all.map(row))
      : nothing(isSearch ? "No record matches" : "No records", cursor ? "There are more to look at." : null),
    !asked("only") && tools(
      el("small", { id: "examined" }, count(all.length, "record"), isSearch && ` found among ${number(examined)}`),
      el("nav.pager", { "aria-label": "Pages" }, step("onward", onward, cursor && changed({ cursor })))),
  ];
}

// `read` is absent until the records have come.
export function records({ summary, head, refusal }, read) {
  if (refusal) {
    const logIn = head.may_log_in && el("a.button", { href: `login${location.search}` }, "Log in");
    return el("div", { id: "refusal" }, nothing("Records are not shown", refusal, logIn));
  }
  return [
    asked("only") ? tools(el("a", { href: changed({ only: "" }) }, "Show the records from here on")) : controls(summary.partitions),
    el("div", { key: "read" }, read == null ? el("p.muted", "Reading…") : read.error ? note("bad", read.error) : list(read)),
  ];
}
