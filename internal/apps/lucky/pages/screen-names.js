// Fits winners' names on the big screen. A name is never split in the middle of a word, unless it would otherwise be
// too small to read. Sizes are in rem.
import { $, el, rem } from "./common.js";

const PAGE_SIZE = 20, SMALLEST_CARD = 2, SMALLEST_WORD = 1;

// shrinkWords shrinks each name that has a word wider than its box.
function shrinkWords(names) {
  for (const name of names.filter((name) => name.scrollWidth > name.clientWidth)) {
    const fitting = (0.97 * parseFloat(getComputedStyle(name).fontSize) * name.clientWidth) / name.scrollWidth / rem();
    name.style.fontSize = `${Math.max(fitting, SMALLEST_WORD)}rem`;
    name.classList.toggle("split", fitting < SMALLEST_WORD);
  }
}

// showCards shows winners as large as their number and their names allow, and reports whether they fit.
export function showCards(winners) {
  const list = $("names"), columns = Math.min(Math.ceil(Math.sqrt(winners.length)), 4);
  list.style.setProperty("--columns", Math.max(columns, 1.4));
  const card = (w) => el("li", {}, el("bdi", {}, w.name), w.department && el("small", {}, w.department));
  for (let size = Math.min(7, 12 / columns); ; size = Math.max(size * 0.92, SMALLEST_CARD)) {
    list.style.fontSize = `${size}rem`;
    list.replaceChildren(...winners.map(card));
    shrinkWords([...list.querySelectorAll("bdi")]);
    const fits = list.lastChild.offsetTop + list.lastChild.offsetHeight - list.firstChild.offsetTop <= list.clientHeight;
    if (fits || size === SMALLEST_CARD) return fits;
  }
}

// paginate splits winners into the fewest pages of equal size that all fit.
export function paginate(winners) {
  for (let count = Math.ceil(winners.length / PAGE_SIZE); ; count++) {
    const edge = (page) => Math.ceil((page * winners.length) / count);
    const pages = Array.from({ length: count }, (_, page) => winners.slice(edge(page), edge(page + 1)));
    if (count === winners.length || pages.every(showCards)) return pages;
  }
}

// listWinners fills the list beside the stage.
export function listWinners(reveals) {
  const list = $("winners");
  $("winners-title").hidden = reveals.length === 0;
  list.replaceChildren(...reveals.map((r) => el("li", {}, el("b", {}, r.prize), ...r.winners.map((w) => el("bdi", {}, w.name)))));
  shrinkWords([...list.querySelectorAll("bdi")]);
  list.scrollTop = 0;
}

// turnWinners scrolls that list to the first line that is not completely visible, or from its end to its start.
export function turnWinners() {
  const list = $("winners"), bottom = list.scrollTop + list.clientHeight + 1;
  const next = [...list.querySelectorAll("b, bdi")].find((line) => line.offsetTop + line.offsetHeight > bottom);
  list.scrollTo({ top: next ? Math.max(next.offsetTop, list.scrollTop + rem()) : 0, behavior: next ? "smooth" : "auto" });
}
