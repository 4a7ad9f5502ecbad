// Plays a video on the index's clock: from the file itself, or from preview pieces that are made as they are needed.
import { request, url, videoPath } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { clamp } from "../lib/format.js";

const CHECK_MS = 15; // a video's own "timeupdate" comes only four times a second

/** Fires "change" when `playing`, `waiting` or `error` changes, or after a seek. */
export class Player extends EventTarget {
  element = h("div", { class: "player" });
  playing = false;
  waiting = false;
  error = null;
  #pieces = new Map(); // by number: a promise of its <video>, and how to let go of it
  #shown = null;
  #wanted = 0;
  #turn = 0;
  #muted = false;
  #part = null; // the span at whose end it is to pause

  constructor(video, life) {
    super();
    this.video = video;
    this.isPreview = !video.original;
    life.addEventListener("abort", () => {
      this.#turn++;
      this.#part = null;
      this.#keepOnly([]);
    });
  }

  get time() {
    if (this.waiting || !this.#shown) return this.#wanted;
    return clamp(this.#shown.offset + this.#shown.media.currentTime, this.video.start, this.video.end);
  }

  /** Width over height, once it is known. */
  get ratio() {
    return this.#shown?.media.videoWidth / this.#shown?.media.videoHeight || null;
  }

  set muted(muted) {
    this.#muted = muted;
    if (this.#shown) this.#shown.media.muted = muted;
  }

  play(from = this.time < this.video.end - 0.1 ? null : this.video.start) {
    this.playing = true;
    if (from === null && !this.error) this.#obey();
    else this.seek(from ?? this.time);
  }

  /** Play from `start` to `end`, unless it is paused or moved elsewhere first. */
  playPart({ start, end }) {
    const part = { start, end };
    this.play(start);
    this.#part = part;
    const check = () => this.#part === part && (this.time >= end ? this.pause() : setTimeout(check, CHECK_MS));
    check();
  }

  pause() {
    this.#part = null;
    this.playing = false;
    this.#obey();
  }

  async seek(time) {
    const turn = ++this.#turn;
    if (time < this.#part?.start || time > this.#part?.end) this.#part = null;
    this.#wanted = time = clamp(time, this.video.start, this.video.end);
    const number = Math.min(Math.floor((time - this.video.start) / this.#pieceLength + 1e-6), this.#count - 1);
    this.#keepOnly([number, number + 1, this.#shown?.number]);
    if (number !== this.#shown?.number) {
      this.#shown?.media.pause();
      Object.assign(this, { waiting: true, error: null }).#announce();
      let media;
      try {
        media = await this.#load(number);
      } catch (error) {
        return turn === this.#turn && this.#fail(error);
      }
      if (turn !== this.#turn) return;
      this.#shown = { number, media, offset: this.isPreview ? this.video.start + number * this.#pieceLength : 0 };
      put(this.element, media);
    }
    const { media, offset } = this.#shown;
    if (Math.abs(media.currentTime - (time - offset)) > 1e-3) media.currentTime = time - offset;
    media.muted = this.#muted;
    this.waiting = false;
    this.#obey();
    if (number + 1 < this.#count) this.#load(number + 1).catch(() => {}); // it fails again when its turn comes
  }

  get #count() {
    return this.isPreview ? this.video.pieces : 1;
  }

  get #pieceLength() {
    return (this.video.end - this.video.start) / this.#count;
  }

  #obey() {
    if (this.#shown && !this.waiting) {
      if (!this.playing) this.#shown.media.pause();
      else this.#shown.media.play().catch((error) => error.name === "NotAllowedError" && this.pause());
    }
    this.#announce();
  }

  #announce() {
    this.dispatchEvent(new Event("change"));
  }

  #fail(error) {
    this.#wanted = this.time;
    this.#shown = null;
    this.#keepOnly([]);
    if (this.isPreview) return Object.assign(this, { error, playing: false, waiting: false }).#announce();
    this.isPreview = true; // this browser plays less than most
    this.seek(this.#wanted);
  }

  #load(number) {
    if (!this.#pieces.has(number)) {
      const life = new AbortController();
      this.#pieces.set(number, { life, ready: this.#open(number, life.signal) });
    }
    return this.#pieces.get(number).ready;
  }

  async #open(number, signal) {
    let src = url(videoPath(this.video.id, this.isPreview ? `/preview/${number}` : "/original"));
    if (this.isPreview) src = URL.createObjectURL(await (await request(src, { signal })).blob());
    const media = h("video", { src, playsinline: true, preload: "auto" });
    signal.addEventListener("abort", () => {
      media.removeAttribute("src");
      media.load(); // frees the connection and the decoder
      URL.revokeObjectURL(src);
    });
    const isShown = () => media === this.#shown?.media && !this.waiting;
    const goOn = () =>
      number + 1 < this.#count ? this.seek(this.video.start + (number + 1) * this.#pieceLength) : this.pause();
    media.addEventListener("ended", () => isShown() && this.playing && goOn());
    // A manifest may end a video before its file ends.
    media.addEventListener(
      "timeupdate",
      () => isShown() && this.playing && this.time >= this.video.end && this.pause(),
    );
    return new Promise((resolve, reject) => {
      media.addEventListener("loadedmetadata", () => resolve(media));
      media.addEventListener("error", () => {
        const error = new Error("This browser cannot play H.264 video. Try another browser.");
        if (isShown()) this.#fail(error);
        reject(error);
      });
    });
  }

  #keepOnly(numbers) {
    for (const [number, { life }] of this.#pieces) {
      if (numbers.includes(number)) continue;
      life.abort();
      this.#pieces.delete(number);
    }
  }
}
