// The front door: a query, and the moments that go with it.
import { link } from "../lib/address.js";
import { h, put, setTitle } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { findFor, library } from "../lib/library.js";
import { choice } from "../parts/choice.js";
import { copyOf } from "../parts/files.js";
import { skeletons, slot } from "../parts/states.js";
import { searchBox } from "../search/box.js";
import { hitList } from "../search/hits.js";
import { starters, welcome } from "../search/start.js";
import { describeMoment, describeUpload } from "../search/subject.js";

const FINDS = { frames: "What is seen", sounds: "What is heard" };

export function search(life) {
  const [greeting, box] = [welcome(), searchBox(life)];
  const [bySide, findSide] = [choice("Search by"), choice("Find")];
  const [picture, heading] = [h("div", { class: "picture" }), h("div", { class: "heading" })];
  const side = (words, { element }) => h("div", {}, h("span", {}, words), element);
  const [byRow, findRow] = [side("By its", bySide), side("Look through", findSide)];
  const query = h("div", { class: "query" }, picture, heading, h("div", { class: "sides" }, byRow, findRow));
  const results = slot(life, () => skeletons(10));
  let subject = {};

  function showSides(params, { by, find }) {
    const to = (changes) => link("search", { ...params, pages: null, ...changes });
    const toSide = (side, more) => to({ by: side, find: findFor(side, find), ...more });
    const finds = library.searches[params.text ? "words" : by] ?? [];
    [byRow.hidden, findRow.hidden] = [!subject.has_picture || !subject.has_sound, finds.length < 2];
    bySide.set(by, [
      ["frames", [icon("picture"), params.x ? "Object" : "Picture"], toSide("frames")],
      ["sounds", [icon("wave"), "Sound"], toSide("sounds", { x: null, y: null })],
    ]);
    findSide.set(
      find,
      finds.map((value) => [value, FINDS[value], to({ find: value })]),
    );
  }

  /** Whatever the last subject was playing stops, since it leaves the page. */
  async function showSubject(params) {
    const { text, upload, upload_time, video, time } = params;
    const key = JSON.stringify([text, upload, copyOf(upload), upload_time, video, time]);
    if (key === subject.key) return;
    subject.life?.abort();
    const own = (subject = { life: new AbortController() });
    scrollTo(0, 0);
    query.hidden = true;
    put(picture);
    const signal = AbortSignal.any([life, own.life.signal]);
    Object.assign(own, upload ? describeUpload(params) : video && (await describeMoment(params, signal)), { key });
    put(picture, own.picture);
    put(heading, own.heading);
    query.classList.toggle("words", !own.picture);
  }

  async function hits(params, signal) {
    const { text, video, time, x, y, upload, upload_time, by = "frames" } = params;
    const find = params.find ?? findFor(text ? "words" : by, "frames");
    await showSubject(params);
    signal.throwIfAborted();
    setTitle(text ?? `Search by ${subject.name}`);
    showSides(params, { by, find });
    query.hidden = false;
    return hitList({ text, video, time, x, y, upload, upload_time, by, find }, text ?? `like ${subject.name}`, signal);
  }

  function show(params) {
    const hasQuery = Boolean(params.text || params.video || params.upload);
    greeting.hidden = hasQuery;
    element.classList.toggle("start", !hasQuery);
    box.input.value = params.text ?? "";
    if (hasQuery) return results.fill((signal) => hits(params, signal));
    setTitle("Search");
    showSubject({});
    query.hidden = true;
    if (matchMedia("(pointer: fine)").matches) box.input.focus({ preventScroll: true }); // a phone would raise its keys
    return results.fill(starters);
  }

  const element = h("section", {}, greeting, box.element, query, results.element);
  return { element, show };
}
