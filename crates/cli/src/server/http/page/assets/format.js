// Spells numbers, sizes and times. What is not known is never spelt as zero.

const UNKNOWN = "unknown";
const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
const TIME_UNITS = [["d", 86_400_000], ["h", 3_600_000], ["min", 60_000], ["s", 1000]];
const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const ROUNDED = new Intl.NumberFormat("en-US", { maximumFractionDigits: 1 });

export const number = (value) => (value == null ? UNKNOWN : WHOLE.format(value));
export const rate = (value) => (value == null ? UNKNOWN : (value < 10 ? ROUNDED : WHOLE).format(value));
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const clip = (text, length) => (text.length > length ? `${text.slice(0, length)}…` : text);

export function bytes(value) {
  if (value == null) return UNKNOWN;
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), BYTE_UNITS.length - 1);
  const scaled = value / 1024 ** power;
  return `${(power && scaled < 100 ? ROUNDED : WHOLE).format(scaled)} ${BYTE_UNITS[power]}`;
}

// Such as "4 min 10 s".
export function duration(ms) {
  const index = TIME_UNITS.findIndex(([, size]) => ms >= size);
  if (index < 0) return `${number(ms)} ms`;
  const [[unit, size], [lesser, part] = []] = TIME_UNITS.slice(index);
  const rest = Math.floor((ms % size) / part);
  return `${number(Math.floor(ms / size))} ${unit}${rest ? ` ${rest} ${lesser}` : ""}`;
}

// In the reader's zone, as 2026-01-31T09:30:00.000. A producer may give a record any time at all.
export function localTime(ms) {
  const shifted = new Date(ms - new Date(ms).getTimezoneOffset() * 60_000);
  return Number.isNaN(shifted.getTime()) ? null : shifted.toISOString().slice(0, -1);
}

export const preciseTime = (ms) => (ms < 0 ? "no time" : (localTime(ms)?.replace("T", " ") ?? `${ms} ms`));
export const time = (ms) => preciseTime(ms).replace(/\.\d+$/, "");
export const clock = (ms) => time(ms).slice(-8);
