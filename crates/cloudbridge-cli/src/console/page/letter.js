// One dead letter.

import { ago, counted, fill, h, visible } from "./dom.js";

/**
 * @typedef {{ id: string, body: string, body_encoding?: string, size: number, is_cut: boolean,
 *   headers: Record<string, string>, group: string?, error: string?, attempts: number?,
 *   failed_at: string?, sent_at: string?, urn: string?, message_id: string?,
 *   trace_id: string? }} Letter
 */

const MAX_DEPTH = 20;
/** These are shown by themselves. */
const CAUSE_HEADER = /^x-cloudbridge-(error-type|error-message|attempts|failed-at)$/;

/**
 * Indents JSON without parsing it into values, which would round large numbers.
 * @param {string} text
 */
function indented(text) {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const newline = () => `\n${"  ".repeat(Math.min(depth, MAX_DEPTH))}`;
  return text.replace(/"(?:[^"\\]|\\.)*"|\{\}|\[\]|[{}[\],:]|\s+/g, (token) => {
    const change = { "{": 1, "[": 1, "}": -1, "]": -1 }[token] ?? 0;
    depth += change;
    if (change < 0) return newline() + token;
    if (change > 0 || token === ",") return token + newline();
    return token === ":" ? ": " : token.trim();
  });
}

/** @param {[string, string | null | undefined][]} pairs */
function facts(pairs) {
  const known = pairs.flatMap(([name, value]) =>
    typeof value === "string" ? [h("dt", {}, visible(name)), h("dd", {}, visible(value))] : [],
  );
  return h("dl", { className: "facts" }, ...known);
}

/** @param {Letter} letter */
function contents(letter) {
  const { body, body_encoding, size, is_cut } = letter;
  const notes = [counted(size, "byte")];
  if (body_encoding) notes.push("not text, so in base64");
  if (is_cut) notes.push("only its start; `dlq export` has all");
  const headers = Object.entries(letter.headers).filter(([name]) => !CAUSE_HEADER.test(name));
  return [
    h("h3", {}, "Error"),
    h("pre", { className: "error" }, visible(letter.error ?? "None was recorded.")),
    h("h3", {}, "Body ", h("small", {}, notes.join(", "))),
    h("pre", { tabIndex: 0 }, visible(body_encoding ? body : indented(body))),
    h("h3", {}, "Details"),
    facts([
      ["Failed at", letter.failed_at],
      ["Attempts", letter.attempts?.toString()],
      ["Message id", letter.message_id],
      ["Group", letter.group],
      ["URN", letter.urn],
      ["Trace id", letter.trace_id],
    ]),
    headers.length > 0 && h("h3", {}, "Headers"),
    facts(headers),
  ];
}

/** @param {Letter} letter @param {import("./dom.js").Child} actions */
export function letterView(letter, actions) {
  const start = letter.body_encoding ? "(not text)" : letter.body.slice(0, 200) || "(empty)";
  const summary = h(
    "summary",
    {},
    h("span", { className: "id" }, visible(letter.id)),
    h("code", { className: "start" }, visible(start)),
    ago(letter.failed_at ?? letter.sent_at),
  );
  const inside = h("div", { className: "inside" });
  const ontoggle = () => inside.firstChild ?? fill(inside, ...contents(letter), actions);
  return h("details", { className: "letter", ontoggle }, summary, inside);
}
