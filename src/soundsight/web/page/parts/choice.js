import { h } from "../lib/dom.js";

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
