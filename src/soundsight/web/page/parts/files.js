// Files that a visitor drops or chooses. The server keeps only their embeddings, so the page plays its own copy.
import { post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { toast } from "./states.js";

const copies = new Map();

/** The address of an upload in this tab's memory, until the page is loaded again. */
export const copyOf = (id) => copies.get(id);

async function send(library, file, use) {
  if (file.size > library.upload_limit) return toast(`${file.name} is over the limit of ${limit(library)}.`);
  toast(`Reading ${file.name}…`, { busy: true });
  try {
    const upload = await post("uploads", file);
    if (!copies.has(upload.id)) copies.set(upload.id, URL.createObjectURL(file));
    toast(null);
    use({ ...upload, name: file.name });
  } catch (error) {
    toast(`${file.name}: ${error.message}`);
  }
}

export const limit = (library) => `${library.upload_limit / 1e6} MB`;

export function fileButton(library, label, use, kind = "button") {
  const input = h("input", { type: "file", hidden: true });
  input.addEventListener("change", () => {
    if (input.files.length) send(library, input.files[0], use);
    input.value = "";
  });
  return [h("button", { class: kind, onclick: () => input.click() }, icon("upload"), label), input];
}

/** A file may be dropped anywhere. `taker` gives the function that takes it now, whose `label` says what for. */
export function acceptDrops(library, taker) {
  const veil = document.querySelector("#drop");
  addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    veil.firstChild.textContent = taker().label;
    veil.classList.add("shown");
  });
  veil.addEventListener("dragleave", () => veil.classList.remove("shown"));
  addEventListener("drop", (event) => {
    event.preventDefault();
    veil.classList.remove("shown");
    if (event.dataTransfer.files.length) send(library, event.dataTransfer.files[0], taker());
  });
}
