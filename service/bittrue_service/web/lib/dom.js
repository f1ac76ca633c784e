// Builds elements. A string child always becomes text, never markup.

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `h("td.number", {title}, "text", child)`. The properties are optional. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const properties = children[0]?.constructor === Object ? children.shift() : {};
  element.append(...present(children));
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (name.includes("-")) element.setAttribute(name, value);
    else element[name] = value;
  }
  return element;
}

export const fill = (element, ...children) => element.replaceChildren(...present(children));
export const button = (text, onclick) => h("button", { type: "button", onclick }, text);
export const field = (label, control) => h("label.field", h("span", label), control);
export const check = (control, ...label) => h("label.check", control, h("span", label));
export const option = (value, text = value) => h("option", { value }, text);
export const empty = (...text) => h("p.empty", text);
export const problem = (error) => h("p.notice.bad", { role: "alert" }, error.message);
export const badge = (text, tone) => h("span.badge", { "data-tone": tone ?? "" }, text);
export const bar = (share) => h("span.bar", { "--share": Math.min(Math.max(share, 0), 1) || 0 });
export const link = (place, ...text) => h("a", { href: `#${new URLSearchParams(place)}` }, text);

export function setCurrent(element, isCurrent) {
  if (isCurrent) element.setAttribute("aria-current", "page");
  else element.removeAttribute("aria-current");
}

/** A table that scrolls by itself on a narrow screen. A heading is a text or a `th`. */
export function table(label, headings, rows) {
  const heads = headings.filter(Boolean).map((x) => (x instanceof Node ? x : h("th", x)));
  return h(
    "div.scroll",
    { tabIndex: 0, role: "group", "aria-label": label },
    h("table", { "aria-label": label }, h("thead", h("tr", heads)), h("tbody", rows)),
  );
}

/** A button that saves what `content` gives. */
export function download(text, name, content) {
  return button(text, () => {
    const href = URL.createObjectURL(new Blob([content()]));
    h("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  });
}

/** Terms and their values. A pair with no value is left out. */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => present([value]).length);
  return h(
    "dl.facts",
    given.map(([term, value]) => [h("dt", term), h("dd", value)]),
  );
}

/** A place for the result of slow work. Only the latest work gets to fill it. */
export class Region {
  element = h("div.region", { "aria-busy": false });
  #latest = new AbortController();

  /** `work` takes an abort signal and gives the content. Whatever it throws is shown. */
  async show(waitingText, work) {
    const signal = this.#begin();
    // Old content stays, dimmed, so that the page does not jump.
    this.element.querySelector(":scope > .waiting")?.remove();
    this.element.prepend(h("p.waiting", { role: "status" }, waitingText));
    this.element.ariaBusy = true;
    let content;
    try {
      content = await work(signal);
    } catch (error) {
      content = problem(error);
    }
    if (!signal.aborted) this.#finish(content);
  }

  set(...content) {
    this.#begin();
    this.#finish(content);
  }

  #begin() {
    this.#latest.abort();
    this.#latest = new AbortController();
    return this.#latest.signal;
  }

  #finish(content) {
    fill(this.element, content);
    this.element.ariaBusy = false;
  }
}
