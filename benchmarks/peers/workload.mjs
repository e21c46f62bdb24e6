// What the peers on Node.js share. Each is run as: fill|drain PROVIDER URL COUNT.

import { createRequire } from "node:module";

export const load = createRequire(new URL("../../.testbed/node_peers/", import.meta.url));
export const CONCURRENCY = 64;

const [action, , address, countText] = process.argv.slice(2);
export const url = address;
export const count = Number(countText);

/** @typedef {{ id: number, note: string }} Order */

/**
 * All orders, 256 at a time.
 * @returns {Generator<Order[]>}
 */
export function* batches() {
  for (let first = 0; first < count; first += 256) {
    yield Array.from({ length: Math.min(256, count - first) }, (_, offset) => {
      const id = first + offset;
      return { id, note: "x".repeat(256 - JSON.stringify({ id, note: "" }).length) };
    });
  }
}

let sum = 0;

/** @param {Order} order */
export async function handle(order) {
  await new Promise(setImmediate);
  sum += order.id;
}

/**
 * Does what the command line says. A drain prints its sample.
 * @param {() => Promise<unknown>} fill
 * @param {() => Promise<unknown>} drain Returns at the last acknowledgement.
 */
export async function run(fill, drain) {
  const [cpuBefore, began] = [process.cpuUsage(), performance.now()];
  await (action === "fill" ? fill() : drain());
  const [{ user, system }, millis] = [process.cpuUsage(cpuBefore), performance.now() - began];
  if (action !== "fill" && sum !== (count * (count - 1)) / 2) {
    throw new Error("not every job was handled exactly once");
  }
  const sample = {
    rate: (count * 1000) / millis,
    cpu_micros: (user + system) / count,
    peak_megabytes: (process.resourceUsage().maxRSS * 1024) / 1e6,
    requests: 0,
  };
  process.stdout.write(`${JSON.stringify(sample)}\n`, () => process.exit());
}

/**
 * Resolves once `subscribe` has reported every job.
 * @param {(completed: () => void, failed: (error: unknown) => void) => void} subscribe
 * @returns {Promise<void>}
 */
export function allCompleted(subscribe) {
  let completed = 0;
  return new Promise((resolve, reject) =>
    subscribe(() => ++completed === count && resolve(), reject),
  );
}
