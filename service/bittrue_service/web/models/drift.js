// Compares a model's run with another profile's, or with a device's dump.

import { check, empty, field, h, option, Region } from "../lib/dom.js";
import { dropZone } from "../lib/drop.js";
import { plural } from "../lib/format.js";
import { asUploads } from "../lib/upload.js";
import { ProfilePicker } from "./profile.js";
import { verdictView } from "./verdict.js";

const UNSUPPORTED = 501;
const LAYOUTS = ["NHWC", "NCHW", "NHCWB16", "NC4HW4"];

export class DriftView {
  title = "Drift";
  #region = new Region();
  #dump = null;
  #against;
  #withDump = h("input", { type: "radio", name: "against" });
  #layout = h(
    "select",
    option("", "The model's own"),
    LAYOUTS.map((name) => option(name)),
  );
  #numbering = h("select", option("", "Whichever fits"), option("tensor"), option("node"));

  constructor(model) {
    this.model = model;
    const other = model.profile.startsWith("xnnpack") ? "litert" : "xnnpack";
    this.#against = new ProfilePicker("Against", other, () => this.update());
    const zone = dropZone({
      label: "Dump files",
      hint: "Drop a device's tensors: a folder, a .zip, a serial log, or files named after them",
      folders: true,
      take: (files) => {
        this.#dump = files.then(asUploads);
        this.update();
      },
    });
    const options = h(
      "div.row.loose",
      { hidden: true, onchange: () => this.update() },
      field("Layout", this.#layout),
      field("Files numbered by", this.#numbering),
    );
    zone.hidden = true;
    const onchange = () => {
      this.#against.element.hidden = this.#withDump.checked;
      zone.hidden = options.hidden = !this.#withDump.checked;
      this.#region.set();
      this.update();
    };
    const choice = h(
      "div.segments",
      { role: "radiogroup", "aria-label": "Compare with", onchange },
      check(h("input", { type: "radio", name: "against", checked: true }), "Another profile"),
      check(this.#withDump, "A device's dump"),
    );
    this.element = h(
      "div.stack",
      h("div.row.loose", choice, this.#against.element, options),
      zone,
      this.#region.element,
    );
  }

  update() {
    if (!this.#withDump.checked && this.model.input.isBlank)
      this.#region.set(empty("Draw something to compare the profiles on it."));
    else if (!this.#withDump.checked)
      this.#region.show("Running both profiles…", (signal) => this.#compare(signal));
    else if (this.#dump) this.#region.show("Checking the dump…", (signal) => this.#verify(signal));
    else
      this.#region.set(
        empty("Any subset of the tensors will do. Include the input, or drop its file above."),
      );
  }

  async #compare(signal) {
    const { model } = this;
    const against = this.#against.value;
    const graph = await model.graph(signal);
    const compare = async (profiles) => {
      const body = { inputs: model.firstSample(), against: profiles };
      const verdict = await model.post("compare", body, signal);
      return verdictView(verdict, graph, against, this.#operands("compare", body));
    };
    try {
      return await compare(against);
    } catch (error) {
      if (error.status !== UNSUPPORTED) throw error;
      const gap = h(
        "summary",
        `${against} cannot run every layer, so ${model.profile} stands in for it there.`,
      );
      return h(
        "div.stack",
        h("details.notice", gap, error.message),
        await compare(`${against},${model.profile}`),
      );
    }
  }

  async #verify(signal) {
    const { model } = this;
    const body = {
      files: await this.#dump,
      inputs: model.firstSample(model.input.uploaded),
      layout: this.#layout.value || undefined,
      numbered_by: this.#numbering.value || undefined,
    };
    const graph = await model.graph(signal);
    const verdict = await model.post("verify", body, signal);
    const sources = [
      ...body.inputs.map(({ name }) => `${name} is the one above`),
      ...verdict.inputs.map(({ name, from }) => `${name} is from ${from[0]}`),
    ];
    const { ignored } = verdict;
    const reasons = ignored.map(({ file, reason }) => h("li", h("code", file), ` ${reason}`));
    return h(
      "div.stack",
      verdictView(verdict, graph, "the device", this.#operands("verify", body)),
      sources.length > 0 && h("p.quiet", `The input ${sources.join("; ")}.`),
      ignored.length > 0 &&
        h(
          "details.notice",
          { open: ignored.length <= 5 },
          h("summary", `Not used: ${plural(ignored.length, "item")}`),
          h("ul", reasons),
        ),
    );
  }

  /** The same request again gives a layer's operands. */
  #operands(route, body) {
    return (index, signal) => this.model.post(route, { ...body, operands_of: index }, signal);
  }
}
