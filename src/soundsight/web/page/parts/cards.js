// A video, or a moment of one, as a tile.
import { link } from "../lib/address.js";
import { get, request, url, videoPath } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { clock, sentence } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { Player } from "./player.js";
import { spinner, toast } from "./states.js";

const LEAD_IN = 0.5; // seconds: a moment is the middle of what the model heard
const SHORTEST_PLAY = 3;
let stopPlaying = () => {};

export function thumbnail(video, time) {
  const blank = (symbol) => h("span", { class: "blank" }, icon(symbol));
  if (!video.has_picture) return blank("wave");
  const src = url(videoPath(video.id, "/thumbnail"), { time });
  const onerror = ({ target }) => target.replaceWith(blank("alert"));
  return h("img", { loading: "lazy", draggable: "false", alt: "", src, onerror });
}

export const iconLink = (symbol, label, href, more = {}) =>
  h("a", { class: "tool", href, title: label, "aria-label": label, ...more }, icon(symbol));

export const watchLink = (video, time) => link("watch", { video: video.id, time });

export function searchLinks(video, time, find) {
  const by = (side) => link("search", { video: video.id, time, by: side, find: find ?? side });
  return [
    video.has_picture && iconLink("picture", "Search by this picture", by("frames")),
    video.has_sound && iconLink("wave", "Search by this sound", by("sounds")),
  ];
}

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
    h("span", { class: "name", title: video.name }, video.name),
    video.reason && h("span", { class: "remark", title: video.reason }, sentence(video.reason)),
  );

/** A picture that plays its moment in place. One plays at a time. */
export function playable({ video, time, start = video.start, end = 0 }, life, ...chips) {
  const from = Math.max(start, time - LEAD_IN);
  const [screen, cue] = [h("span", { class: "screen" }), h("span", { class: "cue" }, icon("play"))];
  const label = `Play ${video.name} from ${clock(from)}`;
  const button = h(
    "button",
    { class: "frame", "aria-label": label, "aria-pressed": "false", onclick },
    thumbnail(video, time),
    screen,
    cue,
    h("span", { class: "chip time" }, clock(time)),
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
      const until = Math.max(end, from + SHORTEST_PLAY);
      player.element.addEventListener("timeupdate", () => player.time >= until && turn.abort(), { capture: true });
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
      player.play(from);
    } catch (error) {
      if (!signal.aborted) toast(error.message);
      turn.abort();
    }
  }
  return button;
}

function clipButton({ video, start, end, time }) {
  const label = "Save as a clip";
  async function onclick() {
    toast(`Cutting ${video.name}…`, { busy: true });
    try {
      const clip = await (await request(url(videoPath(video.id, "/clip"), { start, end, time }))).blob();
      const stem = video.name
        .split("/")
        .pop()
        .replace(/\.\w+$/, "");
      const href = URL.createObjectURL(clip);
      h("a", { href, download: `${stem}-${start.toFixed(1)}s.${video.has_picture ? "mp4" : "wav"}` }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
      toast(null);
    } catch (error) {
      toast(error.message);
    }
  }
  return h("button", { class: "tool", title: label, "aria-label": label, onclick }, icon("download"));
}

/** `find` is what a search from this moment looks through. `figure` is shown on the picture. */
export function momentCard(moment, life, { find, figure, remark } = {}) {
  const { video, time } = moment;
  const opening = watchLink(video, Math.max(time - LEAD_IN, video.start));
  return h(
    "article",
    { class: "card" },
    playable(moment, life, figure && h("span", { class: "chip score" }, figure)),
    h(
      "div",
      { class: "caption" },
      h("a", { class: "name", href: opening, title: `Watch ${video.name}` }, video.name),
      h("span", { class: "tools" }, searchLinks(video, time, find), "end" in moment && clipButton(moment)),
    ),
    remark && h("span", { class: "remark" }, remark),
  );
}
