// The counts of all queues, and their recent past.

import { call } from "./api.js";

/**
 * @typedef {{ name: string, ready: number?, in_flight: number?, delayed: number?, dead: number?,
 *   error: string? }} Queue
 * @typedef {{ provider: string, read_only: boolean, queues: Queue[], left_out: number,
 *   error: string? }} Overview
 * @typedef {{ time: number, ready: number?, dead: number? }} Sample
 */

const KEPT_MILLISECONDS = 15 * 60 * 1000;
const RATE_MILLISECONDS = 30 * 1000;

export const depths = {
  overview: /** @type {Overview?} */ (null),
  /** Why the last request failed. */
  error: /** @type {string?} */ (null),
  history: /** @type {Map<string, Sample[]>} */ (new Map()),
};
const changes = new EventTarget();

export async function refresh() {
  try {
    /** @type {Overview} */
    const overview = await call("queues");
    const time = Date.now();
    const next = overview.queues.map(({ name, ready, dead }) => {
      const kept = depths.history.get(name)?.filter((it) => it.time > time - KEPT_MILLISECONDS);
      return /** @type {const} */ ([name, (kept ?? []).concat({ time, ready, dead })]);
    });
    Object.assign(depths, { overview, error: null, history: new Map(next) });
  } catch (error) {
    depths.error = /** @type {Error} */ (error).message;
  }
  changes.dispatchEvent(new Event("change"));
}

/**
 * Calls `show` now, and after each refresh.
 * @param {() => void} show @param {AbortSignal} [signal]
 */
export function watch(show, signal) {
  changes.addEventListener("change", show, { signal });
  show();
}

export function mayChange() {
  return depths.overview?.read_only === false;
}

/**
 * By how many the ready messages have lately grown in a minute.
 * @param {Sample[]} samples
 */
export function growth(samples) {
  const known = samples.filter((it) => it.ready !== null);
  const last = known.at(-1);
  const first = last && known.find((it) => it.time >= last.time - RATE_MILLISECONDS);
  if (!first || !last || last.time - first.time < 1500) return null;
  return Math.round(
    ((Number(last.ready) - Number(first.ready)) * 60000) / (last.time - first.time),
  );
}
