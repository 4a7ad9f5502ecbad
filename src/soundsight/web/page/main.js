// Shows the view that the address names.
import { current, onChange, remember } from "./lib/address.js";
import { h } from "./lib/dom.js";
import { loadLibrary } from "./lib/library.js";
import { acceptDrops } from "./parts/files.js";
import { showLibrary } from "./parts/header.js";
import { showLessonBar } from "./parts/lesson-bar.js";
import { failure, state } from "./parts/states.js";
import { searchByFile } from "./search/box.js";
import { browse } from "./views/browse.js";
import { discover } from "./views/discover.js";
import { events } from "./views/events.js";
import { search } from "./views/search.js";
import { selects } from "./views/selects.js";
import { teach } from "./views/teach.js";
import { watch } from "./views/watch.js";

// A view takes a signal that ends it. It gives its element, and `show`, which takes each new address's parameters and
// whether the visitor is coming back to it.
const VIEWS = new Map(Object.entries({ browse, discover, events, search, selects, teach, watch }));
// A change of this parameter makes another page of the view, which starts at the top.
const SUBJECTS = new Map(Object.entries({ discover: "group", events: "label", watch: "video" }));
const main = document.querySelector("main");
let open = null;

function lost() {
  const home = h("a", { class: "button", href: "#/search" }, "Search the footage");
  return { element: state("search", "There is no such page", "Check the address.", home), show() {} };
}

async function route() {
  const { view, params } = current();
  const key = `${view} ${params[SUBJECTS.get(view)]}`;
  const isNew = key !== open?.key;
  const { top, isVisited = false } = history.state ?? {};
  remember({ isVisited: true });
  if (isNew) {
    const isFirst = open === null;
    open?.life.abort();
    const life = new AbortController();
    open = { key, life, ...(VIEWS.get(view) ?? lost)(life.signal) };
    main.replaceChildren(open.element);
    if (!isFirst) main.focus({ preventScroll: true });
    for (const link of document.querySelectorAll(".top nav a")) {
      link.ariaCurrent = link.hash === `#/${view}` ? "page" : null;
    }
    scrollTo(0, 0);
  }
  const shown = open;
  await open.show(params, isVisited);
  if (top !== undefined && open === shown) scrollTo(0, top);
}

async function start() {
  try {
    await loadLibrary();
    showLibrary();
    showLessonBar();
    acceptDrops(() => ({ use: open.taker?.() ?? searchByFile, life: open.life.signal }));
    onChange(route);
    route();
  } catch (error) {
    main.replaceChildren(failure(error, start));
  }
}

start();
