// The video's events under its timeline, in a lane for each name, and the visitor's own marks in one more.
import { link } from "../lib/address.js";
import { get, url, videoPath } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { clock, count, percent, range } from "../lib/format.js";
import { spanOf } from "../lib/span.js";
import { whereabouts } from "../parts/cards.js";
import { lesson } from "../parts/lesson.js";
import { slot } from "../parts/states.js";
import { momentTools } from "../parts/tools.js";

const SHOWN = 5;
const PLACES = { true: "seen", false: "unseen", null: "unsure" };

const describe = (event) =>
  [range(spanOf(event)), whereabouts(event), `${percent(event.score)} sure`].filter(Boolean).join(" · ");

/** `play` takes the span of the event that is chosen. */
export function lanes(player, life, play) {
  const { video } = player;
  const share = (seconds) => seconds / (video.end - video.start);
  const place = (start, end) => ({ "--from": share(start - video.start), "--length": share(end - start) });
  const lane = (name, blocks) => h("div", { class: "lane" }, name, h("div", { class: "track" }, blocks));
  const [named, marks, details] = [slot(life, () => null), h("div"), h("div", { class: "chosen" })];
  let [chosen, detailsLife] = [null, null];

  function choose(event, block) {
    chosen?.block.removeAttribute("aria-current");
    chosen = { event, block };
    block.ariaCurrent = "true";
    detailsLife?.abort();
    detailsLife = new AbortController();
    put(
      details,
      h("a", { class: "text", href: link("events", { label: event.label }), title: "List them all" }, event.label),
      h("span", { role: "status" }, describe(event)),
      momentTools(event, AbortSignal.any([life, detailsLife.signal])),
    );
    play(spanOf(event));
  }

  /** Its name plays its events in turn, which serves the keyboard, and a finger where they are too narrow. */
  function eventLane(label, events) {
    const blocks = events.map((event) => {
      const [title, onclick] = [`${label}, ${describe(event)}`, ({ target }) => choose(event, target)];
      return h("button", {
        class: PLACES[event.in_view],
        title,
        tabindex: -1,
        onclick,
        ...place(event.start, event.end),
      });
    });
    function onclick() {
      const last = events.indexOf(chosen?.event);
      const next = last < 0 ? events.findIndex((event) => event.end > player.time) : last + 1;
      (blocks[next] ?? blocks[0]).click();
    }
    return lane(h("button", { class: "name", title: "Play the next one", onclick }, label), blocks);
  }

  named.fill(async (signal) => {
    const { events } = await get(videoPath(video.id, "/events"), {}, signal);
    if (!events.length) return null;
    const rows = [...Map.groupBy(events, (event) => event.label)].map(([label, own]) => eventLane(label, own));
    const rest = h("div", { hidden: true }, rows.slice(SHOWN));
    function onclick() {
      rest.hidden = false;
      rest.querySelector("button").focus();
      more.remove();
    }
    const more = h("button", { class: "text", onclick }, `Show ${count(rows.length - SHOWN, "more name")}`);
    const key = (kind, text) => h("span", { class: `key ${kind}` }, text);
    const captions = h("a", { class: "text", href: url(videoPath(video.id, "/captions")), download: "" }, "Captions");
    const keys = [key("seen", "On screen"), key("unseen", "Off screen"), key("unsure", "Not sure")];
    return [rows.slice(0, SHOWN), rest, h("p", { class: "keys" }, keys, rows.length > SHOWN && more, captions)];
  });

  lesson.watch((value) => {
    const blocks = value.marks
      .filter((mark) => mark.video.id === video.id)
      .map(({ time, present }) => {
        const [title, onclick] = [`${present ? "Ticked" : "Crossed"} at ${clock(time)}`, () => player.seek(time)];
        return h("button", { class: present ? "ticked" : "crossed", title, onclick, ...place(time, time) });
      });
    put(marks, blocks.length > 0 && lane(h("span", { class: "name" }, "Your marks"), blocks));
  }, life);

  return h("div", { class: "lanes" }, marks, named.element, details);
}
