// BullMQ, which keeps no finished job.

import { allCompleted, batches, CONCURRENCY, handle, load, run, url } from "./workload.mjs";

/** @type {typeof import("bullmq")} */
const { Queue, Worker } = load("bullmq");
const connection = { url };

async function fill() {
  const queue = new Queue("jobs", { connection });
  for (const orders of batches()) {
    await queue.addBulk(
      orders.map((data) => ({ name: "order", data, opts: { removeOnComplete: true } })),
    );
  }
}

function drain() {
  const worker = new Worker("jobs", (job) => handle(job.data), {
    connection,
    concurrency: CONCURRENCY,
  });
  return allCompleted((completed, failed) => worker.on("completed", completed).on("error", failed));
}

await run(fill, drain);
