// Has the server check and draw a workflow while it is being typed.

import { ask } from "./polling.js";

const PAUSE_MS = 400;
const graph = document.getElementById("graph");
const form = graph.closest("form");
let timer;
let latest = 0;

async function redraw() {
  const thisOne = ++latest;
  const body = new URLSearchParams(new FormData(form));
  const answer = await ask(graph.dataset.url, { method: "POST", body }).catch(() => undefined);
  if (thisOne !== latest) return;
  document.getElementById("offline").hidden = answer !== undefined;
  if (answer) graph.innerHTML = answer.html;
}

form.addEventListener("input", ({ target }) => {
  if (!["input_schema", "steps", "result"].includes(target.name)) return;
  clearTimeout(timer);
  timer = setTimeout(redraw, PAUSE_MS);
});
