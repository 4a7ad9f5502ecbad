// A video's heatmaps under one sound, fetched a stretch at a time around the playhead.
import { get, videoPath } from "../lib/api.js";
import { clamp } from "../lib/format.js";

const AHEAD = 2; // stretches
const WHOLE = 6; // a video of so few stretches is fetched whole
const RETRY_MS = 3000;
const KEPT = 12; // further than this from the playhead, a stretch keeps only its scores

async function withPicture(moment) {
  if (!moment.glow) return moment;
  const picture = Object.assign(new Image(), { src: moment.glow });
  await picture.decode();
  return { ...moment, picture };
}

export class Maps {
  scores = new Map(); // by stretch: [time, score] pairs
  #stretches = new Map(); // by stretch: its moments, or the error that it gave
  #isFetching = false;

  constructor(video, sound, signal, onload) {
    Object.assign(this, { video, sound, signal, onload });
    this.isWhole = video.stretches <= WHOLE;
  }

  /** Whether no stretch has failed. */
  get isWell() {
    return [...this.#stretches.values()].every(Array.isArray);
  }

  /** The two moments around `time` and the second's share; or the stretch's error; or null while it is fetched. */
  at(time) {
    const { start, end, stretches } = this.video;
    const number = clamp(Math.floor(((time - start) / (end - start)) * stretches), 0, stretches - 1);
    if (!this.#isFetching) this.#fetchNear(number);
    const moments = this.#stretches.get(number);
    if (!Array.isArray(moments)) return moments ?? null;
    const place = Math.max(
      moments.findLastIndex((moment) => moment.time <= time),
      0,
    );
    const [first, second = first] = moments.slice(place, place + 2);
    const share = second === first ? 0 : clamp((time - first.time) / (second.time - first.time), 0, 1);
    return { first, second, share: first.cut ? Math.round(share) : share };
  }

  async #fetchNear(here) {
    const { id, stretches } = this.video;
    const count = this.isWhole ? stretches : Math.min(AHEAD + 1, stretches - here);
    const number = Array.from({ length: count }, (_, step) => (here + step) % stretches).find(
      (n) => !this.#stretches.has(n),
    );
    if (number === undefined) return;
    this.#isFetching = true;
    try {
      const { start, end, moments } = await get(videoPath(id, `/maps/${number}`), this.sound, this.signal);
      this.#stretches.set(number, await Promise.all(moments.map(withPicture)));
      const inside = moments.filter(({ time }) => start <= time && time <= end).map(({ time, score }) => [time, score]);
      this.scores.set(number, inside.length ? [[start, inside[0][1]], ...inside, [end, inside.at(-1)[1]]] : []);
    } catch (error) {
      this.#stretches.set(number, error);
      if (!error.isRefusal) setTimeout(() => this.#stretches.delete(number), RETRY_MS);
    }
    for (const other of this.#stretches.keys()) if (Math.abs(other - here) > KEPT) this.#stretches.delete(other);
    this.#isFetching = this.signal.aborted;
    if (!this.signal.aborted) this.onload();
  }
}
