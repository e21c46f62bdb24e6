// Draws a queue's recent counts.

import { growth } from "./depths.js";
import { duration, h, number } from "./dom.js";

/** @typedef {import("./depths.js").Sample} Sample */

/** @param {string} tag @param {Record<string, string>} attributes */
function svg(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** @param {Sample[]} samples */
function span(samples) {
  return (samples.at(-1)?.time ?? 0) - (samples[0]?.time ?? 0);
}

/** @param {Sample[]} samples @param {"ready" | "dead"} series */
function peak(samples, series) {
  return Math.max(1, ...samples.map((it) => it[series] ?? 0));
}

/** @param {Sample[]} samples @param {"ready" | "dead"} series */
function plot(samples, series) {
  const frame = svg("svg", {
    viewBox: "0 0 100 100",
    preserveAspectRatio: "none",
    class: series,
    "aria-hidden": "true",
  });
  const [known, top] = [samples.filter((it) => it[series] !== null), peak(samples, series)];
  if (known.length === 0) return frame;
  const y = (/** @type {Sample} */ it) => 100 - (100 * Number(it[series])) / top;
  const x = (/** @type {Sample} */ it) => (100 * (it.time - known[0].time)) / (span(known) || 1);
  const points = known.map((it) => `${x(it)},${y(it)}`);
  if (known.length === 1) points.push(`100,${y(known[0])}`);
  frame.append(
    svg("polygon", { points: `0,100 ${points.join(" ")} 100,100` }),
    svg("polyline", { points: points.join(" ") }),
  );
  return frame;
}

/** @param {Sample[]} samples */
export function trend(samples) {
  const rate = growth(samples);
  if (!rate) return h("span", { className: "muted" }, rate === 0 ? "steady" : "");
  const text = `${rate > 0 ? "▲ +" : "▼ −"}${number(Math.abs(rate))}/min`;
  return h("span", { className: rate > 0 ? "rising" : "falling" }, text);
}

/** @param {Sample[]} samples */
export function sparkline(samples) {
  return h("div", { className: "spark" }, plot(samples, "ready"), trend(samples));
}

/** @param {string} title @param {Sample[]} samples @param {"ready" | "dead"} series */
export function chart(title, samples, series) {
  const label = (/** @type {string} */ text) => h("span", {}, text);
  const caption = h("figcaption", {}, label(title), series === "ready" && trend(samples));
  if (samples.every((it) => it[series] === null)) {
    return h("figure", {}, caption, h("p", { className: "muted" }, "There is no count of these."));
  }
  return h(
    "figure",
    {},
    caption,
    h("div", { className: "y" }, label(number(peak(samples, series))), label("0")),
    plot(samples, series),
    h("div", { className: "x" }, label(`${duration(span(samples) / 1000)} ago`), label("now")),
  );
}
