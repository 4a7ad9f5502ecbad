// The ticks and crosses that the visitor has made and not yet saved, and the name of their sound.
import { clamp } from "../lib/format.js";
import { spanOf } from "../lib/span.js";
import { Stored } from "../lib/stored.js";

const LONGEST_MOMENT = 2; // seconds; of a longer hit, the whole stretch that was heard is marked
const NEAR = 0.05;

export const lesson = new Stored("lesson", { label: "", marks: [] });

/** The stretch that a mark of this moment covers, or null if it covers only the moment. */
const stretchOf = (moment) => (moment.end - moment.start > LONGEST_MOMENT ? spanOf(moment) : null);

/** A mark in a part of a long hit that its card does not show is not that card's. */
function isOn(mark, moment) {
  if (mark.video.id !== moment.video.id) return false;
  const { start = moment.time, end = moment.time } = stretchOf(moment) ?? moment;
  return start - NEAR <= mark.time && mark.time <= end + NEAR;
}

/** True if a moment has a tick, false if it has a cross, and otherwise undefined. */
export const markOf = (moment) => lesson.value.marks.findLast((mark) => isOn(mark, moment))?.present;

/** Tick or cross a moment, or take that away again. The first mark suggests the name `label`. */
export function toggleMark(moment, present, label = "") {
  const stretch = stretchOf(moment);
  const time = stretch ? clamp(moment.time, stretch.start, stretch.end) : moment.time; // its ends are rounded
  const marks = lesson.value.marks.filter((mark) => !isOn(mark, moment));
  if (markOf(moment) !== present) marks.push({ video: moment.video, time, present, ...stretch });
  lesson.value = { label: lesson.value.marks.length ? lesson.value.label : label, marks };
}

/** Take away marks that have been saved. Those that were made in the meantime stay. */
export function dropMarks(saved) {
  const gone = new Set(saved.map((mark) => JSON.stringify(mark)));
  const marks = lesson.value.marks.filter((mark) => !gone.has(JSON.stringify(mark)));
  if (marks.length) lesson.value = { ...lesson.value, marks };
  else lesson.clear();
}

/** The lesson as the server takes it. */
export function lessonBody() {
  const { label, marks } = lesson.value;
  return { label: label.trim() || "this sound", marks: marks.map((mark) => ({ ...mark, video: mark.video.id })) };
}
