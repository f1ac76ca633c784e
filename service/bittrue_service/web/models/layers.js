// A model's layers, with the time that each takes.

import { badge, bar, button, check, empty, facts, h, Region, table } from "../lib/dom.js";
import { duration, percent, plural, quantizationText, shapeText, typeText } from "../lib/format.js";
import { writeJson } from "../lib/json.js";

// The first run is cold, and any may be interrupted.
const RUNS = 3;

export class LayersView {
  title = "Layers";
  #region = new Region();
  #slowestFirst = h("input", { type: "checkbox" });
  element = this.#region.element;

  constructor(model) {
    this.model = model;
  }

  update() {
    if (this.model.input.isBlank) return this.#region.set(empty("Draw something to time it."));
    this.#region.show("Timing each layer…", async (signal) => {
      const body = { inputs: this.model.firstSample(), outputs: [] };
      const graph = await this.model.graph(signal);
      const best = new Map();
      for (let run = 0; run < RUNS; run++) {
        for (const { index, seconds } of (await this.model.post("trace", body, signal)).nodes) {
          best.set(index, Math.min(seconds, best.get(index) ?? Infinity));
        }
      }
      return this.#render(
        graph.nodes.map((node) => ({ ...node, seconds: best.get(node.index) ?? 0 })),
        graph,
      );
    });
  }

  #render(nodes, graph) {
    const total = secondsOf(nodes);
    const slowest = nodes.reduce((most, node) => Math.max(most, node.seconds), 0);
    const groups = nodes.map((node) => ({ node, rows: layerRows(node, graph, slowest, total) }));
    const headings = [
      h("th.number", "#"),
      "Operator",
      h("th.minor", "Output"),
      h("th.minor", "Shape"),
      h("th.minor", "Backend"),
      h("th"),
      h("th.number", "Time"),
      h("th.number.minor", "Share"),
    ];
    const layers = table("Layers", headings, []);
    this.#slowestFirst.onchange = () => {
      const order = this.#slowestFirst.checked
        ? groups.toSorted((a, b) => b.node.seconds - a.node.seconds)
        : groups;
      layers.querySelector("tbody").replaceChildren(...order.flatMap(({ rows }) => rows));
    };
    this.#slowestFirst.onchange();
    const byOperator = [...Map.groupBy(nodes, ({ op }) => op)]
      .map(([op, alike]) => ({ op, layers: alike.length, seconds: secondsOf(alike) }))
      .sort((a, b) => b.seconds - a.seconds);
    const lead = h(
      "p",
      h("b", `${plural(nodes.length, "layer")} in ${duration(total)}. `),
      h("span.quiet", `The best of ${RUNS} runs, layer by layer. A plain request is quicker.`),
    );
    const again = button("Time again", () => this.update());
    return h(
      "div.stack",
      h("div.row.spread", lead, h("span.row", check(this.#slowestFirst, "Slowest first"), again)),
      h(
        "div.row",
        byOperator.map((x) => badge(`${x.op} × ${x.layers} · ${percent(x.seconds / total || 0)}`)),
      ),
      layers,
      this.model.hasFreeSize &&
        h("p.quiet", "The times are for this input. The shapes are for the model's default sizes."),
    );
  }
}

const secondsOf = (nodes) => nodes.reduce((sum, node) => sum + node.seconds, 0);

/** The layer's row, and one with its details that the first unfolds. */
function layerRows(node, graph, slowest, total) {
  const details = h("tr.details", { hidden: true }, h("td", { colSpan: 8 }));
  const toggle = h("button.plain.unfold", { type: "button", "aria-expanded": false }, node.op);
  toggle.onclick = () => {
    details.firstChild.replaceChildren(layerFacts(node, graph));
    toggle.ariaExpanded = details.hidden;
    details.hidden = !details.hidden;
  };
  const output = graph.byName.get(node.outputs[0]);
  const row = h(
    "tr",
    h("td.number.quiet", node.index),
    h("td", toggle),
    nameCell(node.outputs[0]),
    h("td.minor.quiet", output && shapeText(output.shape)),
    h("td.minor", badge(node.backend, node.backend)),
    h("td.wide", bar(node.seconds / slowest)),
    h("td.number", node.backend === "folded" ? "at load" : duration(node.seconds)),
    h("td.number.quiet.minor", percent(node.seconds / total || 0)),
  );
  return [row, details];
}

/** Converters make very long names, which differ mostly near the end of their first part. */
function nameCell(name = "") {
  return h("td.minor.tensor-name", { title: name }, h("code", h("bdi", name.split(";")[0])));
}

export function layerFacts(node, graph) {
  const tensor = (name) => {
    const spec = graph.byName.get(name);
    const about =
      spec && [typeText(spec), quantizationText(spec.quantization)].filter(Boolean).join(", ");
    return h("div.operand", { title: name ?? "" }, about || "omitted", " ", h("code.quiet", name));
  };
  const attributes = Object.entries(node.attributes)
    .filter(([, value]) => value !== null)
    .map(([name, value]) => `${name} = ${writeJson(value)}`);
  return facts([
    ["Inputs", node.inputs.map(tensor)],
    ["Outputs", node.outputs.map(tensor)],
    ["Attributes", attributes.join(", ")],
    ["Kernel", [node.profile, node.backend].filter(Boolean).join(", ")],
  ]);
}
