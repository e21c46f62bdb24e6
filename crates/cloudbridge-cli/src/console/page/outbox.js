// What is committed and not yet published.

import { call, repeat } from "./api.js";
import { alert, duration, empty, fill, h, heading, number, table, tiles, visible } from "./dom.js";

/**
 * @typedef {{ id: number, queue: string, group: string?, attempts: number, error: string?,
 *   age_seconds: number }} Row
 * @typedef {{ absent?: string, pending: number, failing: number, oldest_seconds: number?,
 *   rows: Row[] }} Outbox
 */

/** @param {Outbox} outbox */
function contents({ absent, pending, failing, oldest_seconds, rows }) {
  if (absent) return [empty("No outbox", absent)];
  const figures = tiles([
    ["Pending", number(pending)],
    ["Failing", number(failing), failing > 0],
    ["Oldest", oldest_seconds === null ? "–" : duration(oldest_seconds)],
  ]);
  if (rows.length === 0) {
    const relay = [
      "If they stay, check that ",
      h("code", {}, "cloudbridge outbox relay"),
      " runs.",
    ];
    const note = pending ? empty("No row has failed", ...relay) : empty("All is published");
    return [figures, note];
  }
  const cells = rows.map((row) => [
    `Row ${row.id}`,
    visible(row.queue),
    visible(row.group ?? "–"),
    visible(row.error ?? ""),
    number(row.attempts),
    duration(row.age_seconds),
  ]);
  /** @type {[string, string][]} */
  const columns = [
    ["Row", "name"],
    ["Queue", ""],
    ["Group", ""],
    ["Error", "long"],
    ["Attempts", "number"],
    ["Age", "number"],
  ];
  const title = rows.length < failing ? `The first ${rows.length} failing rows` : "Failing rows";
  const advice = [
    "Once the cause is mended, run ",
    h("code", {}, "cloudbridge outbox retry --all"),
    ".",
  ];
  const section = h("section", {}, h("h2", {}, title), table(columns, cells));
  return [figures, section, h("p", { className: "muted" }, ...advice)];
}

/** @param {AbortSignal} signal */
export function outboxView(signal) {
  const content = h("div", {}, "Loading…");
  const show = (/** @type {Outbox} */ outbox) => fill(content, ...contents(outbox));
  repeat(() => call("outbox").then(show, (error) => fill(content, alert(error))), 5000, signal);
  return [h("div", { className: "bar" }, heading("Outbox")), content];
}
