// Every file of the footage, a page at a time.
import { amend, current, link } from "../lib/address.js";
import { get } from "../lib/api.js";
import { h, setTitle } from "../lib/dom.js";
import { count, number, sentence } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { library } from "../lib/library.js";
import { videoCard } from "../parts/cards.js";
import { choice } from "../parts/choice.js";
import { skeletons, slot, state } from "../parts/states.js";

const SHELVES = { indexed: "Indexed", skipped: "Skipped" };
const PAGE = 60;
const TYPING_MS = 200;

function pager(params, page, total) {
  const last = Math.ceil(total / PAGE);
  const step = (to, ...content) => {
    const href = to >= 1 && to <= last && link("browse", { ...params, page: to });
    return h(
      "a",
      { class: "button", href, "aria-disabled": !href && "true", onclick: () => href && scrollTo(0, 0) },
      content,
    );
  };
  const onchange = ({ target }) =>
    target.reportValidity() && (location.hash = link("browse", { ...params, page: target.value }));
  return (
    last > 1 &&
    h(
      "nav",
      { class: "pager", "aria-label": "Pages" },
      step(page - 1, icon("left"), "Previous"),
      h(
        "label",
        {},
        "Page",
        h("input", { type: "number", min: 1, max: last, value: page, onchange }),
        `of ${number(last)}`,
      ),
      step(page + 1, "Next", icon("right")),
    )
  );
}

const skippedTable = (videos) =>
  h(
    "table",
    { class: "skipped" },
    h("thead", {}, h("tr", {}, h("th", {}, "File"), h("th", {}, "Why it is not in the index"))),
    h(
      "tbody",
      {},
      videos.map(({ name, reason, status }) =>
        h(
          "tr",
          {},
          h("td", {}, name),
          h("td", {}, h("span", { class: `tag ${status}` }, status), sentence(reason ?? "unknown")),
        ),
      ),
    ),
  );

/** `elsewhere` is the number of files of that name in the other list. */
function nothing({ show, name }, total, elsewhere) {
  if (total)
    return state(
      "search",
      "No such page",
      "The list ends before it.",
      h("a", { class: "button", href: link("browse", { show, name }) }, "First page"),
    );
  if (name && elsewhere) {
    const [other, title] = show === "skipped" ? ["indexed", "That is in the index"] : ["skipped", "That was skipped"];
    const button = h("a", { class: "button", href: link("browse", { show: other, name }) }, `Show the ${other} files`);
    return state("search", title, `${count(elsewhere, `${other} file`)} named like “${name}”.`, button);
  }
  if (name) return state("search", "No file has that in its name", `Nothing here is named like “${name}”.`);
  if (show === "skipped") return state("check", "Nothing was skipped", "Every file of the footage is in the index.");
  return state(
    "picture",
    "The index is empty",
    "None of the footage could be read. The list of skipped files says why.",
  );
}

export function browse(life) {
  const shelves = choice("Files to show");
  const results = slot(life, () => skeletons(15));
  let timer;
  function oninput() {
    clearTimeout(timer);
    timer = setTimeout(() => {
      if (life.aborted) return;
      amend({ name: filter.value, page: null });
      show(current().params);
    }, TYPING_MS);
  }
  const filter = h("input", { type: "search", placeholder: "Filter by name", "aria-label": "Filter by name", oninput });

  function show(params) {
    const { show: shelf = "indexed", name = "" } = params;
    const page = Math.max(Math.floor(params.page) || 1, 1);
    const showShelves = (totals) =>
      shelves.set(
        shelf,
        Object.entries(SHELVES).map(([value, text]) => [
          value,
          [text, h("small", {}, number(totals[value]))],
          link("browse", { show: value, name }),
        ]),
      );
    setTitle("Browse");
    filter.value = name;
    if (!name) showShelves(library);
    return results.fill(async (signal) => {
      const other = shelf === "skipped" ? "indexed" : "skipped";
      const [{ total, videos }, elsewhere] = await Promise.all([
        get("videos", { show: shelf, name, offset: (page - 1) * PAGE, limit: PAGE }, signal),
        get("videos", { show: other, name, limit: 1 }, signal),
      ]);
      if (name) showShelves({ [shelf]: total, [other]: elsewhere.total });
      if (!videos.length) return nothing(params, total, elsewhere.total);
      const list = shelf === "skipped" ? skippedTable(videos) : h("div", { class: "grid" }, videos.map(videoCard));
      return [list, pager(params, page, total)];
    });
  }

  const element = h(
    "section",
    {},
    h(
      "div",
      { class: "bar" },
      h("h1", {}, "Footage"),
      shelves.element,
      h("label", { class: "field" }, icon("search"), filter),
    ),
    results.element,
  );
  return { element, show };
}
