// Keys, forms and live updates. Every page also works without them.

import { keep, sending } from "./drafts.js";
import { address, all, ask, load, one, parse, update } from "./page.js";
import { seen, showAfresh, showTicks, ticks } from "./verdicts.js";

const TYPED = "input:not([type=checkbox]), select, textarea";

// Rows

function move(step) {
  const rows = all("[data-row]");
  const at = rows.findIndex((row) => row.closest("tr").contains(document.activeElement));
  const row = rows[Math.min(Math.max(at + step, 0), rows.length - 1)];
  row?.focus();
  if (row?.matches("[data-detail]")) row.click();
}

// Only the details are replaced, so that ticks and the note stay.
async function showDetail(link) {
  one("tr[aria-current]")?.removeAttribute("aria-current");
  link.closest("tr").setAttribute("aria-current", "true");
  const page = await load(link.href).catch(() => null);
  if (page && link.closest("tr[aria-current]")) one("#detail").replaceWith(page.querySelector("#detail"));
}

document.addEventListener("click", (event) => {
  const { target } = event;
  const link = target.closest("[data-detail], [data-afresh]");
  if (link && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    if (link.matches("[data-detail]")) showDetail(link);
    else showAfresh(link.href);
  } else if (target.matches("[data-back]")) {
    history.back();
  } else if (!target.closest("a, input, .payments") && getSelection().isCollapsed) {
    target.closest("tr")?.querySelector("[data-row]")?.click();
  }
});

document.addEventListener("change", ({ target }) => {
  if (target.id === "all") for (const tick of ticks) tick.checked = target.checked;
  if (target.matches("[type=checkbox]")) seen();
  if (target.matches("[data-auto] :is(select, [type=checkbox])")) {
    target.form.noValidate = true;
    target.form.requestSubmit();
    target.form.noValidate = false;
  }
});

// Keys

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.metaKey || (event.ctrlKey !== event.altKey && /^\w$/.test(key))) return;
  if (one("#keys:popover-open") && key !== "?") return;
  if (target.matches(TYPED)) {
    if (event.isComposing) return;
    if (key === "Escape") target.blur();
    else if (key === "Enter" && target.matches("[data-note]")) one("[data-save-note]")?.click();
    else return;
  } else if (key === "j" || key === "k") {
    move(key === "j" ? 1 : -1);
  } else if (key === "x") {
    (target.closest("tbody tr") ?? one("tr[aria-current]"))?.querySelector("input")?.click();
  } else {
    const control = all("[data-key]").find((control) => control.dataset.key === key);
    // A key held down must not judge one case after another.
    if (!control || event.repeat) return;
    if (control.matches(TYPED)) control.focus();
    else control.click();
    if (control.matches("[name=q], [name=id]:not([type=checkbox])")) control.select();
  }
  event.preventDefault();
});

// Forms

// The desk may have restarted, and then takes another token.
async function renewToken(form) {
  const response = await ask("/form-token");
  if (response.ok) form.elements.csrf.value = await response.text();
}

// The page stays, so that the ticks do and the next word typed is no verdict.
async function saveNote(form) {
  const field = form.elements.note;
  const note = field.value;
  if (!note.trim()) return;
  await renewToken(form);
  const body = new URLSearchParams({ csrf: form.elements.csrf.value, note });
  const response = await ask(form.getAttribute("action"), { method: "POST", body, headers: { "X-Poll": "1" } });
  const page = await parse(response);
  if (!response.ok) return one("#troubles").before(page.querySelector("main > [role=alert]:not([hidden])"));
  if (field.value.startsWith(note)) field.value = field.value.slice(note.length);
  keep(field);
  update(page);
}

// A form with typed text leaves the page only once the desk has answered.
async function send(form, submitter) {
  const isTyped = all("[data-kept]", form).some((field) => field.value);
  if (isTyped || one(":is(#offline, #restarted):not([hidden])")) await renewToken(form);
  if (submitter?.name) {
    const pressed = { type: "hidden", name: submitter.name, value: submitter.value, className: "pressed" };
    form.append(Object.assign(document.createElement("input"), pressed));
  }
  sending(form);
  form.submit();
}

let turn = Promise.resolve();
let saving = false;
let leaving = false;
document.addEventListener("submit", (event) => {
  const { target: form, submitter } = event;
  if (form.method !== "post") return;
  event.preventDefault();
  if (one("#naming") && form.id !== "naming") return one("#naming").requestSubmit();
  if (leaving) return;
  if (!submitter?.matches("[data-save-note]")) {
    leaving = true;
    turn.then(() => send(form, submitter)).catch(() => (leaving = false));
  } else if (!saving) {
    saving = true;
    turn = saveNote(form).catch(() => {}).finally(() => (saving = false));
  }
});
addEventListener("pageshow", () => {
  leaving = false;
  for (const pressed of all(".pressed")) pressed.remove();
  showTicks();
});

// Live updates

let pointed = -Infinity;
document.addEventListener("pointermove", () => (pointed = performance.now()));

async function refresh() {
  const started = performance.now();
  try {
    if (document.hidden) return;
    const page = await load(address);
    // Rows must not move from under a pointer that is about to click.
    if (performance.now() - pointed > 1500) update(page);
    const changed = one("#changed");
    if (changed) changed.hidden = changed.dataset.version === page.querySelector("#changed").dataset.version;
  } catch {
    // `ask` has put up its notice.
  } finally {
    if (one("[data-live]:not(#troubles)")) setTimeout(refresh, Math.max(2000, 10 * Math.min(performance.now() - started, 3000)));
  }
}
if (one("[data-live]:not(#troubles)")) setTimeout(refresh, 2000);
