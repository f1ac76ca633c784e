// The list of models, beside the one that is open.

import { postJson } from "../lib/api.js";
import { badge, button, empty, fill, h, link, problem, Region, setCurrent } from "../lib/dom.js";
import { loadModel } from "./model.js";

const POLL_MILLISECONDS = 1000;

export class ModelsSection {
  #list = h("ul");
  #trouble = h("div");
  #body = new Region();
  #entries = null;
  #place = null;
  #shown = null;
  #model = null;
  #listing = null;

  element = h(
    "div.models",
    h(
      "nav.model-list",
      { "aria-label": "Models" },
      h(
        "div.row.spread",
        h("h2", "Models"),
        button("Refresh", () => this.#refresh({ reopen: true })),
      ),
      this.#trouble,
      this.#list,
    ),
    this.#body.element,
  );

  open(place) {
    this.#place = place;
    if (this.#entries) this.#showChosen();
    else this.#refresh({ reopen: true });
  }

  async #refresh({ reopen }) {
    this.#listing?.abort();
    const { signal } = (this.#listing = new AbortController());
    let entries;
    try {
      entries = await postJson("v2/repository/index", {}, signal);
    } catch (error) {
      if (!signal.aborted) fill(this.#trouble, problem(error));
      return;
    }
    fill(this.#trouble);
    if (reopen && !this.#model) this.#shown = null;
    const open = reopen && this.#model;
    if (JSON.stringify(entries) !== JSON.stringify(this.#entries)) {
      this.#entries = entries;
      fill(
        this.#list,
        entries.map((entry) => this.#item(entry)),
      );
    }
    this.#showChosen();
    // The server may have loaded another file under the same name and version.
    if (open && open === this.#model) this.#load(open);
    if (entries.some(({ state }) => state === "LOADING")) {
      setTimeout(() => signal.aborted || this.#refresh({ reopen: false }), POLL_MILLISECONDS);
    }
  }

  #item({ name, version, state, reason }) {
    const hasSiblings = this.#entries.filter((entry) => entry.name === name).length > 1;
    const isLoading = state === "LOADING";
    const anchor = link(
      { model: name, version },
      h("span.name", name),
      hasSiblings && badge(`v${version}`),
      state !== "READY" && badge(state.toLowerCase(), isLoading ? "" : "faulty"),
      reason && !isLoading && h("small.quiet", reason),
    );
    return h("li", anchor);
  }

  /** The one that the address names. What it leaves open goes to the first name and its latest version. */
  #chosen() {
    const serving = (entries) => entries.filter(({ state }) => state === "READY");
    const name =
      this.#place.get("model") ??
      this.#shown?.name ??
      (serving(this.#entries)[0] ?? this.#entries[0])?.name;
    const wanted = this.#place.get("version");
    const versions = this.#entries
      .filter((entry) => entry.name === name && (wanted ?? entry.version) === entry.version)
      .sort((a, b) => b.version - a.version);
    return serving(versions)[0] ?? versions[0];
  }

  #showChosen() {
    const entry = this.#chosen();
    this.#list
      .querySelectorAll("a")
      .forEach((anchor, n) => setCurrent(anchor, this.#entries[n] === entry));
    if (!this.element.hidden) document.title = entry ? `${entry.name} · bittrue` : "bittrue";
    if (entry && JSON.stringify(entry) === JSON.stringify(this.#shown)) {
      this.#model?.open(this.#place);
      return;
    }
    [this.#shown, this.#model] = [entry, null];
    this.#reveal(this.#list.querySelector("[aria-current]"));
    if (entry?.state !== "READY") {
      this.#body.set(this.#whyNot(entry));
      return;
    }
    this.#body.set();
    this.#load();
  }

  #load(open) {
    this.#body.show("Opening the model…", async (signal) => {
      this.#model = await loadModel(this.#shown, signal, open);
      this.#model.open(this.#place);
      return this.#model.element;
    });
  }

  /** Scrolls the list alone, where `scrollIntoView` would move the page too. */
  #reveal(anchor) {
    const { scrollTop, clientHeight } = this.#list;
    if (
      anchor &&
      (anchor.offsetTop < scrollTop ||
        anchor.offsetTop + anchor.offsetHeight > scrollTop + clientHeight)
    ) {
      this.#list.scrollTop = anchor.offsetTop - clientHeight / 3;
    }
  }

  #whyNot(entry) {
    if (!this.#entries.length) {
      return empty(
        "This server has no models. Start it as ",
        h("code", "bittrue serve FILE_OR_FOLDER"),
        ".",
      );
    }
    if (!entry) return empty("This server has no such model. Choose one from the list.");
    const reason =
      entry.state === "LOADING"
        ? empty("The server is loading it…")
        : problem({ message: entry.reason });
    return h("div.stack", h("h1", entry.name), reason);
  }
}
