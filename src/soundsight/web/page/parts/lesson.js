// The ticks and crosses that the visitor has made and not yet saved, and the name of their sound.
import { spanOf } from "../lib/span.js";
import { Stored } from "../lib/stored.js";

const LONGEST_MOMENT = 2; // seconds; of a longer hit, the whole stretch that was heard is marked
const NEAR = 0.05;

export const lesson = new Stored("lesson", { label: "", marks: [] });

const isOn = (mark, { video, time, start = time, end = time }) =>
  mark.video.id === video.id && start - NEAR <= mark.time && mark.time <= end + NEAR;

/** True if a moment has a tick, false if it has a cross, and otherwise undefined. */
export const markOf = (moment) => lesson.value.marks.findLast((mark) => isOn(mark, moment))?.present;

/** Tick or cross a moment, or take that away again. The first mark suggests the name `label`. */
export function toggleMark(moment, present, label = "") {
  const { video, time, start = time, end = time } = moment;
  const marks = lesson.value.marks.filter((mark) => !isOn(mark, moment));
  if (markOf(moment) !== present)
    marks.push({ video, time, present, ...(end - start > LONGEST_MOMENT && spanOf(moment)) });
  lesson.value = { label: lesson.value.marks.length ? lesson.value.label : label, marks };
}

/** The lesson as the server takes it. */
export function lessonBody() {
  const { label, marks } = lesson.value;
  return { label: label.trim() || "this sound", marks: marks.map((mark) => ({ ...mark, video: mark.video.id })) };
}
