// The status page. What the cluster says only ever becomes text nodes, never markup.

const REFRESH_MS = 1000;
const PATIENCE_MS = 8000;
const SHOWN_CHARACTERS = 2000;
const SAMPLES = 120;

const $ = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en");

function element(name, className, ...children) {
  const made = document.createElement(name);
  made.className = className;
  made.append(...children);
  return made;
}

function shape(name, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  made.append(...children);
  return made;
}

const row = (...cells) => element("tr", "", ...cells.map((cell) => element("td", "", cell)));
const verdict = (good, yes, no) => element("span", good ? "good" : "bad", good ? yes : no);

function link(text, action) {
  return Object.assign(element("button", "link", text), { onclick: action });
}

// A stored integer can be larger than a JavaScript number holds exactly.
function keepDigits(key, value, context) {
  const rounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  return rounded && context ? JSON.rawJSON(context.source) : value;
}

async function get(url) {
  const response = await fetch(url, { signal: AbortSignal.timeout(PATIENCE_MS) });
  const body = JSON.parse(await response.text(), keepDigits);
  if (!response.ok) throw new Error(body.error);
  return body;
}

// The cluster

function role(member, leader) {
  if (member.name === leader) return element("b", "", "leader");
  if (member.type !== "full") return member.type;
  return member.voting ? "follower" : "joining";
}

function ago(seconds) {
  const units = [[86400, "d"], [3600, "h"], [60, "min"]];
  const [size, unit] = units.find(([size]) => seconds >= size) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit} ago`;
}

function showStatus({ node, leader, ballot, trouble, members, elections, samples }) {
  document.title = `paxos: ${node}`;
  const leadership = leader ? `leader ${leader} · ballot ${ballot}` : "no leader";
  $("summary").textContent = `node ${node} · ${leadership}`;
  $("health").replaceChildren(verdict(!trouble, "Healthy", `Unhealthy: ${trouble}`));
  update($("members"), members.map((member) => row(
    member.name,
    role(member, leader),
    member.address,
    verdict(member.reachable, "up", "unreachable"),
    member.type === "full" ? verdict(member.local_reads, "held", "none") : "–",
    count(member.applied),
    count(member.lag),
  )));
  const latest = elections.slice(-5).reverse();
  $("elections").replaceChildren(...latest.map((e) => row(e.leader, e.ballot, ago(e.ago_s))));

  const series = (kind, field, label, dashed) => (
    { kind, label, dashed, values: samples.map((sample) => sample[kind][field]) });
  const kinds = ["write", "read"];
  plot($("throughput"), kinds.map((kind) => series(kind, "per_s", `${kind}s`)));
  plot($("latency"), kinds.flatMap((kind) => [
    series(kind, "p50_ms", `${kind} p50 ≤`),
    series(kind, "p99_ms", `p99 ≤`, true),
  ]));
}

function plot(parent, lines) {
  const [left, right, top, bottom] = [52, 530, 10, 130];
  const highest = Math.max(0, ...lines.flatMap((line) => line.values)) || 1;
  const unit = 10 ** Math.floor(Math.log10(highest));
  const ceiling = Math.ceil(highest / unit) * unit;
  const x = (age) => right - (age / SAMPLES) * (right - left);
  const y = (value) => bottom - (value / ceiling) * (bottom - top);
  const label = (text, x, y, anchor) => shape("text", { x, y, "text-anchor": anchor }, text);

  const grid = [0, ceiling / 2, ceiling].flatMap((value) => [
    shape("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
    label(count(value), left - 6, y(value) + 4, "end"),
  ]);
  const times = [[120, "2 min ago", "start"], [60, "1 min ago", "middle"], [0, "now", "end"]]
    .map(([age, text, anchor]) => label(text, x(age), bottom + 16, anchor));
  const paths = lines.map(({ kind, dashed, values }) => {
    // A second with no calls has no latency, and leaves a gap.
    const steps = values.map((value, n) => {
      const point = `${x(values.length - 1 - n)},${y(value)}`;
      if (value === null) return "";
      return n && values[n - 1] !== null ? `L${point}` : `M${point}h0`;
    });
    return shape("path", { d: steps.join(""), class: dashed ? `${kind} dashed` : kind });
  });
  const legend = lines.map(({ kind, label, dashed, values }) => {
    const last = values.at(-1) ?? null;
    return element("span", kind, `${dashed ? "┄" : "━"} ${label} ${last === null ? "–" : count(last)}`);
  });
  parent.replaceChildren(shape("svg", { viewBox: "0 0 540 152" }, ...grid, ...times, ...paths), ...legend);
}

// Documents

// Leaves alone what has not changed, so that the reader keeps their focus and selection.
function update(parent, children) {
  children.forEach((child, n) => {
    const old = parent.children[n];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.children.length > children.length) parent.lastElementChild.remove();
}

// Shows one page at a time in an element, and keeps it up to date.
function pager(id, draw) {
  let current, next, loading;

  function note(page) {
    if (page.error) return element("span", "bad", page.error);
    if (page.next) return link("Next page", () => load(next));
    return element("span", "", page.documents.length ? "" : "Nothing here.");
  }

  async function load(url) {
    current = loading = url;
    const page = await get(url).catch((error) => ({ documents: [], error: error.message }));
    if (url !== current) return;
    [next, loading] = [page.next, undefined];
    update($(id), page.documents.map(draw));
    update($(`${id}-note`), [note(page)]);
  }
  return { load, refresh: () => current && !loading && load(current) };
}

const labelsOf = (doc) => Object.entries(doc.labels ?? {}).map((pair) => pair.join("=")).join(", ");

function valueOf(doc) {
  if (doc.deleted) return "(deleted)";
  if (!("value" in doc)) return `(${count(doc.size)} bytes)`;
  const text = typeof doc.value === "string" ? doc.value : JSON.stringify(doc.value, null, 2);
  return text.length > SHOWN_CHARACTERS ? `${text.slice(0, SHOWN_CHARACTERS)}…` : text;
}

const versions = pager("history", (doc) => {
  const facts = [`revision ${doc.revision}`, doc.version && `version ${doc.version}`, labelsOf(doc)];
  const heading = element("span", "faint", facts.filter(Boolean).join(" · "));
  return element("div", "", heading, element("pre", "", valueOf(doc)));
});

function choose(key) {
  $("history-title").textContent = `History of ${key}`;
  // As a parameter, because a browser would resolve a key such as ".." in a path.
  versions.load(`/docs/?${new URLSearchParams({ history: key, consistency: "stale" })}`);
}

const documents = pager("documents", (doc) => (
  row(link(doc.key, () => choose(doc.key)), doc.revision, labelsOf(doc))));

// Stale reads, so that the page is still of use when the majority is gone.
function list() {
  const [prefix, selector] = [$("prefix").value, $("selector").value];
  documents.load(`/docs/?${new URLSearchParams({ prefix, selector, limit: 50, consistency: "stale" })}`);
}

$("search").onsubmit = (event) => {
  event.preventDefault();
  list();
};

for (let first = true; ; await new Promise((resume) => setTimeout(resume, REFRESH_MS))) {
  if (document.hidden && !first) continue;
  const status = await get("/status").catch(() => null);
  document.querySelector("main").classList.toggle("outdated", !status);
  if (!status) {
    $("health").replaceChildren(element("span", "bad", "This node does not answer"));
    continue;
  }
  showStatus(status);
  if (first) {
    $("prefix").value ||= status.prefix;
    list();
    first = false;
  }
  documents.refresh();
  versions.refresh();
}
