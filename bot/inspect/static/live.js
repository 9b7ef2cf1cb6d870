// Keeps the page current for as long as the server marks it as live.

const EVERY_MS = 1000;
const content = document.getElementById("content");
const offline = document.getElementById("offline");

// Changes only what differs, so that opened details, focus and selected text stay.
function patch(old, fresh) {
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const olds = [...old.childNodes];
  const freshes = [...fresh.childNodes];
  freshes.forEach((child, n) => (olds[n] ? patch(olds[n], child) : old.append(child)));
  olds.slice(freshes.length).forEach((child) => child.remove());
}

while (content.hasAttribute("data-live")) {
  await new Promise((resolve) => setTimeout(resolve, EVERY_MS));
  if (document.hidden) continue;
  const html = await fetch(location.href)
    .then((response) => (response.ok ? response.text() : null))
    .catch(() => null);
  offline.hidden = html !== null;
  if (html !== null) {
    patch(content, new DOMParser().parseFromString(html, "text/html").getElementById("content"));
  }
}
