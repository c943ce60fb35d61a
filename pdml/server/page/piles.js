// Many encounters at a glance: the sure answers to confirm, and the groups with no match to name.

import { json, picture } from "./api.js";
import { $, button, make, notify, plural } from "./dom.js";
import { pickLabel } from "./picker.js";
import { SMALL, act, decide, image } from "./session.js";

const leftOut = new Set(); // the keys of the encounters that the user has unticked

const ticked = (pile) => pile.encounters.filter(({ key }) => !leftOut.has(key));
const choicesOf = (pile, label) => ticked(pile).map(({ key }) => ({ key, label }));
const store = (choices) => (choices.length ? decide(choices) : notify("No photograph is ticked.", { isError: true }));

export const showSure = () =>
  show("sure", "No photograph here is sure enough to confirm at a glance.", (piles) => {
    const confirm = () => act(() => store(piles.flatMap((pile) => choicesOf(pile, pile.label))));
    const hint = make("p.muted", {}, "Each row begins with an image from the gallery. Untick any photograph that does not belong.");
    return [make("div.lead", {}, hint, button("Confirm all that are ticked", confirm, "button.primary")), ...piles.map(surePile)];
  });

export const showUnmatched = () =>
  show("unmatched", "No photographs without a match seem to show the same thing.", (piles) => [
    make("p.muted", {}, "The photographs in each group probably show the same thing. Untick any that do not, and name the rest."),
    ...piles.map(unmatchedPile),
  ]);

/** The server looks at a part of a long inbox at a time, which begins at `start`. */
async function show(kind, nothing, draw, start = 0) {
  const { piles, further } = await json(`review/piles/${kind}?start=${start}`);
  const more = further && button("Look further in the inbox", () => act(() => show(kind, nothing, draw, further)));
  $("other").replaceChildren(...(piles.length ? draw(piles) : [make("p.end", {}, nothing)]), more || "");
  $("other").hidden = false;
  $("other").querySelector(".primary")?.focus({ preventScroll: true });
}

function surePile(pile) {
  const example = make("div.tile.example", {}, picture(image(pile.example, SMALL)), make("small", {}, "In the gallery"));
  return make("section.pile", {}, make("h2", {}, pile.label), make("div.tiles", {}, example, ...pile.encounters.map(tile)));
}

function unmatchedPile(pile) {
  const name = async () => {
    const label = await pickLabel(`Name these ${ticked(pile).length}`, { isNew: true });
    if (label) await store(choicesOf(pile, label));
  };
  const title = make("h2", {}, `${plural(pile.encounters.length, "photograph")} `, button("Name them", () => act(name), "button.primary"));
  return make("section.pile", {}, title, make("div.tiles", {}, ...pile.encounters.map(tile)));
}

function tile({ key, photographs: [{ id, name }] }) {
  const element = make("button.tile", { title: name, ariaLabel: name, ariaPressed: !leftOut.has(key) }, picture(image(id, SMALL)));
  element.onclick = () => {
    if (!leftOut.delete(key)) leftOut.add(key);
    element.ariaPressed = !leftOut.has(key);
  };
  return element;
}
