import { $, acting, el, lang, t, translate } from "./common.js";
import { loadGuests, showGuests } from "./host-guests.js";
import { closePreview } from "./host-import.js";
import { showLive } from "./host-live.js";
import { showSetUp, showWords } from "./host-set-up.js";
import { api, changing, eventApi, fill, showLogin, state } from "./host-state.js";

const REFRESH_MS = 2000;
let tab = "live", started = 0, finished = 0;

state.refresh = async () => {
  const mine = ++started;
  const events = await api("GET", "/activities");
  if (mine === started && !events.some((e) => e.id === state.eventId)) chooseEvent(events.find((e) => e.current)?.id ?? 0);
  const eventId = state.eventId;
  const [overview, guests, words] = await Promise.all([
    eventId && eventApi("GET", ""),
    eventId && tab === "guests" && loadGuests(),
    (!eventId || tab === "set-up") && api("GET", "/words"),
  ]);
  if (mine < finished || eventId !== state.eventId) return; // the page already shows something newer
  finished = mine;

  Object.assign(state, { events, overview });
  sessionStorage.event = eventId;
  document.body.classList.toggle("has-event", eventId > 0);
  fill("events", events, () =>
    events.map((e) => el("option", { value: e.id, selected: e.id === eventId }, e.current ? t("currentEvent", e.name) : e.name)));
  $("not-current").hidden = !events.some((e) => e.id === eventId && !e.current);
  if (words) showWords(words);
  if (!eventId) return showTab("set-up");
  $("screen-link").href = `${overview.screenPath}&lang=${lang}`;
  showLive(overview);
  showSetUp(overview);
  if (guests) showGuests(overview, guests);
};

function chooseEvent(id) {
  state.eventId = id;
  closePreview();
}

function showTab(name) {
  tab = name;
  for (const main of document.querySelectorAll("main")) main.hidden = main.id !== tab;
  for (const b of document.querySelectorAll("[data-tab]")) b.setAttribute("aria-current", b.dataset.tab === tab);
}

const poll = () => state.refresh().then(() => ($("offline").hidden = true), (error) => ($("offline").hidden = error.status < 500));

function enter() {
  $("login").hidden = true;
  document.body.classList.add("logged-in");
  showTab(tab);
  return poll();
}

$("login").onsubmit = acting(async (form) => {
  sessionStorage.token = (await api("POST", "/login", { password: $("password").value })).token;
  form.reset();
  await enter();
});
// If the request fails, the host stays logged in and sees the error, because the token would still work.
$("log-out").onclick = acting(() => api("POST", "/logout").then(showLogin));

for (const b of document.querySelectorAll("[data-tab]")) {
  b.onclick = () => {
    showTab(b.dataset.tab);
    poll();
  };
}
$("events").onchange = () => {
  chooseEvent(Number($("events").value));
  poll();
};
$("make-current").onclick = changing(() => eventApi("POST", "/current"));
$("new-event").onsubmit = changing(async (form) => {
  // Until the host has chosen one, the newest event is the current one. Adding an event must not change that.
  const current = (await api("GET", "/activities")).find((e) => e.current);
  if (current) await api("POST", `/activities/${current.id}/current`);
  chooseEvent((await api("POST", "/activities", { name: $("new-event-name").value, allowAnonymous: true })).id);
  form.reset();
});

async function keepPolling() {
  if (document.body.classList.contains("logged-in") && !document.hidden) await poll();
  setTimeout(keepPolling, REFRESH_MS);
}

translate();
keepPolling();
if (sessionStorage.token) enter();
else showLogin();
