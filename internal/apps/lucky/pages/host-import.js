// The preview of a roster import. Nothing is saved until the host confirms it.
import { $, el, hideError, t, toast } from "./common.js";
import { changing, described, eventApi, joined, tag } from "./host-state.js";

const SHEET_NAME = -1;
// The file, the layouts that the host has chosen for its sheets, and the server's last preview of them.
let file, layouts, preview, requests = 0;

const query = (more) => new URLSearchParams({ layouts: JSON.stringify(layouts), ...more });

export function closePreview() {
  requests++;
  file = preview = undefined;
  $("preview").hidden = true;
}

async function loadPreview() {
  const mine = ++requests;
  $("confirm-import").disabled = true;
  const next = await eventApi("POST", `/roster/preview?${query()}`, file);
  if (mine !== requests) return;
  preview = next;
  showPreview();
}

function choose(position, layout) {
  layouts[position] = layout;
  loadPreview().then(hideError, (error) => toast(error.message, true));
}

const letters = (column) => (column > 26 ? letters(Math.floor((column - 1) / 26)) : "") + String.fromCharCode(65 + ((column - 1) % 26));

function sheetForm(sheet, position) {
  const { headingRow, blocks } = sheet;
  const change = (changes) => choose(position, { headingRow, blocks, ...changes });
  const blockForm = (block, i) =>
    el("div", { className: "row" }, ...["name", "staffNumber", "department"].map((field) => {
      const options = [
        [0, t(field === "name" ? "notRead" : "noColumn")],
        ...sheet.columns.map((c, j) => [j + 1, joined(letters(j + 1), c.heading, c.example)]),
        ...(field === "department" && sheet.name ? [[SHEET_NAME, t("sheetName")]] : []),
      ];
      const onchange = ({ target }) => {
        const changed = Object.assign([...blocks], { [i]: { ...block, [field]: Number(target.value) } });
        change({ blocks: changed.filter((b) => b.name) });
      };
      return el("label", { className: "grow" }, el("span", {}, t(field)),
        el("select", { name: field, onchange, disabled: field !== "name" && !block.name },
          ...options.map(([value, text]) => el("option", { value, selected: value === (block[field] || 0) }, text))));
    }));
  const rowInput = el("input", { type: "number", name: "headingRow", min: 0, value: headingRow });
  rowInput.onchange = () => rowInput.reportValidity() && change({ headingRow: Number(rowInput.value) });
  const form = el("li", { className: "rows" },
    el("div", { className: "row" },
      el("p", { className: "grow" }, el("b", {}, sheet.name || file.name), " ",
        sheet.unread ? tag(t("sheetUnread", t(`reason.${sheet.unread}`))) : tag(t("guestCount", sheet.guests), "prize")),
      el("label", { className: "check" }, el("span", {}, t("headingRow")), rowInput),
      blocks.length > 0 && el("button", { type: "button", onclick: addBlock }, t("addBlock"))),
    ...(blocks.length > 0 ? blocks : [{}]).map(blockForm));
  function addBlock({ target }) {
    target.remove();
    form.append(blockForm({}, blocks.length));
  }
  return form;
}

// section lists items under a heading with their count. Lines are built only when the section is open.
function section(name, items, line, { count = items.length, open = true, note } = {}) {
  const list = el("ul", { className: "lines" });
  const build = () => {
    if (list.firstChild) return;
    list.append(...items.map((item) => el("li", {}, ...line(item))));
    if (count > items.length) list.append(el("li", { className: "help" }, t("andMore", count - items.length)));
  };
  if (open) build();
  return count > 0 && el("details", { id: `preview-${name}`, open, ontoggle: build },
    el("summary", {}, t(`preview.${name}`, count), note && tag(note, "alert")), list);
}

const details = (e) => joined(e.name, e.staffNumber, e.department);
const marks = (p) => [p.won && tag(t("winner"), "prize"), p.checkedIn && tag(t("checkedIn"), "prize"), p.removed && tag(t("removed"))];
const place = (p) => [described(p.text, p.sheet, t("row", p.row)), tag(t(`reason.${p.reason}`))];

function showPreview() {
  const { sheets, skipped, incomplete, guests, problem, plan } = preview;
  $("preview-title").textContent = t("previewOf", file.name);
  $("preview-summary").textContent = plan ? t("previewSummary", guests, plan.unchanged) : "";
  Object.assign($("preview-problem"), { textContent: problem || "", hidden: !problem });
  $("preview-sheets").replaceChildren(...sheets.map(sheetForm));
  const checkedIn = plan?.dropped.filter((p) => p.checkedIn) ?? [];
  $("preview-lists").replaceChildren(...[
    plan && section("dropped", [...checkedIn, ...plan.dropped.filter((p) => !p.checkedIn)],
      (p) => [described(p.name, p.staffNumber, p.department), ...marks(p)],
      { note: checkedIn.length > 0 && t("checkInsLost", checkedIn.length) }),
    plan && section("changed", plan.changed, (p) => [described(details(p.to), t("was", details(p))), ...marks(p)]),
    section("skipped", skipped.first, place, { count: skipped.count }),
    section("incomplete", incomplete.first, place, { count: incomplete.count }),
    plan && section("added", plan.added, (e) => [described(e.name, e.staffNumber, e.department)], { open: plan.added.length <= 1000 }),
  ].filter(Boolean));
  $("confirm-import").disabled = Boolean(problem);
  $("preview").hidden = false;
}

$("import").onclick = () => $("roster-file").click();
$("roster-file").onchange = async ({ target }) => {
  const [chosen] = target.files;
  if (!chosen) return;
  closePreview();
  hideError();
  try {
    // The copy stays as it was previewed, even if the host saves the file again.
    [file, layouts] = [new File([await chosen.arrayBuffer()], chosen.name), {}];
    await loadPreview();
  } catch (error) {
    toast(error.message, true);
  } finally {
    target.value = ""; // so that the host can fix the file and choose it again
  }
};
$("cancel-import").onclick = closePreview;
$("confirm-import").onclick = changing(async () => {
  try {
    await eventApi("PUT", `/roster?${query({ confirm: preview.confirm })}`, file);
  } catch (error) {
    if (error.status === 409) await loadPreview();
    throw error;
  }
  closePreview();
}, "imported");
