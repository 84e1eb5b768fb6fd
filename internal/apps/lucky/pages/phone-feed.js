// A phone's feed, and the danmaku that its guest sends. A danmaku is in the outbox, at the end of the feed, until the
// server has confirmed it.
import { $, ACCEPTED, countCharacters, el, hideError, newRequestId, request, t, toast } from "./common.js";

const FEED_LENGTH = 60, MAX_CHARACTERS = 100, MAX_OUTBOX = 10;
const TOO_FAST = 429, TOO_FAST_WAIT_MS = 400, TOO_FAST_TRIES = 8;

let activityId, me;
const outbox = new Map(); // by request id
let sending = Promise.resolve();

export function setSender(activity, participant) {
  [activityId, me] = [activity, participant];
  for (const line of lines()) if (me && line.participantId === me.id) line.classList.add("mine");
}

const lines = () => [...$("feed").querySelectorAll(".line")];
const lineOf = (id) => $(`danmaku-${id}`);
const senderOf = ({ name, notice }) => (notice ? t("notice") : name || t("anonymous"));

function insert(line) {
  $("feed").insertBefore(line, $("feed").querySelector(".line, .quiet"));
  lines()[FEED_LENGTH]?.remove();
}

// list adds a danmaku to the feed only once. A guest's own danmaku arrives in the HTTP response, and also over
// the WebSocket unless the display cap dropped it.
function list(d) {
  let line = lineOf(d.id);
  if (!line) {
    line = el("li", { id: `danmaku-${d.id}`, className: d.notice ? "line notice" : "line", participantId: d.participantId },
      el("small", {}, senderOf(d)), el("bdi", {}, d.content));
    insert(line);
  }
  const own = outbox.get(d.requestId);
  if (own) delivered(own);
  if (own || (me && d.participantId === me.id)) line.classList.add("mine");
}

function delivered(item) {
  if (item.failed) hideError();
  takeOut(item);
  // After a failure, the text was put back in the box.
  if (item.failed && $("content").value === item.content) setText("");
}

function takeOut(item) {
  outbox.delete(item.requestId);
  item.line.remove();
}

function setText(text) {
  $("content").value = text;
  showLength();
}

function showLength() {
  const length = countCharacters($("content").value.trim());
  $("length").hidden = length < 0.8 * MAX_CHARACTERS;
  $("length").className = length > MAX_CHARACTERS ? "over" : "";
  $("length").textContent = `${length} / ${MAX_CHARACTERS}`;
  return length;
}

// post waits for the guest's turn, because the server accepts one danmaku per second.
async function post({ requestId, content }) {
  for (let tries = 1; ; tries++) {
    try {
      const response = await request("POST", "/api/danmaku/send", { activityId, participantId: me?.id, content, requestId });
      return await response.json();
    } catch (error) {
      if (error.status !== TOO_FAST || tries === TOO_FAST_TRIES) throw error;
      await new Promise((resolve) => setTimeout(resolve, TOO_FAST_WAIT_MS));
    }
  }
}

async function deliver(item) {
  try {
    const sent = await post(item);
    if (sent.status !== ACCEPTED) throw Object.assign(new Error(t("rejected")), { status: 200 });
    list(sent);
  } catch (error) {
    if (!outbox.has(item.requestId)) return; // only the response was lost
    toast(error.message, true);
    item.failed = true;
    const boxIsFree = $("content").value === "";
    if (boxIsFree) setText(item.content);
    if (error.status < 500 && error.status !== TOO_FAST) return refused(item, boxIsFree);
    item.line.className = "outgoing failed";
    item.line.firstChild.replaceChildren(el("button", { type: "button", onclick: () => send(item) }, t("sendAgain")));
  }
}

// refused leaves the text in the feed if it could not go back in the box.
function refused(item, inBox) {
  takeOut(item);
  if (inBox) return;
  item.line.className = "line outgoing";
  item.line.firstChild.textContent = t("notSent");
  insert(item.line);
}

// send queues a danmaku. Sending it again uses the same request id, so it cannot appear twice.
function send(item) {
  hideError();
  if ($("content").value === item.content) setText("");
  item.failed = false;
  item.line.className = "outgoing";
  item.line.firstChild.textContent = t("sending");
  outbox.set(item.requestId, item);
  $("feed").prepend(item.line);
  $("feed").scrollTop = 0;
  sending = sending.then(() => outbox.has(item.requestId) && deliver(item));
}

$("content").oninput = showLength;
$("send").onsubmit = (event) => {
  event.preventDefault();
  const content = $("content").value, length = showLength();
  if (length === 0) return;
  if (length > MAX_CHARACTERS) return toast(t("tooLong", length, MAX_CHARACTERS), true);
  const items = [...outbox.values()], again = items.find((item) => item.content.trim() === content.trim());
  if (again) {
    setText("");
    if (again.failed) send(again);
  } else if (items.filter((item) => !item.failed).length >= MAX_OUTBOX) {
    toast(t("outboxFull"), true);
  } else {
    send({ requestId: newRequestId(), content, line: el("li", {}, el("small", {}), el("bdi", {}, content)) });
  }
};

const clear = () => lines().forEach((line) => line.remove());

export const feedHandlers = {
  danmaku: (batch) => batch.forEach(list),
  revised(batch) {
    for (const d of batch.filter((d) => lineOf(d.id))) {
      if (d.status === ACCEPTED) lineOf(d.id).firstChild.textContent = senderOf(d);
      else lineOf(d.id).remove();
    }
  },
  recent({ danmaku }) {
    const mine = lines().filter((line) => line.classList.contains("mine"));
    clear();
    danmaku.forEach(list);
    for (const { id } of mine) $(id)?.classList.add("mine");
  },
  clear,
};
