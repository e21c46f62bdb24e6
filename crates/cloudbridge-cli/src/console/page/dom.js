// Builds elements. A string always becomes a text node, so no message can add markup.

/** @typedef {Node | string | null | undefined | false} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[NoInfer<Tag>]>} properties
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  fill(element, ...children);
  return element;
}

/** @param {Element} parent @param {Child[]} children */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.flatMap((child) => (child ? [child] : [])));
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} label @param {() => unknown} action */
export function button(label, action, className = "") {
  return h("button", { type: "button", className, onclick: action }, label);
}

/** @param {string} text */
export function heading(text) {
  return h("h1", { tabIndex: -1 }, visible(text));
}

/** @param {string} title @param {Child[]} advice */
export function empty(title, ...advice) {
  return h("div", { className: "empty" }, h("strong", {}, title), h("p", {}, ...advice));
}

/** @param {unknown} error @param {Child[]} more */
export function alert(error, ...more) {
  const text = error instanceof Error ? error.message : String(error);
  return h("p", { className: "alert", role: "alert" }, visible(text), ...more);
}

/** @param {[label: string, value: string, isBad?: boolean][]} figures */
export function tiles(figures) {
  const all = figures.map(([label, value, isBad]) =>
    h("div", { className: isBad ? "bad" : "" }, h("dt", {}, label), h("dd", {}, value)),
  );
  return h("dl", { className: "tiles" }, ...all);
}

/**
 * On a narrow screen each cell shows its column's name.
 * @param {[label: string, className: string][]} columns @param {Child[][]} rows
 */
export function table(columns, rows) {
  const head = columns.map(([label, className]) => h("th", { scope: "col", className }, label));
  const body = rows.map((cells) =>
    h("tr", {}, ...columns.map(([label, className], at) => cell(label, className, cells[at]))),
  );
  return h("table", {}, h("thead", {}, h("tr", {}, ...head)), h("tbody", {}, ...body));
}

/** @param {string} label @param {string} className @param {Child[]} children */
export function cell(label, className, ...children) {
  const element = h("td", { className }, ...children);
  element.dataset.label = label;
  return element;
}

let toastTimer = 0;

/** @param {string} text */
export function toast(text) {
  byId("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId("toast").replaceChildren(), 6000);
}

/**
 * Shows control characters, and those that reorder text, as their codes.
 * @param {string} text
 */
export function visible(text) {
  const code = (/** @type {string} */ character) => `\\u{${character.charCodeAt(0).toString(16)}}`;
  return text.replace(/[^\P{Cc}\t\n\r]|[\u202a-\u202e\u2066-\u2069]/gu, code);
}

/** @param {number | null | undefined} count */
export function number(count) {
  return count?.toLocaleString("en") ?? "?";
}

/** @param {number} count @param {string} noun */
export function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 100) return `${Math.max(0, Math.round(seconds))} s`;
  if (seconds < 6000) return `${Math.round(seconds / 60)} min`;
  if (seconds < 172800) return `${Math.round(seconds / 3600)} h`;
  return `${Math.round(seconds / 86400)} days`;
}

/** @param {string | null} time */
export function ago(time) {
  if (!time) return null;
  const text = `${duration((Date.now() - Date.parse(time)) / 1000)} ago`;
  return h("time", { dateTime: time, title: time }, text);
}
