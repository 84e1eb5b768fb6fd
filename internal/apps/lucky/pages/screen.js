import { $, follow, translate } from "./common.js";
import { danmakuHandlers } from "./screen-danmaku.js";
import { showLottery } from "./screen-lottery.js";

const api = `/api/activities/${location.pathname.split("/").pop()}`;
const key = `?key=${encodeURIComponent(new URLSearchParams(location.search).get("key"))}`;

translate();
$("full-screen").onclick = () => document.documentElement.requestFullscreen();

follow(`${api}/screen${key}&confirms`, {
  ...danmakuHandlers,
  online(count) {
    $("online").textContent = count;
  },
  joinUrl(url) {
    $("join-url").textContent = url.replace("http://", "");
    $("qr").src = `${api}/qr.png${key}&for=${encodeURIComponent(url)}`; // a restart may change it
  },
  view(view) {
    document.title = $("title").textContent = view.name;
    $("checked-in").textContent = view.checkedIn || 0;
    showLottery(view, (drawId) => `${api}/draws/${drawId}/shown${key}`);
  },
});
