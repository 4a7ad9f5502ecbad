// One video, with what is heard in it and where its sound comes from.
import { amend, current, go } from "../lib/address.js";
import { get, videoPath } from "../lib/api.js";
import { h, put, setTitle } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { library } from "../lib/library.js";
import { copyOf } from "../parts/files.js";
import { Player } from "../parts/player.js";
import { loading, slot, toast } from "../parts/states.js";
import { controls } from "../watch/controls.js";
import { lanes } from "../watch/lanes.js";
import { Maps } from "../watch/maps.js";
import { keepTimeInAddress, markButtons, searchButtons } from "../watch/moment.js";
import { nowPlaying } from "../watch/now.js";
import { keyOf, soundPanel } from "../watch/sounds.js";
import { speaker } from "../watch/speaker.js";
import { stage } from "../watch/stage.js";
import { timeline } from "../watch/timeline.js";

const NO_SOUND = { sound: null, sound_time: null, upload: null, name: null };
const NEAR = 0.2; // seconds within which the playhead counts as being at a moment

function whyNoMaps(video) {
  const { locates, reliable } = library.model;
  if (!video.has_picture) return "This file has sound and no picture.";
  if (!locates) return "There is no heatmap, since this model pools the picture before it meets the sound.";
  return reliable ? null : "There is no heatmap, since this model cannot pair sounds with pictures.";
}

function screen(video, life) {
  const player = new Player(video, life);
  const noMaps = whyNoMaps(video);
  // A model that compares timing knows when a thing sounds, and not what it would sound like.
  const canSwap = !noMaps && !library.model.compares_timing;
  let [maps, soundLife, soundKey, picked] = [null, null, null, null];
  // The video starts by itself once its first heatmap is there. Otherwise a short one would be over before it.
  let isHeld = false;

  /** Another sound is a step for Back. A look at an object is not. */
  function swap(sound) {
    if (keyAndCopy(sound) === soundKey && maps?.isWell && sounds.isWell) return sounds.replay();
    soundKey = null;
    go("watch", { ...current().params, time: player.time, ...NO_SOUND, ...sound });
  }
  function adjust(changes) {
    amend({ time: player.time, ...changes });
    return show(current().params, false);
  }
  async function pick(x, y) {
    player.pause();
    const listed = adjust({ at: player.time, x, y });
    panel.reveal(top);
    await listed;
    if (!life.aborted) panel.reveal(top); // the page may have been too short until now
  }
  function playEvent(span) {
    adjust(NO_SOUND);
    player.playPart(span);
  }
  const keyAndCopy = (sound) => `${keyOf(sound)} ${copyOf(sound.upload)}`;
  const unpick = () => adjust({ at: null, x: null, y: null });
  const swapFile = ({ id, name, has_sound }) =>
    has_sound ? swap({ upload: id, name }) : toast(`${name} has no sound.`);
  swapFile.label = "Drop a sound to put it under this video";

  const [view, line, sounds] = [stage(player, canSwap && pick), timeline(player), speaker(player, life)];
  const [now, searches] = [nowPlaying(video, () => swap({})), searchButtons(player, sounds.position)];
  const marks = video.has_sound ? markButtons(player, life) : null;
  const onheatmap = !noMaps && ((isOn) => view.element.classList.toggle("plain", !isOn));
  const buttons = controls(player, life, { onsound: (isOn) => sounds.mute(!isOn), onheatmap, marks });
  const panel = canSwap ? soundPanel(video, life, { swap, swapFile, unpick }) : null;
  const [legend, top] = [
    h("p", { class: "legend" }, noMaps),
    h("div", { class: "showing" }, view.element, now.element),
  ];

  async function useSound(params, isChosen, signal) {
    const { sound, sound_time, upload } = params;
    const isSwapped = Boolean(sound || upload);
    const other = { key: keyOf(params), upload, name: upload ? (params.name ?? "your file") : "another video" };
    for (const part of [searches, marks]) part?.show(isSwapped);
    now.name(isSwapped && other);
    try {
      const described = sound && get(videoPath(sound), {}, signal);
      const [found] = await Promise.all([described, sounds.swap({ sound, sound_time, upload }, isChosen, signal)]);
      if (found) Object.assign(other, { video: found, name: found.name, time: Number(sound_time) });
    } catch (error) {
      Object.assign(other, { key: null, upload: null, problem: error.message });
    }
    if (signal.aborted) return;
    now.name(isSwapped && other);
    panel?.choose(other);
  }

  function useMaps({ sound, sound_time, upload }, signal) {
    maps = new Maps(video, { sound, sound_time, loop: upload }, signal, () => line.plot(maps.scores));
    const hasRough = !maps.isWhole && !upload;
    line.plot(maps.scores);
    line.plotRough([]);
    put(
      legend,
      h("span", { class: "key exact" }, "Match between sound and picture"),
      hasRough && h("span", { class: "key rough" }, "Rough likeness, from the index"),
      canSwap && h("span", { class: "hint" }, "Click an object to find its sounds."),
    );
    if (!hasRough) return;
    get(videoPath(video.id, "/agreement"), { sound, sound_time }, signal).then(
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
    buttons.show(time);
    now.show(around && (around.share < 0.5 ? around.first : around.second));
    requestAnimationFrame(everyFrame);
  }

  function show(address, isVisited) {
    const params = canSwap ? address : { time: address.time };
    const { at, x, y } = params;
    const time = Number(params.time) || video.start;
    picked = x ? { at, x, y } : null;
    isHeld = false;
    if (Math.abs(time - player.time) > NEAR) player.seek(time);
    if (soundKey !== keyAndCopy(params)) {
      soundLife?.abort();
      soundLife = new AbortController();
      const signal = AbortSignal.any([life, soundLife.signal]);
      soundKey = keyAndCopy(params);
      useSound(params, !isVisited, signal);
      if (!noMaps) useMaps(params, signal);
    }
    return panel?.show(params);
  }

  /** Only a video that is opened anew starts by itself. Back and a reload find it paused where it was. */
  function start(params, isVisited) {
    player.seek(Number(params.time) || video.start);
    keepTimeInAddress(player, life);
    show(params, true);
    isHeld = !isVisited && !params.x;
    requestAnimationFrame(everyFrame);
  }

  const element = h(
    "section",
    { class: panel ? "watch" : "watch alone" },
    h(
      "div",
      { class: "bar" },
      h("h1", { title: video.path }, video.name),
      video.reason && h("span", { class: "tag" }, sentence(video.reason)),
      video.missing &&
        h("span", { class: "tag caution", title: video.missing }, "The file is not on disk: this is the store's copy"),
    ),
    searches.element,
    h(
      "div",
      { class: noMaps ? "viewer unmapped" : "viewer" },
      top,
      h("div", { class: "deck" }, buttons.element, line.element, lanes(player, life, playEvent), legend),
    ),
    panel?.element,
  );
  return { element, start, show, drop: canSwap ? swapFile : null };
}

export function watch(life) {
  const place = slot(life, () => loading("Opening the video…"));
  let opened = null;
  async function open(params, isVisited, signal) {
    const video = await get(videoPath(params.video ?? "none"), {}, signal);
    setTitle(video.name);
    if (!video.playable) throw new Error(video.missing);
    opened = screen(video, life);
    opened.start(params, isVisited);
    return opened.element;
  }
  function show(params, isVisited) {
    if (!opened) return place.fill((signal) => open(params, isVisited, signal));
    opened.show(params, isVisited);
  }
  return { element: place.element, show, taker: () => opened?.drop };
}
