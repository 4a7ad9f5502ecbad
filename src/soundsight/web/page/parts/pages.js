import { amend, current } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { working } from "./states.js";

/**
 * A grid that only ever grows at its end. `next` gives one more page, as `{ cards, isLast }`.
 * The address counts the pages, so that Back and a reload show the same ones.
 */
export async function growingGrid(signal, moreLabel, next) {
  const grid = h("div", { class: "grid hits" });
  const button = h("button", { class: "button", onclick }, moreLabel);
  const pager = h("div", { class: "pager" }, button);
  let pages = 0;

  async function grow() {
    const { cards, isLast } = await next();
    grid.append(...cards);
    pager.hidden = isLast;
    pages++;
    return cards;
  }

  async function onclick() {
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    const cards = await working("Loading…", grow);
    button.ariaBusy = null;
    if (!cards || signal.aborted) return;
    amend({ pages });
    cards[0]?.querySelector("button").focus({ preventScroll: true });
  }

  const wanted = Number(current().params.pages);
  do await grow();
  while (pages < wanted && !pager.hidden);
  return [grid, pager];
}
