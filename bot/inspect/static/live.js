// Keeps the page current for as long as the server marks it as live, and says when it cannot.

import { update } from "./patch.js";

const EVERY_MS = 1000;
const SLOW_MS = 3000;
const GIVE_UP_MS = 30000;
const AGAIN = "Run “lastword inspect” again, and open the link that it prints.";
const content = document.getElementById("content");
const offline = document.getElementById("offline");

function warn(cause) {
  const text = cause ? `This page is not updating. ${cause}` : "";
  if (offline.textContent !== text) offline.textContent = text;
}

async function refresh() {
  const hangs = `Its server does not answer. If that lasts, stop it. ${AGAIN}`;
  const slow = setTimeout(warn, SLOW_MS, hangs);
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(GIVE_UP_MS) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = page.getElementById("content");
    if (response.ok) update(content, fresh);
    warn(response.ok ? "" : (fresh?.querySelector(".empty").textContent ?? `Its link is no longer good. ${AGAIN}`));
  } catch (error) {
    warn(error.name === "TimeoutError" ? hangs : `Its server has stopped. ${AGAIN}`);
  } finally {
    clearTimeout(slow);
  }
}

// After Back, a browser puts back what was typed, although the list is not filtered by it.
addEventListener("pageshow", () => document.querySelector("form")?.reset());

// The server cuts days and writes times in this zone.
const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
const cookie = `zone=${encodeURIComponent(`${zone} ${-new Date().getTimezoneOffset()}`)}`;
if (!document.cookie.split("; ").includes(cookie)) {
  document.cookie = `${cookie}; path=${document.querySelector(".brand").pathname}; SameSite=Strict`;
  if (content.dataset.zone && content.dataset.zone !== zone) await refresh();
}

while (content.hasAttribute("data-live")) {
  await new Promise((resolve) => setTimeout(resolve, EVERY_MS));
  if (!document.hidden) await refresh();
}
