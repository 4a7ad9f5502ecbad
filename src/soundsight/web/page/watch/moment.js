// Taking the playhead's moment elsewhere: into the address, into a search, and into a lesson.
import { amend, current, link } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { throttled } from "../lib/throttle.js";
import { lesson, markOf, toggleMark } from "../parts/lesson.js";
import { iconButton } from "../parts/tools.js";

const SAVE_MS = 1000;

/** So that a bookmark, a reload, and Back from a search all return to the same moment. */
export function keepTimeInAddress(player, life) {
  function save() {
    const { view, params } = current();
    const isShown = !life.aborted && view === "watch" && params.video === player.video.id;
    if (isShown && Math.abs((params.time ?? -1) - player.time) > 0.01) amend({ time: player.time });
  }
  const timer = setInterval(save, SAVE_MS);
  life.addEventListener("abort", () => clearInterval(timer));
  addEventListener("click", save, { capture: true, signal: life });
  player.addEventListener("change", throttled(save));
}

/** "This sound" is whichever is on. `position` gives the time within a dropped one. */
export function searchButtons(player, position) {
  const { id, has_picture, has_sound } = player.video;
  function heard() {
    const { sound, sound_time, upload, name } = current().params;
    if (upload) return { upload, upload_time: position(), name, has: "sounds" };
    return sound ? { video: sound, time: sound_time } : { video: id, time: player.time };
  }
  function button(by, symbol, label, query) {
    const here = () => link("search", { ...query(), by, find: by });
    const aim = ({ currentTarget }) => (currentTarget.href = here());
    return h("a", { class: "button", href: here(), onpointerdown: aim, onclick: aim }, icon(symbol), label);
  }
  const frame = button("frames", "picture", "This frame", () => ({ video: id, time: player.time }));
  const sound = button("sounds", "wave", "This sound", heard);
  return {
    element: h("div", { class: "actions" }, h("span", {}, "Search by"), has_picture && frame, sound),
    show: (isSwapped) => (sound.hidden = !has_sound && !isSwapped),
  };
}

export function markButtons(player, life) {
  const here = () => ({ video: player.video, time: +player.time.toFixed(3) });
  const tick = iconButton("check", "Tick this moment: the sound is here (Y)", () => toggleMark(here(), true));
  const cross = iconButton("cross", "Cross this moment: the sound is not here (N)", () => toggleMark(here(), false));
  const element = h("span", { class: "marking" }, h("span", {}, "Teach"), tick, cross);
  function showMark() {
    const mark = markOf(here());
    [tick.ariaPressed, cross.ariaPressed] = [mark === true, mark === false];
  }
  lesson.watch(showMark, life);
  player.addEventListener("change", showMark);
  // A mark is of the video's own sound, so none can be made while another is heard.
  return { element, tick, cross, show: (isSwapped) => (element.hidden = tick.disabled = cross.disabled = isSwapped) };
}
