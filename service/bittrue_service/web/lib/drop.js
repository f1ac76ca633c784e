// A place to drop files or a folder, with buttons that do the same.

import { button, h } from "../lib/dom.js";

/** `take` gets a promise of {path, file} pairs. */
export function dropZone({ label, hint, folders, take }) {
  const picker = (text, properties) => {
    const input = h("input", { type: "file", multiple: true, hidden: true, ...properties });
    input.onchange = () => {
      const files = [...input.files].map((file) => ({
        path: file.webkitRelativePath || file.name,
        file,
      }));
      // So that choosing the same file again reads it again.
      input.value = "";
      if (files.length) take(Promise.resolve(files));
    };
    return [input, button(text, () => input.click())];
  };
  const zone = h(
    "div.drop",
    { role: "group", "aria-label": label },
    h("span.quiet", hint),
    h(
      "span.row",
      picker("Choose files…"),
      folders && picker("Choose a folder…", { webkitdirectory: true }),
    ),
  );
  zone.ondragover = () => zone.classList.add("over");
  zone.ondragleave = () => zone.classList.remove("over");
  zone.ondrop = ({ dataTransfer }) => {
    zone.classList.remove("over");
    // The browser empties the list when this handler returns.
    const items = [...dataTransfer.items].filter((item) => item.kind === "file");
    const walks = items.map((item) => {
      const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
      return entry?.isDirectory ? walk(entry) : [{ path: file.name, file }];
    });
    if (walks.length) take(Promise.all(walks).then((lists) => lists.flat()));
  };
  return zone;
}

async function walk(entry) {
  if (entry.isFile)
    return [{ path: entry.fullPath.slice(1), file: await new Promise(entry.file.bind(entry)) }];
  const [reader, files] = [entry.createReader(), []];
  // Each call gives only some of the entries.
  for (let some; (some = await new Promise(reader.readEntries.bind(reader))).length;) {
    for (const child of some) files.push(...(await walk(child)));
  }
  return files;
}
