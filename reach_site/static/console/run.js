// Redraws a run as it goes, keeping the reader's place in a wide graph.

import { keepCurrent } from "./polling.js";

const run = document.getElementById("run");
let shown;

keepCurrent(
  () => location.href,
  ({ html }) => {
    const selection = getSelection();
    if (html === shown || (!selection.isCollapsed && run.contains(selection.anchorNode))) return;
    const { scrollLeft, scrollTop } = run.querySelector(".flow-graph") ?? {};
    const focused = run.querySelector(":focus")?.getAttribute("href");
    run.innerHTML = shown = html;
    run.querySelector(".flow-graph")?.scrollTo(scrollLeft, scrollTop);
    [...run.querySelectorAll("[href]")].find((link) => link.getAttribute("href") === focused)?.focus({ preventScroll: true });
  },
);
