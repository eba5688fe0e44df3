// The header, the members and the elections.

import { $, element, span, update } from "./dom.js";
import { counted, date, duration, number, size } from "./format.js";
import * as text from "./text.js";

function role(member, leader) {
  if (member.name === leader) return element("b", {}, "leader");
  if (member.type !== "full") return member.type;
  return member.voting ? "follower" : "joining";
}

function state({ reachable, silent_s }) {
  if (reachable) return span("good", "up");
  return span("bad", "unreachable", silent_s === null ? "" : ` for ${duration(silent_s)}`);
}

function lease({ type, local_reads }) {
  if (type !== "full") return "";
  return local_reads ? span("good", "held") : span("bad", "none");
}

function free({ free_bytes, room }) {
  if (room === "ample") return size(free_bytes);
  return span(room === "full" ? "bad" : "warn", `${size(free_bytes)}, ${room}`);
}

// What a member last said may be long out of date, so it is shown only while it answers.
const reported = (cell) => (member) => (member.reachable && cell(member)) || "";
const COLUMNS = {
  "Name": (member) => member.name,
  "Role": role,
  "Address": (member) => member.address,
  "State": state,
  "Read lease": reported(lease),
  "Applied slot": reported((member) => number(member.applied)),
  "Lag": reported((member) => number(member.lag)),
  "State file": reported((member) => size(member.disk?.file_bytes)),
  "In use": reported((member) => size(member.disk?.used_bytes)),
  "Disk free": reported((member) => member.disk && free(member.disk)),
};

function health({ trouble, warning, members }) {
  const up = members.filter((member) => member.reachable).length;
  const tally = members.length && `${up} of ${counted(members.length, "member")} up`;
  let [kind, verdict] = ["good", "Healthy"];
  if (warning || up < members.length) [kind, verdict] = ["warn", "Degraded"];
  if (trouble) [kind, verdict] = ["bad", `Unhealthy: ${trouble}`];
  return span(kind, [verdict, tally, warning].filter(Boolean).join(" · "));
}

export function showCluster(status) {
  const { node, leader, ballot, version, keys, prefix, members, elections } = status;
  document.title = `paxos: ${node}`;
  document.body.classList.remove("silent");
  update($("node"), `node ${node}`);
  update($("health"), health(status));
  const facts = [
    leader ? `leader ${leader} · ballot ${ballot}` : "no leader",
    version && `cluster version ${version}`,
    Number.isInteger(keys) && counted(keys, "document"),
  ];
  const confinement = prefix ? [" · your certificate covers the prefix ", text.key(prefix)] : [];
  update($("summary"), facts.filter(Boolean).join(" · "), confinement);

  const columns = Object.entries(COLUMNS);
  update($("member-columns"), columns.map(([name]) => element("th", {}, name)));
  update($("members"), members.map((member) => element("tr", {}, columns.map(
    ([name, cell]) => element("td", { "data-column": name }, cell(member, leader))))));
  update($("elections"), elections.slice(-5).reverse().map(({ leader, ballot, ago_s }) => {
    const cells = [leader, number(ballot), ago_s === null ? "" : `${duration(ago_s)} ago`];
    return element("tr", {}, cells.map((cell) => element("td", {}, cell)));
  }));
}

export function showSilence(since) {
  document.body.classList.add("silent");
  const notice = `This node does not answer. Nothing heard since ${date(since)}.`;
  update($("health"), span("bad", notice));
}

export function showChecking() {
  if (!document.body.classList.contains("silent")) update($("health"), "Checking…");
}
