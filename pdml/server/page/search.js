// The page of `pdml serve`.

import { imageUrl, json, picture, request } from "./api.js";
import { WHOLE, cropped, drawBox, inPixels, loadImage } from "./box.js";
import { $, button, fileName, make, notify, percent, plural, showError, showWarnings } from "./dom.js";
import { lines, verdict } from "./verdict.js";

let photographs = []; // each has a `file`, a `box` or null, and the promise of a `preview`
let shown; // the one of them that is large
let latest = new AbortController(); // of the request whose result is awaited

function form(fields) {
  const body = new FormData();
  for (const [name, value] of fields) body.append(name, value);
  return body;
}

/** A file's URL and upright size. The server converts what the browser cannot show, such as HEIC. */
async function preview(file) {
  const url = URL.createObjectURL(file);
  try {
    const image = await loadImage(url);
    return { url, size: [image.naturalWidth, image.naturalHeight] };
  } catch {
    URL.revokeObjectURL(url);
    const response = await request("preview", form([["image", file]]));
    const size = response.headers.get("Image-Size").split(",").map(Number);
    return { url: URL.createObjectURL(await response.blob()), size };
  }
}

const boxField = async ({ box, preview }) => (box ? inPixels(box, (await preview).size).join(",") : "");

/** Do some work and report on it, unless newer work has begun meanwhile. */
async function attempt(activity, work) {
  latest.abort();
  const { signal } = (latest = new AbortController());
  notify(activity);
  try {
    await work(signal);
    notify("");
  } catch (error) {
    showError(error);
  }
}

function choose(files) {
  if (!files.length) return;
  for (const old of photographs) old.preview.then(({ url }) => URL.revokeObjectURL(url), () => {});
  photographs = [...files].map((file) => ({ file, box: null, preview: preview(file) }));
  showPhotograph(photographs[0]);
  search();
}

function showPhotograph(photograph) {
  const view = ({ preview, box, file }) => picture(preview.then(({ url }) => cropped(url, box)), file.name);
  const thumbnail = (each) => Object.assign(button(view(each), () => showPhotograph(each)), { ariaPressed: each === photograph });
  shown = photograph;
  $("query").replaceChildren(view(photograph));
  $("photographs").replaceChildren(...(photographs.length > 1 ? photographs.map(thumbnail) : []));
  $("tools").hidden = false;
}

function search() {
  $("answer").hidden = $("found").hidden = $("why").hidden = true;
  attempt("Searching…", async (signal) => {
    const fields = [];
    for (const each of photographs) fields.push(["image", each.file], ["box", await boxField(each)]);
    showAnswer(await json("search?k=6&ids=true&reason=true", form(fields), signal));
  });
}

async function describeGallery() {
  const gallery = await json("gallery");
  $("size").textContent = `${plural(gallery.images, "image")}, ${plural(gallery.labels, "label")} ·`;
  showWarnings(gallery.warnings);
}

function showAnswer(answer) {
  const [nearest] = answer.matches;
  const isNamelessMatch = answer.label === null && nearest?.label === null && answer.confidence >= 0.5;
  const reason = `This image has no label, and is ${percent(answer.confidence)} likely to show the same thing.`;
  $("verdict").replaceChildren(...(isNamelessMatch ? lines(fileName(nearest.path), reason, "sure") : verdict(answer)));
  $("labels").replaceChildren(
    ...answer.labels.map(({ label, probability }) => bar("div.label", label, probability)),
    bar("div.label.unknown", "Not in the gallery", answer.unknown),
  );
  $("note").textContent = [
    photographs.length > 1 && `One answer from ${photographs.length} photographs, which are taken to show the same thing.`,
    answer.in_gallery && "The gallery holds this very file, which was left out of the search.",
  ].filter(Boolean).join(" ");
  $("matches").replaceChildren(...answer.matches.map(card));
  showWarnings(answer.warnings ?? []);
  $("answer").hidden = $("found").hidden = false;
  $("answer").scrollIntoView({ behavior: "smooth", block: "nearest" });
}

function bar(selector, name, value) {
  return make(selector, {}, make("span.name", {}, name), make("meter", { value }), make("span.number", {}, percent(value)));
}

function card(match) {
  const element = make(
    "button.match",
    { title: match.path, ariaPressed: false },
    picture(imageUrl(`images/${match.id}`)),
    make("b", {}, match.label),
    make("small.file", {}, fileName(match.path)),
    make("small", {}, `distance ${match.distance.toFixed(3)}`),
  );
  element.onclick = () => {
    for (const other of $("matches").children) other.ariaPressed = other === element;
    explain(match);
  };
  return element;
}

function explain(match) {
  $("why").hidden = true;
  attempt("Comparing…", async (signal) => {
    const fields = [["a", shown.file], ["box", await boxField(shown)], ["match", match.id]];
    $("why").innerHTML = (await json("explain?html=true", form(fields), signal)).html; // escaped by the server
    $("why").hidden = false;
    $("why").scrollIntoView({ behavior: "smooth", block: "nearest" });
  });
}

async function chooseBox() {
  const box = await drawBox((await shown.preview).url, shown.box);
  if (!box) return;
  shown.box = box === WHOLE ? null : box;
  showPhotograph(shown);
  search();
}

$("box").onclick = () => chooseBox().catch(showError);
$("file").onchange = ({ target }) => {
  choose(target.files);
  target.value = ""; // so that the same file can be chosen again
};
document.onpaste = (event) => choose(event.clipboardData.files);
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop") choose(event.dataTransfer.files);
};
describeGallery().catch(showError); // which asks for the token at once, if there is one
