// A modal form.

import { alert, button, fill, h } from "./dom.js";

/** @param {string} label @param {HTMLElement} input @param {string} [hint] */
export function field(label, input, hint) {
  const note = hint && h("small", {}, hint);
  if (input instanceof HTMLInputElement && input.type === "checkbox") {
    return h("label", { className: "check" }, input, h("span", {}, label, note));
  }
  return h("label", {}, h("span", {}, label), input, note);
}

/**
 * Resolves to whether `submit` was ever called. It stays open if that fails, and shows why.
 * @param {{ title: string, verb: string, isDangerous?: boolean,
 *   content: import("./dom.js").Child[],
 *   submit: (status: HTMLElement, stop: AbortSignal) => Promise<void> }} form
 * @returns {Promise<boolean>}
 */
export function ask({ title, verb, isDangerous, content, submit }) {
  /** @type {AbortController?} */
  let running = null;
  let wasSubmitted = false;
  const leave = () => (running ? running.abort() : dialog.close());
  const status = h("div", { role: "status" });
  const cancel = button("Cancel", leave);
  const confirm = h("button", { className: isDangerous ? "danger" : "primary" }, verb);
  const buttons = h("div", { className: "buttons" }, cancel, confirm);
  const form = h("form", {}, h("h2", {}, title), ...content, status, buttons);
  const dialog = h("dialog", { ariaLabel: title }, form);

  form.onsubmit = async (event) => {
    event.preventDefault();
    [running, wasSubmitted] = [new AbortController(), true];
    cancel.textContent = "Stop";
    cancel.focus();
    confirm.disabled = true;
    try {
      await submit(status, running.signal);
      dialog.close();
    } catch (error) {
      fill(status, alert(error));
    }
    [running, cancel.textContent, confirm.disabled] = [null, "Close", false];
  };
  dialog.oncancel = (event) => {
    event.preventDefault();
    leave();
  };
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(wasSubmitted);
    };
  });
}
