// What is being served, and what its model can do. It is filled before any view is made.
import { get } from "./api.js";

export const library = {};

export const loadLibrary = async () => Object.assign(library, await get("library"));

/** What a search `by` "words", "frames" or "sounds" looks through: `wanted` if it can, and else what it can. */
export function findFor(by, wanted) {
  const possible = library.searches[by] ?? [];
  return [wanted, by, ...possible].find((find) => possible.includes(find));
}
