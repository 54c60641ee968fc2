// Kafka's words, each explained where it appears.

import { el } from "./dom.js";

const TERMS = {
  isr: ["ISR: in-sync replicas", "The leader, and the followers that keep up with it. Each has every committed record, and a write with acks=all waits for them all."],
  elr: ["ELR: eligible leader replicas", "Replicas that left the ISR while it was below its minimum. Nothing has been committed since, so each can still become the leader without a loss."],
  "last-known-elr": ["Last known ELR", "A replica that had every committed record, and then restarted uncleanly. It may have lost the end of its log."],
  fenced: ["Fenced", "The controller has taken this broker out of service, most often because it stopped sending heartbeats. It leads nothing, is in no ISR and is hidden from clients until it returns."],
  draining: ["Draining", "The broker is stopping or cannot write. Clients can still reach it, but it leads nothing and is in no ISR."],
  watermark: ["High watermark", "Where the committed records end. Consumers cannot read past it. It stands still while the ISR is below its minimum."],
  lag: ["Lag", "How many offsets lie between a group’s committed offset and the high watermark. Transaction markers count too, so a group that has read everything may show 1."],
  rebalance: ["Rebalance", "The group shares out its partitions anew, as when a member joins or leaves. Members may pause meanwhile."],
};

export const isTerm = (name) => Object.hasOwn(TERMS, name);

export const term = (name, text) => el("button.term", { type: "button", popovertarget: `term-${name}`, title: TERMS[name][1] }, text);

// For a word that repeats. The keyboard stops only at its entry in the legend.
export function repeatedTerm(name, text) {
  const made = term(name, text);
  made.tabIndex = -1;
  return made;
}

export const explanations = () => Object.entries(TERMS).map(([name, [title, text]]) =>
  el("div", { id: `term-${name}`, popover: "", role: "note" }, el("strong", title), el("p", text)));
