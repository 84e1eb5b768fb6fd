import { $, acting, follow, request, t, translate } from "./common.js";
import { feedHandlers, setSender } from "./phone-feed.js";

const activityId = Number(location.pathname.split("/").pop());
let view;

function greeting({ me, voided }) {
  if (me.removed) return t("youAreRemoved");
  return voided ? t("youAreVoided", me.name, voided) : t("inTheDraw", me.name);
}

function show(next) {
  const { me, won } = next;
  if (won && view && !view.won && navigator.vibrate) navigator.vibrate([200, 100, 400]);
  view = next;
  document.title = $("title").textContent = view.name;

  $("join").hidden = Boolean(me);
  $("join-help").textContent = t(view.roster ? "joinRoster" : "joinOpen");
  $("staff-number").hidden = !view.numbered;
  $("me").hidden = !me || (Boolean(won) && !me.removed);
  $("won").hidden = !won;
  if (me) {
    $("me").textContent = greeting(view);
    $("prize").textContent = won || "";
    $("winner").textContent = [me.name, me.staffNumber].filter(Boolean).join(" · ");
  }

  const barred = me ? (me.removed && "youAreRemoved") || (me.muted && "youAreMuted") : !view.allowAnonymous && "joinToSend";
  $("content").disabled = $("send-button").disabled = Boolean(barred);
  $("content").placeholder = t(barred || "say");
  setSender(activityId, me);
}

$("join").onsubmit = acting(async () => {
  const who = { name: $("name").value, staffNumber: view.numbered ? $("staff-number").value : "" };
  const response = await request("POST", `/api/activities/${activityId}/join`, who);
  show({ ...view, me: await response.json() });
});

translate();
follow(`/api/activities/${activityId}/phone`, {
  ...feedHandlers,
  online: (count) => ($("online").textContent = count),
  view: show,
});
