// A model's top classes, boxes or mask, and its outputs' values.

import { bar, download, empty, h, Region, table } from "../lib/dom.js";
import { count, percent, plural, short, typeText, valueText } from "../lib/format.js";
import { writeJson } from "../lib/json.js";
import { isFloat, numbersOf } from "../lib/tensor.js";
import { detectionsView, maskView } from "./located.js";

const LOCATED = { detections: detectionsView, mask: maskView };
const CLASSES = 5;
const MOST_SAMPLES = 8;
const MOST_VALUES = 1024;

export class ResultsView {
  title = "Results";
  #region = new Region();
  element = this.#region.element;

  constructor(model) {
    this.model = model;
  }

  update() {
    const { model } = this;
    if (model.input.isBlank) return this.#region.set(empty("Draw something to get an answer."));
    this.#region.show("Running…", async (signal) => {
      const [{ results, warning }, { shown }] = [model.meanings, model.input];
      const body = { inputs: model.inputs, parameters: { binary_data_output: true } };
      const reply = await model.post("infer", body, signal);
      const byName = new Map(reply.outputs.map((output) => [output.name, output]));
      const meaningOf = ({ name }) => results.find((x) => Object.values(x.outputs).includes(name));
      const { profile, backend } = reply.parameters;
      return h(
        "div.stack",
        warning && h("p.notice", `The model's ${warning}.`),
        results.map((result) => LOCATED[result.kind]?.(result, byName, shown)),
        reply.outputs.map((output) => outputSection(output, meaningOf(output))),
        h("p.quiet", `Profile ${profile}, backend ${backend}.`),
      );
    });
  }
}

function outputSection(output, meaning) {
  const numbers = numbersOf(output);
  const classes =
    meaning?.kind === "classes" && output.shape.includes(meaning.count) && meaning.count;
  const samples = classes ? numbers.length / classes : 0;
  const tables = Array.from({ length: Math.min(samples, MOST_SAMPLES) }, (_, n) => [
    samples > 1 && h("h4", `Sample ${n} of ${count(samples)}`),
    classTable(output, numbers.subarray(n * classes, (n + 1) * classes), meaning.labels),
  ]);
  const shown = Array.from(numbers.slice(0, MOST_VALUES), (value) =>
    valueText(value, output.datatype),
  );
  const extent = `${shown.length < numbers.length ? `The first ${count(shown.length)} of ` : ""}${plural(numbers.length, "value")}`;
  return h(
    "section.stack.close",
    h(
      "div.row.spread",
      h("h3", h("code", output.name), " ", h("span.quiet", typeText(output))),
      downloads(output),
    ),
    tables,
    h(
      "details",
      { open: !meaning },
      h("summary", extent),
      h("p.values", { tabIndex: 0 }, shown.join(", ")),
    ),
  );
}

/** In the forms that the page and the command line read back. */
function downloads(output) {
  const { name, datatype, shape, quantization, values } = output;
  const stem = name.replace(/[^\p{L}\p{N}]+/gu, "_").slice(0, 80) || "output";
  const data = () => Array.from(numbersOf(output), (x) => (datatype === "BOOL" ? x > 0 : x));
  return h(
    "span.row",
    { role: "group", "aria-label": `Download ${name}` },
    download("Download .bin", `${stem}.bin`, () => values),
    download(".json", `${stem}.json`, () =>
      writeJson({ name, datatype, shape, quantization, data: data() }),
    ),
  );
}

function classTable({ name, datatype, quantization }, numbers, labels) {
  const isQuantized = typeof quantization?.scale === "number";
  const dequantized = (x) =>
    isQuantized ? (Number(x) - quantization.zero_point) * quantization.scale : Number(x);
  const floats = Array.from(numbers, dequantized).filter(Number.isFinite);
  const [least, most] = [Math.min, Math.max].map((pick) => floats.reduce((a, b) => pick(a, b), 0));
  // Shares may sum to well under 1, since the small ones round to 0.
  const total = floats.reduce((a, b) => a + b, 0);
  const areShares = (isQuantized || isFloat(datatype)) && least === 0 && most <= 1 && total <= 1.1;
  // The lower index wins a tie, and NaN comes last.
  const rank = (index) => (Number.isNaN(numbers[index]) ? -Infinity : numbers[index]);
  const best = [...numbers.keys()].sort((a, b) => (rank(b) > rank(a)) - (rank(b) < rank(a)));
  const rows = best.slice(0, CLASSES).map((index) => {
    const label = labels[index];
    const value = dequantized(numbers[index]);
    const exact = valueText(numbers[index], datatype);
    return h(
      "tr",
      h("td.label", label || h("span.quiet", `class ${index}`)),
      h("td.wide", bar(areShares ? value : (value - least) / (most - least))),
      h("td.number", areShares ? percent(value) : isQuantized ? short(value) : exact),
      isQuantized && h("td.number.quiet.minor", exact),
      h("td.number.quiet.minor", index),
    );
  });
  const headings = [
    "Class",
    h("th"),
    h("th.number", "Score"),
    isQuantized && h("th.number.minor", "Quantized"),
    h("th.number.minor", "Index"),
  ];
  return table(`Top classes of ${name}`, headings, rows);
}
