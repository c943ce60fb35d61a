// Building elements, and telling the user what is going on.
// Labels and file names reach a page only as text nodes, so they stay text.

export const $ = (id) => document.getElementById(id);

/** An element, such as `make("button.primary", { onclick }, "Go")`. Empty children are left out. */
export function make(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  element.append(...children.filter(Boolean));
  return element;
}

export const button = (text, onclick, selector = "button") => make(selector, { type: "button", onclick }, text);

/** Show a modal dialog. The promise gives the value that `build` passes to `close`, or else null. */
export function dialog(selector, build) {
  return new Promise((resolve) => {
    const element = make(`dialog${selector}`);
    const close = (value = null) => {
      element.close();
      element.remove();
      resolve(value);
    };
    element.oncancel = element.onclose = () => close();
    element.append(...build(close));
    document.body.append(element);
    element.showModal();
  });
}

/** Show a message that stays on screen however the page is scrolled. No text hides it. */
export function notify(text, { isError = false, actions = [] } = {}) {
  const status = $("status");
  status.className = isError ? "error" : "";
  status.replaceChildren(...(text ? [make("span", {}, text), ...actions] : []));
}

/** A message that something went well. It goes away by itself. */
export function confirmation(text, actions = []) {
  notify(text, { actions });
  const message = $("status").firstChild;
  setTimeout(() => message.isConnected && notify(""), actions.length ? 8000 : 3000);
}

export const showError = (error) => error.name !== "AbortError" && notify(error.message, { isError: true });

export function showWarnings(warnings) {
  $("warnings").replaceChildren(...warnings.map((text) => make("p.warning", {}, text.replaceAll("`", ""))));
}

/** Never 0% or 100%, which no probability here is. */
export const percent = (p) => (p > 0.995 ? "> 99%" : p < 0.005 ? "< 1%" : `${Math.round(100 * p)}%`);
export const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const fileName = (path) => path.split(/[/\\]/).at(-1);
