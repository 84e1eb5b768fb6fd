// The big screen's draws. The screen plays each draw whose winners' phones are still waiting, in order, and then
// confirms it to the server. So a screen that was disconnected during a draw still shows it before the phones do.
import { $, el, random, request, t } from "./common.js";
import { fillLanes } from "./screen-danmaku.js";
import { listWinners, paginate, showCards, turnWinners } from "./screen-names.js";

const PAGE_MS = 4000, LATE_ROLL_MS = 2000, RETRY_MS = 1000;

let view = { reveals: [] }, shownPath;
// The draw on the stage: its id, the time at which its names appear, and the time until which it must stay.
let act = {};
// What is on the stage and in the list of winners, so that they are rebuilt only after a change.
let paged = "", pages = [], staged = "", listed = "", turnedAt = 0;
const played = new Set(), confirming = new Set();

export function showLottery(next, pathOfShown) {
  const now = performance.now();
  view = { suspenseMs: 0, rolled: [], ...next, reveals: (next.reveals || []).map((r) => ({ ...r, at: now + r.inMs })) };
  shownPath = pathOfShown;
}

const visible = (r) => !r.dismissed && r.winners.length > 0;
const unplayed = (r) => r.awaited && !played.has(r.drawId);

function chooseReveal(now) {
  const started = view.reveals.filter((r) => r.at - view.suspenseMs <= now);
  const next =
    started.find((r) => r.drawId === act.drawId && visible(r) && now < act.until) ||
    started.find((r) => visible(r) && unplayed(r)) ||
    started[started.length - 1];
  if (next && next.drawId !== act.drawId) {
    const roll = unplayed(next) ? Math.min(view.suspenseMs, LATE_ROLL_MS) : 0;
    act = { drawId: next.drawId, at: Math.max(next.at, now + roll), until: Infinity };
  }
  return next && visible(next) ? next : undefined;
}

// longName returns the name that the rolling cards are sized for. Only the longest 10% of names are cut off.
const longName = () => [...view.rolled].sort((a, b) => b.length - a.length)[Math.floor(view.rolled.length / 10)] || "…";

function confetti() {
  for (let i = 0; i < 90; i++) {
    const piece = $("confetti").appendChild(el("i", { className: `tint${random(3)}` }));
    piece.style.left = `${random(100)}%`;
    const fall = `translate(${random(20) - 10}rem, 110vh) rotate3d(1, 1, 1, ${random(1400)}deg)`;
    const timing = { duration: 2500 + random(2000), delay: random(900), easing: "ease-in" };
    piece.animate({ transform: ["none", fall] }, timing).onfinish = () => piece.remove();
  }
}

function stage(reveal, now) {
  const content = JSON.stringify([reveal.drawId, reveal.prize, reveal.winners]), phase = $("reveal").className;
  if (content !== paged) {
    $("reveal").className = "";
    $("verdict").textContent = t("drawing");
    $("prize").textContent = reveal.prize;
    [paged, pages, staged] = [content, paginate(reveal.winners), ""];
  }
  const rolling = now < act.at, turns = Math.floor((now - act.at) / PAGE_MS), page = rolling ? -1 : turns % pages.length;
  if (page !== staged) {
    staged = page;
    $("reveal").className = rolling ? "rolling" : "revealed";
    $("verdict").textContent = t(rolling ? "drawing" : "congratulations");
    if (!rolling && pages.length > 1) $("verdict").append(` ${page + 1} / ${pages.length}`);
    showCards(rolling ? pages[0].map(() => ({ name: longName() })) : pages[page]);
    if (!rolling && phase === "rolling") confetti();
  }
  if (rolling && view.rolled.length > 0) {
    let next = random(view.rolled.length);
    for (const card of $("names").children) card.firstChild.textContent = view.rolled[next++ % view.rolled.length];
  }
  act.until = act.at + (pages.length > 1 ? pages.length * PAGE_MS : Math.min(view.suspenseMs, PAGE_MS));
  if (turns >= pages.length - 1) played.add(reveal.drawId);
}

function confirmShown({ drawId }) {
  if (confirming.has(drawId)) return;
  confirming.add(drawId);
  request("POST", shownPath(drawId)).catch(() => setTimeout(() => confirming.delete(drawId), RETRY_MS));
}

let tickedAt = performance.now();

function tick() {
  const now = performance.now(), gap = now - tickedAt;
  if (document.hidden) return; // nobody would see the winners
  tickedAt = now;
  // After a pause, a draw continues where it was, so that no page is skipped.
  if (gap > PAGE_MS / 2 && act.drawId && !played.has(act.drawId)) [act.at, act.until] = [act.at + gap, act.until + gap];

  const reveal = chooseReveal(now), moved = $("reveal").hidden === Boolean(reveal);
  $("reveal").hidden = !reveal;
  $("stage").classList.toggle("revealing", Boolean(reveal));
  if (reveal) stage(reveal, now);
  if (moved) fillLanes();

  const over = view.reveals.filter((r) => r.at <= now && (r === reveal ? played.has(r.drawId) : !visible(r) || !unplayed(r)));
  over.filter((r) => r.awaited).forEach(confirmShown);
  const winners = over.filter((r) => r.winners.length > 0).reverse();
  const content = JSON.stringify(winners.map((r) => [r.prize, r.winners]));
  if (content !== listed) {
    [listed, turnedAt] = [content, now];
    listWinners(winners);
  } else if (now - turnedAt > PAGE_MS) {
    turnedAt = now;
    turnWinners();
  }
}

addEventListener("resize", () => (paged = listed = ""));
setInterval(tick, 80);
