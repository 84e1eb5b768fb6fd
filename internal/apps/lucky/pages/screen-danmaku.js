// The big screen's danmaku and notices. Danmaku all move at the same speed, so they never overlap. They all speed up
// together while others are waiting for a lane.
import { $, ACCEPTED, el, random, rem } from "./common.js";

const LANES = 14, REM_PER_SECOND = 12, MAX_WAITING = 60, MAX_WAIT_MS = 30000;
// A danmaku has been read once it has been completely on the screen for this long.
const READ_MS = 2000;
const NOTICE_MS = 15000, MISSED_NOTICE_MS = 10 * 60000;

const lanes = Array.from({ length: LANES }, () => $("lanes").appendChild(el("div", { className: "lane" })));
let waiting = [], pace = 1;

const flying = () => [...$("lanes").querySelectorAll(".danmaku")];
const parts = ({ name, content }) => [...(name ? [el("small", {}, el("bdi", {}, name))] : []), el("bdi", {}, content)];

function fly(lane, danmaku) {
  const node = lane.appendChild(el("div", { className: `danmaku tint${random(4)}`, danmaku }, ...parts(danmaku)));
  const distance = lane.offsetWidth + node.offsetWidth, msPerPixel = 1000 / (REM_PER_SECOND * rem());
  node.flight = node.animate({ transform: ["none", `translateX(${-distance}px)`] }, distance * msPerPixel);
  node.flight.playbackRate = pace;
  node.flight.onfinish = () => node.remove();
  node.readAt = node.offsetWidth * msPerPixel + READ_MS;
}

// openLanes returns the lanes that no reveal or notice covers. The unread danmaku of the others wait again.
function openLanes() {
  const covers = [$("reveal"), $("notice")].filter((node) => !node.hidden).map((node) => node.getBoundingClientRect());
  const open = [], recalled = [];
  for (const lane of lanes) {
    const { top, bottom } = lane.getBoundingClientRect();
    if (covers.every((cover) => cover.bottom <= top || cover.top >= bottom)) {
      open.push(lane);
    } else if (lane.firstChild) {
      recalled.push(...[...lane.children].filter((node) => node.flight.currentTime < node.readAt));
      lane.replaceChildren();
    }
  }
  waiting.unshift(...recalled.map((node) => ({ ...node.danmaku, arrived: performance.now(), recalled: true })));
  return open;
}

// fillLanes must also be called whenever a reveal or a notice appears or moves.
export function fillLanes() {
  const open = openLanes(), edge = $("lanes").getBoundingClientRect().right - 2 * rem();
  const surplus = waiting.length - MAX_WAITING;
  waiting = waiting.filter((d, i) => d.recalled || (i >= surplus && performance.now() - d.arrived < MAX_WAIT_MS));
  const free = open.filter((lane) => !lane.lastChild || lane.lastChild.getBoundingClientRect().right < edge);
  while (free.length > 0 && waiting.length > 0) fly(free.splice(random(free.length), 1)[0], waiting.shift());

  const next = Math.max(1, Math.min(2, pace + (waiting.length > open.length ? 0.02 : -0.01)));
  if (next !== pace) {
    pace = next;
    for (const node of flying()) node.flight.playbackRate = pace;
  }
  $("stage").classList.toggle("busy", lanes.some((lane) => lane.firstChild));
}

function withdraw(unwanted) {
  waiting = waiting.filter((d) => !unwanted(d));
  for (const node of flying()) if (unwanted(node.danmaku)) node.remove();
  if (notice && unwanted(notice)) $("notice").hidden = true;
}

let notice, noticeTimer, connectedBefore = false;
const knownNotices = new Set();

function showNotice(next) {
  if (knownNotices.has(next.id)) return;
  knownNotices.add(next.id);
  notice = next;
  Object.assign($("notice"), { textContent: notice.content, hidden: false });
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => ($("notice").hidden = true), NOTICE_MS);
  fillLanes();
}

export const danmakuHandlers = {
  danmaku(batch) {
    for (const d of batch) {
      if (d.notice) showNotice(d);
      else waiting.push({ ...d, arrived: performance.now() });
    }
    // A hidden tab's timers seldom run, so it must drop its surplus here.
    if (document.hidden) waiting = waiting.slice(-MAX_WAITING);
  },
  revised(batch) {
    const revised = new Map(batch.map((d) => [d.id, d]));
    withdraw((d) => revised.has(d.id) && revised.get(d.id).status !== ACCEPTED);
    for (const d of waiting) if (revised.has(d.id)) d.name = revised.get(d.id).name;
    for (const node of flying().filter((node) => revised.has(node.danmaku.id))) {
      node.danmaku.name = revised.get(node.danmaku.id).name;
      node.style.maxWidth = `${node.offsetWidth}px`; // a longer name must not run into the next danmaku
      node.replaceChildren(...parts(node.danmaku));
    }
  },
  recent({ danmaku, clearedAt, now }) {
    withdraw((d) => Date.parse(d.sentAt) <= Date.parse(clearedAt));
    // The host may have muted a sender while this screen was disconnected.
    waiting = waiting.flatMap((d) => danmaku.filter(({ id }) => id === d.id).map(({ name }) => ({ ...d, name })));
    for (const d of danmaku.filter((d) => d.notice)) {
      if (Date.parse(now) - Date.parse(d.sentAt) < (connectedBefore ? MISSED_NOTICE_MS : NOTICE_MS)) showNotice(d);
      knownNotices.add(d.id);
    }
    connectedBefore = true;
  },
  clear: () => withdraw(() => true),
};

setInterval(fillLanes, 50);
