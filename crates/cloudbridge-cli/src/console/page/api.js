// Talks to the console's server.

const token = new URLSearchParams(location.search).get("token");

/**
 * @param {string} path @param {object} [body]
 * @returns {Promise<any>}
 */
export async function call(path, body, method = body ? "POST" : "GET") {
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  const request = { method, headers, body: JSON.stringify(body) };
  const response = await fetch(`/api/${path}`, request).catch(() => {
    throw new Error("The console does not answer. Is `cloudbridge console` still running?");
  });
  if (response.ok) return response.json();
  const isJson = response.headers.get("content-type") === "application/json";
  throw new Error(isJson ? (await response.json()).error : await response.text());
}

/**
 * Starts a task, and shows each report until the last, which it returns.
 * @template {{ id?: number, done?: boolean }} Report
 * @param {string} kind @param {object} request @param {(report: Report) => void} show
 * @param {AbortSignal} [signal]
 */
export async function follow(kind, request, show, signal) {
  /** @type {Report} */
  let report = await call(kind, request);
  while (!signal?.aborted) {
    show(report);
    if (report.done !== false) break;
    report = await call(`${kind}/${report.id}`);
  }
  return report;
}

/**
 * Repeats `step`, less often if it is slow or the tab is hidden, since a provider can charge for it.
 * @param {() => Promise<void>} step @param {number} milliseconds @param {AbortSignal} [signal]
 */
export async function repeat(step, milliseconds, signal) {
  while (!signal?.aborted) {
    const began = performance.now();
    await step();
    const wait = Math.max(milliseconds, 3 * (performance.now() - began));
    await new Promise((resume) => setTimeout(resume, document.hidden ? 5 * wait : wait));
  }
}
