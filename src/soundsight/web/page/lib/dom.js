// Elements are only ever built this way, so text from a file's name can never become markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return put(element, children);
}

/** Replace an element's children. Lists are flattened, and what is false or missing is left out. */
export function put(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const setText = (element, text) => element.textContent === text || (element.textContent = text);

/** Whether a key was pressed by itself, and not to type. */
export const isShortcut = ({ target, ctrlKey, metaKey, altKey }) =>
  !ctrlKey && !metaKey && !altKey && !target.matches("input:not([type=range])");

export function setTitle(text) {
  document.title = `${text} · soundsight`;
}
