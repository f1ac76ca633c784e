// JSON that keeps what JavaScript's own loses: 64-bit integers, -0, NaN and the infinities.

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|-?Infinity|NaN|-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?/g;
const LITERAL = "\0literal";

/**
 * An integer beyond 2^53 becomes a BigInt. The bare tokens that Python writes for non-finite
 * floats become the strings that the server uses for them.
 */
export function parseJson(text) {
  const literals = [];
  const keep = (value) => JSON.stringify({ [LITERAL]: literals.push(value) });
  const safe = text.replace(TOKEN, (token) => {
    if (token.startsWith('"')) return token;
    if (/^(-?Infinity|NaN)$/.test(token)) return `"${token}"`;
    const value = Number(token);
    if (/^-?\d+$/.test(token)) return Number.isSafeInteger(value) ? token : keep(BigInt(token));
    return token;
  });
  const revive = (_, value) => literals[value?.[LITERAL] - 1] ?? value;
  return JSON.parse(safe, literals.length ? revive : undefined);
}

/** With `width`, lists and objects that do not fit in so many columns are broken into lines. */
export function writeJson(value, width = Infinity, indent = "") {
  if (typeof value === "bigint") return String(value);
  if (Object.is(value, -0)) return "-0.0";
  if (typeof value === "number" && !Number.isFinite(value)) return `"${value}"`;
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  const isList = Array.isArray(value);
  const inner = `${indent}  `;
  const entries = Object.entries(value).filter(([, item]) => item !== undefined);
  const items = entries.map(
    ([key, item]) => (isList ? "" : `${JSON.stringify(key)}: `) + writeJson(item, width, inner),
  );
  const [open, close] = isList ? "[]" : "{}";
  const line = open + items.join(", ") + close;
  const isFlat = entries.every(([, item]) => typeof item !== "object");
  if (isFlat || indent.length + line.length <= width) return line;
  const lines = [];
  for (const item of items) {
    const joined = `${lines.at(-1)}, ${item}`;
    if (lines.length && inner.length + joined.length < width) lines[lines.length - 1] = joined;
    else lines.push(item);
  }
  const body = lines.join(`,\n${inner}`);
  return isList || !indent ? `${open}\n${inner}${body}\n${indent}${close}` : `{ ${body} }`;
}
