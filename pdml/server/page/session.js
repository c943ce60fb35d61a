// What the views of the review page share: doing one thing at a time, storing decisions, and undo.

import { imageUrl, json } from "./api.js";
import { $, button, confirmation, notify, plural, showError, showWarnings } from "./dom.js";

const undoable = []; // this tab's actions, each a function that reverses one and gives its first key
let view = () => {};
let isBusy = false;

export const image = (id, size) => imageUrl(`review/images/${id}?size=${size}`);
export const [SMALL, MEDIUM, LARGE] = [320, 1200, 6000];

/** Run an action and show its error. Keys pressed meanwhile are dropped: they were meant for the old photograph. */
export async function act(action) {
  if (isBusy) return;
  document.body.ariaBusy = isBusy = true;
  try {
    await action();
  } catch (error) {
    showError(error);
  } finally {
    document.body.ariaBusy = isBusy = false;
  }
}

/** Draw the current view again, or change to another. A view is a function that draws it. */
export async function refresh(key, next = view) {
  view = next;
  await view(key);
  showProgress().catch(showError); // which the next key need not wait for
}

export async function showProgress() {
  const { total, done, skipped, read, unreadable, warnings, last_batch } = await json("review/progress");
  const notes = [skipped && `${skipped} skipped`, unreadable.length && `${unreadable.length} unreadable`, read < total && `${read} read so far`];
  $("progress").textContent = [`${done} of ${total} done`, ...notes].filter(Boolean).join(" · ");
  Object.assign($("bar"), { max: total, value: done });
  showWarnings(warnings);
  $("undo").disabled = !undoable.length && last_batch === null;
  return read < total;
}

/** Store choices, each with a `key`, a `label` (null rejects) and perhaps a `box`. */
export async function decide(choices, { overrule = false, actions = [] } = {}) {
  const slow = setTimeout(() => notify("Still storing. Another command may be writing to the gallery."), 2000);
  try {
    const stored = await json("review/decide", { choices, overrule }).finally(() => clearTimeout(slow));
    remember(stored, choices[0].key);
    confirmation(describe(choices), actions);
  } catch (error) {
    if (error.status !== 409) throw error;
    const insist = button("Use my choice", () => act(() => decide(choices, { overrule: true })));
    notify(error.message, { isError: true, actions: [insist] });
  }
  await refresh();
}

function describe(choices) {
  const labels = [...new Set(choices.map(({ label }) => label))];
  if (labels[0] === null) return "Rejected.";
  const what = choices.length > 1 ? `Labelled ${choices.length}` : "Labelled";
  return labels.length > 1 ? `${what}, with ${plural(labels.length, "label")}.` : `${what} as ${labels[0]}.`;
}

/** Note a stored batch of decisions, for undo. */
export function remember({ batch }, key) {
  undoable.push(() => json("review/undo", { batch }).then(() => key));
}

export async function skip(key) {
  await json("review/skip", { chosen: { key }, skipped: true });
  undoable.push(() => json("review/skip", { chosen: { key }, skipped: false }).then(() => key));
  confirmation("Skipped.");
  await refresh();
}

/** Undo this tab's latest action or, after a restart, the inbox's latest decision. */
export async function undo() {
  if (!undoable.length) {
    const { last_batch } = await json("review/progress");
    if (last_batch === null) return;
    remember({ batch: last_batch });
  }
  const key = await undoable.at(-1)();
  undoable.pop();
  confirmation("Undone.");
  await refresh(key);
}
