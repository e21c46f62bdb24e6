// All queues. Rows change in place and keep their order, so that nothing moves under the pointer.

import { sparkline } from "./chart.js";
import { depths, watch } from "./depths.js";
import { alert, button, cell, counted, empty, fill, h, heading, number, visible } from "./dom.js";

/** @typedef {import("./depths.js").Queue} Queue */

const COUNTS = /** @type {const} */ ([
  ["ready", "Ready"],
  ["in_flight", "In flight"],
  ["delayed", "Delayed"],
  ["dead", "Dead"],
]);

/** @param {string} name */
function row(name) {
  const link = h("a", { href: `#/queues/${encodeURIComponent(name)}` }, visible(name));
  const [problem, trend] = [h("small", { className: "bad" }), cell("", "trend")];
  const counts = COUNTS.map(([, label]) => cell(label, "number"));
  const element = h("tr", {}, cell("", "name", link, problem), ...counts, trend);

  /** @param {Queue} queue */
  function update(queue) {
    fill(problem, visible(queue.error ?? ""));
    COUNTS.forEach(([key], at) => {
      fill(counts[at], queue.error ? "–" : number(queue[key]));
      counts[at].classList.toggle("muted", !queue[key]);
      counts[at].classList.toggle("bad", key === "dead" && Boolean(queue.dead));
    });
    fill(trend, queue.ready !== null && sparkline(depths.history.get(name) ?? []));
  }
  return { element, update };
}

/** @param {AbortSignal} signal */
export function queuesView(signal) {
  /** @type {Map<string, ReturnType<typeof row>>} */
  const rows = new Map();
  const [body, notes] = [h("tbody"), h("div")];
  const filter = h("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter by name" });
  const columns = /** @type {const} */ ([["name", "Queue"], ...COUNTS]);
  const heads = columns.map(([key, label]) => {
    const className = key === "name" ? "" : "number";
    return h(
      "th",
      { scope: "col", className },
      button(label, () => sort(key)),
    );
  });
  const head = h(
    "thead",
    {},
    h("tr", {}, ...heads, h("th", { scope: "col", className: "trend" }, "Trend")),
  );
  const table = h("table", { className: "queues", hidden: true }, head, body);

  /** @param {(typeof columns)[number][0]} key */
  function sort(key) {
    const larger = (/** @type {Queue} */ a, /** @type {Queue} */ b) =>
      key === "name" ? 0 : (b[key] ?? 0) - (a[key] ?? 0) || (b.dead ?? 0) - (a.dead ?? 0);
    const sorted = depths.overview?.queues.toSorted(
      (a, b) => larger(a, b) || a.name.localeCompare(b.name),
    );
    fill(body, ...(sorted ?? []).map((queue) => rows.get(queue.name)?.element));
    columns.forEach(([own], at) => {
      heads[at].ariaSort = own !== key ? null : key === "name" ? "ascending" : "descending";
    });
  }

  function show() {
    if (!depths.overview) return fill(notes, !depths.error && "Loading…");
    const { queues, error, left_out } = depths.overview;
    const isFirst = rows.size === 0;
    for (const [name, { element }] of rows) {
      if (!depths.history.has(name) && rows.delete(name)) element.remove();
    }
    for (const queue of queues) {
      const own = rows.get(queue.name) ?? row(queue.name);
      if (!rows.has(queue.name)) body.append(own.element);
      rows.set(queue.name, own);
      own.update(queue);
      own.element.hidden = !queue.name.toLowerCase().includes(filter.value.trim().toLowerCase());
    }
    if (isFirst) sort("ready");
    table.hidden = [...rows.values()].every(({ element }) => element.hidden);
    const advice = ["Create one with ", h("code", {}, "cloudbridge queue create orders"), "."];
    const more = `${counted(left_out, "more queue")} left out. Those in cloud.queues come first.`;
    fill(
      notes,
      error && alert(error),
      left_out > 0 && h("p", { className: "notice" }, more),
      queues.length === 0 && !error && empty("No queues yet", ...advice),
      queues.length > 0 && table.hidden && empty("Nothing matches", "No queue has such a name."),
    );
  }
  filter.oninput = show;
  watch(show, signal);
  return [h("div", { className: "bar" }, heading("Queues"), filter), notes, table];
}
