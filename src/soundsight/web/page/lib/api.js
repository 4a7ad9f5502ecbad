import { queryString } from "./address.js";

export const url = (path, params = {}) => `api/${path}${queryString(params)}`;
export const videoPath = (id, rest = "") => `videos/${encodeURIComponent(id)}${rest}`;

/** A good response, or an error whose message is fit to show. With `isRefusal`, asking again would not help. */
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
  const message = error ?? `The server failed (${response.status}). Its terminal says why.`;
  throw Object.assign(new Error(message), { isRefusal: response.status < 500 });
}

export const get = async (path, params, signal) => (await request(url(path, params), { signal })).json();
export const post = async (path, body, signal) => (await request(url(path), { method: "POST", body, signal })).json();

/** The response to a value that is posted as JSON. */
export const postJson = (path, value, signal) =>
  request(url(path), {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(value),
    signal,
  });
