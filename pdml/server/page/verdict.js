// An answer in everyday words.

import { make, percent } from "./dom.js";

/** A headline and its reason, for an answer with its `reason`. */
export function verdict({ label, labels, unknown, reason }) {
  if (label === null) return lines("No match", `because ${reason.replaceAll("`", "")}`);
  return lines(label, `${percent(labels[0].probability)} likely, and ${percent(unknown)} that the gallery lacks it`, "sure");
}

export function lines(headline, reason, kind = "unsure") {
  return [make(`b.headline.${kind}`, {}, headline), make("span.reason", {}, reason)];
}
