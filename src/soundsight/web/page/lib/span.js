// The one stretch of a video that a card shows, plays and saves.
import { clamp } from "./format.js";

const AROUND_A_MOMENT = 3; // seconds
const SHORTEST = 1; // an impact's own row is too short to hear
const LONGEST_HIT = 30; // a steady scene is one hit, however long it lasts; an event is always whole

export function spanOf({ video, time, start, end, label }) {
  const own = start === undefined ? AROUND_A_MOMENT : end - start;
  const length = Math.min(clamp(own, SHORTEST, label ? Infinity : LONGEST_HIT), video.end - video.start);
  const [low, high] = start !== undefined && length <= own ? [start, end] : [video.start, video.end];
  const from = Math.max(Math.min(time - length / 2, high - length), low);
  return { start: +from.toFixed(3), end: +(from + length).toFixed(3) };
}

export const overlaps = (one, other) =>
  one.video.id === other.video.id && one.start < other.end && other.start < one.end;
