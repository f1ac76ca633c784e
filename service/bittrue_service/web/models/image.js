// Turns a picture into a model's input.

import { h } from "../lib/dom.js";
import { isFloat, isQuantized, limitsOf, toValues } from "../lib/tensor.js";

const MEAN = [0.485, 0.456, 0.406];
const DEVIATION = [0.229, 0.224, 0.225];
const LONGEST_FREE_SIDE = 512;
// How far both ends of a range may be off together, as a share of its width.
const NEAR = 0.1;
// A fixed-point format such as Q3.4, from -8 to 8, leaves room to spare and is not fitted to data.
const FIXED_POINT_ENDS = [2, 4, 8, 16, 32];

/** How a pixel, 0 to 255, becomes a float. `codes` sends the byte itself. */
export const SCALINGS = {
  codes: { label: "Bytes as quantized values" },
  unit: { label: "0 to 1", real: (pixel) => pixel / 255 },
  signed: { label: "−1 to 1", real: (pixel) => pixel / 127.5 - 1 },
  byte: { label: "0 to 255", real: (pixel) => pixel },
  imagenet: {
    label: "ImageNet mean and deviation",
    real: (pixel, channel) => (pixel / 255 - MEAN[channel]) / DEVIATION[channel],
  },
};

/** Where an input keeps its height, width and channels, or null if it cannot be a picture. */
export function imageLayout(spec) {
  const shape = spec.shape ?? [];
  const isChannels = (size) => size === 1 || size === 3;
  let layout = null;
  if (shape.length === 4 && isChannels(shape[3])) layout = [shape[1], shape[2], shape[3], false];
  else if (shape.length === 4 && isChannels(shape[1]))
    layout = [shape[2], shape[3], shape[1], true];
  else if (shape.length === 3 && shape[1] === shape[2]) layout = [shape[1], shape[2], 1, false];
  if (!layout || Math.abs(shape[0]) !== 1 || !scalingsOf(spec).length) return null;
  const [height, width, channels, isPlanar] = layout;
  return height === 1 || width === 1 ? null : { height, width, channels, isPlanar };
}

export function scalingsOf(spec) {
  const takesReal = isFloat(spec.datatype) || isQuantized(spec);
  return Object.keys(SCALINGS).filter((name) =>
    name === "codes" ? /^U?INT8$/.test(spec.datatype) : takesReal,
  );
}

/**
 * Files do not say how pixels were scaled, but the range of `quantized` gives it away: that is the
 * input, or the tensor that the model first quantizes it to. The rule is that of the command line.
 */
export function likelyScaling(spec, layout, quantized = spec) {
  const offered = scalingsOf(spec);
  const customary = layout.isPlanar && layout.channels === 3 ? "imagenet" : "unit";
  if (!isQuantized(quantized)) return offered.includes(customary) ? customary : "codes";
  const [scale, zero] = ["scale", "zero_point"].map((x) => [quantized.quantization[x]].flat()[0]);
  const [low, high] = limitsOf(quantized.datatype).map((code) => scale * (Number(code) - zero));
  if (FIXED_POINT_ENDS.includes(-low) && high + scale === -low) return customary;
  const distance = (name) => {
    const channels = (pixel) => [0, 1, 2].map((channel) => SCALINGS[name].real(pixel, channel));
    const [black, white] = [Math.min(...channels(0)), Math.max(...channels(255))];
    return (Math.abs(black - low) + Math.abs(white - high)) / (white - black);
  };
  const usual = ["unit", "signed", "byte", ...(layout.channels === 3 ? ["imagenet"] : [])];
  const [nearest] = usual.sort((a, b) => distance(a) - distance(b));
  const isImagenet = nearest === "imagenet" && distance(nearest) < NEAR;
  return offered.includes("codes") && !isImagenet ? "codes" : nearest;
}

/** The tensor that a graph first quantizes a float input to, if any. */
export function firstQuantized(spec, graph) {
  if (!graph || !isFloat(spec.datatype)) return undefined;
  const node = graph.nodes.find((x) => x.op.startsWith("Quantize") && x.inputs.includes(spec.name));
  return node && graph.tensors.find(({ name }) => name === node.outputs[0]);
}

/** The part of a picture that goes into an input of that size. */
export function seenPart(picture, size, crop) {
  const zoom = Math.max(size.width / picture.width, size.height / picture.height);
  const { width, height } = crop
    ? { width: size.width / zoom, height: size.height / zoom }
    : picture;
  const [left, top] = [(picture.width - width) / 2, (picture.height - height) / 2];
  return { picture, left, top, width, height };
}

/** The picture at the input's size, on a canvas. What is transparent becomes white. */
export function resized(picture, layout, { crop, invert }) {
  const shrink = Math.min(1, LONGEST_FREE_SIDE / Math.max(picture.width, picture.height));
  const side = (name) => (layout[name] === -1 ? Math.ceil(picture[name] * shrink) : layout[name]);
  const [width, height] = [side("width"), side("height")];
  const canvas = h("canvas", { width, height });
  const context = canvas.getContext("2d", { willReadFrequently: true });
  context.fillStyle = "#fff";
  context.fillRect(0, 0, width, height);
  context.imageSmoothingQuality = "high";
  const part = seenPart(picture, canvas, crop);
  context.drawImage(picture, part.left, part.top, part.width, part.height, 0, 0, width, height);

  const image = context.getImageData(0, 0, width, height);
  for (let at = 0, rgb = image.data; at < rgb.length; at += 4) {
    if (layout.channels === 1)
      rgb.fill(0.299 * rgb[at] + 0.587 * rgb[at + 1] + 0.114 * rgb[at + 2], at, at + 3);
    if (invert) for (let each = at; each < at + 3; each++) rgb[each] = 255 - rgb[each];
  }
  context.putImageData(image, 0, 0);
  return canvas;
}

export function imageTensor(canvas, spec, { channels, isPlanar }, scaling) {
  const { width, height } = canvas;
  const rgba = canvas.getContext("2d").getImageData(0, 0, width, height).data;
  const { real } = SCALINGS[scaling];
  const convert = real ?? ((pixel) => pixel - (spec.datatype === "INT8" ? 128 : 0));
  const numbers = new Float32Array(width * height * channels);
  for (let pixel = 0; pixel < width * height; pixel++) {
    for (let channel = 0; channel < channels; channel++) {
      const index = isPlanar ? channel * width * height + pixel : pixel * channels + channel;
      numbers[index] = convert(rgba[4 * pixel + channel], channel);
    }
  }
  const shape = isPlanar
    ? [1, channels, height, width]
    : [1, height, width, channels].slice(0, spec.shape.length);
  const datatype = real && isQuantized(spec) ? "FP32" : spec.datatype;
  return { name: spec.name, datatype, shape, values: toValues(datatype, numbers) };
}
