// The file or the moment that is being searched by. Each function gives its name, what it has, and how to show it.
import { get, url, videoPath } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { clock } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { playable, watchLink } from "../parts/cards.js";
import { copyOf } from "../parts/files.js";

/** The page's own copy of a picture or a clip, if this browser can show it, and else the server's copy of the sound. */
function uploadPicture({ upload, has }) {
  const hasSound = has === "sounds" || has === "both";
  const [src, blank] = [copyOf(upload), h("span", { class: "blank" }, icon(hasSound ? "wave" : "picture"))];
  const heard = url(`uploads/${encodeURIComponent(upload)}/sound`);
  const onerror = ({ target }) => target.replaceWith(...fallback());
  const fallback = () =>
    hasSound ? [blank, h("audio", { src: heard, controls: true, onerror: ({ target }) => target.remove() })] : [blank];
  const own = () =>
    has === "still" ? h("img", { src, alt: "", onerror }) : h("video", { src, controls: true, onerror });
  return h("span", { class: "frame" }, src && has !== "sounds" ? own() : fallback());
}

export function describeUpload(params) {
  const { name = "Your file", has, upload_time } = params;
  return {
    name,
    has_picture: has !== "sounds",
    has_sound: has !== "frames" && has !== "still",
    picture: uploadPicture(params),
    heading: [
      h("p", {}, `Searching by your file${upload_time ? ` at ${clock(Number(upload_time))}` : ""}`),
      h("h1", {}, name),
      has === "frames" && h("p", { class: "caution" }, "It has no sound, so it is searched by its picture."),
    ],
  };
}

export async function describeMoment(params, life) {
  const [video, time] = [await get(videoPath(params.video), {}, life), Number(params.time) || 0];
  return {
    ...video,
    picture: playable({ video, time }, life),
    heading: [
      h("p", {}, `Searching by the moment at ${clock(time)} of`),
      h("h1", {}, h("a", { href: watchLink(video, time) }, video.name)),
    ],
  };
}
