// Code shared by the three pages. User input is added to a page only as text nodes, never as HTML.
import { texts } from "./texts.js";

const asked = new URLSearchParams(location.search).get("lang") || navigator.language;
export const lang = asked.startsWith("zh") ? "zh" : "en";

export const $ = (id) => document.getElementById(id);
export const random = (n) => Math.floor(Math.random() * n);
export const rem = () => parseFloat(getComputedStyle(document.documentElement).fontSize);
export const newRequestId = () => crypto.getRandomValues(new Uint32Array(3)).join("-");

// ACCEPTED is the status of a danmaku that may be shown.
export const ACCEPTED = 1;

// countCharacters counts an emoji as one character, as the server does. Older browsers count its code points.
export const countCharacters = (text) => [...(Intl.Segmenter ? new Intl.Segmenter().segment(text) : text)].length;

// t returns a text in the page's language, with {0}, {1}… filled in.
export const t = (key, ...args) => texts[key][lang === "zh" ? 1 : 0].replace(/\{(\d)\}/g, (_, i) => args[i]);

export function el(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

export function translate() {
  document.documentElement.lang = lang === "zh" ? "zh-CN" : "en";
  for (const node of document.querySelectorAll("[data-t]")) node.textContent = t(node.dataset.t);
  for (const node of document.querySelectorAll("[data-hint]")) {
    node.placeholder = t(node.dataset.hint);
    node.setAttribute("aria-label", node.placeholder);
  }
  const other = new URL(location);
  other.searchParams.set("lang", lang === "zh" ? "en" : "zh");
  Object.assign($("language"), { href: other, textContent: lang === "zh" ? "English" : "中文" });
}

// request returns the response, or throws an error with a message for the user. If the server responded, the
// error also has the HTTP status.
export async function request(method, path, body, headers) {
  const timeout = new AbortController();
  const timer = setTimeout(() => timeout.abort(), 15000);
  let response;
  try {
    response = await fetch(path, {
      method,
      signal: timeout.signal,
      headers: { "Accept-Language": lang, ...headers },
      body: body instanceof Blob ? body : JSON.stringify(body),
    });
  } catch {
    throw new Error(t("unreachable"));
  } finally {
    clearTimeout(timer);
  }
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({ error: t("unreachable") }));
  throw Object.assign(new Error(refusal.error), { status: response.status });
}

let toastTimer;

export function toast(text, isError) {
  Object.assign($("toast"), { textContent: text, className: isError ? "error" : "", hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("toast").hidden = true), isError ? 8000 : 2500);
}

export function hideError() {
  if ($("toast").className === "error") $("toast").hidden = true;
}

// acting wraps action in an event handler that shows its error instead of the last one, and ignores further events
// while it runs.
export function acting(action) {
  let busy = false;
  return async (event) => {
    event.preventDefault();
    if (busy) return;
    busy = true;
    hideError();
    try {
      await action(event.target);
    } catch (error) {
      toast(error.message, true);
    } finally {
      busy = false;
    }
  };
}

// follow keeps a WebSocket open, and passes each field of a message to the handler of that name. The server sends
// a message at least every ten seconds.
export function follow(path, handlers) {
  let socket, timer, failures = 0;
  // A browser hides why a WebSocket was refused, but a plain request gets the same refusal with its reason.
  const explain = ({ status, message }) => {
    $("offline").textContent = [401, 404, 503].includes(status) && failures > 0 ? message : t("offline");
  };
  const after = (ms, action) => {
    clearTimeout(timer);
    timer = setTimeout(action, ms);
  };
  const lost = () => {
    socket.onclose = socket.onmessage = null;
    socket.close();
    $("offline").hidden = false;
    if (failures === 0) explain({});
    else request("GET", path).catch(explain);
    after(Math.min(300 * 2 ** failures++, 4000) * (0.5 + Math.random()), open);
  };
  const open = () => {
    socket = new WebSocket(location.origin.replace("http", "ws") + path);
    socket.onclose = lost;
    socket.onmessage = (message) => {
      failures = 0;
      $("offline").hidden = true;
      after(25000, lost);
      for (const [field, value] of Object.entries(JSON.parse(message.data))) handlers[field]?.(value);
    };
    after(10000, lost);
  };
  open();
}
