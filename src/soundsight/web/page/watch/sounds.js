// The sounds that can be put under a video: its own, a file, others from the footage, and those of a picked object.
import { link } from "../lib/address.js";
import { get } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { clock, percent } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { iconLink, thumbnail, watchLink } from "../parts/cards.js";
import { fileButton } from "../parts/files.js";
import { loading, slot, state } from "../parts/states.js";

const FOUND = 8;

export const keyOf = ({ sound, sound_time, upload }) =>
  upload ?? (sound ? `${sound} ${Number(sound_time).toFixed(3)}` : "own");

/** `swap` takes a sound's part of the address, `swapFile` an upload, and `unpick` nothing. */
export function soundPanel(library, video, life, { swap, swapFile, unpick }) {
  const [mine, heading] = [h("ul", { class: "sounds" }), h("div", { class: "lead" })];
  const list = slot(life, () => loading("Finding sounds…"));
  const element = h(
    "aside",
    { class: "panel", "aria-label": "Sounds" },
    h("div", { class: "bar" }, h("h2", {}, "Sound"), fileButton(library, "Use a file", swapFile, "button quiet")),
    mine,
    heading,
    list.element,
  );
  let [chosen, picked, listed] = [null, null, null];

  const row = (sound, picture, title, remark, ...tools) =>
    h(
      "li",
      {},
      h(
        "button",
        { "data-sound": keyOf(sound), onclick: () => swap(sound) },
        h("span", { class: "frame" }, picture),
        h("span", { class: "words" }, h("span", { class: "name" }, title), h("span", { class: "remark" }, remark)),
        icon("speaker"),
      ),
      tools,
    );

  const momentRow = ({ video: other, time }, remark) =>
    row(
      { sound: other.id, sound_time: time },
      thumbnail(other, time),
      other.name,
      `${clock(time)} · ${remark}`,
      iconLink("right", `Watch ${other.name}`, watchLink(other, time)),
    );

  async function typicalSounds(signal) {
    const { clusters } = await get("clusters/sounds", {}, signal);
    if (!clusters.length) return state("wave", "The index holds no sounds", "Use a file instead.");
    return h(
      "ul",
      { class: "sounds" },
      clusters.map(({ examples, share }) =>
        momentRow(examples.find((own) => own.video.id !== video.id) ?? examples[0], `${percent(share)} of sounds`),
      ),
    );
  }

  async function soundsOfObject(query, signal) {
    const { hits } = await get("search", { ...query, k: FOUND }, signal);
    return [
      h(
        "ul",
        { class: "sounds found" },
        hits.map((hit) => momentRow(hit, `score ${hit.score.toFixed(2)}`)),
      ),
      h("a", { class: "button quiet", href: link("search", query) }, "All hits", icon("right")),
    ];
  }

  function markChosen() {
    for (const button of element.querySelectorAll("[data-sound]")) button.ariaPressed = button.dataset.sound === chosen;
  }

  function show(params) {
    const { upload, name, at, x, y } = params;
    chosen = keyOf(params);
    if (listed !== (upload ?? "")) {
      const blank = h("span", { class: "blank" }, icon("wave"));
      put(
        mine,
        row({}, thumbnail(video), "Its own sound", video.has_sound ? "As recorded" : "It has none"),
        upload && row({ upload, name }, blank, name ?? "Your file", "Your file"),
      );
      listed = upload ?? "";
    }
    markChosen();
    if (picked === `${at} ${x} ${y}`) return;
    picked = `${at} ${x} ${y}`;
    put(
      heading,
      x
        ? [h("h2", {}, "This object would make"), h("button", { class: "text", onclick: unpick }, "Clear")]
        : [h("h2", {}, "Swap in another"), h("p", {}, "The heatmap moves to its source.")],
    );
    const query = { video: video.id, time: at, x, y, find: "sounds" };
    list.fill((signal) => (x ? soundsOfObject(query, signal) : typicalSounds(signal))).then(markChosen);
  }

  return { element, show };
}
