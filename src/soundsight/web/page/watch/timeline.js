// The match score along a video, which is also the slider that moves through it.
import { h, svg } from "../lib/dom.js";
import { clamp, clock } from "../lib/format.js";

const KEY_SECONDS = { ArrowLeft: -1, ArrowRight: 1, ArrowDown: -1, ArrowUp: 1, PageDown: -10, PageUp: 10 };

export function timeline(player) {
  const { start, end } = player.video;
  const share = (time) => (time - start) / (end - start);
  const [rough, area, line] = ["rough", "area", "line"].map((kind) => svg("path", { class: kind }));
  function onkeydown(event) {
    if (!KEY_SECONDS[event.key] || event.altKey || event.metaKey) return;
    event.preventDefault();
    player.seek(player.time + KEY_SECONDS[event.key]);
  }
  const oninput = () => player.seek(slider.valueAsNumber);
  const slider = h("input", {
    type: "range",
    min: start,
    max: end,
    step: "any",
    "aria-label": "Time",
    oninput,
    onkeydown,
  });
  const half = svg("path", { class: "half", d: "M0 .5H1" });
  const chart = svg(
    "svg",
    { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": "true" },
    rough,
    half,
    area,
    line,
  );
  const element = h("div", { class: "timeline" }, chart, h("span", { class: "playhead" }), slider);
  let shown = null;

  return {
    element,
    move(time) {
      if (time === shown) return;
      shown = time;
      element.style.setProperty("--at", share(time));
      slider.value = time;
      slider.ariaValueText = clock(time);
    },
    /** `scores` maps each stretch that is known to its [time, score] pairs. Neighbours are joined. */
    plot(scores) {
      const runs = [];
      for (const number of [...scores.keys()].sort((a, b) => a - b)) {
        if (scores.has(number - 1)) runs.at(-1).splice(-1, 1, ...scores.get(number).slice(1));
        else runs.push([...scores.get(number)]);
      }
      const drawn = runs.filter((run) => run.length);
      const points = (run) => run.map(([time, score]) => `${share(time)} ${1 - score}`).join("L");
      line.setAttribute("d", drawn.map((run) => `M${points(run)}`).join(""));
      area.setAttribute("d", drawn.map((run) => `M${share(run[0][0])} 1L${points(run)}V1z`).join(""));
    },
    plotRough(steps) {
      const width = 1 / steps.length;
      rough.setAttribute(
        "d",
        steps.map((step, place) => `M${place * width} 1v${-clamp(step ?? 0, 0, 1)}h${width}V1z`).join(""),
      );
    },
  };
}
