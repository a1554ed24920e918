// Redraws a run as it goes, keeping the reader's place in a wide graph.

import { keepCurrent, redraw } from "./polling.js";

const run = document.getElementById("run");

keepCurrent(
  () => location.href,
  ({ html }) => {
    const { scrollLeft, scrollTop } = run.querySelector(".flow-graph") ?? {};
    redraw(run, html);
    run.querySelector(".flow-graph")?.scrollTo(scrollLeft, scrollTop);
  },
);
