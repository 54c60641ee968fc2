// Makes elements. A string always becomes text, and never markup.

const SVG = "http://www.w3.org/2000/svg";

// These would break a line, show as nothing or reorder the text around them.
const DISRUPTIVE = /[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu;

const escaped = (letter) => `\\u${letter.charCodeAt(0).toString(16).padStart(4, "0")}`;
export const harmless = (text) => text.replace(DISRUPTIVE, escaped);

// Text that keeps its line ends and tabs.
export const lines = (text) => new Text(text.replace(DISRUPTIVE, (it) => ("\n\t".includes(it) ? it : escaped(it))));

export function toNodes(children) {
  const present = children.flat(Infinity).filter((child) => child != null && child !== false);
  return present.map((child) => (child instanceof Node ? child : new Text(harmless(String(child)))));
}

function complete(made, { key, style, ...attributes }, children) {
  if (key != null) made.dataset.key = key;
  Object.assign(made.style, style);
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null) made.setAttribute(name, value);
  }
  made.append(...toNodes(children));
  return made;
}

// `el("p.note.bad", { id }, child, ...)`. The attributes may be left out.
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes.filter(Boolean));
  return complete(made, children[0]?.constructor === Object ? children.shift() : {}, children);
}

export const svg = (tag, attributes, ...children) => complete(document.createElementNS(SVG, tag), attributes, children);
