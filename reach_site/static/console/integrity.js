// Keeps the result and the progress of a check current, without moving the reader's focus or selection.

import { keepCurrent, redraw } from "./polling.js";

const result = document.getElementById("integrity");
const spoken = document.getElementById("integrity-news");

keepCurrent(
  () => location.href,
  ({ html, news }) => {
    if (spoken.textContent !== news) spoken.textContent = news;
    redraw(result, html);
  },
);
