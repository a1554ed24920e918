// Asks the server for news while the tab is visible, and says so when the page has fallen out of date.

import { renewToken } from "./forms.js";

const POLL_MS = 3000;
const GIVE_UP_MS = 20000;

// The answer's JSON, or null if the login has ended.
export async function ask(url, options) {
  const send = () =>
    fetch(url, {
      headers: { Accept: "application/json" },
      redirect: "manual",
      signal: AbortSignal.timeout(GIVE_UP_MS),
      ...options,
    });
  const notice = document.getElementById("logged-out");
  // The person may have logged in again since the page was opened, with or without having seen the notice.
  let response = options?.body && !notice.hidden ? null : await send();
  if (options?.body && (response === null || response.status === 403)) {
    options.body.set("csrfmiddlewaretoken", await renewToken());
    response = await send();
  }
  const loggedOut = response.type === "opaqueredirect";
  notice.hidden = !loggedOut;
  if (!loggedOut && !response.ok) throw new Error(`HTTP ${response.status}`);
  return loggedOut ? null : response.json();
}

// Returns a function that asks at once.
export function keepCurrent(nextUrl, show) {
  let timer = setTimeout(poll, POLL_MS);
  let latestPoll = 0;

  async function poll() {
    clearTimeout(timer);
    if (document.hidden) return;
    const thisPoll = ++latestPoll;
    const answer = await ask(nextUrl()).catch(() => undefined);
    if (thisPoll !== latestPoll) return;
    timer = setTimeout(poll, POLL_MS);
    document.getElementById("offline").hidden = answer !== undefined;
    if (!answer) return;
    show(answer);
    // Logging in again, in another tab, changes the token.
    for (const input of document.getElementsByName("csrfmiddlewaretoken")) input.value = answer.token;
  }

  document.addEventListener("visibilitychange", poll);
  return poll;
}

// Replaces an element's content and keeps the focused link focused. It waits while someone is copying from it.
const drawn = new WeakMap();
export function redraw(element, html) {
  const selection = getSelection();
  if (html === drawn.get(element) || (!selection.isCollapsed && element.contains(selection.anchorNode))) return;
  const focused = element.querySelector(":focus")?.getAttribute("href");
  drawn.set(element, html);
  element.innerHTML = html;
  [...element.querySelectorAll("[href]")].find((link) => link.getAttribute("href") === focused)?.focus({ preventScroll: true });
}
