// What the visitor's ticks and crosses would find, before they are saved as a kind of sound.
import { link } from "../lib/address.js";
import { postJson } from "../lib/api.js";
import { h, setTitle } from "../lib/dom.js";
import { count, percent } from "../lib/format.js";
import { momentCard } from "../parts/cards.js";
import { lesson, lessonBody, markOf } from "../parts/lesson.js";
import { growingGrid } from "../parts/pages.js";
import { loading, slot, state } from "../parts/states.js";

const PAGE = 20;
const DOUBTS = 5;

const lead = (title, text) => h("div", { class: "lead" }, h("h2", { role: "status" }, title), h("p", {}, text));

export function teach(life) {
  const results = slot(life, () => loading("Learning from your marks…"));
  let before = null;

  async function trial(signal) {
    const { total, events, misses } = await (await postJson("kinds/try", lessonBody(), signal)).json();
    const card = (event) =>
      momentCard({ ...event, weak: event.score === null }, signal, {
        figure: event.score === null ? "Left out" : `${percent(event.score)} sure`,
      });
    const unmarked = (list) => list.filter((event) => markOf(event) === undefined);
    const doubts = [...unmarked(events.slice(PAGE)).slice(-DOUBTS), ...unmarked(misses)];
    const change =
      before === null || before === total ? "" : `, where there ${before === 1 ? "was" : "were"} ${before}`;
    before = total;
    let listed = 0;
    const next = () => ({ cards: events.slice(listed, (listed += PAGE)).map(card), isLast: listed >= events.length });
    return [
      lead(
        `It finds ${count(total, "event")}${change}`,
        "The surest come first. Cross those that are wrong, update the list, and save it when it is good.",
      ),
      await growingGrid(signal, "More events", next),
      doubts.length > 0 && [
        lead("Worth marking next", "It is least sure of these, so a tick or a cross teaches it most."),
        h("div", { class: "grid doubts" }, doubts.map(card)),
      ],
    ];
  }

  const marked = slot(life, () => null);
  const markList = (signal) =>
    lesson.value.marks.length > 0 && [
      lead("Your marks", "Press a tick or a cross again to take it away."),
      h(
        "div",
        { class: "grid marks" },
        lesson.value.marks.map((mark) => momentCard(mark, signal)),
      ),
    ];

  function show() {
    setTitle("Teach a sound");
    scrollTo(0, 0);
    marked.fill(markList);
    if (lesson.value.marks.length) return results.fill(trial);
    const start = h("a", { class: "button", href: link("search") }, "Search the footage");
    return results.fill(() =>
      state("check", "Nothing is marked yet", "Tick a few hits of a search, or some moments of a video.", start),
    );
  }

  lesson.addEventListener("change", () => lesson.value.marks.length || show(), { signal: life });
  return { element: h("section", {}, h("h1", {}, "Teach a sound"), results.element, marked.element), show };
}
