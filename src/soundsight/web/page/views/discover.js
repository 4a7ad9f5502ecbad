// What an unlabelled archive holds.
import { link } from "../lib/address.js";
import { get } from "../lib/api.js";
import { h, put, setTitle } from "../lib/dom.js";
import { count, number, percent } from "../lib/format.js";
import { library } from "../lib/library.js";
import { momentCard } from "../parts/cards.js";
import { backLink, choice } from "../parts/choice.js";
import { growingGrid } from "../parts/pages.js";
import { failure, loading, slot, state } from "../parts/states.js";

const TABS = { sounds: "Sounds", frames: "Pictures", dubbed: "Likely dubbed" };
const POLL_MS = 700;

async function clusterList(side, signal) {
  const { clusters, sampled } = await get(`clusters/${side}`, {}, signal);
  const what = TABS[side].toLowerCase();
  if (!clusters.length) return state("search", `The index holds no ${what}`, "So there is nothing to group.");
  const row = ({ name, share, videos, examples }, group) =>
    h(
      "section",
      { class: "cluster" },
      h(
        "header",
        {},
        h("h2", {}, name),
        h("p", {}, `${percent(share)} of ${what} · ${count(videos, "video")}`),
        h("span", { class: "meter", "--share": share / clusters[0].share }),
        h(
          "a",
          { class: "text", href: link("discover", { show: side, group }), "aria-label": `Show all: ${name}` },
          "Show all",
        ),
      ),
      h(
        "div",
        { class: "strip" },
        examples.map((moment) => momentCard(moment, signal)),
      ),
    );
  const intro = `${count(sampled, "moment")} from across the footage, grouped by how they ${side === "sounds" ? "sound" : "look"}.`;
  return [h("p", { class: "intro" }, `${intro} A name is the model's guess, so play an example.`), clusters.map(row)];
}

async function memberList(side, group, signal) {
  const { clusters } = await get(`clusters/${side}`, {}, signal);
  const name = clusters[group]?.name;
  let file = 0;
  const grid = await growingGrid(signal, "More members", async () => {
    const { members, next } = await get(`clusters/${side}/${encodeURIComponent(group)}`, { file }, signal);
    file = next;
    return { cards: members.map((moment) => momentCard(moment, signal, { label: name })), isLast: next === null };
  });
  setTitle(name);
  const back = backLink("All groups", link("discover", { show: side }));
  return [h("div", { class: "bar" }, back, h("h2", {}, name), h("p", {}, "Every member, in order of file")), grid];
}

function dubbedStatus({ done, candidates, screened, shortlisted, scored, unsure, failed, problem }) {
  const isScreening = screened < candidates;
  const [value, max] = isScreening ? [screened, candidates] : [scored + failed, shortlisted];
  const picked = shortlisted < candidates ? `, the least alike of ${number(candidates)} by the index` : "";
  const doubt = unsure > 0 ? ` The model is unsure of ${number(unsure)}, which it leaves out.` : "";
  return [
    done
      ? h(
          "p",
          {},
          `Checked ${count(scored, "video")}${picked}.${doubt} `,
          "A dub, a voice-over and a source out of view can each be a mismatch.",
        )
      : [
          h("p", {}, `${isScreening ? "Screening" : "Checking"} ${number(value)} of ${count(max, "video")}…`),
          h("progress", { value, max }),
        ],
    failed > 0 && h("p", { class: "caution" }, `${count(failed, "video")} could not be read. ${problem}`),
  ];
}

async function dubbedList(signal) {
  if (!library.model.reliable) {
    return state("alert", "This model cannot tell", "It has not learned which sounds go with which pictures.");
  }
  const [status, grid] = [h("div", { class: "intro", role: "status" }), h("div", { class: "grid" })];
  const [ending, cards] = [h("div"), new Map()];
  async function poll() {
    const progress = await get("dubbed", {}, signal);
    put(status, dubbedStatus(progress));
    const listed = new Set(progress.videos.map((found) => found.video.id));
    for (const [id, card] of cards) {
      if (listed.has(id)) continue;
      card.remove(); // a verdict may change as more videos are compared
      cards.delete(id);
    }
    progress.videos.forEach((found, place) => {
      if (cards.has(found.video.id)) return; // a card that is left in place goes on playing
      const remark = found.stillness > 0.9 && "A still picture";
      cards.set(found.video.id, momentCard(found, signal, { figure: `${percent(found.score)} match`, remark }));
      grid.insertBefore(cards.get(found.video.id), grid.children[place]);
    });
    if (!progress.done) setTimeout(again, POLL_MS);
    else if (!cards.size && progress.scored)
      put(ending, state("check", "Nothing looks dubbed", "No video's sound clearly belongs to another picture."));
  }
  const again = () => put(ending) && poll().catch((error) => signal.aborted || put(ending, failure(error, again)));
  await poll();
  return [status, grid, ending];
}

export function discover(life) {
  const tabs = choice("What to discover");
  const results = slot(life, () => loading("Looking through the footage…"));
  function show(params) {
    const tab = Object.hasOwn(TABS, params.show) ? params.show : "sounds";
    setTitle(TABS[tab]);
    tabs.set(
      tab,
      Object.entries(TABS)
        .filter(([value]) => (value === "dubbed" ? library.model.reliable : library.searches[value].includes(value)))
        .map(([value, text]) => [value, text, link("discover", { show: value })]),
    );
    if (tab === "dubbed") return results.fill(dubbedList);
    return results.fill((signal) => (params.group ? memberList(tab, params.group, signal) : clusterList(tab, signal)));
  }
  const element = h("section", {}, h("div", { class: "bar" }, h("h1", {}, "Discover"), tabs.element), results.element);
  return { element, show };
}
