// What is being served, and anything about it that a visitor must know.
import { post } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { count, length } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { toast } from "./states.js";

const notice = (...content) => h("div", { class: "notice" }, icon("alert"), h("p", {}, content));

async function reopen() {
  toast("Opening the index…", { busy: true });
  await post("library/reopen").then(
    () => location.reload(),
    (error) => toast(error.message),
  );
}

export function showLibrary({ name, indexed, seconds, stale, unfinished, model }) {
  put(document.querySelector("#library"), h("b", {}, name), `${count(indexed, "file")} · ${length(seconds)}`);
  put(
    document.querySelector("#notices"),
    !model.reliable && notice(model.summary),
    stale &&
      notice("The index has been updated. ", h("button", { class: "text", onclick: reopen }, "Show the new one")),
    unfinished > 0 && notice(`The index is not finished: ${count(unfinished, "more file")} to go.`),
  );
}
