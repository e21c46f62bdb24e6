// How far each group is behind in each stream.

import { call, repeat } from "./api.js";
import { alert, duration, empty, fill, h, heading, table, visible } from "./dom.js";

/**
 * @typedef {{ group: string?, shard: string, state: string, owner: string?, checkpoint: string?,
 *   lag_ms: number? }} Shard
 * @typedef {{ name: string, shards: Shard[], error: string? }} Stream
 */

/** @param {Shard} shard */
function lag({ lag_ms }) {
  if (!lag_ms) return h("span", { className: "muted" }, lag_ms === 0 ? "none" : "–");
  return h(
    "strong",
    { className: "rising" },
    lag_ms < 1000 ? "under 1 s" : duration(lag_ms / 1000),
  );
}

/** @param {Stream} stream */
function streamView({ name, shards, error }) {
  const rows = shards.map((it) => [
    it.shard,
    it.group ?? "No group has read it",
    lag(it),
    it.state,
    visible(it.owner ?? "–"),
    it.checkpoint ?? "–",
  ]);
  /** @type {[string, string][]} */
  const columns = [
    ["Shard", "name"],
    ["Group", ""],
    ["Lag", "number"],
    ["State", "number"],
    ["Owner", "long"],
    ["Checkpoint", "long"],
  ];
  return h("section", {}, h("h2", {}, visible(name)), error ? alert(error) : table(columns, rows));
}

/** @param {AbortSignal} signal */
export function streamsView(signal) {
  const content = h("div", {}, "Loading…");
  const advice = ["Create one with ", h("code", {}, "cloudbridge stream create clicks"), "."];
  /** @param {{ streams: Stream[], error: string? }} answer */
  const show = ({ streams, error }) => {
    const nothing = streams.length === 0 && empty("No streams", ...advice);
    fill(content, error ? alert(error) : nothing, ...streams.map(streamView));
  };
  // Seldom, because each look takes from the reads that a shard allows its listeners.
  repeat(() => call("streams").then(show, (error) => fill(content, alert(error))), 10000, signal);
  return [h("div", { className: "bar" }, heading("Streams")), content];
}
