// Requests to the server. Addresses are relative, so that the pages work under a proxy's sub-path.

import { dialog, make } from "./dom.js";

const TOKEN = `token for ${location.pathname}`;
const KEPT_IMAGES = 400;
const images = new Map(); // from a request to the promise of an object URL, least recently used first
let login = null; // the open dialog, for which all refused requests wait

/** `pdml review` prints an address with a token. Keep it for this tab, and out of the history. */
function takeTokenFromAddress() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return false;
  sessionStorage.setItem(TOKEN, token);
  history.replaceState(null, "", location.pathname);
  return true;
}
takeTokenFromAddress();
addEventListener("hashchange", () => takeTokenFromAddress() && location.reload());

async function askForToken(wasWrong) {
  const input = make("input", { type: "password", autocomplete: "off", required: true, pattern: "[ -~]+" });
  const token = await dialog(".small", (close) => [
    make(
      "form",
      { method: "dialog", onsubmit: (event) => (event.preventDefault(), close(input.value.trim())) },
      wasWrong && make("p.warning", {}, "That token is wrong, or the server now has another."),
      make("label", {}, "This server needs its token", input),
      make("button.primary", {}, "Continue"),
    ),
  ]);
  login = null;
  if (token === null) throw new Error("The server needs its token. Reload the page to enter it.");
  sessionStorage.setItem(TOKEN, token);
}

/** A response that is OK, or else an error in plain words. `body` is a FormData or goes as JSON. */
export async function request(url, body, signal) {
  const token = sessionStorage.getItem(TOKEN);
  const isJson = body && !(body instanceof FormData);
  const headers = {
    ...(token && { Authorization: `Bearer ${token}` }),
    ...(isJson && { "Content-Type": "application/json" }),
  };
  const options = { method: body ? "POST" : "GET", headers, signal, body: isJson ? JSON.stringify(body) : body };
  const response = await fetch(url, options).catch((error) => {
    if (error.name === "AbortError") throw error;
    throw new Error("The server cannot be reached. Check your connection, and that pdml is still running.");
  });
  if (response.ok) return response;
  if (response.status === 401) {
    if (token === sessionStorage.getItem(TOKEN)) await (login ??= askForToken(token !== null));
    return request(url, body, signal);
  }
  const { detail } = await response.json().catch(() => ({}));
  const fallback = response.status === 413 ? "The upload is too large." : `The server failed (${response.status}).`;
  throw Object.assign(new Error(typeof detail === "string" ? detail : fallback), { status: response.status });
}

export const json = async (...args) => (await request(...args)).json();

/** An image that needs the token, as a URL that an <img> can show. */
export function imageUrl(url) {
  const found = images.get(url) ?? request(url).then(async (response) => URL.createObjectURL(await response.blob()));
  images.delete(url);
  images.set(url, found);
  found.catch(() => images.delete(url));
  if (images.size > KEPT_IMAGES) {
    const [[oldest, promise]] = images;
    images.delete(oldest);
    promise.then(URL.revokeObjectURL, () => {});
  }
  return found;
}

/** An <img> that shows the promised URL, or the reason why there is none. */
export function picture(promise, alt = "") {
  const image = make("img", { draggable: false });
  Promise.resolve(promise).then(
    (src) => Object.assign(image, { src, alt }),
    (error) => (image.alt = error.message),
  );
  return image;
}
