// Typed text stays in the browser until the desk has saved it, through reloads, outages and restarts.

import { address, all, justDone, one } from "./page.js";

const PREFIX = "fraudline-draft ";
const KEPT_MS = 24 * 3600 * 1000;

function nameOf(field) {
  const { pathname, searchParams } = new URL(field.form.getAttribute("action"), location);
  const subject = ["id", "alert", "client", "replacing"].map((name) => searchParams.get(name));
  subject.push(address.searchParams.get("value"));
  return PREFIX + JSON.stringify([one("main").dataset.analyst, pathname, subject, field.name]);
}

export function keep(field) {
  if (field.value) localStorage.setItem(nameOf(field), JSON.stringify({ text: field.value, at: Date.now() }));
  else localStorage.removeItem(nameOf(field));
}

/** The next page that says "done" forgets these. */
export function sending(form) {
  sessionStorage.sent = JSON.stringify(all("[data-kept]", form).map(nameOf));
}

if (justDone) JSON.parse(sessionStorage.sent ?? "[]").forEach((name) => localStorage.removeItem(name));
sessionStorage.removeItem("sent");
for (const [name, draft] of Object.entries(localStorage)) {
  if (name.startsWith(PREFIX) && JSON.parse(draft).at < Date.now() - KEPT_MS) localStorage.removeItem(name);
}
// A rule's backtest is of the text that the desk has put in its form.
for (const field of one("#trial") ? [] : all("[data-kept]")) {
  field.value = JSON.parse(localStorage.getItem(nameOf(field)))?.text ?? field.value;
}

document.addEventListener("input", ({ target }) => target.matches("[data-kept]") && keep(target));
