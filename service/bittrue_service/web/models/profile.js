// Chooses a profile, or a list of them.

import { getCatalog } from "../lib/api.js";
import { field, h, option } from "../lib/dom.js";

const LIST = ",";

export class ProfilePicker {
  #select;
  #text;

  constructor(label, initial, onChange) {
    this.#select = h("select", option(initial), option(LIST, "A list…"));
    this.#text = h("input", {
      hidden: true,
      value: initial,
      spellcheck: false,
      "aria-label": `${label}, as a list`,
    });
    this.#text.title = "For example Conv2D=xnnpack,armnn,litert";
    this.#text.onchange = onChange;
    this.#select.onchange = () => {
      this.#text.hidden = this.#select.value !== LIST;
      if (!this.#text.hidden) return;
      this.#text.value = this.#select.value;
      onChange();
    };
    this.element = h("span.row", field(label, this.#select), this.#text);
    // Without the catalog, a name can still be typed as a list of one.
    getCatalog().then(
      ({ profiles }) => this.#offer(profiles, initial),
      () => {},
    );
  }

  get value() {
    return this.#text.value.trim();
  }

  set value(profile) {
    this.#text.value = profile;
    const isOffered = [...this.#select.options].some(({ value }) => value === profile);
    this.#select.value = isOffered ? profile : LIST;
    this.#text.hidden = this.#select.value !== LIST;
  }

  #offer(profiles, initial) {
    for (const { name, follows } of profiles) {
      if (name !== initial) this.#select.lastChild.before(h("option", { title: follows }, name));
    }
    // The address may have named one of them.
    if (this.value !== initial) this.value = this.value;
  }
}
