// What stands around the search box before there is a query.
import { link } from "../lib/address.js";
import { get, url } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, length } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { library } from "../lib/library.js";
import { momentCard } from "../parts/cards.js";
import { limit } from "../parts/files.js";
import { loading, slot } from "../parts/states.js";
import { filesTaken, takesWords } from "./box.js";

const STARTERS = 10;

export const welcome = () =>
  h(
    "div",
    { class: "welcome" },
    h("h1", {}, "Find a moment in your footage"),
    h(
      "p",
      {},
      `Search ${length(library.seconds)} in ${count(library.indexed, "file")} by `,
      takesWords() ? `words, or by ${filesTaken()}.` : `${filesTaken()}. This model knows no words.`,
    ),
  );

async function exampleQueries(signal) {
  const examples = await get("examples", {}, signal);
  const row = (find, title) =>
    examples[find].length > 0 &&
    h(
      "p",
      { class: "examples" },
      h("span", {}, title),
      examples[find].map((text) => h("a", { class: "button", href: link("search", { text, find }) }, text)),
    );
  return [row("sounds", "Heard here"), row("frames", "Seen here")];
}

/** Examples are filled in when they come, since the first takes some seconds. */
export async function starters(signal) {
  const examples = slot(signal, () => loading("Finding examples in the footage…"));
  if (takesWords()) examples.fill(exampleQueries);
  const { videos } = await get("videos", { limit: STARTERS }, signal);
  const report = h("a", { class: "text", href: url("report") }, "Read the report on this footage");
  return [
    h(
      "div",
      { class: "below-box" },
      examples.element,
      h(
        "p",
        { class: "remark" },
        `A file may have up to ${limit()}. Yours is not changed, and the server keeps no copy on disk. `,
        library.has_report && report,
      ),
    ),
    videos.length > 0 && [
      h(
        "div",
        { class: "lead" },
        h("h2", {}, "Or start from a moment"),
        h(
          "p",
          {},
          [icon("picture"), " searches by its picture and ", icon("wave"), " by its sound. "],
          [icon("star"), " keeps it in your selects. ", icon("check"), " and ", icon("cross"), " teach a sound."],
        ),
      ),
      h(
        "div",
        { class: "grid" },
        videos.map((video) => momentCard({ video, time: (video.start + video.end) / 2 }, signal)),
      ),
    ],
  ];
}
