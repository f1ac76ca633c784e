// Shows the reply of a model's `verify` or `compare`.

import { badge, button, facts, fill, h, Region, table } from "../lib/dom.js";
import { count, percent, plural, shapeText, some, valueText } from "../lib/format.js";
import { openRequest } from "../operators/playground.js";
import { driftChart } from "./chart.js";
import { layerFacts } from "./layers.js";

const MEANINGS = {
  faulty: "is wrong for its own inputs",
  differs: "has another runtime's arithmetic",
  inherited: "differs only because its inputs do",
  undetermined: "differs, and its inputs are missing",
  permuted: "is right, but in another order",
  match: "the same",
  unchecked: "not supplied",
};

/** `other` names what the profile was compared with. `operandsOf` fetches a layer's operands. */
export function verdictView(verdict, graph, other, operandsOf) {
  const layers = verdict.nodes.map((node) => measured(judged(node, verdict)));
  const detail = h("section.layer", { "aria-label": "Selected layer", "aria-live": "polite" });
  const chart = driftChart(layers, (layer) =>
    fill(detail, layerDetail(layer, graph, other, operandsOf)),
  );
  const first = verdict.follows?.exceptions[0].index ?? verdict.first_divergence?.node;
  const place = layers.findIndex(({ index }) => index === first);
  chart.select(Math.max(place, 0));

  const byStatus = Map.groupBy(layers, ({ status }) => status);
  const legend = Object.entries(MEANINGS)
    .filter(([status]) => byStatus.has(status))
    .map(([status, meaning]) =>
      h("li", badge(`${count(byStatus.get(status).length)} ${status}`, status), " ", meaning),
    );
  const checked = `${count(verdict.checked)} of ${plural(verdict.computed, "tensor")} checked`;
  const finding = h(
    "div.notice",
    { role: "status", "data-tone": toneOf(verdict, byStatus) },
    h("b", `${headline(verdict)} (${checked})`),
    h("p", verdict.summary),
  );
  return h("div.stack", finding, place >= 0 && [chart.element, h("ul.legend", legend), detail]);
}

function headline({ match, follows, first_divergence: first, constants, found_layout }) {
  if (match) return "No difference";
  if (constants.some(({ mismatches }) => mismatches)) return "A constant differs";
  if (follows) {
    const layers = follows.exceptions.map(({ index }) => index);
    const noun = layers.length > 1 ? "layers" : "layer";
    return `Follows ${some(follows.profiles, 3)}, except at ${noun} ${some(layers)}`;
  }
  return first
    ? `First divergence: layer ${first.node}, ${first.op}`
    : `Right, but in ${found_layout} order`;
}

/** Green is for a match of every value. */
function toneOf({ match, checked, computed, nodes, constants }, byStatus) {
  const isWhole = nodes.every(({ tensors }) => tensors.every(({ extent }) => extent !== "first"));
  if (match) return checked === computed && isWhole ? "match" : "undetermined";
  const isWrong = byStatus.has("faulty") || byStatus.has("undetermined");
  return isWrong || constants.some(({ mismatches }) => mismatches) ? "faulty" : "differs";
}

/** Another runtime's arithmetic is no fault, and a layer that departs from it is judged by it. */
function judged(node, { follows, explained_by, against, parameters }) {
  const exception = follows?.exceptions.find(({ index }) => index === node.index);
  if (exception) return { ...exception, fallback: node.fallback, profile: follows.profiles[0] };
  const followed = follows?.profiles ?? explained_by;
  const isExplained = against || node.explained_by.some((name) => followed.includes(name));
  const status = node.status === "faulty" && isExplained ? "differs" : node.status;
  return { ...node, status, profile: parameters.profile };
}

function measured(node) {
  const sum = (key) => node.tensors.reduce((total, tensor) => total + tensor[key], 0);
  const sizes = node.tensors.map((tensor) => Number(tensor.max_abs_diff));
  return {
    ...node,
    share: sum("mismatches") / sum("elements") || 0,
    largest: Math.max(0, ...sizes),
  };
}

function layerDetail(layer, graph, other, operandsOf) {
  const node = graph.nodes.find(({ index }) => index === layer.index);
  const faults = layer.faults.map(({ name, description }) =>
    h("div", h("b", name), ": ", description),
  );
  const fetching = new Region();
  const tryIt = () =>
    fetching.show("Fetching its operands…", async (signal) => {
      const { op, request } = await operandsOf(layer.index, signal);
      openRequest(op, { parameters: { profile: layer.profile }, ...request });
    });
  const heading = h(
    "div.row",
    h("h3", `Layer ${layer.index}, ${layer.op}`),
    badge(layer.status, layer.status),
    node.backend !== "folded" && button("Try the operator", tryIt),
  );
  return [
    heading,
    fetching.element,
    facts([
      ["Same as", some(layer.explained_by, 10)],
      [layer.status === "differs" ? "Fits the rule" : "Fits the fault", faults],
      ["Where", layer.where && `All its own differences are ${layer.where}`],
      ["Fallback", layer.fallback && `It ran under ${layer.fallback}, for lack of a kernel`],
    ]),
    layer.tensors.map((tensor) =>
      tensorDetail(tensor, graph, [layer.profile, other], layer.tensors.length > 1),
    ),
    h("details", h("summary", "Operands and attributes"), layerFacts(node, graph)),
  ];
}

function tensorDetail(tensor, graph, sides, isOneOfSeveral) {
  const { datatype } = graph.byName.get(tensor.name);
  const extent = ({ mismatches, max_abs_diff }) =>
    mismatches && !tensor.examples.length && tensor.extent === "crc32"
      ? "its CRC-32 differs"
      : mismatches
        ? `${count(mismatches)} of ${plural(tensor.elements, "element")} (${percent(mismatches / tensor.elements)}), by up to ${max_abs_diff}`
        : "none";
  const examples = (tensor.own?.mismatches ? tensor.own : tensor).examples;
  const rows = examples.map(({ index, expected, actual }) =>
    h(
      "tr",
      h("td", shapeText(index)),
      [expected, actual].map((x) => h("td.number", valueText(x, datatype))),
    ),
  );
  return h(
    "div.difference",
    facts([
      ["Tensor", isOneOfSeveral && h("code", tensor.name)],
      ["Checked", { first: "Only its first values", crc32: "Its CRC-32" }[tensor.extent]],
      ["Differences", extent(tensor)],
      ["Its own", tensor.own ? extent(tensor.own) : "unknown without its inputs"],
    ]),
    rows.length > 0 &&
      table("Examples", ["Index", ...sides.map((side) => h("th.number", side))], rows),
  );
}
