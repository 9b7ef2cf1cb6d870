// Keeps the page current for as long as the server marks it as live, and says when the server is gone.

import { update } from "./patch.js";

const EVERY_MS = 1000;
const SLOW_MS = 3000;
const GIVE_UP_MS = 30000;
const AGAIN = "Run “lastword inspect” again, and open the link that it prints.";
const content = document.getElementById("content");
const root = document.querySelector(".brand").pathname;
const offline = document.getElementById("offline");

function warn(cause) {
  const text = cause ? `This page is not updating. ${cause}` : "";
  if (offline.textContent !== text) offline.textContent = text;
}

// Fetch a page, hand it to `use`, and say so if the server does not give it.
async function ask(url, use) {
  const hangs = `Its server does not answer. If that lasts, stop it. ${AGAIN}`;
  const slow = setTimeout(warn, SLOW_MS, hangs);
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(GIVE_UP_MS) });
    const text = await response.text();
    if (response.ok) use(text);
    warn(response.ok ? "" : (contentOf(text)?.querySelector(".empty").textContent ?? `Its link is no longer good. ${AGAIN}`));
  } catch (error) {
    warn(error.name === "TimeoutError" ? hangs : `Its server has stopped. ${AGAIN}`);
  } finally {
    clearTimeout(slow);
  }
}

function contentOf(html) {
  return new DOMParser().parseFromString(html, "text/html").getElementById("content");
}

function refresh() {
  return ask(location.href, (html) => update(content, contentOf(html)));
}

function checkServer() {
  const noBot = document.getElementById("no-bot");
  return ask(`${root}alive`, (json) => noBot?.toggleAttribute("hidden", JSON.parse(json).bot_runs));
}

// A day and a period both limit the time, so choosing one drops the other.
addEventListener("change", ({ target }) => {
  const other = target.form?.elements[{ day: "days", days: "day" }[target.name]];
  if (other && target.value) other.value = "";
});

// After Back, a browser puts back what was typed, although the list is not filtered by it.
addEventListener("pageshow", () => document.querySelector("form")?.reset());

// The server cuts days and writes times in this zone.
const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
const cookie = `zone=${encodeURIComponent(`${zone} ${-new Date().getTimezoneOffset()}`)}`;
if (!document.cookie.split("; ").includes(cookie)) {
  document.cookie = `${cookie}; path=${root}; SameSite=Strict`;
  if (content.dataset.zone && content.dataset.zone !== zone) await refresh();
}

while (true) {
  await new Promise((resolve) => setTimeout(resolve, EVERY_MS));
  if (!document.hidden) await (content.hasAttribute("data-live") ? refresh() : checkServer());
}
