// What stands where content is loading, missing or has failed.
import { h, put } from "../lib/dom.js";
import { icon } from "../lib/icons.js";

const TOAST_MS = 8000;
let toastTimer;

export const spinner = () => h("span", { class: "spinner", "aria-hidden": "true" });

export const state = (symbol, title, text, ...rest) =>
  h("div", { class: "state" }, icon(symbol), h("h2", {}, title), h("p", {}, text), rest);

export function failure(error, retry) {
  const again = h("button", { class: "button", onclick: retry }, "Try again");
  return h("div", { role: "alert" }, state("alert", "That did not work", error.message, again));
}

export const loading = (text) => h("p", { class: "loading", role: "status" }, spinner(), text);

export const skeletons = (count) =>
  h(
    "div",
    { class: "grid skeletons", role: "status", "aria-label": "Loading" },
    Array.from({ length: count }, () => h("div")),
  );

export const notice = (...content) => h("div", { class: "notice" }, icon("alert"), h("p", {}, content));

export function toast(text, symbol = "alert") {
  const element = put(document.querySelector("#toast"), icon(symbol), h("span", {}, text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => put(element), TOAST_MS);
}

/** Show `text` while `work` runs, and give its result. If it fails, say why after `prefix`, and give nothing. */
export async function working(text, work, prefix = "") {
  const words = h("span", {}, text);
  const element = put(document.querySelector("#toast"), spinner(), words);
  clearTimeout(toastTimer);
  try {
    return await work();
  } catch (error) {
    if (error.name !== "AbortError") toast(prefix + error.message);
  } finally {
    if (words.isConnected) put(element);
  }
}

/** A place that is filled from the server. A newer filling, or the end of the view, calls off the one before. */
export function slot(life, placeholder) {
  const element = h("div", { class: "slot" });
  let last;
  async function fill(make) {
    last?.abort();
    last = new AbortController();
    const signal = AbortSignal.any([life, last.signal]);
    put(element, placeholder()).ariaBusy = "true";
    let content;
    try {
      content = await make(signal);
    } catch (error) {
      content = failure(error, () => fill(make));
    }
    if (!signal.aborted) put(element, content).ariaBusy = null;
  }
  return { element, fill };
}
