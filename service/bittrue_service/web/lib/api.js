// The server's routes. Paths are relative to the page, so a proxy may add a prefix.

import { parseJson, writeJson } from "./json.js";
import { bytesOf, fromBytes } from "./tensor.js";

const HEADER_LENGTH = "Inference-Header-Content-Length";
let authorization = {};
let onUnauthorized = () => {};
let catalog = null;

export class ServerError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function useKey(key) {
  // A header holds bytes, and the server compares them with the key's UTF-8.
  const bytes = String.fromCharCode(...new TextEncoder().encode(key));
  authorization = key ? { Authorization: `Bearer ${bytes}` } : {};
}

export function whenUnauthorized(action) {
  onUnauthorized = action;
}

export const getJson = (path, signal) => send(path, { signal });

export function postJson(path, document, signal) {
  const headers = { "Content-Type": "application/json" };
  return send(path, { method: "POST", body: writeJson(document), headers, signal });
}

/** Entries of `inputs` and `outputs` that have `values` travel in binary, and then `files`. */
export function postTensors(path, document, signal) {
  const blobs = [];
  const detach = ({ values, ...entry }) => {
    if (!values) return entry;
    blobs.push(bytesOf(values));
    return { ...entry, parameters: { binary_data_size: values.byteLength } };
  };
  const [inputs, outputs] = [document.inputs?.map(detach), document.outputs?.map(detach)];
  const files = document.files?.map(({ content, ...entry }) => {
    blobs.push(content);
    return { ...entry, size: content.byteLength };
  });
  const json = new Blob([writeJson({ ...document, inputs, outputs, files })]);
  const headers = { [HEADER_LENGTH]: json.size, "Content-Type": "application/octet-stream" };
  return send(path, { method: "POST", body: new Blob([json, ...blobs]), headers, signal });
}

/** Every operator and profile. It is large and never changes, so it is fetched once. */
export function getCatalog() {
  catalog ??= getJson("v2/ops").catch((error) => {
    catalog = null;
    throw error;
  });
  return catalog;
}

async function send(path, options) {
  let response, bytes;
  try {
    response = await fetch(path, { ...options, headers: { ...options.headers, ...authorization } });
    bytes = new Uint8Array(await response.arrayBuffer());
  } catch (error) {
    throw new ServerError(0, `The server did not answer (${error.message}).`);
  }
  options.signal?.throwIfAborted();
  if (response.status === 401) onUnauthorized();
  let offset = Number(response.headers.get(HEADER_LENGTH) ?? bytes.length);
  const reply = parseReply(response, new TextDecoder().decode(bytes.subarray(0, offset)));
  for (const tensor of reply.outputs ?? []) {
    const size = tensor.parameters?.binary_data_size;
    if (size === undefined) continue;
    tensor.values = fromBytes(tensor.datatype, bytes.subarray(offset, offset + size));
    offset += size;
  }
  return reply;
}

function parseReply({ ok, status, statusText }, text) {
  let reply = null;
  try {
    reply = parseJson(text);
  } catch {
    // A proxy's own error page.
  }
  if (ok && reply) return reply;
  const message = reply?.error ?? `The reply, ${status} ${statusText}, is not from bittrue.`;
  throw new ServerError(status, String(message));
}
