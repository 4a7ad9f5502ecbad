// The hits and events that have been gathered, to take to an editor.
import { link } from "../lib/address.js";
import { h, put, setTitle } from "../lib/dom.js";
import { count, length } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { momentCard } from "../parts/cards.js";
import { askTwice } from "../parts/choice.js";
import { growingGrid } from "../parts/pages.js";
import { download, gathered } from "../parts/selects.js";
import { slot, state } from "../parts/states.js";

const PAGE = 60;
const FORMATS = [
  ["xml", "XML timeline", "For Premiere and Resolve"],
  ["otio", "OTIO", "An OpenTimelineIO timeline"],
  ["edl", "EDL", "A CMX 3600 timeline"],
  ["csv", "CSV", "A table"],
  ["zip", "Clips", "A ZIP of video files"],
];

/** A card that is taken out stays in its place until the next visit, so that a slip can be undone. */
function cards(signal) {
  const all = gathered.value;
  if (!all.length) {
    const start = h("a", { class: "button", href: link("search") }, "Search the footage");
    return state("star", "No selects yet", "Press the star under a hit or an event to gather it here.", start);
  }
  let listed = 0;
  const card = (select) => momentCard(select, signal, { remark: select.label });
  return growingGrid(signal, "More selects", () => ({
    cards: all.slice(listed, (listed += PAGE)).map(card),
    isLast: listed >= all.length,
  }));
}

export function selects(life) {
  const [summary, results] = [h("p", { role: "status" }), slot(life, () => null)];
  const buttons = h(
    "span",
    { class: "buttons" },
    FORMATS.map(([suffix, text, title]) =>
      h("button", { class: "button", title, onclick: () => download(gathered.value, suffix) }, icon("download"), text),
    ),
    askTwice("Clear", "Clear them all?", () => {
      gathered.clear();
      show();
    }),
  );
  gathered.watch((all) => {
    const seconds = all.reduce((sum, { start, end }) => sum + end - start, 0);
    put(summary, all.length > 0 && `${count(all.length, "clip")} · ${length(seconds)}`);
    buttons.hidden = !all.length;
  }, life);
  function show() {
    setTitle("Selects");
    return results.fill(cards);
  }
  const bar = h("div", { class: "bar" }, h("h1", {}, "Selects"), summary, buttons);
  return { element: h("section", { class: "selects" }, bar, results.element), show };
}
