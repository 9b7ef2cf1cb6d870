// Brings the page up to date by changing only what differs. A node with an id is paired by that
// id, and is never moved, so opened details, focus and selected text stay.

const AIMING_MS = 3000; // a pointer that has rested for longer is not about to click
let pointer = { y: 0, x: 0, at: -Infinity };
for (const kind of ["pointermove", "pointerdown"]) {
  addEventListener(kind, (event) => (pointer = { x: event.clientX, y: event.clientY, at: performance.now() }));
}

export function update(old, fresh) {
  const anchor = place(old);
  const top = anchor?.getBoundingClientRect().top;
  patch(old, fresh);
  const moved = anchor?.isConnected ? anchor.getBoundingClientRect().top - top : 0;
  if (Math.abs(moved) < 1) return;
  const to = scrollY + moved;
  document.body.style.minHeight = `${to + innerHeight}px`; // a short page could not scroll there
  scrollTo(scrollX, to);
}

// The row that must not move on the screen: the one being aimed at, used or read.
function place(content) {
  const aimedAt = performance.now() - pointer.at < AIMING_MS ? document.elementFromPoint(pointer.x, pointer.y) : null;
  const rows = [...content.querySelectorAll("li[id]")].filter(isInView);
  return rows.find((row) => row.contains(aimedAt)) ?? rows.find(isInUse) ?? (scrollY > 0 ? rows[0] : null);
}

function isInView(row) {
  const { top, bottom } = row.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

function isInUse(row) {
  const selection = getSelection();
  return row.contains(document.activeElement) || (!selection.isCollapsed && selection.containsNode(row, true));
}

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) patchText(old, fresh.data);
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patchChildren(old, fresh);
}

// Replace only the characters that differ, because setting a node's whole text drops its selection.
function patchText(node, text) {
  const old = node.data;
  const most = Math.min(old.length, text.length);
  let start = 0;
  let end = 0;
  while (start < most && old[start] === text[start]) start++;
  while (end < most - start && old.at(-1 - end) === text.at(-1 - end)) end++;
  const added = text.slice(start, text.length - end);
  // In two steps, so that a selection that ends among the old characters ends after the new ones.
  node.insertData(start, added);
  node.deleteData(start + added.length, old.length - start - end);
}

function patchChildren(old, fresh) {
  const olds = byKey(old);
  const freshes = byKey(fresh);
  const pushedOff = fresh.hasAttribute("data-has-older") ? lastRows(old, freshes) : [];
  const kept = pushedOff.slice(0, pushedOff.findLastIndex((row) => isInView(row) || isInUse(row)) + 1);
  for (const [key, child] of olds) {
    if (!freshes.has(key) && !kept.includes(child)) child.remove();
  }
  let next = old.firstChild;
  for (const [key, child] of freshes) {
    const known = olds.get(key);
    if (known) patch(known, child);
    // White space gives way, so that no element has to move.
    while (known && known !== next && next?.nodeType === Node.TEXT_NODE && known.nodeType !== Node.TEXT_NODE) {
      next = next.nextSibling;
    }
    if (known && known === next) next = next.nextSibling;
    else old.insertBefore(known ?? child, next);
  }
}

// The rows that newer ones have pushed onto the next page.
function lastRows(list, freshes) {
  const rows = [...list.children];
  return rows.slice(rows.findLastIndex((row) => freshes.has(`#${row.id}`)) + 1);
}

// With no id, a node is known as the first, second, ... of its kind.
function byKey(parent) {
  const seen = new Map();
  const keyed = [...parent.childNodes].map((child) => {
    if (child.id) return [`#${child.id}`, child];
    const kind = `${child.nodeName}.${child.classList?.[0] ?? ""}`;
    seen.set(kind, (seen.get(kind) ?? 0) + 1);
    return [`${kind} ${seen.get(kind)}`, child];
  });
  return new Map(keyed);
}
