// The hits of a query, with what their scores mean.
import { get } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { library } from "../lib/library.js";
import { overlaps } from "../lib/span.js";
import { momentCard } from "../parts/cards.js";
import { growingGrid } from "../parts/pages.js";
import { asSelect, download, gather } from "../parts/selects.js";
import { notice, state } from "../parts/states.js";

const STEP = 20;
const MOST = 500;

function meaning(weakBelow) {
  const weak = weakBelow < 1 ? `Under ${weakBelow.toFixed(2)} is weak here.` : "No picture fits these words well.";
  return `A score says how alike the query and the moment are, up to 1. It is not a probability. ${weak}`;
}

/** `label` names the query in selects. */
export async function hitList(query, label, signal) {
  const { text, video, time, by, find } = query;
  const isOwn = (hit) => hit.video.id === video && hit.start <= Number(time) && Number(time) <= hit.end;
  const [shown, total] = [[], h("h2", { role: "status" })];
  let [k, weakBelow] = [0, 0];

  const card = (hit) =>
    momentCard(hit, signal, {
      find,
      label,
      name: text,
      figure: `${hit.score.toFixed(2)}${hit.weak ? " · weak" : ""}`,
      remark: isOwn(hit) && "The moment that you searched by",
    });

  // A longer list may order its hits anew and cut them differently, so only stretches not yet shown are added.
  async function next() {
    k += STEP;
    const { hits, weak_below } = await get("search", { ...query, k }, signal);
    const added = hits.filter((hit) => !shown.some((other) => overlaps(hit, other)));
    shown.push(...added);
    weakBelow = weak_below;
    const weak = shown.filter((hit) => hit.weak).length;
    put(total, count(shown.length, "hit"), weak > 0 && `, ${weak === shown.length ? "all" : weak} weak`);
    return { cards: added.map(card), isLast: hits.length < k || k >= MOST };
  }

  const grid = await growingGrid(signal, "More hits", next);
  if (!shown.length) return state("search", `The index holds no ${find}`, "Try finding the other kind.");
  const others = shown.filter((hit) => !isOwn(hit));
  const selects = () => shown.map((hit) => asSelect(hit, label));
  const button = (symbol, words, onclick) => h("button", { class: "button quiet", onclick }, icon(symbol), words);
  return [
    !text && by !== find && !library.model.reliable
      ? notice("This model has not learned, so these may be no better than chance.")
      : others.length > 0 &&
        others.every((hit) => hit.weak) &&
        notice(`Nothing ${others.length < shown.length ? "else " : ""}fits well. These are only the nearest moments.`),
    h(
      "div",
      { class: "bar" },
      total,
      h("p", { class: "remark" }, meaning(weakBelow)),
      h(
        "span",
        { class: "buttons" },
        button("star", "Select all", () => gather(selects())),
        button("download", "CSV", () => download(selects(), "csv", "hits")),
      ),
    ),
    grid,
  ];
}
