// Drawing a box around one object. A box is [left, top, right, bottom], each from 0 to 1.

import { button, dialog, make } from "./dom.js";

export const WHOLE = [0, 0, 1, 1];
const SMALLEST = 0.03;
const STEP = 0.02;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const clamp = (value) => Math.min(1, Math.max(0, value));
const isUsable = ([left, top, right, bottom]) => Math.min(right - left, bottom - top) >= SMALLEST;

/** Let the user draw on the image at `url`. Gives the box, `WHOLE`, or null if they cancel. */
export async function drawBox(url, initial) {
  const frame = make("div.frame");
  const image = Object.assign(await loadImage(url), { alt: "", draggable: false });
  const canvas = make("div.canvas", { tabIndex: 0 }, image, frame);
  let box;
  canvas.style.setProperty("--aspect", image.naturalWidth / image.naturalHeight);

  function set(next) {
    if (!isUsable(next.map(clamp))) return;
    const [left, top, right, bottom] = (box = next.map(clamp));
    frame.style.inset = [top, 1 - right, 1 - bottom, left].map((share) => `${100 * share}%`).join(" ");
  }

  function position({ clientX, clientY }) {
    const { left, top, width, height } = canvas.getBoundingClientRect();
    return [(clientX - left) / width, (clientY - top) / height];
  }

  canvas.onpointerdown = (down) => {
    const [x0, y0] = position(down);
    canvas.setPointerCapture(down.pointerId);
    canvas.onpointermove = (move) => {
      const [x1, y1] = position(move);
      set([Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)]);
    };
  };
  canvas.onlostpointercapture = () => (canvas.onpointermove = null);
  set(initial ?? [0.2, 0.2, 0.8, 0.8]);

  return dialog(".box", (close) => {
    canvas.onkeydown = (event) => {
      if (event.key !== "Enter" && !(event.key in ARROWS)) return;
      event.preventDefault();
      if (event.key === "Enter") return close(box);
      const [x, y] = ARROWS[event.key].map((sign) => sign * STEP);
      const steps = event.shiftKey ? [0, 0, x, y] : [x, y, x, y];
      set(box.map((edge, index) => edge + steps[index]));
    };
    const keys = make("span.keys", {}, " Arrow keys move the box, and with Shift they resize it.");
    return [
      make("p", {}, "Drag a box around the object.", keys),
      canvas,
      make(
        "div.row",
        {},
        button("Search with the box", () => close(box), "button.primary"),
        button("Whole photograph", () => close(WHOLE)),
        button("Cancel", () => close()),
      ),
    ];
  });
}

export async function loadImage(src) {
  const image = make("img", { src });
  await image.decode();
  return image;
}

export const inPixels = (box, [width, height]) => box.map((share, index) => Math.round(share * (index % 2 ? height : width)));

/** The URL of the part of an image that lies in a box, or of all of it if there is none. */
export async function cropped(url, box) {
  if (!box) return url;
  const image = await loadImage(await url);
  const [left, top, right, bottom] = inPixels(box, [image.naturalWidth, image.naturalHeight]);
  const canvas = make("canvas", { width: right - left, height: bottom - top });
  canvas.getContext("2d").drawImage(image, -left, -top);
  return canvas.toDataURL("image/jpeg", 0.92);
}
