import { svg } from "./dom.js";

const SPEAKER = "M4 9.5v5h3.5L12 18.5v-13L7.5 9.5z";
const PATHS = {
  play: "M8 5.5v13l10.5-6.5z",
  pause: "M7.5 5.5h2v13h-2zM14.5 5.5h2v13h-2z",
  picture: "M4 5h16v14H4zM4 16l5-5 4.5 4.5L16 13l4 4M15.5 9h.01",
  wave: "M4 10.5v3M8 7v10M12 4v16M16 8v8M20 10.5v3",
  speaker: `${SPEAKER}M15.5 9.5a3.5 3.5 0 0 1 0 5M18 7a7 7 0 0 1 0 10`,
  muted: `${SPEAKER}M16 9.5l5 5M21 9.5l-5 5`,
  search: "M10.5 4a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13M15.5 15.5L20 20",
  eye: "M2.5 12Q6 5.5 12 5.5T21.5 12Q18 18.5 12 18.5T2.5 12M12 9.5a2.5 2.5 0 1 0 0 5 2.5 2.5 0 0 0 0-5",
  "eye-shut": "M2.5 10Q6 16 12 16T21.5 10M5.5 13.7L3.7 16.3M9.6 15.8l-.8 3M14.4 15.8l.8 3M18.5 13.7l1.8 2.6",
  upload: "M12 15V4M7.5 8.5L12 4l4.5 4.5M4.5 15v4.5h15V15",
  download: "M12 4v11M7.5 10.5L12 15l4.5-4.5M4.5 15v4.5h15V15",
  alert: "M12 4l9 15.5H3zM12 10v4M12 16.8h.01",
  check: "M5 12.5l4.5 4.5L19 7.5",
  cross: "M6.5 6.5l11 11M17.5 6.5l-11 11",
  star: "M12 4l2.5 5.2 5.6.8-4.1 3.9 1 5.6-5-2.7-5 2.7 1-5.6L3.9 10l5.6-.8z",
  left: "M14.5 6l-6 6 6 6",
  right: "M9.5 6l6 6-6 6",
};

export const icon = (name) =>
  svg("svg", { class: `icon ${name}`, viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
