// The history's filters: several values for each, choices that follow the typing, and an export of what the form says.

const TYPING_PAUSE_MS = 150;

const search = document.getElementById("history-search");
const exporting = document.getElementById("history-export");
const asked = () => new URLSearchParams(new FormData(search)).toString();
let shown = asked();
let typing;

// Each chosen value is a ticked box of the filter's name, which leaves its text field free for the next.
function choose(input) {
  const chosen = input.parentElement.querySelector(".history-chosen");
  const { name, value } = input;
  let box = [...chosen.querySelectorAll("input")].find((each) => each.value === value);
  if (!box) {
    box = Object.assign(document.createElement("input"), { type: "checkbox", name, value });
    chosen.appendChild(document.createElement("label")).append(box, value);
  }
  box.checked = true;
  input.value = "";
}

async function offer(input) {
  const text = input.value;
  const reply = await fetch(`${search.dataset.choices}?${new URLSearchParams({ filter: input.name, text })}`);
  if (!reply.ok || reply.redirected) return;
  const offered = new Set([...input.list.options].map((option) => option.value));
  const { choices } = await reply.json();
  input.list.append(...choices.filter((value) => !offered.has(value)).map((value) => new Option("", value)));
}

function nameTicks(ticks) {
  const names = [...ticks.querySelectorAll(":checked")].map((box) =>
    Object.assign(document.createElement("span"), { textContent: box.parentElement.textContent }),
  );
  ticks.querySelector("[data-none]").replaceChildren(...names);
}

search.addEventListener("input", ({ target, inputType }) => {
  if (target.closest(".history-ticks")) nameTicks(target.closest(".history-ticks"));
  // One day, or a start and an end: whichever was set last.
  if (target.name === "day") search.since.value = search.until.value = "";
  if (target.type === "datetime-local") search.day.value = "";
  if (!target.list || !target.value) return;
  // Browsers report a pick from the list as a replacement, or as no kind of typing at all.
  const picked = !inputType || inputType === "insertReplacementText";
  if (picked && [...target.list.options].some((option) => option.value === target.value)) return choose(target);
  clearTimeout(typing);
  typing = setTimeout(() => offer(target).catch(() => {}), TYPING_PAUSE_MS);
});

for (const ticks of search.querySelectorAll(".history-ticks")) {
  const closeIfOutside = ({ target }) => (ticks.open &&= ticks.contains(target));
  addEventListener("click", closeIfOutside);
  search.addEventListener("focusin", closeIfOutside);
  ticks.addEventListener("keydown", ({ key }) => {
    if (key !== "Escape") return;
    ticks.open = false;
    ticks.querySelector("summary").focus();
  });
}

// If the filters were changed since the search, the file follows them, and so do the rows on the page.
exporting?.addEventListener("submit", async () => {
  if (asked() === shown) return;
  shown = asked();
  exporting.action = `${new URL(exporting.action).pathname}?${shown}`;
  const reply = await fetch(`${search.action}?${shown}`);
  const results = new DOMParser().parseFromString(await reply.text(), "text/html").getElementById("history-results");
  if (!results) return;
  document.getElementById("history-results").replaceWith(results);
  history.replaceState(null, "", reply.url);
});
