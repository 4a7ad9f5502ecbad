// Shows the view that the address names.
import { current, onChange } from "./lib/address.js";
import { get } from "./lib/api.js";
import { h } from "./lib/dom.js";
import { acceptDrops } from "./parts/files.js";
import { showLibrary } from "./parts/header.js";
import { failure, state } from "./parts/states.js";
import { browse } from "./views/browse.js";
import { discover } from "./views/discover.js";
import { search, searchByFile } from "./views/search.js";
import { watch } from "./views/watch.js";

// A view takes the library and a signal that ends it. It gives its element, and `show`, which takes each new address.
const VIEWS = new Map(Object.entries({ browse, search, watch, discover }));
const main = document.querySelector("main");
let open = null;

function lost() {
  const home = h("a", { class: "button", href: "#/browse" }, "Browse the videos");
  return { element: state("search", "There is no such page", "Check the address.", home), show() {} };
}

async function route(library) {
  const { view, params } = current();
  const key = view === "watch" ? `watch ${params.video}` : view;
  const isNew = key !== open?.key;
  if (isNew) {
    const isFirst = open === null;
    open?.life.abort();
    const life = new AbortController();
    open = { key, life, ...(VIEWS.get(view) ?? lost)(library, life.signal) };
    main.replaceChildren(open.element);
    if (!isFirst) main.focus({ preventScroll: true });
    for (const link of document.querySelectorAll(".top nav a")) {
      link.ariaCurrent = link.hash === `#/${view}` ? "page" : null;
    }
  }
  const { top } = history.state ?? {};
  if (isNew) scrollTo(0, 0);
  await open.show(params);
  if (top !== undefined) scrollTo(0, top);
}

async function start() {
  try {
    const library = await get("library");
    showLibrary(library);
    acceptDrops(library, () => open.taker?.() ?? searchByFile);
    onChange(() => route(library));
    route(library);
  } catch (error) {
    main.replaceChildren(failure(error, start));
  }
}

start();
