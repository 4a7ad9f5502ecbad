// The one stretch of a video that a card shows, plays and saves.
import { clamp } from "./format.js";

const AROUND_A_MOMENT = 3; // seconds
const SHORTEST = 1; // an impact's own row is too short to hear
const LONGEST_HIT = 30; // a steady scene is one hit, however long it lasts; an event is always whole

export function spanOf({ video, time, start, end, label }) {
  const own = start === undefined ? AROUND_A_MOMENT : end - start;
  const length = Math.min(clamp(own, SHORTEST, label ? Infinity : LONGEST_HIT), video.end - video.start);
  // A span that is cut stays inside its hit, and one that is padded still holds all of it.
  const [low, high] = start === undefined ? [0, Infinity] : [start, end - length].sort((a, b) => a - b);
  const from = Math.max(Math.min(clamp(time - length / 2, low, high), video.end - length), video.start);
  return { start: +from.toFixed(3), end: +(from + length).toFixed(3) };
}

export const overlaps = (one, other) =>
  one.video.id === other.video.id && one.start < other.end && other.start < one.end;
