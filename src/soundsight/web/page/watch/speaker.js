// Plays the video's own sound, or loops another in its place.
import { url, videoPath } from "../lib/api.js";
import { copyOf } from "../parts/files.js";

export function speaker(player, life) {
  let [other, isSwapped, isMuted, wasPlaying] = [null, false, false, false];

  function sound(shouldPlay) {
    player.muted = isMuted || isSwapped;
    if (!other) return;
    Object.assign(other, { muted: isMuted, loop: player.playing });
    if (shouldPlay)
      other.play().catch(() => {}); // the heatmap does not depend on this browser playing it
    else other.pause();
  }

  player.addEventListener("change", () => {
    if (player.playing !== wasPlaying) sound((wasPlaying = player.playing));
  });
  life.addEventListener("abort", () => other?.pause());

  return {
    /** Under a paused video, the new sound is heard once. */
    swap({ sound: id, sound_time: time, upload }) {
      const src = id ? url(videoPath(id, "/sound"), { time }) : copyOf(upload);
      other?.pause();
      [other, isSwapped] = [src ? new Audio(src) : null, Boolean(id || upload)];
      sound(true);
    },
    mute(muted) {
      isMuted = muted;
      sound(player.playing);
    },
  };
}
