// The gallery's labels, to rename and to merge.

import { json, picture } from "./api.js";
import { $, confirmation, make, plural } from "./dom.js";
import { fold, pickLabel } from "./picker.js";
import { SMALL, act, image, refresh, remember } from "./session.js";

const LISTED = 60;
const filter = make("input", { type: "search", placeholder: "Find a label", ariaLabel: "Find a label" });

export async function showLabels() {
  const labels = await json("review/labels");
  const list = make("ul.labels");
  const note = make("p.muted");
  filter.oninput = () => {
    const found = labels.filter(({ label }) => fold(label).includes(fold(filter.value)));
    list.replaceChildren(...found.slice(0, LISTED).map((each) => row(each, labels)));
    note.textContent = found.length > LISTED ? `${plural(found.length - LISTED, "more label")}: type to find them.` : "";
  };
  filter.oninput();
  $("other").replaceChildren(...(labels.length ? [filter, list, note] : [make("p.end", {}, "The gallery has no labels yet.")]));
  $("other").hidden = false;
}

function row({ label, count, example }, labels) {
  const properties = { ariaLabel: `Rename or merge ${label}`, onclick: () => act(() => rename(label, labels)) };
  const text = make("span", {}, make("b.name", {}, label), make("small", {}, plural(count, "image")));
  return make("li", {}, picture(image(example, SMALL)), text, make("button", properties, "Rename or merge"));
}

async function rename(old, labels) {
  const name = await pickLabel(`Give ${old} a new name, or merge it into another label`, { isNew: true, value: old });
  if (!name || name === old) return;
  remember(await json("review/rename", { old, new: name }));
  confirmation(labels.some(({ label }) => label === name) ? `Merged ${old} into ${name}.` : `Renamed ${old} to ${name}.`);
  await refresh();
}
