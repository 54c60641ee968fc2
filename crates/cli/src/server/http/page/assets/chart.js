// A chart of rates over time. It reads out the latest values, or those under the pointer.

import { el, svg } from "./dom.js";
import { clock } from "./format.js";

const [WIDTH, HEIGHT] = [600, 100];
const POINTS_MIN = 12;

// How far across the plot the pointer is, from 0 to 1. All charts share it.
let pointer = null;

// Returns whether the charts have to be drawn again.
export function follow(event) {
  const box = event.target.closest?.(".plot")?.getBoundingClientRect();
  const before = pointer;
  pointer = box ? Math.min(Math.max((event.clientX - box.left) / box.width, 0), 1) : null;
  return pointer !== before;
}

// The top of the scale: a round number in the unit that it is spelt in.
function ceiling(peak, base) {
  const unit = base ** Math.floor(Math.log(Math.max(peak, 1)) / Math.log(base));
  return unit * [1, 2, 4, 6, 8, 10, 20, 40, 60, 80, 100, 200, 400, 600, 800, base].find((step) => step * unit >= peak);
}

// A gap stays a gap: each run of known values gets its own line.
function shapes(values, top, className) {
  const runs = [[]];
  values.forEach((value, index) => {
    if (value == null) runs.push([]);
    else runs.at(-1).push([(index * WIDTH) / (values.length - 1), HEIGHT * (1 - value / top)].map((it) => it.toFixed(1)));
  });
  const drawn = runs.filter((run) => run.length);
  const line = (run) => `M${run[0]}L${run.join("L")}`;
  const area = (run) => `${line(run)}V${HEIGHT}H${run[0][0]}Z`;
  return svg("g", { class: className }, svg("path", { class: "area", d: drawn.map(area).join("") }), svg("path", { class: "line", d: drawn.map(line).join("") }));
}

// `series` maps each label to its values, which are `step_ms` apart and end at `end_ms`.
export function chart({ title, series, spell, base }, { end_ms: end, step_ms: step }) {
  // A young cluster's short past fills the width.
  const [first] = Object.values(series);
  const unknown = Math.min(Math.max(first.findIndex((value) => value != null), 0), first.length - POINTS_MIN);
  const all = Object.entries(series).map(([label, values]) => [label, values.slice(unknown)]);
  const last = all[0][1].length - 1;
  const peak = Math.max(0, ...all.flatMap(([, values]) => values));
  const top = ceiling(peak, base);
  const latest = Math.max(all[0][1].findLastIndex((value) => value != null), last - 1);
  const index = pointer == null ? latest : Math.round(pointer * last);
  const timeOf = (at) => clock(end - (last - at) * step);
  const readings = all.map(([label, values], order) =>
    el(`span.reading.series-${order}`, `${label} `, el("strong", values[index] == null ? "–" : spell(values[index]))));
  const x = (index * WIDTH) / last;
  return el("figure.card.chart",
    el("figcaption", el("span.title", title, pointer != null && el("small", ` at ${timeOf(index)}`)), readings),
    el("small", spell(top)),
    svg("svg", { class: "plot", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": `${title}, which peaked at ${spell(peak)}` },
      svg("path", { class: "grid", d: `M0 0H${WIDTH}M0 ${HEIGHT / 2}H${WIDTH}M0 ${HEIGHT}H${WIDTH}` }),
      all.map(([, values], order) => shapes(values, top, `series-${order}`)).reverse(),
      pointer != null && svg("path", { class: "cursor", d: `M${x} 0V${HEIGHT}` })),
    el("div.axis", el("small", timeOf(0)), el("small", timeOf(last))));
}
