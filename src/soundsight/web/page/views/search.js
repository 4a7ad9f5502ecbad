// A query, and the moments that go with it.
import { go, link } from "../lib/address.js";
import { get, url, videoPath } from "../lib/api.js";
import { h, put, setTitle } from "../lib/dom.js";
import { clock, count } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { momentCard, playable, watchLink } from "../parts/cards.js";
import { choice } from "../parts/choice.js";
import { copyOf, fileButton, limit } from "../parts/files.js";
import { skeletons, slot, state } from "../parts/states.js";

const STEP = 20;
const MOST = 500;
const STARTERS = 10;

export function searchByFile({ id, name, has_picture, has_sound }) {
  const has = has_picture && has_sound ? "both" : has_sound ? "sounds" : "frames";
  go("search", { upload: id, name, has, by: has_sound ? "sounds" : "frames", find: "frames" });
}
searchByFile.label = "Drop a sound, a picture or a clip to search by it";

/** The page's own copy of an uploaded file, if it still has one that this browser can show. */
function uploadPicture({ upload, has }) {
  const [src, blank] = [copyOf(upload), h("span", { class: "blank" }, icon(has === "sounds" ? "wave" : "picture"))];
  const clip = () => h("video", { src, controls: true, onerror: ({ target }) => target.replaceWith(blank) });
  const still = () => h("img", { src, alt: "", onerror: ({ target }) => target.replaceWith(clip()) });
  const sound = () => [blank, h("audio", { src, controls: true, onerror: ({ target }) => target.remove() })];
  return h("span", { class: "frame" }, !src ? blank : has === "sounds" ? sound() : has === "frames" ? still() : clip());
}

async function starters(library, life, signal) {
  const { videos } = await get("videos", { limit: STARTERS }, signal);
  return [
    h(
      "div",
      { class: "dropzone" },
      h("h1", {}, "Search by a sound, a picture or a clip"),
      h(
        "p",
        {},
        `Drop a file anywhere on this page, up to ${limit(library)}. It is deleted as soon as it has been read.`,
      ),
      fileButton(library, "Choose a file", searchByFile, "button primary"),
    ),
    videos.length > 0 && [
      h(
        "div",
        { class: "lead" },
        h("h2", {}, "Or start from a moment"),
        h(
          "p",
          {},
          "Under any moment, ",
          icon("picture"),
          " searches by its picture and ",
          icon("wave"),
          " by its sound.",
        ),
      ),
      h(
        "div",
        { class: "grid" },
        videos.map((video) => momentCard({ video, time: (video.start + video.end) / 2 }, life)),
      ),
    ],
  ];
}

export function search(library, life) {
  const [bySide, findSide] = [choice("Search by"), choice("Find")];
  const [picture, heading] = [h("div", { class: "picture" }), h("div", { class: "heading" })];
  const query = h(
    "div",
    { class: "query", hidden: true },
    picture,
    heading,
    h("div", { class: "sides" }, h("span", {}, "By its"), bySide.element, h("span", {}, "find"), findSide.element),
    h("div", { class: "another" }, fileButton(library, "Use a file", searchByFile)),
  );
  const results = slot(life, () => skeletons(10));
  let subject = {};

  function showSides(params, { has_picture, has_sound }) {
    const { by = "frames", find = "frames" } = params;
    const to = (changes) => link("search", { ...params, k: null, ...changes });
    bySide.set(by, [
      ["frames", [icon("picture"), params.x ? "Object" : "Picture"], has_picture && to({ by: "frames" })],
      ["sounds", [icon("wave"), "Sound"], has_sound && to({ by: "sounds", x: null, y: null })],
    ]);
    findSide.set(find, [
      ["frames", "Frames", to({ find: "frames" })],
      ["sounds", "Sounds", to({ find: "sounds" })],
    ]);
  }

  async function showQuery(params, signal) {
    const key = params.upload ?? `${params.video} ${params.time}`;
    if (key !== subject.key) {
      scrollTo(0, 0);
      query.hidden = true;
      subject = { key, ...(params.upload ? describeUpload(params) : await describeMoment(params, signal)) };
    }
    setTitle(`Search by ${subject.name}`);
    showSides(params, subject);
    query.hidden = false;
  }

  function describeUpload(params) {
    const name = params.name ?? "Your file";
    put(picture, uploadPicture(params));
    put(heading, h("p", {}, "Searching by your file"), h("h1", {}, name));
    return { name, has_picture: params.has !== "sounds", has_sound: params.has !== "frames" };
  }

  async function describeMoment(params, signal) {
    const [video, time] = [await get(videoPath(params.video), {}, signal), Number(params.time) || 0];
    put(picture, playable({ video, time }, life));
    put(
      heading,
      h("p", {}, `Searching by the moment at ${clock(time)} of`),
      h("h1", {}, h("a", { href: watchLink(video, time) }, video.name)),
    );
    return video;
  }

  async function hitList(params, signal) {
    const { video, time, x, y, upload, by = "frames", find = "frames" } = params;
    const asked = { video, time, x, y, upload, by, find, k: Number(params.k) || STEP };
    await showQuery(params, signal);
    const { hits } = await get("search", asked, signal);
    if (!hits.length) return state("search", `The index holds no ${find}`, "Try finding the other kind.");
    const isGuess = by !== find && !library.model.reliable;
    const more = link("search", { ...params, k: Math.min(asked.k + STEP, MOST) });
    const keepPlace = (event) => {
      event.preventDefault();
      history.replaceState({ top: scrollY }, "", more);
      dispatchEvent(new Event("hashchange"));
    };
    return [
      h(
        "div",
        { class: "bar" },
        h("h2", { role: "status" }, count(hits.length, "hit")),
        h(
          "p",
          { class: isGuess && "caution" },
          isGuess ? "This model has not learned, so these may be no better than chance." : "Best first",
        ),
        h(
          "a",
          { class: "button quiet", href: url("search.csv", asked), download: "hits.csv" },
          icon("download"),
          "CSV",
        ),
      ),
      h(
        "div",
        { class: "grid hits" },
        hits.map((hit) => momentCard(hit, signal, { find, figure: hit.score.toFixed(2) })),
      ),
      hits.length === asked.k &&
        asked.k < MOST &&
        h("div", { class: "pager" }, h("a", { class: "button", href: more, onclick: keepPlace }, "More hits")),
    ];
  }

  function show(params) {
    if (params.video || params.upload) return results.fill((signal) => hitList(params, signal));
    setTitle("Search");
    query.hidden = true;
    return results.fill((signal) => starters(library, life, signal));
  }

  return { element: h("section", {}, query, results.element), show };
}
