// One queue.

import { deadLetters } from "./causes.js";
import { chart } from "./chart.js";
import { depths, mayChange, watch } from "./depths.js";
import { alert, button, empty, fill, h, heading, number, tiles } from "./dom.js";
import { sendTest } from "./operations.js";

/** @param {string} name @param {AbortSignal} signal */
export function queueView(name, signal) {
  const [tools, counts, letters] = [h("div"), h("div"), h("div")];
  const send = button("Send a test message", () => sendTest(name));
  watch(() => {
    if (!depths.overview) return fill(counts, !depths.error && "Loading…");
    const queue = depths.overview.queues.find((it) => it.name === name);
    if (!queue) return fill(counts, empty("No such queue", "It may have been deleted."));
    if (queue.error) return fill(counts, alert(queue.error));

    const samples = depths.history.get(name) ?? [];
    const charts = [chart("Ready", samples, "ready"), chart("Dead letters", samples, "dead")];
    fill(
      counts,
      tiles([
        ["Ready", number(queue.ready)],
        ["In flight", number(queue.in_flight)],
        ["Delayed", number(queue.delayed)],
        ["Dead", number(queue.dead), Boolean(queue.dead)],
      ]),
      h("div", { className: "charts" }, ...charts),
    );
    if (!letters.firstChild) {
      fill(letters, deadLetters(name, signal));
      fill(tools, mayChange() && send);
    }
  }, signal);
  return [h("div", { className: "bar" }, heading(name), tools), counts, letters];
}
