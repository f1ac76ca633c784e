// A detector's boxes and a segmentation's mask, drawn on the picture.

import { field, fill, h, table } from "../lib/dom.js";
import { percent } from "../lib/format.js";
import { numbersOf } from "../lib/tensor.js";

const LONGEST_SIDE = 720;
const MASK_OPACITY = 0.55;
// It outlives each result, so that another picture keeps it.
let leastScore = 0.4;

// The golden angle keeps neighbouring classes apart.
const colourOf = (index) => `hsl(${(index * 137.5) % 360} 90% 60%)`;
const nameOf = ({ labels }, index) => labels[index] || `class ${index}`;
const swatch = (colour) => h("span.swatch", { "--colour": colour });

/** `shown` is the part of a picture that the model saw, or null for an input of another kind. */
function backdrop(shown, label) {
  const { width, height } = shown ?? { width: 1, height: 1 };
  const zoom = (shown ? LONGEST_SIDE : LONGEST_SIDE / 2) / Math.max(width, height);
  const size = { width: Math.ceil(width * zoom), height: Math.ceil(height * zoom) };
  const canvas = h("canvas.located", { ...size, role: "img", "aria-label": label });
  const pen = canvas.getContext("2d");
  pen.fillStyle = "#777";
  pen.fillRect(0, 0, size.width, size.height);
  if (shown)
    pen.drawImage(
      shown.picture,
      shown.left,
      shown.top,
      width,
      height,
      0,
      0,
      size.width,
      size.height,
    );
  return [canvas, pen];
}

/** Of a batch, the first sample. */
export function detectionsView(result, outputs, shown) {
  const part = (name) => outputs.get(result.outputs[name]);
  const [boxes, classes, scores] = ["boxes", "classes", "scores"].map((x) => numbersOf(part(x)));
  const found = Array.from({ length: part("scores").shape[1] }, (_, n) => ({
    box: Array.from(boxes.subarray(4 * n, 4 * n + 4), (x) => Math.min(Math.max(x, 0), 1)),
    index: classes[n],
    score: scores[n],
  }));
  const place = h("div.picture-parts");
  const least = h("input", { type: "range", min: 0, max: 1, step: 0.05, value: leastScore });
  const stated = h("span.quiet");

  function draw() {
    leastScore = least.valueAsNumber;
    stated.textContent = percent(leastScore);
    const kept = found.filter(({ score }) => score >= leastScore && score > 0);
    const [canvas, pen] = backdrop(shown, "The picture with its boxes");
    Object.assign(pen, { lineWidth: 3, font: "bold 16px sans-serif", textBaseline: "top" });
    for (const { box, index, score } of kept.toReversed()) {
      const [top, left, bottom, right] = box.map(
        (x, n) => x * (n % 2 ? canvas.width : canvas.height),
      );
      const text = `${nameOf(result, index)} ${Math.round(100 * score)}%`;
      pen.strokeStyle = pen.fillStyle = colourOf(index);
      pen.strokeRect(left, top, right - left, bottom - top);
      pen.fillRect(left, top, pen.measureText(text).width + 8, 22);
      pen.fillStyle = "#000";
      pen.fillText(text, left + 4, top + 3);
    }
    const rows = kept.map(({ box, index, score }) =>
      h(
        "tr",
        h("td.label", swatch(colourOf(index)), nameOf(result, index)),
        h("td.number", percent(score)),
        h("td.quiet.minor", box.map((x) => x.toFixed(2)).join(", ")),
      ),
    );
    const headings = ["Class", h("th.number", "Score"), h("th.minor", "Top, left, bottom, right")];
    const listed = rows.length
      ? table("Detections", headings, rows)
      : h("p.quiet", "No box scores that much.");
    fill(place, canvas, listed);
  }

  least.oninput = draw;
  draw();
  const heading = h(
    "div.row.spread",
    h("h3", "Detections"),
    h("span.row", field("Lowest score", least), stated),
  );
  return h("section.stack.close", heading, place);
}

export function maskView(result, outputs, shown) {
  const { classes, width, height } = classesOf(outputs.get(result.outputs.mask), result.axis);
  const layer = h("canvas", { width, height });
  const [ink, areas] = [layer.getContext("2d"), new Map()];
  // A run of one class along a row is one rectangle.
  for (let start = 0, end = 1; start < classes.length; start = end++) {
    while (end % width && classes[end] === classes[start]) end++;
    areas.set(classes[start], (areas.get(classes[start]) ?? 0) + end - start);
    if (!classes[start]) continue;
    ink.fillStyle = colourOf(classes[start]);
    ink.fillRect(start % width, Math.floor(start / width), end - start, 1);
  }
  const [canvas, pen] = backdrop(shown, "The picture with its mask");
  Object.assign(pen, { globalAlpha: MASK_OPACITY, imageSmoothingEnabled: false });
  pen.drawImage(layer, 0, 0, canvas.width, canvas.height);
  const rows = [...areas]
    .sort((a, b) => b[1] - a[1])
    .map(([index, area]) =>
      h(
        "tr",
        h("td.label", swatch(index ? colourOf(index) : "transparent"), nameOf(result, index)),
        h("td.number", percent(area / classes.length)),
      ),
    );
  const legend = table("Classes in the mask", ["Class", h("th.number", "Pixels")], rows);
  return h("section.stack.close", h("h3", "Mask"), h("div.picture-parts", canvas, legend));
}

/** The first sample's class for each pixel. With `axis`, the output holds scores along it. */
function classesOf(output, axis) {
  const numbers = numbersOf(output);
  const [height, width] = output.shape.filter((size, n) => n && n !== axis && size !== 1);
  const pixels = height * width;
  const [count, across, between] =
    axis === null
      ? []
      : [output.shape[axis], ...(axis === 1 ? [1, pixels] : [output.shape[axis], 1])];
  const classOf = (_, pixel) => {
    if (axis === null) return Number(numbers[pixel]);
    let best = 0;
    for (let each = 1, at = pixel * across; each < count; each++)
      if (numbers[at + each * between] > numbers[at + best * between]) best = each;
    return best;
  };
  return { classes: Int32Array.from({ length: pixels }, classOf), width, height };
}
