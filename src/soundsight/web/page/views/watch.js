// One video, with where its sound comes from.
import { current, go } from "../lib/address.js";
import { get, videoPath } from "../lib/api.js";
import { h, put, setTitle } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { Player } from "../parts/player.js";
import { loading, slot, state, toast } from "../parts/states.js";
import { controls } from "../watch/controls.js";
import { Maps } from "../watch/maps.js";
import { keepTimeInAddress, searchButtons } from "../watch/moment.js";
import { keyOf, soundPanel } from "../watch/sounds.js";
import { speaker } from "../watch/speaker.js";
import { stage } from "../watch/stage.js";
import { timeline } from "../watch/timeline.js";

const NO_SOUND = { sound: null, sound_time: null, upload: null, name: null };
const NEAR = 0.2; // seconds within which the playhead counts as being at a moment

function whyNoMaps({ model }, video) {
  if (!video.has_picture) return "This file has sound and no picture.";
  if (!model.locates) return "This model cannot locate: its network pools the picture before it meets the sound.";
  return model.reliable ? null : "This model has not learned which sounds go with which pictures.";
}

function screen(library, video, life) {
  const player = new Player(video, life);
  const noMaps = whyNoMaps(library, video);
  keepTimeInAddress(player, life);
  const change = (changes) => go("watch", { ...current().params, time: player.time, ...changes });
  const swap = (sound) => change({ ...NO_SOUND, ...sound });
  const swapFile = ({ id, name, has_sound }) =>
    has_sound ? swap({ upload: id, name }) : toast(`${name} has no sound.`);
  swapFile.label = "Drop a sound to put it under this video";
  function pick(x, y) {
    player.pause();
    change({ at: player.time, x, y });
  }

  const [view, line, sounds] = [stage(player, !noMaps && pick), timeline(player), speaker(player, life)];
  const onheatmap = !noMaps && ((isOn) => view.element.classList.toggle("plain", !isOn));
  const buttons = controls(player, life, { onsound: (isOn) => sounds.mute(!isOn), onheatmap });
  const panel =
    !noMaps &&
    soundPanel(library, video, life, { swap, swapFile, unpick: () => change({ at: null, x: null, y: null }) });
  const legend = h("p", { class: "legend" });
  let [maps, mapsLife, soundKey, picked] = [null, null, null, null];
  // The video starts by itself once its first heatmap is there. Otherwise a short one would be over before it.
  let isHeld = false;

  function useSound(sound) {
    mapsLife?.abort();
    mapsLife = new AbortController();
    const signal = AbortSignal.any([life, mapsLife.signal]);
    sounds.swap(sound);
    maps = new Maps(video, sound, signal, () => line.plot(maps.scores));
    line.plot(maps.scores);
    line.plotRough([]);
    put(
      legend,
      h("span", { class: "key exact" }, "Match between sound and picture"),
      !maps.isWhole && h("span", { class: "key rough" }, "Rough likeness, from the index"),
      h("span", { class: "hint" }, "Click an object to find its sounds."),
    );
    if (maps.isWhole) return;
    get(videoPath(video.id, "/agreement"), sound, signal).then(
      ({ steps }) => line.plotRough(steps),
      () => {},
    ); // the maps say why
  }

  function everyFrame() {
    if (life.aborted) return;
    const time = player.time;
    const found = maps?.at(time);
    if (isHeld && (player.playing || found !== null)) {
      isHeld = false;
      player.play();
    }
    const around = found instanceof Error ? undefined : (found ?? undefined);
    const error = player.error ?? (found instanceof Error && found);
    const work = player.waiting
      ? player.isPreview
        ? "Making a preview…"
        : "Loading…"
      : found === null && "Locating the sound…";
    view.say(error ? error.message : work, !error);
    view.draw(player.waiting ? undefined : around);
    view.mark(picked && Math.abs(time - picked.at) < NEAR && [picked.x, picked.y]);
    line.move(time);
    buttons.show(time, around && (around.share < 0.5 ? around.first : around.second));
    requestAnimationFrame(everyFrame);
  }

  function show(params, isFirst) {
    const { sound, sound_time, upload, at, x, y } = params;
    const time = Number(params.time) || video.start;
    picked = x ? { at, x, y } : null;
    isHeld = isFirst && !picked;
    if (isFirst || Math.abs(time - player.time) > NEAR) player.seek(time);
    if (isFirst) requestAnimationFrame(everyFrame);
    if (noMaps) return;
    panel.show(params);
    if (soundKey !== keyOf(params)) useSound({ sound, sound_time, upload });
    soundKey = keyOf(params);
  }

  const element = h(
    "section",
    { class: "watch" },
    h(
      "div",
      { class: "bar" },
      h("h1", { title: video.path }, video.name),
      video.reason && h("span", { class: "tag" }, sentence(video.reason)),
      video.missing &&
        h("span", { class: "tag caution", title: video.missing }, "The file is not on disk: this is the store's copy"),
    ),
    searchButtons(player),
    h("div", { class: "viewer" }, view.element, line.element, buttons.element, legend),
    panel ? panel.element : h("aside", { class: "panel" }, state("eye", "No heatmap", noMaps)),
  );
  return { element, show, drop: noMaps ? null : swapFile };
}

export function watch(library, life) {
  const place = slot(life, () => loading("Opening the video…"));
  let opened = null;
  async function open(params, signal) {
    const video = await get(videoPath(params.video ?? "none"), {}, signal);
    setTitle(video.name);
    if (!video.playable) throw new Error(video.missing);
    opened = screen(library, video, life);
    opened.show(params, true);
    return opened.element;
  }
  return {
    element: place.element,
    show: (params) => (opened ? opened.show(params, false) : place.fill((signal) => open(params, signal))),
    taker: () => opened?.drop,
  };
}
