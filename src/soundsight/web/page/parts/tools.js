// What can be done with a moment: search by it, save it, gather it, and tick or cross it.
import { link } from "../lib/address.js";
import { request, url, videoPath } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { findFor } from "../lib/library.js";
import { spanOf } from "../lib/span.js";
import { save } from "./files.js";
import { lesson, markOf, toggleMark } from "./lesson.js";
import { asSelect, gather, gathered, selectKey, ungather } from "./selects.js";
import { working } from "./states.js";

export const iconLink = (symbol, label, href) =>
  h("a", { class: "tool", href, title: label, "aria-label": label }, icon(symbol));

export const iconButton = (symbol, label, onclick) =>
  h("button", { class: `tool ${symbol}`, title: label, "aria-label": label, onclick }, icon(symbol));

function searchLinks({ video, time }, find) {
  const by = (side) => link("search", { video: video.id, time, by: side, find: findFor(side, find) });
  return [
    video.has_picture && iconLink("picture", "Search by this picture", by("frames")),
    video.has_sound && iconLink("wave", "Search by this sound", by("sounds")),
  ];
}

function clipButton(moment) {
  const [{ video }, span] = [moment, spanOf(moment)];
  const stem = video.name.replace(/^.*\/|\.\w+$/g, "");
  const name = `${stem}-${span.start.toFixed(1)}s`;
  const cut = async () => save(await request(url(videoPath(video.id, "/clip"), span)), name);
  return iconButton("download", "Save as a clip", () => working(`Cutting ${video.name}…`, cut));
}

function selectButton(moment, label, life) {
  const select = asSelect(moment, label);
  const button = iconButton("star", "Keep in selects", () =>
    button.ariaPressed === "true" ? ungather(select) : gather([select]),
  );
  const key = selectKey(select);
  gathered.watch((all) => (button.ariaPressed = all.some((other) => selectKey(other) === key)), life);
  return button;
}

function markButton(moment, present, name, life) {
  const [symbol, label] = present ? ["check", "Tick: the sound is here"] : ["cross", "Cross: the sound is not here"];
  const button = iconButton(symbol, label, () => toggleMark(moment, present, name));
  lesson.watch(() => (button.ariaPressed = markOf(moment) === present), life);
  return button;
}

/** `find` is what a search from the moment looks through, `label` names it as a select, and `name` as a sound. */
export const momentTools = (moment, life, { find, label, name = moment.label } = {}) =>
  h(
    "span",
    { class: "tools" },
    searchLinks(moment, find),
    clipButton(moment),
    selectButton(moment, label, life),
    moment.video.has_sound && [true, false].map((present) => markButton(moment, present, name, life)),
  );
