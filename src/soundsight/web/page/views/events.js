// The log: every name that is heard in the footage, and every occurrence of one.
import { amend, current, go, link } from "../lib/address.js";
import { get, request, url } from "../lib/api.js";
import { h, put, setTitle } from "../lib/dom.js";
import { clock, count } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { eventCard, playable } from "../parts/cards.js";
import { askTwice, backLink, choice } from "../parts/choice.js";
import { growingGrid } from "../parts/pages.js";
import { asSelect, gather, MOST_SELECTS } from "../parts/selects.js";
import { loading, slot, state, toast, working } from "../parts/states.js";

const PAGE = 40;
const PLACES = { all: "All", true: "On screen", false: "Off screen" };

const nothingNamed = () =>
  state(
    "wave",
    "No sound has a name yet",
    "Search for a sound and tick a few hits to teach it one. An index that is made with a sound model knows hundreds.",
    h("a", { class: "button", href: link("search") }, "Search the footage"),
  );

const nameLink = ({ label, taught, events, videos }) =>
  h(
    "a",
    { href: link("events", { label }) },
    h("span", { class: "name" }, label, taught && h("span", { class: "tag" }, "taught")),
    h("span", { class: "remark" }, `${count(events, "event")} in ${count(videos, "file")}`),
  );

async function nameList({ name = "" }, signal) {
  const { names } = await get("events/names", {}, signal);
  if (!names.length) return nothingNamed();
  const list = h("div", { class: "names" });
  function filterList() {
    const words = filter.value.trim().toLowerCase();
    const kept = names.filter(({ label, related }) => [label, ...related].join("\n").toLowerCase().includes(words));
    put(list, kept.length ? kept.map(nameLink) : h("p", {}, `Nothing that is heard here is named like “${words}”.`));
  }
  const filter = h("input", {
    type: "search",
    placeholder: "Filter the names",
    "aria-label": "Filter the names",
    value: name,
    oninput: filterList,
    onchange: () => signal.aborted || amend({ name: filter.value }),
  });
  filterList();
  const about = h("p", {}, "What is heard in the footage. Choose a name to list every occurrence.");
  return [
    h("div", { class: "bar" }, h("h1", {}, "Events"), about, h("label", { class: "field" }, icon("search"), filter)),
    list,
  ];
}

async function forget(label, signal) {
  const isDone = await working("Forgetting…", () => request(url("kinds", { label }), { method: "DELETE" }));
  if (isDone && !signal.aborted) go("events");
}

/** `soundsight teach` may have marked a whole file, or one that is not in the index. */
function savedMark({ id, video, name, time, start, end, present }, label, signal) {
  async function remove() {
    const address = url(`kinds/marks/${id}`, { label });
    if (!(await working("Learning…", () => request(address, { method: "DELETE" })))) return;
    toast(`Removed the mark in ${name}.`, "check");
    if (!signal.aborted) go("events", current().params);
  }
  const when = time !== null && ` at ${clock(time)}`;
  const stretch = start !== null ? { start, end } : time === null && { start: video?.start, end: video?.end };
  return h(
    "article",
    { class: "card" },
    video && playable({ video, label, time: time ?? (stretch.start + stretch.end) / 2, ...stretch }, signal),
    h("span", { class: "name" }, name),
    h("span", { class: "remark" }, present ? "Ticked" : "Crossed", when, !video && ", outside the index"),
    askTwice("Remove", "Remove this mark?", remove),
  );
}

async function savedMarks(label, signal) {
  const { marks } = await get("kinds/marks", { label }, signal);
  const cards = marks.map((mark) => savedMark(mark, label, signal));
  return [
    h("div", { class: "lead" }, h("h2", {}, "Its marks"), h("p", {}, "It has learned from these.")),
    h("div", { class: "grid marks" }, cards),
  ];
}

async function occurrences({ label, in_view }, signal) {
  let [offset, first] = [0, null];
  const grid = await growingGrid(signal, "More events", async () => {
    const page = await get("events", { label, in_view, offset, limit: PAGE }, signal);
    [offset, first] = [offset + PAGE, first ?? page];
    return { cards: page.events.map((event) => eventCard(event, signal, label)), isLast: offset >= page.total };
  });
  async function selectAll() {
    if (first.total > MOST_SELECTS) return toast(`Selects hold up to ${count(MOST_SELECTS, "clip")}.`);
    const all = await working("Gathering…", () => get("events", { label, in_view, limit: MOST_SELECTS }, signal));
    if (all) gather(all.events.map((event) => asSelect(event)));
  }
  return [
    h(
      "div",
      { class: "bar" },
      h("h2", { role: "status" }, count(first.total, "event")),
      h("p", { class: "remark" }, "An event is called on or off screen only where the model is sure."),
      h(
        "span",
        { class: "buttons" },
        first.total > 0 && h("button", { class: "button quiet", onclick: selectAll }, icon("star"), "Select all"),
        first.taught && askTwice("Forget this sound", "Delete its marks?", () => forget(label, signal)),
      ),
    ),
    grid,
    first.taught && (await savedMarks(label, signal)),
  ];
}

export function events(life) {
  const [heading, places] = [h("h1"), choice("Where the source is")];
  const top = h("div", { class: "bar" }, backLink("All names", link("events")), heading, places.element);
  const results = slot(life, () => loading("Reading the log…"));
  function show(params) {
    const { label, in_view = "all" } = params;
    setTitle(label ?? "Events");
    top.hidden = !label;
    if (!label) return results.fill((signal) => nameList(params, signal));
    put(heading, label);
    const to = (value) => link("events", { label, in_view: value === "all" ? null : value });
    places.set(
      in_view,
      Object.entries(PLACES).map(([value, text]) => [value, text, to(value)]),
    );
    return results.fill((signal) => occurrences(params, signal));
  }
  return { element: h("section", {}, top, results.element), show };
}
