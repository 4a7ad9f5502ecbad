// Files that a visitor drops or chooses. The server keeps no file, so the page shows its own copy.
import { post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { library } from "../lib/library.js";
import { toast, working } from "./states.js";

const copies = new Map();

/** The address of an upload in this tab's memory, until the page is loaded again. It is new each time it is given. */
export const copyOf = (id) => copies.get(id);

export const limit = () => `${library.upload_limit / 1e6} MB`;

/** Leaving the view, which ends `life`, calls the upload off. */
async function send(file, use, life) {
  if (file.size > library.upload_limit) return toast(`${file.name} is over the limit of ${limit()}.`);
  const upload = await working(`Reading ${file.name}…`, () => post("uploads", file, life), `${file.name}: `);
  if (!upload) return;
  URL.revokeObjectURL(copies.get(upload.id));
  copies.set(upload.id, URL.createObjectURL(file));
  use({ ...upload, name: file.name });
}

export function fileButton(label, use, life, kind = "button") {
  const input = h("input", { type: "file", hidden: true });
  input.addEventListener("change", () => {
    if (input.files.length) send(input.files[0], use, life);
    input.value = "";
  });
  return [h("button", { type: "button", class: kind, onclick: () => input.click() }, icon("upload"), label), input];
}

/** A file may be dropped anywhere. `taker` gives what `use`s it now, whose `label` says what for, and its `life`. */
export function acceptDrops(taker) {
  const veil = document.querySelector("#drop");
  const hasFiles = (event) => event.dataTransfer.types.includes("Files");
  addEventListener("dragover", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    veil.firstChild.textContent = taker().use.label;
    veil.classList.add("shown");
  });
  veil.addEventListener("dragleave", () => veil.classList.remove("shown"));
  addEventListener("drop", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    veil.classList.remove("shown");
    const { files, items } = event.dataTransfer;
    const { use, life } = taker();
    if (files.length > 1) toast(`That was ${files.length} files. Drop one at a time.`);
    else if ([...items].some((item) => item.webkitGetAsEntry()?.isDirectory))
      toast("That is a folder. Drop one file from it.");
    else send(files[0], use, life);
  });
}

/** Hand the visitor the body of a response, as a file called `stem` with the suffix that the server has chosen. */
export async function save(response, stem) {
  const [, suffix] = response.headers.get("Content-Disposition").match(/(\.\w+)"$/);
  const href = URL.createObjectURL(await response.blob());
  h("a", { href, download: stem + suffix }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
