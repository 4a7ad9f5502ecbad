// A video, or a moment of one, as a tile.
import { link } from "../lib/address.js";
import { get, url, videoPath } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { clock, percent, range, sentence } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { spanOf } from "../lib/span.js";
import { Player } from "./player.js";
import { spinner, toast } from "./states.js";
import { momentTools } from "./tools.js";

let stopPlaying = () => {};

export function thumbnail(video, time) {
  const blank = (symbol) => h("span", { class: "blank" }, icon(symbol));
  if (!video.has_picture) return blank("wave");
  const src = url(videoPath(video.id, "/thumbnail"), { time });
  const onerror = ({ target }) => target.replaceWith(blank("alert"));
  return h("img", { loading: "lazy", draggable: "false", alt: "", src, onerror });
}

export const watchLink = (video, time) => link("watch", { video: video.id, time });

/** Where an event's source is, in words, or null if that is not sure. */
export const whereabouts = ({ in_view }) => (in_view == null ? null : in_view ? "on screen" : "off screen");

/** A path breaks best after a folder. */
const breakable = (name) => name.split(/(?<=\/)/).map((part) => [part, h("wbr")]);

export const videoCard = (video) =>
  h(
    "a",
    { class: "card", href: watchLink(video) },
    h(
      "span",
      { class: "frame" },
      thumbnail(video),
      h("span", { class: "chip time" }, clock(Math.round(video.end - video.start))),
    ),
    h("span", { class: "name" }, breakable(video.name)),
    video.reason && h("span", { class: "remark" }, sentence(video.reason)),
  );

/** A picture that plays its moment in place. One plays at a time. */
export function playable(moment, life, ...chips) {
  const [{ video, time }, span] = [moment, spanOf(moment)];
  const [screen, cue] = [h("span", { class: "screen" }), h("span", { class: "cue" }, icon("play"))];
  const button = h(
    "button",
    { class: "frame", "aria-label": `Play ${video.name}, ${range(span)}`, "aria-pressed": "false", onclick },
    thumbnail(video, time),
    screen,
    cue,
    h("span", { class: "chip time" }, range(span)),
    chips,
  );

  async function onclick() {
    const wasPlaying = button.ariaPressed === "true";
    stopPlaying();
    if (wasPlaying) return;
    const turn = new AbortController();
    const signal = AbortSignal.any([life, turn.signal]);
    stopPlaying = () => turn.abort();
    signal.addEventListener("abort", () => {
      button.ariaPressed = "false";
      put(screen);
      put(cue, icon("play"));
    });
    button.ariaPressed = "true";
    put(cue, spinner());
    try {
      const player = new Player(await get(videoPath(video.id), {}, signal), signal);
      player.addEventListener(
        "change",
        () => {
          put(cue, player.waiting && spinner());
          if (player.error) toast(player.error.message);
          if (!player.playing) turn.abort();
        },
        { signal },
      );
      put(screen, player.element);
      player.playPart(span);
    } catch (error) {
      if (!signal.aborted) toast(error.message);
      turn.abort();
    }
  }
  return button;
}

/** `figure` is shown on the picture, and `remark` under the name. The other options are those of `momentTools`. */
export function momentCard(moment, life, { figure, remark, ...options } = {}) {
  const { video, weak } = moment;
  return h(
    "article",
    { class: weak ? "card weak" : "card" },
    playable(moment, life, figure && h("span", { class: "chip score" }, figure)),
    h("a", { class: "name", href: watchLink(video, spanOf(moment).start), title: "Watch it" }, breakable(video.name)),
    remark && h("span", { class: "remark" }, remark),
    momentTools(moment, life, options),
  );
}

export const eventCard = (event, life, name = event.label) =>
  momentCard(event, life, {
    name,
    figure: `${percent(event.score)} sure`,
    remark: [event.label, whereabouts(event)].filter(Boolean).join(" · "),
  });
