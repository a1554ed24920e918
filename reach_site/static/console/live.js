// Redraws the live board, keeping its ticks and the keyboard's place.

import { keepCurrent } from "./polling.js";

const board = document.getElementById("board");
const all = (selector) => [...board.querySelectorAll(selector)];
const identity = (control) => control.value ?? `${control.closest("tr")?.dataset.task} ${control.href}`;

function show({ html }) {
  const selection = getSelection();
  if (!selection.isCollapsed && board.contains(selection.anchorNode)) return; // Someone is copying from it.
  const ticked = new Set(all(":checked").map(identity));
  const [focused] = all(":focus").map(identity);
  board.innerHTML = html;
  for (const box of all("input")) box.checked = ticked.has(identity(box));
  all("a, input").find((control) => identity(control) === focused)?.focus({ preventScroll: true });
}

board.addEventListener("change", ({ target }) => {
  if (target.id === "select-all") for (const box of all("input")) box.checked = target.checked;
});

keepCurrent(() => location.href, show);
