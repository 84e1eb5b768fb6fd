// What the parts of the host's page share: the login, the chosen event, and helpers for lists and buttons.
import { $, acting, el, request, t, toast } from "./common.js";

// state.refresh reloads the event into state.overview, and shows it.
export const state = { eventId: Number(sessionStorage.event) || 0, events: [], overview: undefined, refresh: undefined };

export function showLogin() {
  sessionStorage.removeItem("token");
  document.body.className = "";
  $("login").hidden = false;
}

export async function authorized(method, path, body) {
  const token = sessionStorage.token;
  try {
    return await request(method, `/api/host${path}`, body, { Authorization: `Bearer ${token}` });
  } catch (error) {
    if (error.status === 401 && token === sessionStorage.token) showLogin();
    throw error;
  }
}

export const api = async (method, path, body) => (await authorized(method, path, body)).json();
export const eventPath = (path = "") => `/activities/${state.eventId}${path}`;
export const eventApi = (method, path, body) => api(method, eventPath(path), body);
export const amend = (id, change) => eventApi("PATCH", `/participants/${id}`, change);

// changing returns a handler that runs action, then shows a confirmation and reloads the event. If action returns
// false, the handler does neither.
export const changing = (action, said = "saved") =>
  acting(async (target) => {
    if ((await action(target)) === false) return;
    toast(t(said));
    await state.refresh();
  });

export const button = (text, action) => el("button", { type: "button", name: text, onclick: changing(action) }, t(text));
export const tag = (text, kind = "") => el("span", { className: `tag ${kind}` }, text);
export const joined = (...parts) => parts.filter(Boolean).join(" · ");
export const described = (text, ...details) =>
  el("p", { className: "grow" }, el("bdi", {}, text), el("small", {}, joined(...details)));

// fill rebuilds an element's children only when their data has changed, so that a refresh does not interrupt
// typing or clicking.
const filledWith = new Map();

export function fill(id, data, build) {
  const content = JSON.stringify([state.eventId, data]);
  if (filledWith.get(id) === content) return;
  filledWith.set(id, content);
  const children = build(data);
  if (children.length === 0 && $(id).classList.contains("lines")) children.push(el("li", { className: "help" }, t("none")));
  $(id).replaceChildren(...children);
}

// The second half of a double click or tap does nothing. By then, another button may be under the pointer.
const DOUBLE_CLICK_MS = 500, DOUBLE_CLICK_PIXELS = 12;
let lastClick = { timeStamp: -Infinity };

addEventListener("click", (event) => {
  const byKeyboard = event.detail === 0;
  if (byKeyboard || !event.target.closest("button:not([data-repeats]), input[type=checkbox]")) return;
  const near = Math.hypot(event.clientX - lastClick.clientX, event.clientY - lastClick.clientY) < DOUBLE_CLICK_PIXELS;
  if (event.detail > 1 || (near && event.timeStamp - lastClick.timeStamp < DOUBLE_CLICK_MS)) {
    event.preventDefault();
    event.stopPropagation();
  } else {
    lastClick = event;
  }
}, { capture: true });
