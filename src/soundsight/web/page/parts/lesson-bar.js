// The bar that stays at the foot of the page while there are marks to learn from.
import { current, go } from "../lib/address.js";
import { postJson } from "../lib/api.js";
import { h, isShortcut, put } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { askTwice } from "./choice.js";
import { dropMarks, lesson, lessonBody } from "./lesson.js";
import { toast, working } from "./states.js";

function outcome({ label, events, check, knows_only_recordings }) {
  const proof = knows_only_recordings
    ? "It may know only these recordings, so mark it in others too."
    : check
      ? `Tried on recordings that it had not heard, it found ${check.found} of your ${check.examples}.`
      : "Mark it in a second recording to learn how well it does.";
  return `Saved “${label}”, with ${count(events, "event")}. ${proof}`;
}

export function showLessonBar() {
  const form = document.querySelector("#lesson");
  const oninput = () => (lesson.value = { ...lesson.value, label: name.value });
  const label = "Name of the sound";
  const name = h("input", { placeholder: label, "aria-label": label, maxlength: 100, required: true, oninput });
  const [tally, next] = [h("p", { role: "status" }), h("button", { class: "button", formnovalidate: true })];
  const keep = h("button", { type: "button", class: "button primary", onclick: save }, "Save");
  const field = h("label", { class: "field" }, name);

  async function save() {
    name.value = name.value.trim();
    if (!name.reportValidity()) return;
    const { marks } = lesson.value;
    const taught = await working("Learning…", async () => (await postJson("kinds", lessonBody())).json());
    if (!taught) return;
    if (current().view === "teach") go("events", { label: taught.label });
    dropMarks(marks);
    toast(outcome(taught), "check");
  }

  function show() {
    const { label, marks } = lesson.value;
    const [ticks, isTeaching] = [marks.filter((mark) => mark.present).length, current().view === "teach"];
    form.hidden = !marks.length;
    field.hidden = keep.hidden = !isTeaching;
    if (name.value !== label) name.value = label;
    put(tally, !isTeaching && label && h("strong", {}, label), `${ticks} ticked, ${marks.length - ticks} crossed`);
    put(next, isTeaching ? "Update the list" : "Find more like these").classList.toggle("primary", !isTeaching);
    next.title = "T moves here";
  }

  put(
    form,
    tally,
    field,
    next,
    keep,
    askTwice("Discard", "Discard the marks?", () => lesson.clear()),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    go("teach");
  });
  addEventListener("keydown", (event) => isShortcut(event) && event.key === "t" && next.focus());
  addEventListener("hashchange", show);
  lesson.watch(show);
}
