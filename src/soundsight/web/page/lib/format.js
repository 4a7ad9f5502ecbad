const two = (number) => String(number).padStart(2, "0");

export function clock(seconds) {
  const whole = Math.floor(seconds);
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60];
  return `${hours ? `${hours}:${two(minutes)}` : minutes}:${two(whole % 60)}`;
}

/** A span as "0:08–0:10", with tenths where an end is not a whole second. */
export function range({ start, end }) {
  const tenths = [start, end].map((seconds) => Math.round(seconds * 10));
  const isWhole = tenths.every((value) => value % 10 === 0);
  return tenths.map((value) => clock(value / 10) + (isWhole ? "" : `.${value % 10}`)).join("–");
}

export function length(seconds) {
  if (seconds < 90) return `${Math.round(seconds)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${number(+(seconds / 3600).toFixed(1))} h`;
}

export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.round(share * 100)}%`;
export const sentence = (text) => text[0].toUpperCase() + text.slice(1);
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
