// One page of keys, and how many there are in all.

import { address, addressWith, link } from "./address.js";
import { $, element, span, update } from "./dom.js";
import { number } from "./format.js";
import { versionsOf } from "./history.js";
import { Panel } from "./panel.js";
import * as text from "./text.js";

const PAGE_KEYS = 50;

// A page is named by a key, not by a revision, so it stays live and never expires.
async function load({ prefix, selector, start, end }, reader) {
  const parameters = { prefix, selector, start, end, reverse: Boolean(end), keys_only: true };
  const found = await reader.first(PAGE_KEYS + 1, parameters);
  const more = found.length > PAGE_KEYS ? found.pop() : undefined;
  const rows = end ? found.reverse() : found;
  const before = end ? more && rows[0].key : start;
  const after = end ?? more?.key;
  if (prefix && !selector && !before && rows[0]?.key !== prefix) {
    // A listing leaves out what is deleted, but the reader may have typed the whole key.
    const [newest] = await versionsOf(prefix, reader);
    if (newest?.deleted) rows.unshift(newest);
  }
  return { rows, before, after, note: rows.length ? "" : "No documents here." };
}

function row(record) {
  const chosen = record.key === address().key;
  return element(
    "li",
    { "data-id": record.key, class: chosen ? "chosen" : undefined },
    link({ key: record.key, at: "" }, text.key(record.key)),
    span("faint", `${record.deleted ? "deleted at " : ""}revision ${record.revision}`),
    text.labels(record),
  );
}

let shown = [];

function draw(page) {
  shown = page?.rows ?? [];
  update($("documents"), shown.map(row));
  // While a page loads the links lead to itself, so that the one just used keeps the focus.
  const to = (bounds) => (page ? bounds && { start: "", end: "", ...bounds } : {});
  const { start, end } = address();
  const first = start || end ? { start: "", end: "" } : undefined;
  update(
    $("documents-pages"),
    link(first, "First"),
    link(to(page?.before && { end: page.before }), "Previous"),
    link(to(page?.after && { start: page.after }), "Next"),
  );
}

async function loadCount({ prefix, selector }, reader) {
  const { count } = await reader.read({ count: true, prefix, selector });
  return { note: `${number(count)} in this list` };
}

export const listing = new Panel($("documents-note"), load, draw);
export const total = new Panel($("count"), loadCount, () => {});

// Somebody who looks for a key that is gone wants its history.
export function openIfOnlyDeleted() {
  if (shown.length === 1 && shown[0].deleted && !address().key) {
    location.replace(addressWith({ key: shown[0].key }));
  }
}
