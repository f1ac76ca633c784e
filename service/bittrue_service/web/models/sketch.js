// A pad to draw on, for models that take small grey pictures.

import { h } from "../lib/dom.js";

const SIDE = 128;
const PEN = { strokeStyle: "#fff", lineWidth: 15, lineCap: "round", lineJoin: "round" };
// The box that a stroke's middle fills, on a square of 100, and the pen. The 8x8 digits of the UCI
// set fill their height and are narrow. MNIST's lie within 20 of 28 pixels.
const SMALL = { width: 46, height: 84, lineWidth: 16 };
const LARGE = { width: 62, height: 62, lineWidth: 9 };
// Digits, as SVG paths on a square of 100.
const SAMPLES = [
  "M28 16C40 2 70 4 68 24C66 38 54 44 44 45C80 42 82 90 48 92C40 92 32 91 27 87",
  "M26 12H72C66 40 54 66 42 92M30 52H76",
  "M30 22C34 2 66 2 64 26C62 52 40 70 30 90H78",
  "M50 8C18 8 18 92 50 92C82 92 82 8 50 8",
  "M72 9H34L31 42C76 32 80 92 46 92C40 92 34 91 30 88",
];

export const suitsSketch = (layout) =>
  layout?.channels === 1 &&
  layout.width === layout.height &&
  layout.width > 0 &&
  layout.width <= 32;

export class Sketch {
  canvas = h("canvas.sketch", {
    width: SIDE,
    height: SIDE,
    role: "img",
    "aria-label": "Drawing pad",
  });
  #context = this.canvas.getContext("2d", { willReadFrequently: true });
  #samplesShown = 0;
  #isOwnDrawing = false;
  #strokes = [];
  #box;

  /** `side` is the model's, in pixels. `onStroke` is called when the user lifts the pen. */
  constructor(side, onStroke) {
    this.#box = side < 20 ? SMALL : LARGE;
    Object.assign(this.#context, PEN);
    this.#context.scale(SIDE / 100, SIDE / 100);
    this.clear();
    this.canvas.onpointerdown = (event) => {
      if (!this.#isOwnDrawing) this.clear();
      this.canvas.setPointerCapture(event.pointerId);
      this.#context.beginPath();
      this.#strokes.push([]);
      this.#lineTo(event);
      this.#lineTo(event);
    };
    this.canvas.onpointermove = (event) =>
      this.canvas.hasPointerCapture(event.pointerId) && this.#lineTo(event);
    this.canvas.onlostpointercapture = onStroke;
  }

  clear() {
    this.#context.fillRect(0, 0, 100, 100);
    [this.#isOwnDrawing, this.#strokes] = [true, []];
  }

  /** The strokes drawn again, cropped and centred, so that their size and place do not matter. */
  centred() {
    const points = this.#strokes.flat();
    if (!points.length) return this.canvas;
    const [[x, width], [y, height]] = [0, 1].map((axis) => {
      const [low, high] = [Math.min, Math.max].map((pick) =>
        points.reduce((end, point) => pick(end, point[axis]), points[0][axis]),
      );
      return [(low + high) / 2, Math.max(high - low, 1)];
    });
    const down = this.#box.height / Math.max(height, width / 2);
    const across = Math.min(down, this.#box.width / width);
    const canvas = h("canvas", { width: SIDE, height: SIDE });
    const pen = Object.assign(canvas.getContext("2d"), PEN, { lineWidth: this.#box.lineWidth });
    pen.scale(SIDE / 100, SIDE / 100);
    pen.fillRect(0, 0, 100, 100);
    for (const stroke of this.#strokes) {
      pen.beginPath();
      for (const point of stroke)
        pen.lineTo(50 + (point[0] - x) * across, 50 + (point[1] - y) * down);
      pen.stroke();
    }
    return canvas;
  }

  drawSample() {
    this.clear();
    this.#context.stroke(new Path2D(SAMPLES[this.#samplesShown++ % SAMPLES.length]));
    this.#isOwnDrawing = false;
  }

  #lineTo({ offsetX, offsetY }) {
    const zoom = 100 / this.canvas.clientWidth;
    this.#strokes.at(-1)?.push([offsetX * zoom, offsetY * zoom]);
    this.#context.lineTo(offsetX * zoom, offsetY * zoom);
    this.#context.stroke();
  }
}
