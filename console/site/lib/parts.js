// The pieces that pages are made of.

import { h, svg } from "./dom.js";
import { plain } from "./format.js";
import { icon } from "./icons.js";
import { href } from "./route.js";

/** @import { Icon } from "./icons.js" */

/**
 * Keeps a name in another script, or with control characters in it, from reordering what is around it.
 * @type {(text: string) => Child}
 */
export const named = (text) => h("bdi", {}, text);

/** @type {(path: string[], text: string, query?: Query) => Child} */
export const link = (path, text, query) => h("a", { href: href(path, query) }, named(text));

/** @type {(vhost: string, name: string) => Child} */
export const queueLink = (vhost, name) => link(["queues", vhost, name], name);

/**
 * A path cannot hold the default exchange's empty name.
 * @type {(name: string) => string}
 */
export const exchangePart = (name) => name || "amq.default";

/** @type {(vhost: string, name: string) => Child} */
export const exchangeLink = (vhost, name) => link(["exchanges", vhost, exchangePart(name)], name || "(default)");

/** @type {(text: Child, tone?: "good" | "warn" | "bad" | "info" | "") => Child} */
export const badge = (text, tone = "") => h("span", { class: `badge ${tone}` }, text);

/** @type {(text: Child) => Child} */
export const muted = (text) => h("span", { class: "muted" }, text);

/** @type {(text: string) => Child} */
export const code = (text) => (text ? h("code", {}, text) : muted("–"));

/** @type {(label: string, onclick: () => unknown, options?: { kind?: string, icon?: Icon }) => Child} */
export const button = (label, onclick, options = {}) =>
  h(
    "button",
    { type: "button", class: `button ${options.kind ?? ""}`, onclick },
    options.icon && icon(options.icon),
    label,
  );

/** @type {(label: string, onclick: () => unknown) => Child} */
export const addButton = (label, onclick) => button(label, onclick, { kind: "primary", icon: "plus" });

/** @type {(title: string, options?: { parent?: [string, string], about?: Child, actions?: Child }) => Child} */
export const heading = (title, { parent, about, actions } = {}) =>
  h(
    "header",
    { class: "heading" },
    h(
      "div",
      {},
      parent && h("a", { class: "parent", href: href([parent[0]]) }, parent[1]),
      h("h1", { tabindex: -1 }, named(title)),
      about && h("p", {}, about),
    ),
    h("div", { class: "actions" }, actions),
  );

/** @type {(title: Child, body: Child, aside?: Child) => Child} */
export const card = (title, body, aside) =>
  h("section", { class: "card" }, h("header", {}, h("h2", {}, title), h("div", { class: "actions" }, aside)), body);

/** @type {(...cards: Child[]) => Child} */
export const pair = (...cards) => h("div", { class: "pair" }, cards);

/** @type {(items: [label: string, value: Child, note?: Child][]) => Child} */
export const figures = (items) =>
  h(
    "dl",
    { class: "figures" },
    items.map(([label, value, note]) =>
      h("div", {}, h("dt", {}, label), h("dd", {}, value), note && h("dd", { class: "note" }, note)),
    ),
  );

/**
 * Rows without a value are left out.
 * @type {(rows: [string, Child][]) => Child}
 */
export const facts = (rows) =>
  h(
    "dl",
    { class: "facts" },
    rows
      .filter(([, value]) => value || value === 0)
      .map(([label, value]) => [h("dt", {}, named(label)), h("dd", {}, value)]),
  );

/** @type {(table: Table) => Child} */
export const chips = (table) => {
  const all = Object.entries(table).map(([key, value]) => h("code", {}, muted(`${key}: `), plain(value)));
  return all.length ? h("span", { class: "chips" }, all) : muted("–");
};

/** @type {(name: Icon, title: string, text: Child, action?: Child) => Child} */
export const empty = (name, title, text, action) =>
  h("div", { class: "empty" }, icon(name), h("h3", {}, title), h("p", {}, text), action);

/** @type {(text: Child, tone?: "warn" | "bad") => Child} */
export const alarm = (text, tone = "bad") =>
  h("div", { class: `alarm ${tone}`, role: "alert" }, icon("warning"), h("span", {}, text));

/** @type {(share: number) => Child} */
export const bar = (share) =>
  svg(
    "svg",
    { class: `bar ${share > 0.9 ? "bad" : share > 0.75 ? "warn" : ""}`, "aria-hidden": "true" },
    svg("rect", { width: `${Math.min(share * 100, 100).toFixed(1)}%`, height: "100%", rx: 3 }),
  );

/** @type {(it: Queue | Exchange) => Child} */
export const traits = (it) =>
  h(
    "span",
    { class: "chips" },
    "state" in it && it.state === "down" && badge("down", "bad"),
    !it.durable && badge("transient"),
    it.auto_delete && badge("auto-delete"),
    "exclusive" in it && it.exclusive && badge("exclusive"),
    "internal" in it && it.internal && badge("internal"),
    it.policy && badge(["policy ", named(it.policy)], "info"),
  );
