// Keys and live updates. Every page also works without them.

const one = (selector) => document.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const TYPED = "input:not([type=checkbox]), select";

// The token is now in a cookie, and should not stay in the address bar.
const address = new URL(location);
address.searchParams.delete("token");
address.searchParams.delete("done");
history.replaceState(null, "", address);

async function load(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(response.statusText);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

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
  const page = await load(link.href);
  if (link.closest("tr[aria-current]")) one("#detail").replaceWith(page.querySelector("#detail"));
}

const ticks = all("input[type=checkbox][name=id]");
function showTicks() {
  if (!ticks.length) return;
  const ticked = ticks.filter((tick) => tick.checked).length;
  one("#all").checked = ticked === ticks.length;
  one("#all").indeterminate = ticked > 0 && ticked < ticks.length;
  for (const button of all("button[name=verdict]")) button.disabled = !ticked;
}
showTicks();

document.addEventListener("click", (event) => {
  const link = event.target.closest("[data-detail]");
  if (link && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    showDetail(link);
  } else if (!event.target.closest("a, input") && getSelection().isCollapsed) {
    event.target.closest("tr")?.querySelector("[data-row]")?.click();
  }
});

document.addEventListener("change", ({ target }) => {
  if (target.id === "all") for (const tick of ticks) tick.checked = target.checked;
  showTicks();
  if (target.matches("[data-auto] :is(select, [type=checkbox])")) target.form.requestSubmit();
});

// Keys

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.metaKey || (event.ctrlKey !== event.altKey && /^\w$/.test(key))) return;
  if (target.matches(TYPED)) {
    const leaves = key === "Escape" || (key === "Enter" && target.matches("[data-note]"));
    if (!leaves || event.isComposing) return;
    target.blur();
  } else if (key === "j" || key === "k") {
    move(key === "j" ? 1 : -1);
  } else if (key === "x") {
    (target.closest("tbody tr") ?? one("tr[aria-current]"))?.querySelector("input")?.click();
  } else {
    const control = all("[data-key]").find((control) => control.dataset.key === key);
    // A key held down must not judge one case after another.
    if (!control || event.repeat) return;
    if (control.matches(TYPED)) control.select();
    else control.click();
  }
  event.preventDefault();
});

let sent = false;
document.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (one("#naming") && event.target.id !== "naming") {
    event.preventDefault();
    one("#naming").requestSubmit();
  } else if (sent) {
    event.preventDefault();
  } else {
    sent = true;
  }
});
addEventListener("pageshow", () => (sent = false));

// Live updates

let pointed = -Infinity;
document.addEventListener("pointermove", () => (pointed = performance.now()));

function update(page) {
  const focused = document.activeElement.id;
  for (const fresh of all("[data-live]", page)) {
    const stale = document.getElementById(fresh.id);
    if (stale && !stale.isEqualNode(fresh)) stale.replaceWith(fresh);
  }
  if (document.activeElement === document.body) document.getElementById(focused)?.focus({ preventScroll: true });
}

async function refresh() {
  const started = performance.now();
  try {
    if (document.hidden) return;
    const page = await load(address);
    one("#offline").hidden = true;
    // Rows must not move from under a pointer that is about to click.
    if (performance.now() - pointed > 1500) update(page);
    const changed = one("#changed");
    if (changed) changed.hidden = changed.dataset.version === page.querySelector("#changed").dataset.version;
  } catch {
    one("#offline").hidden = false;
  } finally {
    setTimeout(refresh, Math.max(2000, 10 * Math.min(performance.now() - started, 3000)));
  }
}
if (one("[data-live]:not(#troubles), #changed")) setTimeout(refresh, 2000);
