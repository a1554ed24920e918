// What every step shares: nothing typed is lost by following a link. guided/workspace.py is the server's half.

import "./nested.js";

const page = document.querySelector(".reach-guided");
const form = page.querySelector("form");
let unsaved = form?.hasAttribute("data-unsaved");

function leave(event) {
  const link = event.target.closest("a[href]:not([href^='#'])");
  if (!link || !unsaved || event.ctrlKey || event.metaKey || event.shiftKey) return;
  if (link.matches(".reach-discards")) return void (unsaved = false);
  event.preventDefault();
  const button = Object.assign(document.createElement("button"), { name: "leave", value: link.href, hidden: true });
  form.append(button);
  form.requestSubmit(button);
}

page.addEventListener("click", leave);
form?.addEventListener("input", () => (unsaved = true));
form?.addEventListener("refused", () => (unsaved = true));
form?.addEventListener("submit", () => (unsaved = false));
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
addEventListener("load", () => page.querySelector(".errorlist")?.scrollIntoView({ block: "center" }));
