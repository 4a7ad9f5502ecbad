// Plays the video's own sound, or loops another in its place.
import { request, url, videoPath } from "../lib/api.js";

const TASTE_MS = 2000; // of a sound that is chosen under a paused video
const MOST_DRIFT = 0.3; // seconds

export function speaker(player, life) {
  let [other, isSwapped, isMuted, wasRunning, taste] = [null, false, false, false, null];
  let seconds = null; // the length of a dropped sound, which keeps in step with the video and so with its heatmap

  const position = () => seconds && (player.time - player.video.start) % seconds;
  const isRunning = () => player.playing && !player.waiting;

  function sound(shouldPlay) {
    clearTimeout(taste);
    player.muted = isMuted || isSwapped;
    if (!other) return;
    other.muted = isMuted;
    if (!shouldPlay) return other.pause();
    other.currentTime = position() ?? 0;
    other.play().catch(() => player.pause()); // a browser may refuse sound until the page has been touched
    if (!isRunning()) taste = setTimeout(() => other.pause(), TASTE_MS);
  }

  function drop() {
    clearTimeout(taste);
    other?.pause();
    URL.revokeObjectURL(other?.src);
    [other, seconds] = [null, null];
  }

  function keepInStep() {
    const drift = Math.abs(other.currentTime - position());
    if (isRunning() && Math.min(drift, seconds - drift) > MOST_DRIFT) other.currentTime = position();
  }

  player.addEventListener("change", () => isRunning() !== wasRunning && sound((wasRunning = isRunning())));
  life.addEventListener("abort", drop);

  return {
    /** Where a dropped sound has got to, in seconds. */
    position,
    /** Fetch a sound and put it under the video. With `isChosen`, it is heard for a moment even if that is paused. */
    async swap({ sound: id, sound_time: time, upload }, isChosen, signal) {
      drop();
      isSwapped = Boolean(id || upload);
      sound(false);
      if (!isSwapped) return;
      const path = upload ? `uploads/${encodeURIComponent(upload)}/sound` : videoPath(id, "/sound");
      const response = await request(url(path, { time }), { signal });
      const src = URL.createObjectURL(await response.blob());
      signal.throwIfAborted();
      other = Object.assign(new Audio(src), { loop: true });
      seconds = upload ? Number(response.headers.get("Sound-Seconds")) : null;
      if (upload) other.addEventListener("timeupdate", ({ target }) => target === other && keepInStep());
      sound(isChosen || isRunning());
    },
    /** Whether the sound that is meant to be on is there. */
    get isWell() {
      return !isSwapped || other !== null;
    },
    replay: () => sound(true),
    mute(muted) {
      isMuted = muted;
      player.muted = isMuted || isSwapped;
      if (other) other.muted = isMuted;
    },
  };
}
