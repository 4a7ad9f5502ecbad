// Taking the playhead's moment elsewhere: into the address, and into a search.
import { amend, current, link } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";

const SAVE_MS = 1000; // browsers limit how often the address may change

/** So that a bookmark, and Back from a search, return to the same moment. */
export function keepTimeInAddress(player, life) {
  function save() {
    const { view, params } = current();
    const isShown = view === "watch" && params.video === player.video.id;
    if (isShown && Math.abs((params.time ?? -1) - player.time) > 0.01) amend({ time: player.time });
  }
  const timer = setInterval(save, SAVE_MS);
  life.addEventListener("abort", () => clearInterval(timer));
  addEventListener("click", save, { capture: true, signal: life });
}

export function searchButtons(player) {
  const { id, has_picture, has_sound } = player.video;
  function button(by, symbol, label) {
    const here = () => link("search", { video: id, time: player.time, by, find: by });
    const aim = ({ currentTarget }) => (currentTarget.href = here());
    return h("a", { class: "button", href: here(), onpointerdown: aim, onclick: aim }, icon(symbol), label);
  }
  return h(
    "div",
    { class: "actions" },
    h("span", {}, "Search by"),
    has_picture && button("frames", "picture", "This frame"),
    has_sound && button("sounds", "wave", "This sound"),
  );
}
