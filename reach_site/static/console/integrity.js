// Keeps the result and the progress of a check current, without moving the reader's focus or selection.

import { keepCurrent } from "./polling.js";

const result = document.getElementById("integrity");
const spoken = document.getElementById("integrity-news");
let shown;

keepCurrent(
  () => location.href,
  ({ html, news }) => {
    if (spoken.textContent !== news) spoken.textContent = news;
    const selection = getSelection();
    if (html === shown || (!selection.isCollapsed && result.contains(selection.anchorNode))) return;
    const focused = result.querySelector(":focus")?.getAttribute("href");
    result.innerHTML = shown = html;
    [...result.querySelectorAll("[href]")].find((link) => link.getAttribute("href") === focused)?.focus({ preventScroll: true });
  },
);
