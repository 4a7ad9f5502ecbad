// The row of buttons under the video, and the match at the playhead.
import { h, put } from "../lib/dom.js";
import { clock, percent } from "../lib/format.js";
import { icon } from "../lib/icons.js";

const setText = (element, text) => element.textContent === text || (element.textContent = text);

function toggle(label, key, symbols, onchange) {
  function onclick() {
    const isOn = button.ariaPressed !== "true";
    put(button, icon(symbols[Number(isOn)])).ariaPressed = isOn;
    onchange(isOn);
  }
  const attributes = { title: `${label} (${key.toUpperCase()})`, "aria-label": label, "aria-pressed": "true" };
  const button = h("button", { class: "tool", onclick, ...attributes }, icon(symbols[1]));
  return button;
}

export function controls(player, life, { onsound, onheatmap }) {
  const play = h("button", { class: "play", onclick: () => (player.playing ? player.pause() : player.play()) });
  const [time, score, verdict] = [h("span", { class: "clock" }), h("b"), h("span")];
  const sound = toggle("Sound", "m", ["muted", "speaker"], onsound);
  const heatmap = onheatmap && toggle("Heatmap", "h", ["eye", "eye"], onheatmap);

  player.addEventListener("change", () => {
    const label = player.playing ? "Pause" : "Play";
    if (play.ariaLabel !== label)
      Object.assign(put(play, icon(label.toLowerCase())), { ariaLabel: label, title: `${label} (space)` });
  });
  addEventListener(
    "keydown",
    (event) => {
      const isTaken = event.key === " " && event.target.closest("button");
      const button = { " ": play, k: play, m: sound, h: heatmap }[event.key];
      if (!button || isTaken || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      button.click();
    },
    { signal: life },
  );

  return {
    element: h("div", { class: "controls" }, play, time, h("p", { class: "match" }, score, verdict), heatmap, sound),
    show(now, moment) {
      setText(time, `${clock(now)} / ${clock(player.video.end)}`);
      setText(score, moment?.score ? `${percent(moment.score)} match` : "");
      setText(verdict, !moment ? "" : moment.box ? "source in view" : moment.score ? "no source in view" : "Quiet");
    },
  };
}
