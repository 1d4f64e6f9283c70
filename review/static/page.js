// What the other scripts share.

export const one = (selector) => document.querySelector(selector);
export const all = (selector, root = document) => [...root.querySelectorAll(selector)];

// The token is now in a cookie, and should not stay in the address bar.
export const address = new URL(location);
export const justDone = one("[data-kind]")?.dataset.kind;
address.searchParams.delete("token");
address.searchParams.delete("done");
// Names this place in the history, which Back and a reload come to again.
export const place = history.state?.place ?? `at ${performance.timeOrigin}`;
history.replaceState({ place }, "", address);

/** Fetches, and shows or hides the notices that the desk is away. Throws unless it answers. */
export async function ask(url, options = {}) {
  let status = 0;
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(30000), ...options });
    status = response.status;
    // A proxy answers so when the desk behind it is away.
    if (status === 401 || status === 502 || status === 504) throw new Error(response.statusText);
    return response;
  } finally {
    if (one("#offline")) {
      one("#offline").hidden = ![0, 502, 504].includes(status);
      one("#restarted").hidden = status !== 401;
    }
  }
}

export const parse = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");

export async function load(url) {
  const response = await ask(url, { headers: { "X-Poll": "1" } });
  if (!response.ok) throw new Error(response.statusText);
  return parse(response);
}

export function update(page) {
  const focused = document.activeElement.id;
  for (const stale of all("[data-live]")) {
    const fresh = page.getElementById(stale.id);
    if (fresh && !stale.isEqualNode(fresh)) stale.replaceWith(fresh);
  }
  if (document.activeElement === document.body) document.getElementById(focused)?.focus({ preventScroll: true });
}
