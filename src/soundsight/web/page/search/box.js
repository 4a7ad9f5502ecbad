// The one box that takes words, a sound or a picture.
import { current, go } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { findFor, library } from "../lib/library.js";
import { fileButton } from "../parts/files.js";

export const takesWords = () => library.searches.words.length > 0;
export const filesTaken = () => (library.model.needs_motion ? "a sound or a clip" : "a sound, a picture or a clip");

export function searchByFile({ id, name, has_picture, has_sound, is_still }) {
  const has = has_picture && has_sound ? "both" : has_sound ? "sounds" : is_still ? "still" : "frames";
  const by = has_sound ? "sounds" : "frames";
  go("search", { upload: id, name, has, by, find: findFor(by, library.model.reliable ? "frames" : by) });
}
searchByFile.label = "Drop a file to search by it";

export function searchBox(life) {
  const placeholder = "Type words, or drop a file";
  const input = h("input", { type: "search", placeholder, "aria-label": "Search the footage", maxlength: 1000 });
  function onsubmit(event) {
    event.preventDefault();
    const { text, find } = current().params;
    if (input.value.trim()) go("search", { text: input.value.trim(), find: findFor("words", text && find) });
  }
  const element = h(
    "form",
    { class: "box", role: "search", onsubmit },
    takesWords()
      ? [
          h("label", {}, icon("search"), input),
          fileButton("Use a file", searchByFile, life),
          h("button", { class: "button primary" }, "Search"),
        ]
      : [h("p", {}, `Drop ${filesTaken()} here`), fileButton("Choose a file", searchByFile, life, "button primary")],
  );
  return { element, input };
}
