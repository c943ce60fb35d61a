// Choosing one of the gallery's labels, or a new one, by typing.

import { json } from "./api.js";
import { button, dialog, make, plural } from "./dom.js";

const LISTED = 7;

/** Labels that differ only in case, accents or punctuation fold to the same text. */
export const fold = (text) => text.normalize("NFKD").toLowerCase().replace(/[\u0300-\u036f]/g, "").replace(/[\s_-]+/g, " ").trim();

/** What to offer for the typed text, likeliest first. A label that exists is never offered as new. */
function choicesFor(typed, labels, isNew) {
  const words = fold(typed).split(" ");
  const rank = ({ label, folded }) => (label === typed ? 0 : folded === fold(typed) ? 1 : folded.startsWith(words[0]) ? 2 : 3);
  const found = labels.filter(({ folded }) => words.every((word) => folded.includes(word)));
  const listed = found.sort((a, b) => rank(a) - rank(b)).slice(0, LISTED);
  const closest = listed.length ? rank(listed[0]) : Infinity;
  if (!typed || closest === 0) return listed;
  return isNew && closest > 1 ? [{ label: typed }, ...listed] : [...listed, { label: typed }];
}

/** Gives the chosen label, or null. With `isNew`, Enter takes the text as it was typed. */
export function pickLabel(title, { isNew = false, value = "" } = {}) {
  // The dialog opens at once, so that no key is lost while the labels load.
  const loading = json("review/labels").then((all) => all.map((each) => ({ ...each, folded: fold(each.label) })));
  const input = make("input", { value, ariaLabel: title, autocomplete: "off", autocapitalize: "off", spellcheck: false });
  const list = make("div.choices");
  let choices = [];
  let active = 0;

  return dialog(".small", (close) => {
    function draw() {
      const option = ({ label, count }, number) =>
        make(
          "button",
          { type: "button", tabIndex: -1, ariaCurrent: number === active, onclick: () => close(label) },
          make("span", {}, label),
          make("small", {}, count ? plural(count, "image") : "new label"),
        );
      list.replaceChildren(...choices.map(option));
    }

    async function update() {
      const labels = await loading.catch(() => []);
      const typed = input.value.trim();
      [choices, active] = [isNew && !typed ? [] : choicesFor(typed, labels, isNew), 0];
      draw();
    }

    input.oninput = update;
    input.onkeydown = (event) => {
      const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (!step || !choices.length) return;
      event.preventDefault();
      active = (active + step + choices.length) % choices.length;
      draw();
    };
    const onsubmit = async (event) => {
      event.preventDefault();
      if (!active) await update();
      if (choices.length && (active || input.value.trim())) close(choices[active].label);
    };
    input.onfocus = () => input.select();
    update();
    const row = make("div.entry", {}, input, make("button.primary", {}, "OK"), button("Cancel", () => close()));
    return [make("form", { onsubmit }, title, row, list)];
  });
}
