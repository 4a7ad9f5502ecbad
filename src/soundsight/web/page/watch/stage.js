// The video with its heatmap on top, and pointing at an object by mouse, finger or keys.
import { h, put } from "../lib/dom.js";
import { clamp } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { spinner } from "../parts/states.js";

const STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const STEP = 0.04;
const CANVAS = { width: 256, height: 256 }; // stretched over the video; the glow has no fine detail

/** `onpick` takes x and y as shares of the picture. Without it, objects cannot be picked. */
export function stage(player, onpick) {
  const canvas = h("canvas", { class: "heatmap", ...CANVAS });
  const context = canvas.getContext("2d");
  const [marker, aim] = [h("span", { class: "marker", hidden: true }), h("span", { class: "aim" })];
  const status = h("p", { class: "status", role: "status" });
  const picture = h(
    "div",
    { class: "picture" },
    player.video.has_picture ? null : h("span", { class: "blank" }, icon("wave")),
    player.element,
    canvas,
    marker,
    aim,
  );
  const element = h("div", { class: "stage" }, picture, status);
  let [aimed, said, drawn] = [[0.5, 0.5], null, []];

  function place(mark, [x, y]) {
    mark.style.left = `${x * 100}%`;
    mark.style.top = `${y * 100}%`;
  }

  if (onpick) {
    Object.assign(picture, { tabIndex: 0, role: "application" });
    picture.ariaLabel = "Video. Arrow keys aim, and Enter finds the sounds that the object would make.";
    picture.addEventListener("click", ({ clientX, clientY }) => {
      const box = picture.getBoundingClientRect();
      onpick(clamp((clientX - box.left) / box.width, 0, 1), clamp((clientY - box.top) / box.height, 0, 1));
    });
    picture.addEventListener("keydown", (event) => {
      if (event.key === "Enter") onpick(...aimed);
      if (!STEPS[event.key] || event.altKey || event.metaKey) return;
      event.preventDefault();
      aimed = aimed.map((value, axis) => clamp(value + STEP * STEPS[event.key][axis], 0, 1));
      place(aim, aimed);
    });
  }
  player.addEventListener("change", () => player.ratio && element.style.setProperty("--ratio", player.ratio));

  return {
    element,
    draw({ first, second, share } = {}) {
      if ([first, second, share].every((value, place) => value === drawn[place])) return;
      drawn = [first, second, share];
      context.clearRect(0, 0, canvas.width, canvas.height);
      context.globalCompositeOperation = "lighter";
      context.imageSmoothingQuality = "high";
      for (const [moment, weight] of [
        [first, 1 - share],
        [second, share],
      ]) {
        context.globalAlpha = weight;
        if (moment?.picture) context.drawImage(moment.picture, 0, 0, canvas.width, canvas.height);
      }
    },
    mark(point) {
      marker.toggleAttribute("hidden", !point);
      if (point) place(marker, point);
    },
    say(text, isBusy) {
      if (text !== said) put(status, text && [isBusy ? spinner() : icon("alert"), h("span", {}, text)]);
      said = text;
    },
  };
}
