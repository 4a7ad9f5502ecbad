// The address holds the state, as #/view?name=value, so that Back and bookmarks work.

export function queryString(params) {
  const given = Object.entries(params).filter(([, value]) => value != null && value !== "");
  const short = given.map(([name, value]) => [name, typeof value === "number" ? +value.toFixed(3) : value]);
  return short.length ? `?${new URLSearchParams(short)}` : "";
}

export const link = (view, params = {}) => `#/${view}${queryString(params)}`;

export function current() {
  const [, view, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return { view: view || "browse", params: Object.fromEntries(new URLSearchParams(query)) };
}

export function go(view, params) {
  location.hash = link(view, params);
}

/** Change the address with no new step for Back, and without showing it again. */
export function amend(changes) {
  const { view, params } = current();
  history.replaceState(history.state, "", link(view, { ...params, ...changes }));
}

export function onChange(show) {
  addEventListener("hashchange", show);
  // A view fills after the browser has tried to scroll it back, so the place is kept here.
  history.scrollRestoration = "manual";
  addEventListener("click", () => history.replaceState({ top: scrollY }, ""), { capture: true });
}
