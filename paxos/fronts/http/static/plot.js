// Lines over the last two minutes.

import { element, shape, span, update } from "./dom.js";
import { number } from "./format.js";

export const WINDOW_S = 120;
const GAP_S = 2.5; // Samples further apart than this are not joined.
const [LEFT, TOP, BOTTOM, HEIGHT] = [48, 10, 130, 152];

// A scale gives the values to rule, and the share of the height at which a value lies.
export function linear(values) {
  const highest = Math.max(0, ...values) || 1;
  const unit = 10 ** Math.floor(Math.log10(highest));
  const ceiling = Math.ceil(highest / unit) * unit;
  return { rules: [0, ceiling / 2, ceiling], share: (value) => value / ceiling };
}

// Reads take microseconds and a slow write takes seconds, and both should be legible.
export function logarithmic(values) {
  const powers = (values.length ? values : [1]).map(Math.log10);
  const low = Math.ceil(Math.min(...powers)) - 1;
  const high = Math.ceil(Math.max(...powers));
  const rules = Array.from({ length: high - low + 1 }, (_, n) => 10 ** (low + n));
  return { rules, share: (value) => (Math.log10(value) - low) / (high - low) };
}

// Each line has points of [seconds ago, value], oldest first.
export function plot(parent, scale, lines) {
  const width = parent.clientWidth;
  const { rules, share } = scale(lines.flatMap((line) => line.points.map(([, value]) => value)));
  const x = (ago) => (width - 5 - (ago / WINDOW_S) * (width - 5 - LEFT)).toFixed(1);
  const y = (value) => Number((BOTTOM - share(value) * (BOTTOM - TOP)).toFixed(1));
  const label = (text, x, y, anchor) => shape("text", { x, y, "text-anchor": anchor }, text);

  const grid = rules.flatMap((value) => [
    shape("line", { x1: LEFT, x2: x(0), y1: y(value), y2: y(value) }),
    label(number(value), LEFT - 6, y(value) + 4, "end"),
  ]);
  const times = [[120, "2 min ago", "start"], [60, "1 min ago", "middle"], [0, "now", "end"]]
    .map(([ago, text, anchor]) => label(text, x(ago), BOTTOM + 16, anchor));
  const drawn = lines.map(({ kind, dashed, points }) => {
    const style = dashed ? `${kind} dashed` : kind;
    const r = dashed ? 4 : 2;
    const joins = (n) => n > 0 && n < points.length && points[n - 1][0] - points[n][0] < GAP_S;
    const steps = points.map(([ago, value], n) => `${joins(n) ? "L" : "M"}${x(ago)},${y(value)}`);
    const dots = points
      .filter((_, n) => !joins(n) && !joins(n + 1))
      .map(([ago, value]) => shape("circle", { cx: x(ago), cy: y(value), r, class: style }));
    return shape("g", {}, shape("path", { d: steps.join(""), class: style }), dots);
  });
  const legend = lines.map(({ kind, label, dashed, points }) =>
    span(kind, `${dashed ? "┄" : "━"} ${label} ${number(points.at(-1)?.[1]) || "–"}`));
  const picture = shape("svg", { width, height: HEIGHT }, grid, times, drawn);
  update(parent, picture, element("div", { class: "legend" }, legend));
}
