// The row of buttons under the video, and their keys.
import { h, isShortcut, put, setText } from "../lib/dom.js";
import { clock } from "../lib/format.js";
import { icon } from "../lib/icons.js";

// Space presses the button that has the focus, unless a click put it there. Then the visitor means the video.
let wasClicked = false;
addEventListener("pointerdown", () => (wasClicked = true), { capture: true });
addEventListener("keydown", ({ key }) => (wasClicked &&= key !== "Tab" && key !== "t"), { capture: true });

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

/** `marks` are the buttons that tick and cross the playhead's moment, if there are any. */
export function controls(player, life, { onsound, onheatmap, marks }) {
  const play = h("button", { class: "play", onclick: () => (player.playing ? player.pause() : player.play()) });
  const time = h("span", { class: "clock" });
  const sound = toggle("Sound", "m", ["muted", "speaker"], onsound);
  const heatmap = onheatmap && toggle("Heatmap", "h", ["eye-shut", "eye"], onheatmap);
  const keys = new Map(Object.entries({ " ": play, k: play, m: sound, h: heatmap, y: marks?.tick, n: marks?.cross }));

  player.addEventListener("change", () => {
    const label = player.playing ? "Pause" : "Play";
    if (play.ariaLabel !== label)
      Object.assign(put(play, icon(label.toLowerCase())), { ariaLabel: label, title: `${label} (space)` });
  });
  addEventListener(
    "keydown",
    (event) => {
      const isTaken = event.key === " " && !wasClicked && event.target.closest("button");
      if (!keys.get(event.key) || isTaken || !isShortcut(event)) return;
      event.preventDefault();
      keys.get(event.key).click();
    },
    { signal: life },
  );

  return {
    element: h("div", { class: "controls" }, play, time, marks?.element, heatmap, sound),
    show: (now) => setText(time, `${clock(now)} / ${clock(player.video.end)}`),
  };
}
