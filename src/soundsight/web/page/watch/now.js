// The line under the video that names the sound that is on, and says how well it goes with the picture.
import { h, put, setText } from "../lib/dom.js";
import { clock, percent } from "../lib/format.js";
import { icon } from "../lib/icons.js";

/** `onback` returns to the video's own sound. */
export function nowPlaying(video, onback) {
  const [words, score, verdict] = [h("span", { class: "name", role: "status" }), h("b"), h("span")];
  const back = h("button", { class: "text", onclick: onback, hidden: true }, "Back to its own");
  const sound = h("p", { class: "sound" }, icon("speaker"), words, back);
  return {
    element: h("div", { class: "now" }, sound, h("p", { class: "match" }, score, verdict)),
    /** `other` is `{ name, time, problem }`, or null for the video's own sound. */
    name(other) {
      back.hidden = !other;
      sound.classList.toggle("caution", Boolean(other?.problem));
      if (!other) return put(words, video.has_sound ? "Its own sound" : "It has no sound");
      const name = `${other.name}${other.time === undefined ? "" : ` at ${clock(other.time)}`}`;
      put(words, other.problem ? `${name} cannot be played. ${other.problem}` : `Sound of ${name}`);
    },
    show(moment) {
      setText(score, moment?.score ? `${percent(moment.score)} match` : "");
      setText(verdict, !moment ? "" : moment.box ? "source in view" : moment.score ? "no source in view" : "Quiet");
    },
  };
}
