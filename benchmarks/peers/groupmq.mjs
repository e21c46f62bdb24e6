// GroupMQ, on 1,000 groups. It keeps no finished job.

import { allCompleted, batches, CONCURRENCY, handle, load, run, url } from "./workload.mjs";

/** @type {typeof import("groupmq")} */
const { Queue, Worker } = load("groupmq");
/** @type {typeof import("ioredis")} */
const { Redis } = load("ioredis");
const queue = new Queue({ redis: new Redis(url), namespace: "jobs", keepCompleted: 0 });

async function fill() {
  for (const orders of batches()) {
    const add = (/** @type {import("./workload.mjs").Order} */ data) =>
      queue.add({ groupId: String(data.id % 1000), data });
    await Promise.all(orders.map(add));
  }
}

function drain() {
  const worker = new Worker({
    queue,
    concurrency: CONCURRENCY,
    handler: (job) => handle(job.data),
  });
  return allCompleted((completed, failed) => worker.on("completed", completed).on("error", failed));
}

await run(fill, drain);
