// Photographs on the whole screen, each of which can be enlarged and moved.

import { picture } from "./api.js";
import { button, dialog, make } from "./dom.js";

const DEEPEST = 32;
const KEY_STEPS = { ArrowLeft: [60, 0], ArrowRight: [-60, 0], ArrowUp: [0, 60], ArrowDown: [0, -60] };

/** Each view has a `title`, and the promised URLs of a `quick` image and of a `sharp` one to replace it. */
export async function zoom(views) {
  const panes = views.map(pane);
  const both = (factor) => () => panes.forEach((each) => each.enlarge(factor));
  const listening = new AbortController();
  await dialog(".zoom", (close) => {
    const actions = { "+": both(1.5), "=": both(1.5), "-": both(1 / 1.5), z: close };
    const onKey = ({ key }) => (key in KEY_STEPS ? panes.forEach((each) => each.move(...KEY_STEPS[key])) : actions[key]?.());
    document.addEventListener("keydown", onKey, { signal: listening.signal });
    const hint = make("span.muted.keys", {}, "Scroll or press + and − to zoom. Drag to move one, or use the arrow keys for both.");
    const tools = make("div.row", {}, button("Close", () => close()), button("+", actions["+"]), button("−", actions["-"]), hint);
    return [tools, make("div.panes", {}, ...panes.map(({ element }) => element))];
  });
  listening.abort();
}

function pane({ title, quick, sharp }) {
  const image = picture(quick, title);
  const element = make("figure", {}, image, make("figcaption", {}, title));
  const pointers = new Map();
  let [x, y, scale] = [0, 0, 1]; // x and y in pixels, from the centre
  Promise.all([quick, sharp]).then(([, url]) => (image.src = url), () => {});

  function move(dx, dy) {
    const within = (value, side) => Math.sign(value) * Math.min(Math.abs(value), ((scale - 1) * side) / 2);
    [x, y] = [within(x + dx, element.clientWidth), within(y + dy, element.clientHeight)];
    image.style.transform = `translate(${x}px, ${y}px) scale(${scale})`;
  }

  /** Zoom so that the point under the pointer, or else the centre, stays where it is. */
  function enlarge(factor, pointer) {
    const { left, top, width, height } = element.getBoundingClientRect();
    const [atX, atY] = pointer ? [pointer.clientX - left - width / 2, pointer.clientY - top - height / 2] : [0, 0];
    const growth = Math.min(DEEPEST, Math.max(1, scale * factor)) / scale;
    scale *= growth;
    move((x - atX) * (growth - 1), (y - atY) * (growth - 1));
  }

  element.onwheel = (event) => {
    event.preventDefault();
    enlarge(Math.exp(-event.deltaY / 400), event);
  };
  element.ondblclick = (event) => enlarge(scale > 1 ? 1 / scale : 4, event);
  element.onpointerdown = (event) => {
    element.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event);
  };
  element.onlostpointercapture = (event) => pointers.delete(event.pointerId);
  element.onpointermove = (now) => {
    const before = pointers.get(now.pointerId);
    if (!before) return;
    const other = [...pointers.values()].find((each) => each !== before);
    const gap = (from) => Math.hypot(from.clientX - other.clientX, from.clientY - other.clientY) || 1;
    pointers.set(now.pointerId, now);
    if (other) enlarge(gap(now) / gap(before), other); // a pinch
    else move(now.clientX - before.clientX, now.clientY - before.clientY);
  };
  return { element, move, enlarge };
}
