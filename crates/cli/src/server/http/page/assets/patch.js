// Changes only what differs, so that the keyboard's focus and the selected text survive an update.

// Makes the children of `parent` like the `wanted` nodes. Those with a `data-key` are paired by
// it, and the others by their order.
export function patch(parent, wanted) {
  const present = byKey([...parent.childNodes]);
  const children = [...byKey(wanted)].map(([key, node]) => {
    const kept = present.get(key);
    present.delete(key);
    return kept ? update(kept, node) : node;
  });
  present.forEach((node) => node.remove());

  // A node that is moved loses the focus and the selection, so the others move around it.
  let next = parent.firstChild;
  for (const child of children) {
    if (child === next || isInUse(child)) next = child.nextSibling;
    else parent.insertBefore(child, next);
  }
}

function byKey(nodes) {
  const counts = new Map();
  return new Map(nodes.map((node) => {
    const kind = `${node.nodeName} ${node.dataset?.key}`;
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    return [`${kind} ${counts.get(kind)}`, node];
  }));
}

const isInUse = (node) => node.contains(document.activeElement) || node.contains(getSelection().anchorNode);

function update(node, wanted) {
  if (node instanceof Text) {
    let same = 0;
    while (same < node.length && node.data[same] === wanted.data[same]) same++;
    if (node.data !== wanted.data) node.replaceData(same, node.length, wanted.data.slice(same));
    return node;
  }
  for (const name of node.getAttributeNames()) {
    // What the reader has unfolded stays so.
    if (!wanted.hasAttribute(name) && name !== "open") node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    // The page's security policy forbids setting a style as an attribute.
    if (name === "style") node.style.cssText = value;
    else if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  const { value } = wanted;
  patch(node, [...wanted.childNodes]);
  if (node.matches("input, select") && node !== document.activeElement) node.value = value;
  return node;
}
