// Chooses the view that the address names.

import { repeat } from "./api.js";
import { depths, refresh, watch } from "./depths.js";
import { byId, fill } from "./dom.js";
import { outboxView } from "./outbox.js";
import { queueView } from "./queue.js";
import { queuesView } from "./queues.js";
import { streamsView } from "./streams.js";

const main = document.getElementsByTagName("main")[0];
let current = new AbortController();

function route() {
  current.abort();
  current = new AbortController();
  const [, section, encoded] = location.hash.split("/");
  // Unlike decodeURIComponent, this takes a mistyped address.
  const name = new URLSearchParams(`name=${encoded ?? ""}`).get("name");
  const list = section === "streams" ? streamsView : section === "outbox" ? outboxView : queuesView;
  fill(main, ...(name ? queueView(name, current.signal) : list(current.signal)));
  document.title = `${main.querySelector("h1")?.textContent} · CloudBridge`;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#/${section ?? "queues"}` ? "page" : null;
  }
}

addEventListener("hashchange", () => {
  route();
  main.querySelector("h1")?.focus();
});
watch(() => {
  const { overview, error } = depths;
  const problem = error && overview ? `${error} These counts are out of date.` : (error ?? "");
  if (byId("outage").textContent !== problem) fill(byId("outage"), problem);
  byId("outage").hidden = !error;
  byId("provider").textContent = byId("provider").title = overview?.provider ?? "";
  byId("read-only").hidden = !overview?.read_only;
});
route();
repeat(refresh, 2000);
