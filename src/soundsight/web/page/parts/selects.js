// The hits and events that the visitor has gathered, and downloading them.
import { postJson } from "../lib/api.js";
import { count, number } from "../lib/format.js";
import { spanOf } from "../lib/span.js";
import { Stored } from "../lib/stored.js";
import { save } from "./files.js";
import { toast, working } from "./states.js";

export const MOST_SELECTS = 2000; // as many as a timeline holds
export const gathered = new Stored("selects", []);

export const selectKey = (select) => `${select.video.id} ${select.start} ${select.end}`;

/** `label` is what its marker says, unless it is an event, which has its own. */
export function asSelect(moment, label) {
  const { video, time, score, in_view } = moment;
  return { video, time, ...spanOf(moment), score, in_view, label: moment.label ?? label ?? "Select" };
}

/** A span that is there already keeps its label. */
export function gather(selects) {
  const all = new Map();
  for (const select of [...gathered.value, ...selects]) {
    if (!all.has(selectKey(select))) all.set(selectKey(select), select);
  }
  if (all.size > MOST_SELECTS) return toast(`Selects hold up to ${number(MOST_SELECTS)} clips. Add fewer.`);
  if (selects.length > 1) toast(`Added ${count(all.size - gathered.value.length, "select")}.`, "check");
  gathered.value = [...all.values()];
}

export function ungather(select) {
  gathered.value = gathered.value.filter((other) => selectKey(other) !== selectKey(select));
}

export function download(selects, suffix, stem = "selects") {
  const plain = selects.map(({ video, start, end, label, score, in_view }) => {
    return { video: video.id, start, end, label, score: score ?? 0, in_view };
  });
  return working(`${suffix === "zip" ? "Cutting" : "Writing"} ${count(selects.length, "clip")}…`, async () =>
    save(await postJson(`selects/${suffix}`, { selects: plain }), stem),
  );
}
