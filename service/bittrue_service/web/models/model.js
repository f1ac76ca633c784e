// One model: its input, its profile, and three views of what it computes.

import { getJson, postTensors } from "../lib/api.js";
import { badge, fill, h, link, setCurrent } from "../lib/dom.js";
import { quantizationText, typeText } from "../lib/format.js";
import { writeJson } from "../lib/json.js";
import { DriftView } from "./drift.js";
import { InputCard } from "./input.js";
import { LayersView } from "./layers.js";
import { ProfilePicker } from "./profile.js";
import { ResultsView } from "./results.js";

/** A model that is `open` keeps the user's input and dump, if a reload left its tensors alike. */
export async function loadModel({ name, version }, signal, open = null) {
  const path = `v2/models/${encodeURIComponent(name)}/versions/${version}`;
  const [metadata, config, graph] = await Promise.all(
    ["", "/config", "/graph"].map((route) => getJson(path + route, signal)),
  );
  return (
    open?.reloaded(metadata, config, graph) ?? new Model(path, version, metadata, config, graph)
  );
}

class Model {
  #path;
  #version;
  #ownProfile;
  #picker;
  #views;
  #view = null;
  #current = new Set();
  #graph = {};
  #panel = h("div");

  constructor(path, version, metadata, config, graph) {
    [this.#path, this.#version] = [path, version];
    this.#ownProfile = config.parameters.profile.string_value;
    [this.metadata, this.meanings] = [metadata, graph];
    this.isBySample = config.max_batch_size > 0;
    this.hasFreeSize = metadata.inputs.some(({ shape }) =>
      shape.includes(-1, this.isBySample ? 1 : 0),
    );
    const send = (route, body, signal) => postTensors(`${path}/${route}`, body, signal);
    this.input = new InputCard(metadata, graph, send, () => this.#changed());
    this.#picker = new ProfilePicker("Profile", this.#ownProfile, () => {
      this.#link();
      location.hash = this.#view.tab.hash;
      this.#changed();
    });
    this.#views = new Map([
      ["results", new ResultsView(this)],
      ["layers", new LayersView(this)],
      ["drift", new DriftView(this)],
    ]);
    for (const each of this.#views.values()) each.tab = link({}, each.title);
    const tabs = h(
      "nav.tabs",
      { "aria-label": "Views" },
      [...this.#views.values()].map(({ tab }) => tab),
    );
    const title = h(
      "div.row",
      h("h1", metadata.name),
      badge(`version ${version}`),
      badge(metadata.platform),
    );
    this.element = h(
      "div.stack",
      h("header", h("div.row.spread", title, this.#picker.element), ports(metadata)),
      this.input.element,
      h("section.card.tabbed", tabs, this.#panel),
    );
  }

  get profile() {
    return this.#picker.value;
  }

  get inputs() {
    return this.input.tensors;
  }

  /** The layer-by-layer routes take one sample, so a batch gives its first. */
  firstSample(tensors = this.inputs) {
    if (!this.isBySample) return tensors;
    return tensors.map(({ shape, values, ...rest }) => ({
      ...rest,
      shape: shape.with(0, 1),
      values: values.subarray(0, values.length / shape[0]),
    }));
  }

  post(route, { parameters, ...body }, signal) {
    const chosen = { profile: this.profile, ...parameters };
    return postTensors(`${this.#path}/${route}`, { parameters: chosen, ...body }, signal);
  }

  async graph(signal) {
    const { profile } = this;
    if (this.#graph.profile !== profile) {
      const graph = await getJson(
        `${this.#path}/graph?${new URLSearchParams({ profile })}`,
        signal,
      );
      this.#graph = {
        ...graph,
        profile,
        byName: new Map(graph.tensors.map((each) => [each.name, each])),
      };
    }
    return this.#graph;
  }

  reloaded(metadata, config, graph) {
    const ports = ({ inputs, outputs, states }) => writeJson([inputs, outputs, states ?? []]);
    const profile = config.parameters.profile.string_value;
    if (ports(metadata) !== ports(this.metadata) || profile !== this.#ownProfile) return null;
    [this.meanings, this.#graph] = [graph, {}];
    this.#changed();
    return this;
  }

  open(place) {
    const view = this.#views.get(place.get("view")) ?? this.#views.get("results");
    const profile = place.get("profile") ?? this.#ownProfile;
    if (profile !== this.profile) {
      this.#picker.value = profile;
      this.#current.clear();
    }
    this.#link();
    if (view === this.#view) return this.#update();
    this.#view = view;
    for (const each of this.#views.values()) setCurrent(each.tab, each === view);
    fill(this.#panel, view.element);
    this.#update();
  }

  #link() {
    const place = { model: this.metadata.name, version: this.#version };
    const profile = this.profile === this.#ownProfile ? {} : { profile: this.profile };
    for (const [view, { tab }] of this.#views)
      tab.href = `#${new URLSearchParams({ ...place, view, ...profile })}`;
  }

  #changed() {
    this.#current.clear();
    this.#update();
  }

  /** A view that is out of sight waits until it is opened. */
  #update() {
    if (this.#current.has(this.#view)) return;
    this.#current.add(this.#view);
    this.#view.update();
  }
}

function ports({ inputs, outputs }) {
  const port = (side) => (spec) =>
    h(
      "li",
      h("span.side", side),
      h("code", spec.name),
      " ",
      typeText(spec),
      " ",
      h("span.quiet", quantizationText(spec.quantization)),
    );
  return h("ul.ports", inputs.map(port("in")), outputs.map(port("out")));
}
