import { queryString } from "./address.js";

export const url = (path, params = {}) => `api/${path}${queryString(params)}`;
export const videoPath = (id, rest = "") => `videos/${encodeURIComponent(id)}${rest}`;

/** A good response, or an error whose message is fit to show. */
export async function request(address, options) {
  let response;
  try {
    response = await fetch(address, options);
  } catch (error) {
    throw error.name === "AbortError"
      ? error
      : new Error("The server does not answer. Is soundsight serve still running?");
  }
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw new Error(error ?? `The server failed (${response.status}). Its terminal says why.`);
}

export const get = async (path, params, signal) => (await request(url(path, params), { signal })).json();
export const post = async (path, body) => (await request(url(path), { method: "POST", body })).json();
