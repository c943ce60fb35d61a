// The page of `pdml review`: its views and its keys.

import { $, notify } from "./dom.js";
import { showLabels } from "./labels.js";
import { showSure, showUnmatched } from "./piles.js";
import { act, refresh, showProgress, undo } from "./session.js";
import { actionFor, showSingle } from "./single.js";

const VIEWS = { single: showSingle, sure: showSure, unmatched: showUnmatched, labels: showLabels };
const POLL_MS = 2000;
let current;

async function open(name) {
  current = name;
  for (const tab of $("views").children) tab.ariaCurrent = tab.value === name;
  $("single").hidden = $("other").hidden = true;
  notify("Looking through the inbox…");
  await refresh(undefined, VIEWS[name]);
  notify("");
}

const toggle = (name) => () => open(current === name ? "single" : name);
const KEYS = { u: undo, g: toggle("sure"), m: toggle("unmatched") };

/** While the server is still reading the inbox, keep the count moving. */
async function followProgress() {
  if (await showProgress().catch(() => false)) setTimeout(followProgress, POLL_MS);
}

document.onkeydown = (event) => {
  const key = event.key.toLowerCase();
  const isTaken = event.target.closest("dialog, input") || (key === "enter" && event.target.closest("button"));
  if (isTaken || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const action = KEYS[key] ?? (!$("single").hidden && actionFor(key));
  if (!action) return;
  event.preventDefault();
  act(action);
};
// A clicked button gives up the focus, or Enter would press it again in place of confirming.
document.onclick = ({ target, detail }) => {
  if (detail && !target.closest("dialog")) target.closest("button")?.blur();
};
for (const tab of $("views").children) tab.onclick = () => act(() => open(tab.value));
for (const each of $("actions").children) each.onclick = () => act(actionFor(each.value));
$("undo").onclick = () => act(undo);
act(() => open("single")).then(followProgress);
