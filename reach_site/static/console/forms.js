// Says why a form was not handled, on the page that still holds it. submissions.py is the server's half.

const ATTEMPT_COOKIE = "reach_form";
const REASON_COOKIE = "reach_form_refused";
const TOKEN = "csrfmiddlewaretoken";
const WATCH_MS = 100;

const notices = document.getElementById("form-notices");
// The server knows a repeat by its token, so an update of the page between two clicks must not change that.
const sentWith = new WeakMap();
const filledIn = new WeakSet();
let watching;
let retrying = false;

// Logging in, in any tab, changes the token that forms must carry.
export async function renewToken() {
  const { token } = await (await fetch(notices.dataset.tokenUrl)).json();
  for (const input of document.getElementsByName(TOKEN)) input.value = token;
  return token;
}

function show(reason) {
  const [id, message] = reason.split(":");
  if (message) document.getElementById(id).textContent = decodeURIComponent(message);
  for (const notice of notices.children) notice.hidden = notice.id !== id;
}

function reasonFor(attempt) {
  const start = `${REASON_COOKIE}=${attempt}.`;
  return document.cookie.split("; ").find((cookie) => cookie.startsWith(start))?.slice(start.length);
}

async function refused(reason, form, submitter, wasRetry) {
  form.dispatchEvent(new Event("refused"));
  if (reason !== "form-expired" || wasRetry || !(await renewToken().catch(() => null))) return show(reason);
  sentWith.delete(form);
  retrying = true;
  form.requestSubmit(submitter?.form === form ? submitter : null);
  retrying = false;
}

addEventListener("input", ({ target }) => target.form && filledIn.add(target.form));

// A notice may cover what has to be corrected.
notices.addEventListener("click", ({ target }) => target.matches("p") && show(""));

addEventListener("pagehide", () => (document.cookie = `${ATTEMPT_COOKIE}=; path=/; max-age=0`));

addEventListener("submit", ({ target: form, submitter, defaultPrevented }) => {
  const token = form.querySelector(`[name=${TOKEN}]`);
  if (defaultPrevented || !token) return;
  if (!sentWith.has(form)) sentWith.set(form, token.value);
  token.value = sentWith.get(form);

  const attempt = crypto.getRandomValues(new Uint32Array(1))[0] + (filledIn.has(form) ? "-filled" : "");
  const wasRetry = retrying;
  document.cookie = `${ATTEMPT_COOKIE}=${attempt}; path=/; max-age=10; samesite=strict`;
  show("");
  clearInterval(watching);
  watching = setInterval(() => {
    const reason = reasonFor(attempt);
    if (!reason) return;
    clearInterval(watching);
    document.cookie = `${REASON_COOKIE}=; path=/; max-age=0`;
    refused(reason, form, submitter, wasRetry);
  }, WATCH_MS);
});
