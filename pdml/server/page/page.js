// Labels and file names reach the page only as text nodes, so they stay text.
const $ = (id) => document.getElementById(id);
let photograph; // the file that was last searched for
let latest = new AbortController(); // of the request whose result is awaited

// Never 0% or 100%, which no probability here is.
const percent = (p) => (p > 0.995 ? "> 99%" : p < 0.005 ? "< 1%" : `${Math.round(100 * p)}%`);

async function call(url, fields, signal) {
  const options = { signal, headers: {} };
  if ($("token").value) options.headers.Authorization = `Bearer ${$("token").value.trim()}`;
  if (fields) {
    Object.assign(options, { method: "POST", body: new FormData() });
    for (const [name, value] of Object.entries(fields)) options.body.append(name, value);
  }
  const response = await fetch(url, options);
  $("login").hidden = response.status !== 401;
  if (response.ok) return response;
  if (response.status === 401) throw new Error("Enter the server's token above.");
  if (response.status === 413) throw new Error("This file is too large. Scale it down.");
  throw new Error((await response.json().catch(() => ({}))).detail ?? response.statusText);
}

// Post a form and show its result, unless a newer one has been posted meanwhile.
async function ask(activity, url, fields, show) {
  latest.abort();
  const { signal } = (latest = new AbortController());
  say(activity);
  try {
    show(await (await call(url, fields, signal)).json());
    say("");
  } catch (error) {
    if (!signal.aborted) say(error.message, "error");
  }
}

function say(text, kind = "") {
  Object.assign($("status"), { textContent: text, className: kind });
}

function fill(template, texts) {
  const element = $(template).content.firstElementChild.cloneNode(true);
  for (const [name, text] of Object.entries(texts)) write(element.querySelector(`.${name}`), text);
  return element;
}

// Lines may break after the marks that join a name's words.
function write(element, text) {
  element.replaceChildren(...text.split(/(?<=[_/])/).flatMap((word) => [word, document.createElement("wbr")]));
}

function display(image, blob) {
  image.onload = image.onerror = () => URL.revokeObjectURL(image.src);
  image.src = URL.createObjectURL(blob);
}

function search(file) {
  if (!file) return;
  photograph = file;
  display($("query"), file);
  Object.assign($("query"), { alt: file.name, hidden: false });
  $("answer").hidden = $("found").hidden = $("why").hidden = true;
  ask("Searching…", "search?k=6&ids=true", { image: file }, showAnswer);
}

function showAnswer(answer) {
  const nearest = answer.matches[0];
  const isUnsure = answer.label === null && answer.confidence !== null
    && (nearest.label !== null || answer.confidence < 0.5);
  $("caption").textContent = answer.label || isUnsure ? "The answer" : "The nearest image";
  write($("verdict"), isUnsure ? "No match" : answer.label ?? nearest.label ?? fileName(nearest));
  $("verdict").className = isUnsure ? "unsure" : "";
  const rows = answer.labels.map(({ label, probability }) => bar(label, probability));
  if (answer.unknown !== null) {
    rows.push(bar("Not in the gallery", answer.unknown));
    rows.at(-1).classList.add("unknown");
  }
  $("labels").replaceChildren(...rows);
  $("confidence").textContent = answer.confidence === null
    ? "This gallery has no probabilities until you run pdml calibrate."
    : `The chance that the nearest image shows the same thing is ${percent(answer.confidence)}.`;
  $("matches").replaceChildren(...answer.matches.map(card));
  $("answer").hidden = $("found").hidden = false;
}

function bar(name, probability) {
  const row = fill("label", { name, number: percent(probability) });
  row.querySelector("meter").value = probability;
  return row;
}

const fileName = (match) => match.path.split("/").at(-1);

function card(match) {
  const distance = `distance ${match.distance.toFixed(3)}`;
  const button = fill("match", { name: match.label ?? "", file: fileName(match), distance });
  const image = button.querySelector("img");
  button.title = match.path;
  call(`images/${match.id}`).then((response) => response.blob())
    .then((blob) => display(image, blob), (error) => (image.alt = error.message));
  button.onclick = () => {
    for (const other of $("matches").children) other.ariaPressed = other === button;
    $("why").hidden = true;
    ask("Explaining…", "explain?figure=true", { a: photograph, match: match.id }, showWhy);
  };
  return button;
}

function showWhy({ figure, summary }) {
  $("figure").onload = () => $("why").scrollIntoView({ behavior: "smooth", block: "nearest" });
  Object.assign($("figure"), { src: figure, alt: summary });
  $("why").hidden = false;
}

$("file").onchange = ({ target }) => {
  search(target.files[0]);
  target.value = ""; // so that the same file can be chosen again
};
$("login").onsubmit = (event) => {
  event.preventDefault();
  search(photograph);
};
document.onpaste = (event) => search(event.clipboardData.files[0]);
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop") search(event.dataTransfer.files[0]);
};
