// The guest list in the host's Guests tab.
import { $, acting, el, t } from "./common.js";
import { amend, authorized, button, changing, described, eventApi, eventPath, fill, state, tag } from "./host-state.js";

const PAGE_SIZE = 200;
let offset = 0, listOf;

export async function loadGuests() {
  const filter = { search: $("search").value, checkedIn: $("filter").value };
  const list = JSON.stringify([state.eventId, filter]);
  if (list !== listOf) [listOf, offset] = [list, 0];
  const first = offset;
  const response = await authorized("GET", eventPath(`/participants?${new URLSearchParams({ ...filter, offset })}`));
  const total = Number(response.headers.get("X-Total-Count"));
  if (first > 0 && first >= total) {
    offset = 0; // the list has become shorter
    return loadGuests();
  }
  return { first, total, participants: await response.json() };
}

// remove also offers to void the guest's win.
async function remove(p) {
  if (!confirm(t("confirmRemove", p.name))) return false;
  await amend(p.id, { removed: true });
  const draw = state.overview.draws.find((d) => d.winners.some((w) => w.participantId === p.id && !w.voided));
  if (draw && confirm(t("confirmVoidRemoved", p.name, draw.prize))) await eventApi("POST", `/winners/${p.id}/void`);
}

export function showGuests({ roster }, { first, total, participants }) {
  $("roster-size").textContent = roster > 0 ? t("rosterSize", roster) : t("noRoster");
  $("delete-roster").hidden = roster === 0;
  $("range").textContent = total > 0 ? t("range", first + 1, first + participants.length, total) : "";
  $("previous").hidden = $("next").hidden = total <= PAGE_SIZE;
  $("previous").disabled = first === 0;
  $("next").disabled = first + PAGE_SIZE >= total;
  fill("participants", participants, () =>
    participants.map((p) =>
      el("li", {},
        described(p.name, p.staffNumber, p.department),
        p.muted && tag(t("muted")),
        tag(t(p.removed ? "removed" : p.checkedIn ? "checkedIn" : "absent"), p.checkedIn && !p.removed ? "prize" : ""),
        p.checkedIn && button("checkOut", () => confirm(t("confirmCheckOut", p.name)) && amend(p.id, { checkOut: true })),
        el("button", { type: "button", name: "edit", onclick: () => edit(p) }, t("edit")),
        button(p.muted ? "unmute" : "mute", () => amend(p.id, { muted: !p.muted })),
        p.removed ? button("restore", () => amend(p.id, { removed: false })) : button("remove", () => remove(p)))));
}

const fields = { name: $("guest-name"), staffNumber: $("guest-number"), department: $("guest-department") };
let edited;

// edit opens the form that corrects a guest or, without one, adds a guest.
function edit(participant) {
  edited = participant;
  for (const [field, input] of Object.entries(fields)) input.value = participant?.[field] ?? "";
  $("guest-title").textContent = t(participant ? "editGuest" : "addGuest");
  $("guest-error").hidden = true;
  $("guest-dialog").showModal();
}

$("add-guest").onclick = () => edit();
$("cancel-guest").onclick = () => $("guest-dialog").close();
$("guest").onsubmit = changing(async () => {
  const who = Object.fromEntries(Object.entries(fields).map(([field, input]) => [field, input.value]));
  try {
    await (edited ? amend(edited.id, who) : eventApi("POST", "/participants", who));
  } catch (error) {
    Object.assign($("guest-error"), { textContent: error.message, hidden: false }); // the dialog would dim a toast
    return false;
  }
  $("guest-dialog").close();
});

const reload = () => state.refresh().catch(() => {}); // the next poll reports a failure
$("search").oninput = $("filter").onchange = reload;
for (const [id, step] of [["previous", -PAGE_SIZE], ["next", PAGE_SIZE]]) {
  $(id).onclick = acting(async () => {
    offset = Math.max(0, offset + step);
    await state.refresh();
    $("participants").scrollTop = 0;
  });
}
$("delete-roster").onclick = changing(() => confirm(t("confirmDeleteRoster")) && eventApi("DELETE", "/roster"));
