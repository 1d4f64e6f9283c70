// Typed text stays in the browser until the desk has saved it, through reloads, outages and restarts.

import { all, justDone, one } from "./page.js";

const PREFIX = "fraudline-draft ";
const KEPT_MS = 24 * 3600 * 1000;

function prefixOf(form) {
  const { pathname, searchParams } = new URL(form.getAttribute("action"), location);
  // A case has one note, whichever payment it opened on.
  const names = pathname.startsWith("/cases/") ? [] : ["id", "alert", "client", "value", "replacing"];
  const subject = names.map((name) => searchParams.get(name) ?? "");
  return PREFIX + JSON.stringify([one("main").dataset.analyst, pathname, subject]);
}

const nameOf = (field) => prefixOf(field.form) + field.name;

export function keep(field) {
  if (field.value) localStorage.setItem(nameOf(field), JSON.stringify({ text: field.value, at: Date.now() }));
  else localStorage.removeItem(nameOf(field));
}

/** The next page that says "done" forgets its drafts. */
export function sending(form) {
  sessionStorage.sent = prefixOf(form);
}

const saved = justDone && sessionStorage.sent;
sessionStorage.removeItem("sent");
for (const [name, draft] of Object.entries(localStorage)) {
  const isOld = name.startsWith(PREFIX) && JSON.parse(draft).at < Date.now() - KEPT_MS;
  if (isOld || (saved && name.startsWith(saved))) localStorage.removeItem(name);
}
// A rule's backtest is of the text that the desk has put in its form.
for (const field of one("#trial") ? [] : all("[data-kept]")) {
  field.value = JSON.parse(localStorage.getItem(nameOf(field)))?.text ?? field.value;
}

document.addEventListener("input", ({ target }) => target.matches("[data-kept]") && keep(target));
