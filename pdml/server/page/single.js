// One encounter at a time, beside its likeliest labels.

import { json, picture } from "./api.js";
import { WHOLE, cropped, drawBox } from "./box.js";
import { $, button, dialog, make, notify, percent, plural } from "./dom.js";
import { pickLabel } from "./picker.js";
import { LARGE, MEDIUM, SMALL, act, decide, image, refresh, skip } from "./session.js";
import { lines, verdict } from "./verdict.js";
import { zoom } from "./zoom.js";

let card; // the encounter, its answer and its candidates, as the server gave them
let box; // what the user drew on the photograph, or null
let photograph, candidate, example; // which photograph, which label, and which of its images are large

const fetchCard = (key, box) => json("review/card", { key, box });
const large = (size) => cropped(image(photograph.id, size), box);

export async function showSingle(key, drawn = null) {
  const found = await fetchCard(key, drawn);
  if (!found) return showEnd();
  [card, box, photograph] = [found, drawn, found.photographs[0]];
  const first = lines("Name the first one", "The gallery has no labels yet. Begin here, or with the groups under “No match”.");
  $("verdict").replaceChildren(...(card.labels.length ? verdict(card) : first));
  $("candidates").replaceChildren(...card.labels.map(candidateItem));
  select(card.labels[0]);
  for (const each of $("actions").children) each.disabled = !actionFor(each.value);
  $("other").hidden = !($("single").hidden = false);
  if (card.next) prefetch(card.next).catch(() => {}); // any error shows when its turn comes
}

async function prefetch(key) {
  const { photographs, labels } = await fetchCard(key);
  await image(photographs[0].id, MEDIUM);
  await Promise.all(labels.map(({ images }, rank) => rank ? image(images[0], SMALL) : image(images[0], MEDIUM)));
}

async function showEnd() {
  const { skipped, unreadable } = await json("review/progress");
  const again = () => act(() => json("review/restore-skipped", {}).then(() => refresh()));
  const advice = "To train on these decisions, write them out with pdml export --gallery GALLERY --out labels.csv";
  $("other").replaceChildren(
    make(
      "div.end",
      {},
      make("b.headline.sure", {}, skipped ? "Only skipped photographs are left" : "The inbox is done"),
      skipped ? button(`Review the ${skipped} skipped`, again, "button.primary") : make("p.muted", {}, advice),
      ...unreadable.map((text) => make("p.warning", {}, text)),
    ),
  );
  $("single").hidden = !($("other").hidden = false);
}

function candidateItem(each, rank) {
  const look = make(
    "button.look",
    { onclick: () => select(each), title: "Compare with the photograph" },
    picture(image(each.images[0], SMALL)),
    make("span", {}, make("b.name", {}, each.label), make("span.muted", {}, percent(each.probability))),
  );
  const properties = { onclick: () => act(() => choose(each.label)), ariaLabel: `Confirm ${each.label}` };
  return make("li", {}, look, make("button.confirm", properties, "Confirm", make("kbd", {}, `${rank + 1}`)));
}

function select(chosen, id = chosen?.images[0]) {
  [candidate, example] = [chosen, id];
  card.labels.forEach((each, rank) => ($("candidates").children[rank].ariaCurrent = each === chosen));
  const showPhotograph = (id) => {
    photograph = card.photographs.find((each) => each.id === id);
    select(candidate, example);
  };
  const ids = card.photographs.map(({ id }) => id);
  const title = ids.length > 1 ? `${plural(ids.length, "photograph")}: ${photograph.name}` : photograph.name;
  fillPane($("query"), title, large(MEDIUM), ids, photograph.id, showPhotograph);
  $("match").hidden = !chosen;
  if (chosen) fillPane($("match"), chosen.label, image(id, MEDIUM), chosen.images, id, (other) => select(chosen, other));
}

function fillPane(pane, title, url, ids, shown, show) {
  const thumbnail = (id, number) =>
    make("button", { onclick: () => show(id), ariaPressed: id === shown, ariaLabel: `Image ${number + 1}` }, picture(image(id, SMALL)));
  pane.replaceChildren(
    Object.assign(picture(url, title), { onclick: () => act(showZoom) }),
    make("figcaption", {}, make("span.name", { title }, title), make("div.strip", {}, ...(ids.length > 1 ? ids.map(thumbnail) : []))),
  );
}

function choose(label) {
  const { key } = card;
  const another = button("Box another object", () => act(() => refresh(key).then(chooseBox)));
  return decide([{ key, label, box: label && box }], { actions: box && label ? [another] : [] });
}

async function typeLabel(isNew) {
  const label = await pickLabel(isNew ? "Name a new label" : "Choose a label", { isNew });
  if (label) await choose(label);
}

async function chooseBox() {
  const drawn = await drawBox(await image(photograph.id, MEDIUM), box);
  if (drawn) await showSingle(card.key, drawn === WHOLE ? null : drawn);
}

function showZoom() {
  const views = [{ title: photograph.name, quick: large(MEDIUM), sharp: large(LARGE) }];
  if (candidate) views.push({ title: candidate.label, quick: image(example, MEDIUM), sharp: image(example, LARGE) });
  return zoom(views);
}

async function showRegions() {
  notify("Comparing…");
  const { html } = await json("review/explain", { chosen: { key: card.key, box }, photograph: photograph.id, match: example });
  notify("");
  await dialog(".wide", (close) => [
    button("Close", () => close(), "button.close"),
    make("div", { innerHTML: html }), // escaped by the server
  ]);
}

function step(by) {
  const { labels } = card;
  select(labels.at((labels.indexOf(candidate) + by) % labels.length));
}

/** What a key does to the encounter on screen, if anything. */
export function actionFor(key) {
  const numbered = card.labels[Number(key) - 1];
  if (numbered) return () => choose(numbered.label);
  return {
    l: () => typeLabel(false),
    n: () => typeLabel(true),
    x: () => choose(null),
    s: () => skip(card.key),
    z: showZoom,
    b: card.takes_box && chooseBox,
    r: candidate && showRegions,
    enter: candidate && (() => choose(candidate.label)),
    arrowleft: candidate && (() => step(-1)),
    arrowright: candidate && (() => step(1)),
  }[key];
}
