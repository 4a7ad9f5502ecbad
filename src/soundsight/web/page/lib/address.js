// The address holds the state, as #/view?name=value, so that Back and bookmarks work.
import { throttled } from "./throttle.js";

export function queryString(params) {
  const given = Object.entries(params).filter(([, value]) => value != null && value !== "");
  const short = given.map(([name, value]) => [name, typeof value === "number" ? +value.toFixed(3) : value]);
  return short.length ? `?${new URLSearchParams(short)}` : "";
}

export const link = (view, params = {}) => `#/${view}${queryString(params)}`;

export function current() {
  const [, view, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return { view: view || "search", params: Object.fromEntries(new URLSearchParams(query)) };
}

/** Going to the address that is open shows it afresh. */
export function go(view, params) {
  const address = link(view, params);
  if (address !== location.hash) return void (location.hash = address);
  history.replaceState(null, "");
  dispatchEvent(new Event("hashchange"));
}

/** Keep something with this step of the history, where Back and a reload find it. */
export const remember = (facts) => history.replaceState({ ...history.state, ...facts }, "");

/** Change the address with no new step for Back, and without showing it again. */
export function amend(changes) {
  const { view, params } = current();
  history.replaceState(history.state, "", link(view, { ...params, ...changes }));
}

export function onChange(show) {
  addEventListener("hashchange", show);
  // A view fills after the browser has tried to scroll it back, so the place is kept here.
  history.scrollRestoration = "manual";
  const keepPlace = () => history.state?.isVisited && remember({ top: scrollY });
  addEventListener("scroll", throttled(keepPlace));
  addEventListener("click", keepPlace, { capture: true });
}
