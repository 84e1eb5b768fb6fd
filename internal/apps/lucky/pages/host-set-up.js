// The host's Set-up tab.
import { $, el, t } from "./common.js";
import { api, button, changing, eventApi, state } from "./host-state.js";

// update shows a saved value in a field, unless the host has edited the field and not saved it yet.
function update(field, saved) {
  const edited = field.value !== field.defaultValue;
  field.defaultValue = saved;
  if (!edited && field.value !== field.defaultValue) field.value = saved;
  markEdited(field);
}

// saving runs save. Afterwards the fields follow their saved values again, unless the host has typed on.
async function saving(fields, save) {
  const sent = fields.map((field) => field.value);
  await save();
  fields.forEach((field, i) => (field.defaultValue = sent[i]));
}

const markEdited = (field) => field.classList.toggle("edited", field.value !== field.defaultValue);
$("set-up").oninput = ({ target }) => target.matches("[data-saved]") && markEdited(target);

function prizeForm(id) {
  const form = $("new-prize").cloneNode(true), { prize, quantity } = form.elements, path = `/prizes/${id}`;
  form.id = `prize-${id}`;
  form.reset();
  prize.dataset.saved = quantity.dataset.saved = "";
  form.querySelector("button").replaceWith(el("button", { name: "save" }, t("save")),
    button("delete", () => confirm(t("confirmDeletePrize", prize.defaultValue)) && eventApi("DELETE", path)));
  form.onsubmit = changing(() => saving([prize, quantity], () => eventApi("PUT", path, prizeOf(form))));
  return form;
}

const prizeOf = ({ elements }) => ({ name: elements.prize.value, quantity: Number(elements.quantity.value) });

// showPrizes keeps each prize's form, so that saving one does not discard the edits in the others.
function showPrizes(prizes) {
  for (const form of [...$("prizes").children]) if (!prizes.some((p) => form.id === `prize-${p.id}`)) form.remove();
  for (const p of prizes) {
    const { elements } = $(`prize-${p.id}`) ?? $("prizes").appendChild(prizeForm(p.id));
    update(elements.prize, p.name);
    update(elements.quantity, p.quantity);
  }
}

let shownEvent;

export function showSetUp({ id, name, allowAnonymous, joinUrl, screenPath, prizes }) {
  if (id !== shownEvent) $("event").reset();
  shownEvent = id;
  update($("event-name"), name);
  $("allow-anonymous").checked = allowAnonymous;
  Object.assign($("join-link"), { href: joinUrl, textContent: joinUrl });
  $("qr-link").href = `/api/activities/${id}/qr.png?${screenPath.split("?")[1]}`;
  showPrizes(prizes);
}

// While the host edits the words, their default value stays the list that the edit started from.
export function showWords({ words }) {
  const list = $("word-list");
  if (list.value === list.defaultValue) update(list, (words ?? []).join("\n"));
}

const saveEvent = (name) => eventApi("PUT", "", { name, allowAnonymous: $("allow-anonymous").checked });

$("event").onsubmit = changing(() => saving([$("event-name")], () => saveEvent($("event-name").value)));
$("allow-anonymous").onchange = changing(() => saveEvent(state.overview.name));
$("delete-event").onclick = changing(() => {
  const { name, checkedIn, draws } = state.overview;
  return confirm(t("confirmDeleteEvent", name, checkedIn, draws.flatMap((d) => d.winners).length)) && eventApi("DELETE", "");
}, "deleted");
$("new-prize").onsubmit = changing((form) => eventApi("POST", "/prizes", prizeOf(form)).then(() => form.reset()));
$("words").onsubmit = changing(() => {
  const list = $("word-list");
  return saving([list], () => api("PUT", "/words", { words: list.value.split("\n"), previous: list.defaultValue.split("\n") }));
});
$("show-password").onchange = ({ target }) => {
  $("new-password").type = $("repeat-password").type = target.checked ? "text" : "password";
};
$("change-password").onsubmit = changing(async (form) => {
  if ($("new-password").value !== $("repeat-password").value) throw new Error(t("passwordsDiffer"));
  sessionStorage.token = (await api("PUT", "/password", { password: $("new-password").value })).token;
  form.reset();
  $("new-password").type = $("repeat-password").type = "password";
});
$("reset").onsubmit = changing(() =>
  confirm(t("confirmReset", state.overview.name)) && eventApi("POST", "/reset", { guests: $("reset-guests").checked }));
