// The host's Live tab.
import { $, acting, el, newRequestId, t, toast } from "./common.js";
import { amend, api, authorized, button, changing, described, eventApi, eventPath, fill, state, tag } from "./host-state.js";

// A draw is late after LATE_MS. The screen needs more time to page through many winners.
const LATE_MS = 3000, PAGING_MS_PER_WINNER = 250, DRAW_AGAIN_MS = 2000;

// The last draw that got no answer, {requestId, prizeId, count}, is kept across page reloads. It also has told: true
// once the page has said that the draw went through.
const unanswered = {
  get: () => JSON.parse(sessionStorage[`draw ${state.eventId}`] || "null"),
  set: (draw) => (sessionStorage[`draw ${state.eventId}`] = JSON.stringify(draw)),
};
const resultOf = (draw) => draw && state.overview.draws.find((d) => d.requestId === draw.requestId);
let drawing = false;

function warnings({ screens, draws, unshown = [] }) {
  const all = screens === 0 ? [{ text: t("noScreen") }] : [];
  const last = unanswered.get(), result = resultOf(last);
  if (result && !drawing) {
    unanswered.set({ ...last, told: true });
    all.push({ text: t("drawWentThrough", result.prize, result.winners.length) });
  } else if (last && !last.told && !drawing) {
    all.push({ text: t("drawUnanswered") });
  }
  for (const { drawId, announced, lateMs } of unshown) {
    const draw = draws.find((d) => d.id === drawId);
    if (!draw || lateMs < LATE_MS + (announced && screens > 0 ? PAGING_MS_PER_WINNER * draw.winners.length : 0)) continue;
    all.push(announced ? { text: t("notShown", draw.prize), drawId } : { text: t("notAnnounced", draw.prize) });
  }
  for (const w of draws.flatMap((d) => d.winners)) {
    if (w.removed && !w.voided) all.push({ text: t("removedWinner", w.name), winner: w });
  }
  return all;
}

const voidButton = (w) =>
  button("void", () => confirm(t("confirmVoid", w.name)) && eventApi("POST", `/winners/${w.participantId}/void`));

let prizesOf, latest;

// showPrizes never moves on by itself from a prize that has run out, so that one more press cannot draw the next prize.
function showPrizes(prizes) {
  let chosen = prizes.find((p) => p.id === Number($("draw-prize").value));
  if (prizesOf !== state.eventId || !chosen) {
    const last = unanswered.get(), retry = last && !last.told && prizes.find((p) => p.id === last.prizeId);
    const available = prizes.filter((p) => p.won < p.quantity);
    chosen = retry || available.find((p) => p.id === Number(sessionStorage.prize)) || available[0];
    if (retry) $("draw-count").value = last.count;
    prizesOf = state.eventId;
  }
  fill("draw-prize", prizes, () =>
    prizes.map((p) => el("option", { value: p.id, selected: p === chosen }, t("prizeLeft", p.name, p.quantity - p.won))));
}

export function showLive(overview) {
  const { online, checkedIn, eligible, danmaku, prizes, draws, muted = [] } = overview;
  fill("counts", { online, checkedIn, eligible, messages: danmaku.accepted, blocked: danmaku.rejected }, (counts) =>
    Object.entries(counts).map(([text, n]) => el("li", {}, el("b", {}, n), t(text))));

  fill("warnings", warnings(overview), (all) =>
    all.map(({ text, drawId, winner }) =>
      el("li", { className: "warning" }, el("p", { className: "grow" }, text),
        drawId && button("tellPhones", () => confirm(t("confirmTellPhones")) && eventApi("POST", `/draws/${drawId}/shown`)),
        winner && voidButton(winner))));
  showPrizes(prizes);

  fill("winners", draws, () =>
    [...draws].reverse().flatMap((draw) =>
      draw.winners.map((w) =>
        el("li", { className: w.voided ? "voided" : "" },
          described(w.name, w.staffNumber, w.department, !w.awarded && t("recording")),
          w.removed && tag(t("removed")),
          tag(draw.prize, "prize"),
          w.voided ? tag(t("voided")) : voidButton(w)))));

  // Keep the same lines while the pointer is over the list, so that a click on Mute hits the intended guest.
  if (!latest || !matchMedia("(hover: hover)").matches || !$("latest").matches(":hover")) latest = danmaku.latest;
  fill("latest", [latest, muted], () =>
    latest.map(({ content, notice, name, participantId: id }) =>
      el("li", {},
        described(content, notice ? t("notice") : name || t("anonymous")),
        muted.includes(id) && tag(t("muted")),
        id && button(muted.includes(id) ? "unmute" : "mute", () => amend(id, { muted: !muted.includes(id) })))));
}

// draw repeats the request id of a draw that got no answer, unless that draw is known to have gone through.
async function draw() {
  let request = { prizeId: Number($("draw-prize").value), count: Number($("draw-count").value), requestId: newRequestId() };
  const last = unanswered.get();
  if (last && last.prizeId === request.prizeId && last.count === request.count) {
    if (!last.told) {
      await state.refresh();
      if (resultOf(last)) {
        toast(t("drawWentThrough", resultOf(last).prize, last.count), true);
        return false;
      }
      request = last;
    } else if (resultOf(last) && !confirm(t("confirmDrawMore", resultOf(last).prize, last.count))) {
      return false;
    }
  }
  unanswered.set(request);
  drawing = true;
  try {
    await eventApi("POST", "/draws", { ...request, waitForScreen: true });
    unanswered.set(null);
  } catch (error) {
    if ([400, 404, 409].includes(error.status)) unanswered.set(null);
    throw error;
  } finally {
    drawing = false;
  }
}

$("draw-prize").onchange = () => (sessionStorage.prize = $("draw-prize").value);
$("draw").onsubmit = changing(async (form) => {
  const drawn = await draw();
  // A second press of the button or of Enter must not draw again.
  form.querySelector("button").disabled = true;
  setTimeout(() => (form.querySelector("button").disabled = false), DRAW_AGAIN_MS);
  return drawn;
}, "drawn");
$("clear").onclick = changing(() => eventApi("POST", "/clear"), "cleared");
$("export").onclick = acting(async () => {
  const file = await (await authorized("GET", eventPath("/winners.xlsx"))).blob();
  el("a", { href: URL.createObjectURL(file), download: `${t("winners")}.xlsx` }).click();
});

let noticeId = newRequestId();

$("notice").onsubmit = changing(async (form) => {
  const activityId = $("notice-all").checked ? undefined : state.eventId;
  await api("POST", "/notices", { activityId, content: $("notice-text").value, requestId: noticeId });
  noticeId = newRequestId();
  form.reset();
}, "sent");
