// What is being served, and anything about it that a visitor must know.
import { post, url } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { count, length, number } from "../lib/format.js";
import { library } from "../lib/library.js";
import { gathered } from "./selects.js";
import { notice, working } from "./states.js";

async function reopen() {
  if (await working("Opening the index…", () => post("library/reopen"))) location.reload();
}

export function showLibrary() {
  const { name, indexed, seconds, stale, unfinished, has_report, model } = library;
  put(
    document.querySelector("#library"),
    h("b", {}, name),
    `${count(indexed, "file")} · ${length(seconds)}`,
    has_report && h("a", { class: "text", href: url("report") }, "Report"),
  );
  put(
    document.querySelector("#notices"),
    !model.reliable && notice(model.summary),
    stale &&
      notice("The index has been updated. ", h("button", { class: "text", onclick: reopen }, "Show the new one")),
    unfinished > 0 && notice(`The index is not finished: ${count(unfinished, "more file")} to go.`),
  );
  gathered.watch((all) => put(document.querySelector("#gathered"), all.length > 0 && number(all.length)));
}
