// A value that the browser keeps for this index, through reloads and across tabs.
import { library } from "./library.js";

export class Stored extends EventTarget {
  #name;
  #empty;
  #value;

  constructor(name, empty) {
    super();
    [this.#name, this.#empty] = [name, empty];
    addEventListener("storage", ({ key }) => key === this.#key && this.#change(undefined));
  }

  get value() {
    return (this.#value ??= JSON.parse(localStorage.getItem(this.#key)) ?? this.#empty);
  }

  set value(value) {
    localStorage.setItem(this.#key, JSON.stringify(value));
    this.#change(value);
  }

  clear() {
    localStorage.removeItem(this.#key);
    this.#change(undefined);
  }

  /** Call `show` now, and after every change until `life` ends. */
  watch(show, life) {
    this.addEventListener("change", () => show(this.value), { signal: life });
    show(this.value);
  }

  get #key() {
    return `${this.#name} ${library.id}`;
  }

  #change(value) {
    this.#value = value;
    this.dispatchEvent(new Event("change"));
  }
}
