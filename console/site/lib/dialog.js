// Forms and questions in a modal dialog, and the notes that tell how they went.

import { vhostNames } from "./api.js";
import { h } from "./dom.js";
import { reasonOf } from "./format.js";
import { button } from "./parts.js";
import { currentRoute, redraw } from "./route.js";

/**
 * An option is its value, or its value and its label.
 * @typedef {{ name: string, label: string, type?: "text" | "password" | "number" | "checkbox" | "textarea" | "json",
 *   options?: (string | [string, string])[], value?: string | number | boolean, hint?: string, placeholder?: string,
 *   required?: boolean, half?: boolean, min?: number, autocomplete?: string }} Field
 */

/** What was entered in a form. */
export class Values {
  /** @param {HTMLFormElement} form */
  constructor(form) {
    this.data = new FormData(form);
  }

  /** @param {string} name */
  text(name) {
    return String(this.data.get(name) ?? "");
  }

  /** @param {string} name */
  optional(name) {
    return this.text(name) || undefined;
  }

  /** @param {string} name */
  number(name) {
    return this.text(name) ? Number(this.text(name)) : undefined;
  }

  /** @param {string} name */
  flag(name) {
    return this.data.has(name);
  }

  /** @param {string} name */
  table(name) {
    return parseTable(name, this.text(name));
  }
}

/** @type {(name: string, text: string) => Table} */
export const parseTable = (name, text) => {
  try {
    const table = JSON.parse(text.trim() || "{}");
    if (typeof table !== "object" || table === null || Array.isArray(table)) throw new Error("it must be in { }");
    return table;
  } catch (cause) {
    throw new Error(`“${name}” is not a JSON object: ${reasonOf(cause)}`, { cause });
  }
};

/** @type {(field: Field) => Child} */
export const field = ({ name, label, type = "text", options, value, hint, half, autocomplete = "off", ...rest }) => {
  const common = { name, autocomplete, spellcheck: "false", ...rest };
  const option = (/** @type {string | [string, string]} */ given) => {
    const [own, text] = Array.isArray(given) ? given : [given, given];
    return h("option", { value: own, selected: own === value }, text);
  };
  let control;
  if (options) control = h("select", common, options.map(option));
  else if (type === "textarea" || type === "json")
    control = h("textarea", { ...common, rows: type === "json" ? 2 : 5 }, value ? String(value) : "");
  else control = h("input", { ...common, type, [type === "checkbox" ? "checked" : "value"]: value });
  return h(
    "div",
    { class: `field ${type} ${half ? "half" : ""}` },
    h("label", {}, h("span", {}, label), control),
    hint && h("small", {}, hint),
  );
};

/** @type {() => Promise<Field>} */
export const vhostField = async () => ({
  name: "vhost",
  label: "Virtual host",
  options: await vhostNames(),
  value: currentRoute().query.vhost ?? "/",
  half: true,
});

/** @type {(text: string, failed?: boolean) => void} */
export const toast = (text, failed) => {
  const note = h("div", { class: `toast ${failed ? "bad" : ""}`, onclick: (event) => event.target.remove() }, text);
  document.getElementById("toasts")?.append(note);
  setTimeout(() => note.remove(), failed ? 12_000 : 5000);
};

/** @type {(title: string, ...body: Child[]) => HTMLDialogElement} */
export const openDialog = (title, ...body) => {
  const dialog = h(
    "dialog",
    { "aria-label": title, onclose: (event) => event.target.remove() },
    h("h2", {}, title),
    body,
  );
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
};

/**
 * A form that stays as it is, with the reason, when `submit` fails.
 * @type {(body: Child, buttons: Child, submit: (values: Values) => Promise<unknown>) => HTMLFormElement}
 */
export const form = (body, buttons, submit) => {
  const problem = h("p", { class: "problem", role: "alert" });
  const onsubmit = async (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    [element.ariaBusy, problem.textContent] = ["true", ""];
    try {
      await submit(new Values(element));
    } catch (error) {
      problem.textContent = reasonOf(error);
    }
    element.ariaBusy = null;
  };
  const element = h("form", { class: "form", onsubmit }, body, problem, h("footer", {}, buttons));
  return element;
};

/**
 * `submit` gives the note to show afterwards. Where there are no fields, the focus starts on Cancel.
 * @type {(spec: { title: string, text?: Child, fields?: Field[], action: string, danger?: boolean, submit: (values: Values) => Promise<string> }) => void}
 */
export const ask = ({ title, text, fields = [], action, danger, submit }) => {
  const buttons = [
    button("Cancel", () => dialog.close()),
    h("button", { class: `button ${danger ? "destructive" : "primary"}` }, action),
  ];
  const dialog = openDialog(
    title,
    form([text && h("div", { class: "intro" }, text), fields.map(field)], buttons, async (values) => {
      toast(await submit(values));
      dialog.close();
      redraw();
    }),
  );
};

/**
 * A button that asks before it does something that cannot be undone.
 * @type {(action: string, spec: { title: string, text: Child, run: () => Promise<unknown>, done: string, small?: boolean }) => Child}
 */
export const dangerButton = (action, { title, text, run, done, small }) =>
  button(action, () => ask({ title, text, action, danger: true, submit: () => run().then(() => done) }), {
    kind: small ? "danger small quiet" : "danger",
  });

/** @type {(name: string) => Child} */
export const strong = (name) => h("strong", {}, h("bdi", {}, name));
