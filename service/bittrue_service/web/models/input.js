// The card that holds a model's current input.

import { button, check, field, fill, h, option, Region } from "../lib/dom.js";
import { dropZone } from "../lib/drop.js";
import { some, typeText } from "../lib/format.js";
import { asUploads, isPicture } from "../lib/upload.js";
import {
  firstQuantized,
  imageLayout,
  imageTensor,
  likelyScaling,
  resized,
  SCALINGS,
  scalingsOf,
  seenPart,
} from "./image.js";
import { randomTensor } from "./random.js";
import { Sketch, suitsSketch } from "./sketch.js";

export class InputCard {
  element = h("section.card.input", { "aria-label": "Input" });
  // The part of the picture that the model sees, if the input is one.
  shown = null;
  #specs;
  #states;
  #graph;
  #onChange;
  #post;
  #given = new Map();
  #seed = 0;
  #sketch = null;
  #picture = null;
  #reading = new Region();
  #listing = h("ul.sources");
  #preview = h("div.preview", { hidden: true });
  #options = h("div.row.options", {
    hidden: true,
    onchange: () => this.#usePicture(this.#picture),
  });
  #scaling = h("select");
  #crop = h("input", { type: "checkbox" });
  #invert = h("input", { type: "checkbox" });

  constructor(metadata, graph, post, onChange) {
    [this.#graph, this.#post] = [graph, post];
    [this.#specs, this.#states] = [metadata.inputs, metadata.states ?? []];
    const takesPictures = this.#specs.some(imageLayout);
    if (this.#specs.length === 1 && suitsSketch(imageLayout(this.#specs[0]))) {
      this.#sketch = new Sketch(imageLayout(this.#specs[0]).width, () =>
        this.#useSketch("your drawing"),
      );
    }
    const zone = dropZone({
      label: "Input files",
      hint: [
        `Drop ${takesPictures ? "an image or " : ""}a tensor`,
        h("br"),
        ".npy, .npz, .bin, .json or text",
      ],
      take: (files) => this.#reading.show("Reading…", (signal) => this.#read(files, signal)),
    });
    const makers = h(
      "div.row",
      this.#sketch && [
        button("Sample", () => this.#useSample()),
        button("Clear", () => this.#clearSketch()),
      ],
      button("Random", () => this.#useRandom()),
    );
    fill(
      this.#options,
      field("Pixels", this.#scaling),
      check(this.#crop, "Crop to fit"),
      check(this.#invert, "Invert"),
    );
    const pad = this.#sketch && h("div.pad", this.#sketch.canvas, h("small", "Draw here"));
    const middle = h("div.stack", h("h2", "Input"), this.#listing, makers);
    fill(this.element, h("div.input-parts", pad, this.#preview, middle, zone), this.#options);
    this.element.append(this.#reading.element);
    if (this.#sketch) this.#useSample();
    else this.#useRandom();
    this.#onChange = onChange;
  }

  get tensors() {
    return [...this.#given.values()].map(({ tensor }) => tensor);
  }

  /** Those that came from the user's files. No device ran a random input or a drawing. */
  get uploaded() {
    return [...this.#given.values()].filter((x) => x.isUploaded).map(({ tensor }) => tensor);
  }

  get isBlank() {
    return this.#specs.length > 0 && !this.#given.size;
  }

  #set(entries, canvas = null) {
    this.shown = canvas && seenPart(this.#picture.picture, canvas, this.#crop.checked);
    for (const entry of entries) this.#given.set(entry.tensor.name, entry);
    const line = ({ tensor, source }) => {
      const spec = [...this.#specs, ...this.#states].find(({ name }) => name === tensor.name);
      const sentAs =
        typeText(tensor) + (tensor.datatype === spec.datatype ? "" : ", to be quantized");
      return h("li", h("code", tensor.name), " is ", h("b", source), h("span.quiet", sentAs));
    };
    fill(this.#listing, [...this.#given.values()].map(line));
    if (canvas)
      Object.assign(canvas, { role: "img", ariaLabel: "The picture at the model's size" });
    fill(this.#preview, canvas);
    this.#preview.hidden = this.#options.hidden = !canvas;
    this.#onChange?.();
  }

  #useRandom() {
    this.#reading.set();
    this.#sketch?.clear();
    this.#given.clear();
    const source = `random, seed ${++this.#seed}`;
    this.#set(
      this.#specs.map((spec, n) => ({ tensor: randomTensor(spec, this.#seed + 1000 * n), source })),
    );
  }

  #useSample() {
    this.#sketch.drawSample();
    this.#useSketch("a sample drawing");
  }

  #clearSketch() {
    this.#sketch.clear();
    this.#reading.set();
    this.#given.clear();
    this.#set([]);
  }

  #useSketch(source) {
    this.#reading.set();
    this.#usePicture({ spec: this.#specs[0], picture: this.#sketch.centred(), source });
  }

  #usePicture(chosen, others = []) {
    const { spec, picture, source, isUploaded } = chosen;
    const layout = imageLayout(spec);
    if (this.#picture?.spec !== spec) {
      fill(
        this.#scaling,
        scalingsOf(spec).map((name) => option(name, SCALINGS[name].label)),
      );
      this.#scaling.value = likelyScaling(spec, layout, firstQuantized(spec, this.#graph));
    }
    this.#picture = chosen;
    const canvas = resized(picture, layout, {
      crop: this.#crop.checked,
      invert: this.#invert.checked,
    });
    const tensor = imageTensor(canvas, spec, layout, this.#scaling.value);
    this.#set([...others, { tensor, source, isUploaded }], canvas);
  }

  async #read(chosen, signal) {
    const files = await chosen;
    // Among several inputs, even a lone file may be named after its own.
    const uploads = await asUploads(files, files.length > 1 || this.#specs.length > 1);
    const takers = this.#specs.filter(imageLayout);
    if (files.length === 1 && isPicture(files[0].path) && takers.length === 1)
      uploads[0].tensor = takers[0].name;
    const body = { files: uploads, parameters: { binary_data_output: true } };
    const reply = await this.#post("read", body, signal);
    const entries = reply.outputs.map(({ name, datatype, shape, values }, n) => ({
      tensor: { name, datatype, shape, values },
      source: some(reply.inputs[n].from, 2),
      isUploaded: true,
    }));
    const [pictures, unused] = [[], reply.ignored.map(({ file }) => file)];
    for (const { name, file: source } of reply.pictures) {
      const spec = [...this.#specs, ...this.#states].find((each) => each.name === name);
      if (!imageLayout(spec))
        throw new Error(`${source}: '${name}' is ${typeText(spec)}, which is not an image`);
      if (pictures.some((each) => each.spec === spec)) unused.push(source);
      else pictures.push({ spec, picture: await decoded(files, source), source, isUploaded: true });
    }
    signal.throwIfAborted();
    this.#sketch?.clear();
    if (!pictures.length) this.#set(entries);
    for (const picture of pictures) this.#usePicture(picture, entries);
    return unused.length > 0 && h("p.notice", `Not used: ${some(unused)}.`);
  }
}

async function decoded(files, name) {
  const { file } = files.find(({ path }) => path === name) ?? {};
  if (!file) throw new Error(`${name} is a picture in an archive; unpack it first`);
  return createImageBitmap(file, { colorSpaceConversion: "none" }).catch(() => {
    throw new Error(`${name}: this browser cannot read it as an image`);
  });
}
