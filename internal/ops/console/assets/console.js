// The pages work without this script. It shows times in the browser's time zone, refreshes the pages, and says when
// a page is out of date.
"use strict";

// In milliseconds.
const refreshEvery = 5000;
const staleAfter = 12_000;
// Longer than a replica waits for the message DB, so that the page names the right server.
const answerWait = 30_000;

// The Swedish locale formats dates as ISO 8601 does.
const local = new Intl.DateTimeFormat("sv-SE", { dateStyle: "short", timeStyle: "medium" });

function offsetAt(date) {
  const minutes = -Math.round(date.getTimezoneOffset());
  const twoDigits = (n) => String(Math.trunc(Math.abs(n))).padStart(2, "0");
  return `${minutes < 0 ? "-" : "+"}${twoDigits(minutes / 60)}:${twoDigits(minutes % 60)}`;
}

// A time is shown with its offset, so that it means the same in a filter, a command and a colleague's chat.
const format = (date) => `${local.format(date)} ${offsetAt(date)}`;

function localize(root) {
  for (const element of root.querySelectorAll("[data-at]")) {
    element.textContent = element.textContent.replace(/^.* UTC/, format(new Date(element.dataset.at)));
  }
}

// The server reads a time without an offset as UTC, but the user means the zone of the page.
function addOffset(field) {
  const [, day, clock = "00:00"] = field.value.match(/^\s*(\d{4}-\d\d-\d\d)(?:(?:T|\s+)(\d\d?:\d\d(?::\d\d)?))?\s*$/i) ?? [];
  const date = new Date(`${day}T${clock.replace(/^\d:/, "0$&")}`);
  if (day && !isNaN(date)) {
    field.value = `${day} ${clock} ${offsetAt(date)}`;
  }
}

const main = () => document.querySelector("main");
const isLive = () => main().matches("[data-live]:not(:has([data-ended]))");

// shownAt is when the page's data was last known to be current, and shownHTML is how the server sent it.
let shownAt = new Date();
let shownHTML = main().outerHTML;
// problem says why the last refresh failed.
let problem = "";
let timer;

// inUse reports whether a refresh would destroy something that the user is doing.
function inUse() {
  const edited = (field) => field.value !== field.defaultValue;
  return (
    !getSelection().isCollapsed ||
    main().querySelector(":popover-open, input:checked, input:not([type=checkbox]):focus, select:focus, button:disabled") ||
    [...main().querySelectorAll(".filter input")].some(edited) ||
    main().querySelector("option:checked:not([selected], :first-child), option[selected]:not(:checked)")
  );
}

// replaceMain keeps the scroll positions, the unfolded texts and the keyboard focus.
function replaceMain(fresh) {
  const old = main();
  const all = (root, selector) => [...root.querySelectorAll(selector)];
  const scrolled = all(old, ".scroll, pre").map((box) => [box.scrollLeft, box.scrollTop]);
  const unfolded = all(old, "details[open]").map((details) => details.textContent);
  const focused = document.activeElement.outerHTML;
  localize(fresh);
  all(fresh, "details").forEach((details) => (details.open = unfolded.includes(details.textContent)));
  old.replaceWith(fresh);
  all(fresh, ".scroll, pre").forEach((box, i) => box.scrollTo(...(scrolled[i] ?? [0, 0])));
  all(fresh, "a, button, summary").find((control) => control.outerHTML === focused)?.focus({ preventScroll: true });
}

// refresh returns why the page cannot be refreshed, or "".
async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(answerWait) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.getElementById("console");
  if (!fresh) {
    return `Backstop is not responding: the proxy at ${location.host} answers with status ${response.status}.`;
  }
  if (response.status === 401) {
    if (!inUse()) {
      location.reload();
    }
    return "You are signed out.";
  }
  // During an outage, the last known state is more useful than an error page.
  if (fresh.matches("[data-failed]") && !main().matches("[data-failed]")) {
    return `Cannot refresh: ${fresh.querySelector("[role=alert]").textContent}.`;
  }
  if (fresh.outerHTML !== shownHTML) {
    if (inUse()) {
      return "";
    }
    if (main().matches("[data-failed]")) {
      document.title = page.title;
      document.querySelector("header nav").replaceWith(page.querySelector("header nav"));
    }
    shownHTML = fresh.outerHTML;
    replaceMain(fresh);
  }
  shownAt = new Date();
  return "";
}

function refreshAfter(delay) {
  clearTimeout(timer);
  timer = setTimeout(async () => {
    if (isLive() && !document.hidden) {
      problem = await refresh().catch(() => `Backstop at ${location.host} is not responding.`);
      showAge();
      refreshAfter(main().querySelector("[data-running]") ? 1000 : refreshEvery);
    }
  }, delay);
}

function showAge() {
  const stale = document.getElementById("stale");
  const age = new Date() - shownAt;
  const canAge = isLive() || main().querySelector("[data-snapshot]");
  stale.hidden = !problem && !(canAge && age > staleAfter);
  stale.classList.toggle("bad", problem !== "");

  const [why, when] = stale.children;
  const reason = problem || (isLive() && inUse() ? "Refreshing is paused while you edit or select something." : "");
  if (why.textContent !== reason) { // a screen reader announces each change
    why.textContent = reason;
  }
  const ago = age < 120_000 ? `${Math.round(age / 1000)} s` : `${Math.round(age / 60_000)} min`;
  when.textContent = `This page shows the state at ${format(shownAt)}, ${ago} ago.`;
}

document.addEventListener("change", ({ target }) => {
  if (target.matches("[data-tick-all]")) {
    target.form.querySelectorAll('[name="id"]').forEach((box) => (box.checked = target.checked));
  }
});

document.addEventListener("submit", ({ target, submitter }) => {
  target.querySelectorAll("[data-time]").forEach(addOffset);
  // Disable the button, because a second click would cancel the request that the first click started.
  if (submitter && target.method === "post") {
    submitter.textContent = submitter.dataset.busy ?? submitter.textContent;
    submitter.disabled = true;
  }
});

// A dialog that is closed forgets what was typed, and the page catches up at once. The event does not bubble.
document.addEventListener("toggle", ({ target, newState }) => {
  if (target.matches("form[popover]") && newState === "closed") {
    target.reset();
    target.querySelectorAll("button").forEach((button) => (button.disabled = false));
    refreshAfter(0);
  }
}, { capture: true });

document.addEventListener("visibilitychange", () => refreshAfter(0));
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

localize(document);
refreshAfter(main().querySelector("[data-running]") ? 1000 : refreshEvery);
setInterval(showAge, 1000);
