// Keeps the approval pages current. An update removes no card, replaces no form, and moves no button that is on the
// screen: so what was typed stays, and no other request's Approve button can slide under the pointer.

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
  footer.style.maxHeight = wouldMoveButtons(card) ? height : "";
  footer.innerHTML = change.progress;
  if (footer.scrollHeight > footer.clientHeight) offerRest(footer);
  card.dataset.revision = change.revision;
  card.classList.toggle("reach-closed", !change.reject);
  for (const button of card.querySelectorAll("form button")) button.disabled = !change[button.value];
}

// A card that grows pushes the later ones down, which is harmless while their buttons are all below the screen.
function wouldMoveButtons(card) {
  const next = list.querySelector(`#${CSS.escape(card.id)} ~ * form button`);
  return next !== null && next.getBoundingClientRect().top < innerHeight;
}

function offerRest(footer) {
  const button = Object.assign(document.createElement("button"), {
    className: "reach-show-all",
    textContent: list.dataset.showAll,
  });
  button.addEventListener("click", () => {
    footer.style.maxHeight = "";
    footer.tabIndex = -1;
    footer.focus();
    button.remove();
  });
  footer.append(button);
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
  // The note belongs to this vote. Left in the box, it would become the reason of a later rejection.
  if (refusal.hidden) form.elements.reason.value = "";
  await poll();
  form.ariaBusy = null;
});

refusal.addEventListener("click", () => (refusal.hidden = true));
