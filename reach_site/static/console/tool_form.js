// Keeps the advice, the test's outcome and the preview in step with the form. The server works all of them out.

import { edit } from "./nested.js";
import { ask } from "./polling.js";

const TYPING_MS = 400;
const WAITING_MS = 2000;

const form = document.getElementById("tool");
const field = (name) => form.elements.namedItem(name);
const shown = {};
let timer;
let latest = 0;

function refreshIn(milliseconds) {
  clearTimeout(timer);
  latest++;
  timer = setTimeout(refresh, milliseconds);
}

function watchUnfinished() {
  if (form.querySelector("[data-unfinished]")) refreshIn(WAITING_MS);
}

async function refresh() {
  const asked = latest;
  const body = new URLSearchParams(new FormData(form));
  body.set("do", "refresh");
  const answer = await ask(location.pathname, { method: "POST", body }).catch(() => undefined);
  if (asked !== latest) return;
  document.getElementById("offline").hidden = answer !== undefined;
  const focused = document.activeElement.id;
  for (const [id, html] of Object.entries(answer?.parts ?? {})) {
    if (shown[id] !== html) document.getElementById(id).innerHTML = shown[id] = html;
  }
  if (document.activeElement.id !== focused) document.getElementById(focused)?.focus();
  if (answer) field("csrfmiddlewaretoken").value = answer.token;
  watchUnfinished();
}

function toggleLine({ dataset, value, checked }) {
  const box = field(dataset.lists);
  const others = box.value.split("\n").filter((line) => line.trim() && line.trim() !== value);
  box.value = (checked ? [...others, value] : others).join("\n");
}

function addRow() {
  const template = document.getElementById("new-row");
  const total = field("row-TOTAL_FORMS");
  template.insertAdjacentHTML("beforebegin", template.innerHTML.replaceAll("__prefix__", total.value));
  field(`row-${total.value++}-name`).focus();
}

// A value that is not plain text or a number gets controls that suit the parameter's type.
function offerValue(row) {
  const box = row.querySelector(".reach-cell-value > textarea");
  const type = row.querySelector(".reach-cell-type select").value;
  const outline = type === box.dataset.type ? box.dataset.own : JSON.parse(form.dataset.outlines)[type];
  edit(box, outline, `${box.labels[0].textContent}: ${row.querySelector(".reach-cell-name input").value}`);
}

form.addEventListener("input", ({ target }) => {
  if (target.dataset.lists) toggleLine(target);
  if (target.matches(".reach-cell-type select")) offerValue(target.closest(".reach-parameter"));
  refreshIn(TYPING_MS);
});

form.addEventListener("click", ({ target }) => {
  if (target.id === "add-row") addRow();
  if (target.dataset.timeout) {
    field("timeout_ms").value = target.dataset.timeout;
    field("retries").value = target.dataset.retries;
  }
});

form.querySelectorAll(".reach-parameter").forEach(offerValue);
const news = form.querySelector("[data-news]");
if (news && !document.querySelector(".reach-guided .errorlist")) {
  // The keyboard goes on from the test, but not on a button, where one more Enter could send a write.
  news.tabIndex = -1;
  news.focus({ preventScroll: true });
  news.scrollIntoView({ block: "center" });
}
watchUnfinished();
