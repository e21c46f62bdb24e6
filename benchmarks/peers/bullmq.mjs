// BullMQ's side of the drain: fill|drain redis URL COUNT. A drain prints its sample.

import { createRequire } from "node:module";

const load = createRequire(new URL("../../.testbed/bullmq/", import.meta.url));
/** @type {typeof import("bullmq")} */
const { Queue, Worker } = load("bullmq");

const [action, , url, countText] = process.argv.slice(2);
const count = Number(countText);
const connection = { url };

async function fill() {
  const queue = new Queue("jobs", { connection });
  for (let first = 0; first < count; first += 256) {
    const jobs = Array.from({ length: Math.min(256, count - first) }, (_, offset) => {
      const id = first + offset;
      const note = "x".repeat(256 - JSON.stringify({ id, note: "" }).length);
      return { name: "order", data: { id, note }, opts: { removeOnComplete: true } };
    });
    await queue.addBulk(jobs);
  }
  await queue.close();
}

async function drain() {
  const [cpuBefore, began] = [process.cpuUsage(), performance.now()];
  let [sum, completed] = [0, 0];
  /** @param {import("bullmq").Job<{ id: number }>} job */
  const handle = async (job) => {
    await new Promise(setImmediate);
    sum += job.data.id;
  };
  const worker = new Worker("jobs", handle, { connection, concurrency: 64 });
  await new Promise((resolve, reject) => {
    worker.on("completed", () => ++completed === count && resolve(undefined));
    worker.on("error", reject);
  });
  const [{ user, system }, millis] = [process.cpuUsage(cpuBefore), performance.now() - began];
  if (sum !== (count * (count - 1)) / 2) throw new Error("not every job was handled exactly once");
  const sample = {
    rate: (count * 1000) / millis,
    cpu_micros: (user + system) / count,
    peak_megabytes: (process.resourceUsage().maxRSS * 1024) / 1e6,
    requests: 0,
  };
  console.log(JSON.stringify(sample));
  await worker.close();
}

await (action === "fill" ? fill() : drain());
