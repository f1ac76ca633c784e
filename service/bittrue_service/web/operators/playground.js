// Runs one operator on every profile.

import { getCatalog, postJson } from "../lib/api.js";
import { button, empty, facts, fill, h, option, Region } from "../lib/dom.js";
import { parseJson, writeJson } from "../lib/json.js";
import { stored } from "../lib/stored.js";
import { answersView, checkedView, distinctAnswers, runEverywhere } from "./answers.js";

const COLUMNS = 58;
const TYPING_MILLISECONDS = 400;
const CASES_SEARCHED = 12;

// A layer's request has a text of its own, so that it never replaces one that the user edited.
const keptText = (op, isLayer) =>
  stored("sessionStorage", `${isLayer ? "layer" : "request"} ${op}`);

/** Goes to the playground, with a layer's request. */
export function openRequest(op, body) {
  keptText(op, true).value = writeJson(body, COLUMNS);
  location.hash = new URLSearchParams({ op, from: "layer" });
}

export class Playground {
  #frame = new Region();
  element = this.#frame.element;
  #catalog = null;
  #operator = null;
  #kept = null;
  #seed = 0;
  #answers = new Region();
  #about = h("div");
  #choice = h("select", {
    "aria-label": "Operator",
    onchange: () => (location.hash = new URLSearchParams({ op: this.#choice.value })),
  });
  #editor = h("textarea", { spellcheck: false, rows: 20, "aria-label": "Request body" });

  open(place) {
    if (this.#catalog) {
      this.#choose(place);
      return;
    }
    this.#frame.show("Loading the operators…", async (signal) => {
      const catalog = await getCatalog();
      signal.throwIfAborted();
      this.#catalog = catalog;
      const layout = this.#layout();
      this.#choose(place);
      return layout;
    });
  }

  #layout() {
    const { ops, profiles } = this.#catalog;
    // Operators that only move data belong to every profile.
    const kindOf = ({ profiles: { length } }) =>
      length === 1 ? 1 : length === profiles.length ? 2 : 0;
    const groups = ["In several profiles", "In one profile", "In every profile"].map(
      (label, kind) =>
        h(
          "optgroup",
          { label },
          ops.filter((op) => kindOf(op) === kind).map(({ name }) => option(name)),
        ),
    );
    fill(this.#choice, groups);
    this.#editor.oninput = () => {
      this.#kept.value = this.#editor.value;
      // At once, so that no answer to the text before can arrive or replace what is being typed.
      this.#answers.show("Running every profile…", async (signal) => {
        await new Promise((resume) => setTimeout(resume, TYPING_MILLISECONDS));
        signal.throwIfAborted();
        return this.#runEditor(signal);
      });
    };
    const buttons = h(
      "div.row",
      button("Example", () => this.#use("")),
      button("Find a hard case", () => this.#search()),
    );
    return h(
      "div.playground",
      h(
        "section.card.stack",
        h("h1", "Operator playground"),
        h("div.row.spread", this.#choice, buttons),
        this.#editor,
        this.#about,
      ),
      h("section.card", { "aria-label": "Answers" }, this.#answers.element),
    );
  }

  #choose(place) {
    const name = place.get("op");
    const plainly = (text) => text.replaceAll("_", "").toLowerCase();
    const operator = this.#catalog.ops.find((op) =>
      [op.name, ...op.aliases].some((x) => plainly(x) === plainly(name)),
    );
    document.title = `${operator?.name ?? "Operators"} · bittrue`;
    const kept = keptText(operator?.name, place.has("from"));
    if (kept === this.#kept && (!kept.value || kept.value === this.#editor.value)) return;
    [this.#operator, this.#kept] = [operator, kept];
    this.#choice.value = operator?.name ?? "";
    this.#editor.disabled = !operator;
    this.#editor.value = "";
    fill(this.#about, operator && reference(operator));
    this.#answers.set(
      !operator && empty("This server has no such operator. Choose one from the list."),
    );
    this.#use(kept.value);
  }

  /** With no text, the operator's example. */
  #use(text) {
    if (!this.#operator) return;
    this.#kept.value = text;
    this.#editor.value =
      text || writeJson(this.#operator.example ?? { attributes: {}, inputs: [] }, COLUMNS);
    this.#answers.show("Running every profile…", (signal) => this.#runEditor(signal));
  }

  async #runEditor(signal) {
    let body;
    try {
      body = parseJson(this.#editor.value);
    } catch (error) {
      throw new Error(`The request is not JSON: ${error.message}`);
    }
    if (body?.constructor !== Object) throw new Error("The request must be a JSON object.");
    const { name } = this.#operator;
    const answers = answersView(await runEverywhere(name, body, this.#catalog.profiles, signal));
    const hasResults = Array.isArray(body.outputs) && body.outputs.some((x) => x?.data != null);
    return h("div.stack", hasResults && (await checkedView(name, body, signal)), answers);
  }

  /** Of some generated test vectors, takes the one on which the profiles agree least. */
  #search() {
    if (!this.#operator) return;
    const { name, profiles: having } = this.#operator;
    const profiles = this.#catalog.profiles.filter((profile) => having.includes(profile.name));
    this.#answers.show("Trying generated cases…", async (signal) => {
      const asked = { count: CASES_SEARCHED, seed: this.#seed++ };
      const { cases } = await postJson(`v2/ops/${encodeURIComponent(name)}/vectors`, asked, signal);
      const tried = [];
      for (const { attributes, inputs, outputs, parameters } of cases) {
        const body = {
          attributes,
          inputs,
          outputs: outputs.map(({ data, shape, name, ...rest }) => rest),
        };
        const answers = distinctAnswers(await runEverywhere(name, body, profiles, signal)).length;
        tried.push({ text: writeJson(body, COLUMNS), answers, purpose: parameters.purpose });
      }
      const [best] = tried.sort((a, b) => b.answers - a.answers || a.text.length - b.text.length);
      signal.throwIfAborted();
      this.#kept.value = this.#editor.value = best.text;
      return h(
        "div.stack",
        await this.#runEditor(signal),
        h("p.quiet", `This case was built for ${best.purpose.replaceAll("_", " ")}.`),
      );
    });
  }
}

function reference({ inputs, outputs, attributes }) {
  const operand = ({ name, optional, repeated }) =>
    name + (repeated ? "…" : "") + (optional ? " (optional)" : "");
  const attribute = ([name, schema]) => {
    const fallback = schema.required ? "required" : `default ${writeJson(schema.default ?? null)}`;
    const about = [schema.description ?? schema.enum?.join(", "), fallback]
      .filter(Boolean)
      .join("; ");
    return h("div", h("code", name), " ", h("span.quiet", about));
  };
  return facts([
    ["Inputs", inputs.map(operand).join(", ")],
    ["Outputs", outputs.map(operand).join(", ")],
    ["Attributes", Object.entries(attributes).map(attribute)],
  ]);
}
