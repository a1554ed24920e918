// Keeps the approval pages current. A card is never moved, resized or removed by an update, and its form is never
// replaced: so what was typed stays, and no other request's Approve button can slide under the pointer.

import { ask, keepCurrent } from "./polling.js";

const list = document.getElementById("requests");
const refusal = document.getElementById("refusal");
const poll = keepCurrent(updatesUrl, show);
let lastSummary;

function updatesUrl() {
  const url = new URL(list.dataset.updates, location.href);
  for (const card of list.children) {
    if (card.dataset.revision) url.searchParams.append("shown", `${card.id}:${card.dataset.revision}`);
  }
  return url;
}

function show({ changes, cards = [], summary }) {
  for (const [id, change] of Object.entries(changes)) update(document.getElementById(id), change);
  for (const html of cards) {
    const card = document.createRange().createContextualFragment(html).firstElementChild;
    // A request that comes back to this person is followed again where it stands.
    const known = document.getElementById(card.id);
    if (known) known.dataset.revision = "stale";
    else list.append(card);
  }
  if (summary !== lastSummary) document.getElementById("summary").innerHTML = lastSummary = summary;
}

function update(card, change) {
  card.querySelector(".reach-time-left").textContent = change.timeLeft;
  if (!change.progress) return;
  const footer = card.querySelector("footer");
  const height = `${footer.getBoundingClientRect().height}px`;
  footer.style.minHeight = height;
  if (card.nextElementSibling) footer.style.maxHeight = height;
  footer.innerHTML = change.progress;
  card.dataset.revision = change.revision;
  card.classList.toggle("reach-closed", !change.reject);
  for (const button of card.querySelectorAll("button")) button.disabled = !change[button.value];
}

list.addEventListener("submit", async (event) => {
  event.preventDefault();
  const form = event.target;
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  const body = new URLSearchParams(new FormData(form, event.submitter));
  const answer = await ask(form.action, { method: "POST", body }).catch(() => null);
  refusal.textContent = answer ? answer.refusal : refusal.dataset.unconfirmed;
  refusal.hidden = !refusal.textContent;
  await poll();
  form.ariaBusy = null;
});

refusal.addEventListener("click", () => (refusal.hidden = true));
