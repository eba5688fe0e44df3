// The status page: it follows the address, and asks the node for its status every second.

import { address } from "./address.js";
import { showChecking, showCluster, showSilence } from "./cluster.js";
import { $ } from "./dom.js";
import { versions } from "./history.js";
import { listing, openIfOnlyDeleted, total } from "./listing.js";
import { pause } from "./panel.js";
import { get, query } from "./requests.js";
import { addSamples, drawTraffic, secondsWanted } from "./traffic.js";

const REFRESH_MS = 1000;
const SILENCE_MS = 1500; // An answer this much later than usual is reported, but still awaited.
const PATIENCE_MS = 15_000;

let ownPrefix; // that the reader's certificate covers; unknown until the node has answered
let followed = {};
let heardAt = Date.now();
let delays = [0]; // of the last few answers, so that a slow link is not taken for silence

async function follow() {
  if (ownPrefix === undefined) return;
  const { prefix = ownPrefix, selector = "", start, end, key, at } = address();
  const before = followed;
  followed = { prefix, selector, key };
  if (prefix !== before.prefix) $("prefix").value = prefix;
  if (selector !== before.selector) $("selector").value = selector;
  const listed = listing.show({ prefix, selector, start, end });
  total.show({ prefix, selector });
  const shown = versions.show(key ? { key, at } : null);
  if (key !== before.key) {
    // On a narrow screen the history lies below the list, and both grow as they load.
    const reveal = () => key === address().key && $(key ? "history-section" : "documents-section")
      .scrollIntoView({ block: "nearest" });
    reveal();
    Promise.all([listed, shown]).then(reveal);
  }
  await listed;
  if (prefix !== before.prefix) openIfOnlyDeleted();
}

async function refresh() {
  const askedAt = performance.now();
  const late = setTimeout(() => showSilence(heardAt), SILENCE_MS + Math.min(...delays));
  const status = await get(`/status?seconds=${secondsWanted()}`, AbortSignal.timeout(PATIENCE_MS))
    .then((response) => response.json())
    .catch(() => showSilence(heardAt));
  clearTimeout(late);
  if (status) {
    heardAt = Date.now();
    delays = [...delays.slice(-2), performance.now() - askedAt];
    showCluster(status);
    addSamples(status);
  }
  drawTraffic();
  if (!status) return;
  const slot = status.members.findLast((member) => member.name === status.node)?.applied ?? NaN;
  for (const panel of [listing, total, versions]) panel.refresh(slot);
  if (status.prefix !== ownPrefix) {
    ownPrefix = status.prefix;
    follow();
  }
}

$("search").onsubmit = (event) => {
  event.preventDefault();
  const wanted = { prefix: $("prefix").value || ownPrefix, selector: $("selector").value };
  location.hash = query(wanted);
};
addEventListener("hashchange", follow);
addEventListener("resize", drawTraffic);
// A hidden page asks nothing, so what it showed is no longer known.
document.addEventListener("visibilitychange", () => document.hidden && showChecking());

for (let first = true; ; first = false) {
  if (first || !document.hidden) await refresh();
  await pause(REFRESH_MS);
}
