// Small controls that several views share.
import { h, put } from "../lib/dom.js";
import { icon } from "../lib/icons.js";

/** A row of links, one of which is the present choice. `set` takes it, and options as [value, text, href or null]. */
export function choice(label) {
  const element = h("div", { class: "choice", role: "group", "aria-label": label });
  function set(chosen, options) {
    const hadFocus = element.contains(document.activeElement);
    element.replaceChildren(
      ...options.map(([value, text, href]) =>
        h("a", { href, "aria-current": value === chosen && "true", "aria-disabled": !href && "true" }, text),
      ),
    );
    if (hadFocus) element.querySelector("[aria-current]")?.focus();
  }
  return { element, set };
}

export const backLink = (text, href) => h("a", { class: "button quiet", href }, icon("left"), text);

/** A button for what cannot be undone. The first press only asks `question`, and so does a double click. */
export function askTwice(text, question, act) {
  const reset = () => put(button, text).classList.remove("caution");
  function onclick({ detail: clicks }) {
    if (clicks > 1) return;
    if (!button.classList.contains("caution")) return put(button, question).classList.add("caution");
    reset();
    act();
  }
  const button = h("button", { type: "button", class: "button quiet", onclick, onblur: reset }, text);
  return button;
}
