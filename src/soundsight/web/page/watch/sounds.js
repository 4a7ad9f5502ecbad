// The sounds that can be put under a video: its own, a file, others from the footage, and those of a picked object.
import { link } from "../lib/address.js";
import { get } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { clock, percent } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { thumbnail, watchLink } from "../parts/cards.js";
import { fileButton } from "../parts/files.js";
import { loading, slot, state } from "../parts/states.js";
import { iconLink } from "../parts/tools.js";

const FOUND = 8;

export const keyOf = ({ sound, sound_time, upload }) =>
  upload ?? (sound ? `${sound} ${Number(sound_time).toFixed(3)}` : "own");

/** `swap` takes a sound's part of the address, `swapFile` an upload, and `unpick` nothing. */
export function soundPanel(video, life, { swap, swapFile, unpick }) {
  const [mine, heading] = [h("ul", { class: "sounds" }), h("div", { class: "lead" })];
  const list = slot(life, () => loading("Finding sounds…"));
  const element = h(
    "aside",
    { class: "panel", "aria-label": "Sounds" },
    h("div", { class: "bar" }, h("h2", {}, "Sound"), fileButton("Use a file", swapFile, life, "button quiet")),
    mine,
    heading,
    list.element,
  );
  let [chosen, picked, extra] = [null, null, null];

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

  const momentRow = ({ video: other, time }, title, remark) =>
    row(
      { sound: other.id, sound_time: time },
      thumbnail(other, time),
      title,
      `${remark} · ${clock(time)}`,
      iconLink("right", `Watch ${other.name}`, watchLink(other, time)),
    );

  async function typicalSounds(signal) {
    const { clusters } = await get("clusters/sounds", {}, signal);
    if (!clusters.length) return state("wave", "The index holds no sounds", "Use a file instead.");
    const rows = clusters.map(({ name, share, examples }) => {
      const example = examples.find((own) => own.video.id !== video.id) ?? examples[0];
      return momentRow(example, name, `${percent(share)} of sounds`);
    });
    return h("ul", { class: "sounds" }, rows);
  }

  async function soundsOfObject(query, signal) {
    const { hits } = await get("search", { ...query, k: FOUND }, signal);
    return [
      hits.every((hit) => hit.weak) && h("p", { class: "remark caution" }, "No sound fits it well."),
      h(
        "ul",
        { class: "sounds found" },
        hits.map((hit) => momentRow(hit, hit.video.name, `${hit.weak ? "weak, " : ""}score ${hit.score.toFixed(2)}`)),
      ),
      h("a", { class: "button quiet", href: link("search", query) }, "All hits", icon("right")),
    ];
  }

  const buttonsIn = (parent) => [...parent.querySelectorAll("[data-sound]")];

  /** The sound that is on always has a marked row. One is added for it if the list below has none. */
  function markChosen() {
    const isListed = [own, list.element].flatMap(buttonsIn).some((button) => button.dataset.sound === chosen.key);
    if (!isListed && buttonsIn(extra ?? own)[0].dataset.sound !== chosen.key) {
      const { upload, name, video: other, time } = chosen;
      const blank = h("span", { class: "blank" }, icon("wave"));
      extra?.remove();
      extra = upload
        ? row({ upload, name }, blank, name, "Your file, up to a minute of it")
        : other && momentRow({ video: other, time }, name, "Swapped in");
      if (extra) mine.append(extra);
    }
    for (const button of buttonsIn(element)) button.ariaPressed = button.dataset.sound === chosen.key;
  }

  const own = row({}, thumbnail(video), "Its own sound", video.has_sound ? "As recorded" : "It has none");
  put(mine, own);
  chosen = { key: "own" };

  return {
    element,
    /** `sound` has the `key` of the one that is on. Another than its own has a `name`, and `upload` or `video` and `time`. */
    choose(sound) {
      chosen = sound;
      markChosen();
    },
    async show({ at, x, y }) {
      if (picked === `${at} ${x} ${y}`) return;
      picked = `${at} ${x} ${y}`;
      put(
        heading,
        x
          ? [h("h2", {}, "This object would make"), h("button", { class: "text", onclick: unpick }, "Clear")]
          : [h("h2", {}, "Swap in another"), h("p", {}, "The heatmap moves to its source.")],
      );
      const query = { video: video.id, time: at, x, y, find: "sounds" };
      await list.fill((signal) => (x ? soundsOfObject(query, signal) : typicalSounds(signal)));
      markChosen();
    },
    /** Bring the list to where it can be seen: on a phone, just under the element `video`. */
    reveal(above) {
      const isBelow = element.getBoundingClientRect().top >= above.getBoundingClientRect().bottom;
      if (isBelow) scrollBy(0, heading.getBoundingClientRect().top - above.offsetHeight);
      else element.scrollTo(0, 0);
    },
  };
}
