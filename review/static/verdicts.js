// A verdict goes to the payments that the analyst ticked, as they were on the page.

import { all, justDone, one, place } from "./page.js";

const UNSEEN_MS = 1000;
const PLACES_KEPT = 50;
const places = JSON.parse(sessionStorage.places ?? "{}");
const form = one("[data-verdicts]");
export const ticks = all("input[type=checkbox][name=id]");

// A second press must not judge the next case, nor the rest of this one.
let held = sessionStorage.lastForm === location.pathname ? [justDone] : justDone ? ["fraud", "legitimate"] : [];

export function seen() {
  held = [];
  showTicks();
}

export function showTicks() {
  if (!form) return;
  const ticked = ticks.filter((tick) => tick.checked);
  one("#all").checked = ticked.length === ticks.length;
  one("#all").indeterminate = ticked.length > 0 && ticked.length < ticks.length;
  for (const button of all("button[name=verdict], [data-needs-ticks]")) button.disabled = held.includes(button.value) || !ticked.length;
  // Back draws the page anew, perhaps with other rows, so the ticks are kept by id.
  places[place] = { ticked: ticked.map((tick) => tick.value), seen: form.elements.seen.value };
  sessionStorage.places = JSON.stringify(Object.fromEntries(Object.entries(places).slice(-PLACES_KEPT)));
}

/** Draws the page again with the same ticks, after which its news count as seen. */
export function showAfresh(url) {
  sessionStorage.ticked = JSON.stringify(places[place].ticked);
  location.replace(url);
}

if (form) {
  const isReload = performance.getEntriesByType("navigation")[0]?.type === "reload";
  const earlier = places[place];
  const ticked = JSON.parse(sessionStorage.ticked ?? "null") ?? earlier?.ticked;
  sessionStorage.removeItem("ticked");
  if (ticked) for (const tick of ticks) tick.checked = ticked.includes(tick.value);
  if (earlier && !isReload) form.elements.seen.value = earlier.seen;
  sessionStorage.lastForm = location.pathname;
  showTicks();
  setTimeout(seen, UNSEEN_MS);
}
