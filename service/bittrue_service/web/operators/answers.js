// Every profile's answer to one request, side by side.

import { postJson } from "../lib/api.js";
import { badge, check, field, fill, h, option, problem, table } from "../lib/dom.js";
import { count, plural, shapeText, some, typeText, valueText } from "../lib/format.js";
import { numbersOf, unravel } from "../lib/tensor.js";

const MOST_ROWS = 256;
const REFUSALS = [400, 501];
// These outlive each table, so that editing the request keeps them.
let baselineName = "litert";
let onlyDifferences = false;

/** For each profile, its `outputs` with their elements as `texts`, or its `refusal`. */
export function runEverywhere(op, body, profiles, signal) {
  const run = async (profile) => {
    const parameters = { ...body.parameters, profile: profile.name, binary_data_output: false };
    try {
      const { outputs } = await postJson(
        `v2/ops/${encodeURIComponent(op)}/infer`,
        { ...body, parameters },
        signal,
      );
      // As text, NaN equals NaN and -0 differs from 0, which is how the server compares them.
      const spelled = outputs.map((x) => ({
        ...x,
        texts: Array.from(x.data ?? numbersOf(x), (value) => valueText(value, x.datatype)),
      }));
      return { ...profile, outputs: spelled };
    } catch (error) {
      if (!REFUSALS.includes(error.status)) throw error;
      return { ...profile, refusal: error.message };
    }
  };
  return Promise.all(profiles.map(run));
}

/** The verdict on the `data` in a request's `outputs`. */
export async function checkedView(op, body, signal) {
  let verdict;
  try {
    verdict = await postJson(`v2/ops/${encodeURIComponent(op)}/verify`, body, signal);
  } catch (error) {
    if (!REFUSALS.includes(error.status)) throw error;
    return problem(error);
  }
  const { match, mismatches, max_abs_diff, examples, explained_by, faults, parameters } = verdict;
  const finding = match
    ? `The data in outputs matches ${parameters.profile}`
    : `The data in outputs differs from ${parameters.profile} in ${plural(mismatches, "element")}, by up to ${max_abs_diff}`;
  const [first] = examples;
  return h(
    "section.notice",
    { "aria-label": "Your result", "data-tone": match ? "match" : "faulty" },
    h("b", finding),
    first && h("p", `At ${shapeText(first.index)} it has ${first.actual}, not ${first.expected}.`),
    !match && explained_by.length > 0 && h("p", `That is the result of ${some(explained_by, 10)}.`),
    faults.map(({ name, description }) => h("p", h("code", name), ` fits: ${description}`)),
  );
}

/** The profiles that answered, grouped by their answer. */
export function distinctAnswers(results) {
  const answered = results.filter(({ outputs }) => outputs);
  return [
    ...Map.groupBy(answered, ({ outputs }) =>
      outputs.map((x) => typeText(x) + x.texts).join("|"),
    ).values(),
  ];
}

export function answersView(results) {
  const groups = distinctAnswers(results);
  const refused = Map.groupBy(
    results.filter(({ refusal }) => refusal),
    ({ refusal }) => refusal,
  );
  if (!groups.length && refused.size === 1) throw new Error([...refused.keys()][0]);
  const refusals = [...refused].map(([reason, profiles]) => [
    h("dt", profiles.map(({ name }) => name).join(", ")),
    h("dd.quiet", reason),
  ]);
  return h(
    "div.stack",
    groups.length ? comparison(groups) : h("h2", "No profile takes this request"),
    refused.size > 0 &&
      h(
        "section.stack.close",
        { "aria-label": "Refusals" },
        h("h3", "Refused by"),
        h("dl.facts", refusals),
      ),
  );
}

function comparison(groups) {
  const answered = groups.flat();
  const tables = h("div.stack");
  const names = answered.map(({ name }) => name).sort();
  const baseline = h(
    "select",
    { value: names.includes(baselineName) ? baselineName : names[0] },
    names.map((name) => option(name)),
  );
  const filter = h("input", { type: "checkbox", checked: onlyDifferences });

  function draw() {
    const base = answered.find(({ name }) => name === baseline.value);
    const first = groups.find((group) => group.includes(base));
    const [alike, others] = [first.filter((x) => x !== base), groups.filter((x) => x !== first)];
    // A phone shows only the first few columns.
    const isNarrow = matchMedia("(max-width: 800px)").matches;
    const ordered = isNarrow ? [[base], ...others, alike] : [[base, ...alike], ...others];
    fill(
      tables,
      base.outputs.map((_, position) =>
        outputTable(ordered, position, filter.checked && groups.length > 1),
      ),
    );
  }

  const onchange = () => {
    [baselineName, onlyDifferences] = [baseline.value, filter.checked];
    draw();
  };
  draw();
  const who = plural(answered.length, "profile");
  const agreement = answered.length > 1 ? `${who} agree` : "1 profile answers";
  const headline = h(
    "h2",
    { role: "status" },
    groups.length > 1 ? `${who} give ${groups.length} different answers` : agreement,
  );
  const controls = h(
    "div.row",
    { onchange },
    field("Baseline", baseline),
    check(filter, "Only differences"),
  );
  return [h("div.row.spread", headline, groups.length > 1 && controls), tables];
}

function outputTable(groups, position, isFiltered) {
  const columns = groups.flatMap((group) =>
    group.map((profile, place) => ({
      ...profile,
      isFirst: place === 0,
      texts: profile.outputs[position].texts,
    })),
  );
  const base = columns[0].outputs[position];
  const differs = (column, index) => column.texts[index] !== base.texts[index];
  const indexes = [...base.texts.keys()].filter(
    (index) => !isFiltered || columns.some((x) => differs(x, index)),
  );
  const cell = (tag, column, ...content) =>
    h(`${tag}.number${column.isFirst ? ".group-start" : ""}`, ...content);

  const heading = (column) => {
    const differences = base.texts.filter((_, index) => differs(column, index)).length;
    const note =
      column === columns[0]
        ? badge("baseline")
        : differences
          ? badge(`${count(differences)} ${differences === 1 ? "differs" : "differ"}`, "faulty")
          : badge("same", "match");
    return cell("th", column, { title: column.follows }, h("div", column.name), note);
  };
  const rows = indexes.slice(0, MOST_ROWS).map((index) =>
    h(
      "tr",
      h("th.quiet", { scope: "row" }, shapeText(unravel(index, base.shape))),
      columns.map((x) =>
        cell("td", x, differs(x, index) ? h("mark", x.texts[index] ?? "none") : x.texts[index]),
      ),
    ),
  );
  return h(
    "section.stack.close.answers",
    h("h3", h("code", base.name), " ", h("span.quiet", typeText(base))),
    table(`${base.name} by profile`, ["Index", ...columns.map(heading)], rows),
    indexes.length > MOST_ROWS &&
      h("p.quiet", `The first ${MOST_ROWS} of ${count(indexes.length)} rows.`),
  );
}
