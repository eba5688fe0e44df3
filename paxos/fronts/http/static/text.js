// Users' text, shown so that what differs looks different and nothing reorders its neighbours.

import { element, span } from "./dom.js";

const MAX_PIECES = 4000; // More elements than this would stall the page.

// In a name, whatever has no shape of its own. A value keeps the spaces and joiners of its script.
const HIDDEN_IN_NAME = /([\p{C}\p{Z}\p{Default_Ignorable_Code_Point}]+)/u;
const HIDDEN_IF_DECOMPOSED = /([\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\p{M}]+)/u;
const HIDDEN_IN_VALUE =
  /((?:(?![\n\t]|\r\n)[\p{Cc}\u200b\ufeff\u202a-\u202e\u2066-\u2069]){1,1000})/u;
const RIGHT_TO_LEFT =
  /[\u0590-\u08ff\u200f\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]/u;

const spelled = (characters) =>
  characters.replace(/[^ ]/gu, (one) => `\\u{${one.codePointAt(0).toString(16)}}`);

function marked(text, hidden) {
  const pieces = text.split(hidden).map((piece, n) => (n % 2 ? spelled(piece) : piece));
  if (pieces.length > MAX_PIECES) return [pieces.join("")];
  return pieces.map((piece, n) => (n % 2 ? element("mark", { dir: "ltr" }, piece) : piece));
}

function name(text) {
  const hidden = text === text.normalize() ? HIDDEN_IN_NAME : HIDDEN_IF_DECOMPOSED;
  return element("bdi", {}, marked(text, hidden));
}

const joined = (parts, separator) => parts.flatMap((part, n) => (n ? [separator, part] : [part]));

// The parts of a key run from left to right, whichever way each is written.
export const key = (text) => span("key", joined(text.split("/").map(name), "/"));

export function labels(record) {
  const pairs = Object.entries(record.labels ?? {});
  const shown = pairs.map(([label, value]) => span("key", name(label), "=", name(value)));
  return span("labels", joined(shown, ", "));
}

export function prose(text) {
  const pieces = marked(text, HIDDEN_IN_VALUE);
  if (text.includes("\n")) return element("pre", { class: "text" }, pieces);
  return element("pre", {}, span("quote", '"'), element("bdi", {}, pieces), span("quote", '"'));
}

// Each string is set apart, or a name and a value that run from right to left would change places.
export function json(value) {
  const text = JSON.stringify(value, null, 2);
  const pieces = text.split(/("[^"\\]*(?:\\.[^"\\]*)*")/);
  if (pieces.length > MAX_PIECES) {
    // A left-to-right mark does the same with no element, but is copied with the text.
    const kept = pieces.map((piece) => (RIGHT_TO_LEFT.test(piece) ? `${piece}\u200e` : piece));
    return element("pre", {}, marked(kept.join(""), HIDDEN_IN_VALUE));
  }
  const isolated = (piece) => element("bdi", {}, marked(piece, HIDDEN_IN_VALUE));
  return element("pre", {}, pieces.map((piece, n) => (n % 2 ? isolated(piece) : piece)));
}
