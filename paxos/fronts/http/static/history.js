// The versions of one document, newest first.

import { address, link } from "./address.js";
import { $, element, update } from "./dom.js";
import { date, number } from "./format.js";
import { Panel } from "./panel.js";
import * as text from "./text.js";
import { valueOf } from "./value.js";

const PAGE_VERSIONS = 10;
const INLINE_BYTES = 4096; // A larger value is fetched by itself, and only once.

export async function versionsOf(key, reader, { at, wanted = 1, inline = 0 } = {}) {
  try {
    return await reader.first(wanted, { history: key, at, max_size: String(inline) });
  } catch (error) {
    if (error.status === 404) return [];
    throw error;
  }
}

async function load({ key, at }, reader, shown) {
  if (shown) {
    const [newest] = await versionsOf(key, reader, { at });
    if (newest?.revision === shown.versions[0]?.revision) return shown;
  }
  const wanted = PAGE_VERSIONS + 1;
  const versions = await versionsOf(key, reader, { at, wanted, inline: INLINE_BYTES });
  const older = versions.length > PAGE_VERSIONS ? versions.pop().revision : undefined;
  const nothing = at ? `No version of revision ${at} is kept.` : "No version of this key is kept.";
  // Only on arrival is a large value shown unasked, or a busy document would be a steady load.
  const opened = shown ? undefined : versions.find((version) => !version.deleted);
  return { versions, older, opened, note: versions.length ? "" : nothing };
}

function version(record, opened) {
  const facts = [
    record.version && `version ${number(record.version)}`,
    record.saved_at && date(record.saved_at),
    record.expires_at && `expires ${date(record.expires_at)}`,
  ].filter(Boolean);
  const revision = link({ at: record.revision }, `revision ${record.revision}`);
  return element(
    "article",
    { "data-id": record.revision },
    element("p", {}, revision, facts.map((fact) => ` · ${fact}`)),
    record.deleted ? element("pre", {}, "(deleted)") : valueOf(record, record === opened),
    text.labels(record),
  );
}

function draw(page) {
  const { key, at } = address();
  update($("history-title"), key ? ["History of ", text.key(key)] : "History");
  if (!key) update($("history-note"), "Choose a document.");
  update($("history"), page?.versions.map((each) => version(each, page.opened)) ?? []);
  if (page) page.opened = undefined;
  const older = page ? page.older && { at: page.older } : {};
  const close = link({ key: "", at: "" }, "Close");
  const links = [link(at && { at: "" }, "Newest"), link(older, "Older"), close];
  update($("history-pages"), key ? links : []);
}

export const versions = new Panel($("history-note"), load, draw);
