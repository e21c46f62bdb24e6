// graphile-worker, with a local queue and batched completions, and no log.

import { EventEmitter } from "node:events";
import { allCompleted, batches, CONCURRENCY, handle, load, run, url } from "./workload.mjs";

/** @type {typeof import("graphile-worker")} */
const graphile = load("graphile-worker");
const logger = new graphile.Logger(() => () => {});

async function fill() {
  const utils = await graphile.makeWorkerUtils({ connectionString: url, logger });
  await utils.migrate();
  for (const orders of batches()) {
    await utils.addJobs(orders.map((payload) => ({ identifier: "order", payload })));
  }
  await utils.withPgClient((client) => client.query("ANALYZE"));
}

async function drain() {
  const events = new EventEmitter();
  const completions = allCompleted((completed, failed) =>
    events.on("job:complete", completed).on("job:error", failed),
  );
  const worker = {
    connectionString: url,
    concurrentJobs: CONCURRENCY,
    localQueue: { size: 500 },
    completeJobBatchDelay: 0,
    failJobBatchDelay: 0,
  };
  /** @param {unknown} payload */
  const order = (payload) => handle(/** @type {import("./workload.mjs").Order} */ (payload));
  const runner = await graphile.run({ preset: { worker }, taskList: { order }, logger, events });
  await completions;
  // This sends the last completions.
  await runner.stop();
}

await run(fill, drain);
