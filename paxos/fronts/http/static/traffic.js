// The plots of throughput and latency. The node sends each sample once, and they are kept here.

import { $ } from "./dom.js";
import { linear, logarithmic, plot, WINDOW_S } from "./plot.js";

const KINDS = ["write", "read"];
const now = () => Date.now() / 1000;
const samples = new Map(); // by the node's clock, each with its time by ours

export function secondsWanted() {
  const newest = [...samples.values()].at(-1);
  return newest ? Math.min(WINDOW_S, Math.ceil(Math.abs(now() - newest.time)) + 1) : WINDOW_S;
}

export function addSamples(status) {
  for (const sample of status.samples) {
    const time = now() - (status.now - sample.at);
    if (!samples.has(sample.at)) samples.set(sample.at, { ...sample, time });
  }
}

export function drawTraffic() {
  for (const [at, { time }] of samples) {
    if (now() - time > WINDOW_S || time > now() + 1) samples.delete(at);
  }
  // A second with no calls has no latency, and leaves a gap.
  const line = (kind, field, label, dashed) => {
    const points = [...samples.values()].map((each) => [now() - each.time, each[kind][field]]);
    return { kind, label, dashed, points: points.filter(([, value]) => value !== null) };
  };
  plot($("throughput"), linear, KINDS.map((kind) => line(kind, "per_s", `${kind}s`)));
  plot($("latency"), logarithmic, KINDS.flatMap((kind) => [
    line(kind, "p50_ms", `${kind} p50 ≤`),
    line(kind, "p99_ms", `${kind} p99 ≤`, true),
  ]));
}
