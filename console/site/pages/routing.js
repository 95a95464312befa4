// A picture of where an exchange routes, and the answer to "where would this key go?".

import { get, post } from "../lib/api.js";
import { Values, parseTable } from "../lib/dialog.js";
import { h, svg } from "../lib/dom.js";
import { count, counted, plain, reasonOf } from "../lib/format.js";
import { card, exchangePart, queueLink } from "../lib/parts.js";
import { href, refine } from "../lib/route.js";
import { getBindingsFrom } from "./bindings.js";

/** @import { Route } from "../lib/route.js" */
/**
 * A queue or an exchange, with the keys that lead to it and what lies beyond it.
 * @typedef {{ kind: "queue" | "exchange" | "more", name: string, keys: string[], next: Stop[], alternate?: boolean }} Stop
 */

const [DEPTH_MAX, BRANCHES_MAX, EXCHANGES_MAX, NAMED_QUEUES_MAX] = [3, 12, 12, 20];
const [BOX_WIDTH, BOX_HEIGHT, COLUMN, ROW, CHARACTERS] = [190, 36, 420, 50, 23];

/** @type {(exchange: Exchange) => Promise<unknown>} */
const alternateOf = async ({ vhost, policy, arguments: given }) => {
  /** @type {Policy[]} */
  const policies = policy ? await get(["policies", vhost], { name: policy }) : [];
  return given["alternate-exchange"] ?? policies.find(({ name }) => name === policy)?.definition["alternate-exchange"];
};

/**
 * Follows bindings from an exchange. One that is `seen` already is drawn but not followed.
 * @type {(vhost: string, stop: Stop, depth: number, seen: Set<string>) => Promise<void>}
 */
const explore = async (vhost, stop, depth, seen) => {
  if (stop.kind !== "exchange" || depth === DEPTH_MAX || seen.has(stop.name) || seen.size === EXCHANGES_MAX) return;
  seen.add(stop.name);
  /** @type {Exchange[]} */
  const alike = await get(["exchanges", vhost], { name: stop.name });
  const exchange = alike.find(({ name }) => name === stop.name);
  if (!exchange) return;
  const [found, alternate] = await Promise.all([getBindingsFrom(vhost, stop.name), alternateOf(exchange)]);
  for (const { destination_type: kind, destination: name, routing_key: key, arguments: given } of found.items) {
    const label =
      exchange.type === "headers"
        ? Object.entries(given)
            .map(([name, value]) => `${name}=${plain(value)}`)
            .join(" ")
        : key;
    const known = stop.next.find((it) => it.kind === kind && it.name === name);
    if (known) known.keys.push(label);
    else if (stop.next.length < BRANCHES_MAX) stop.next.push({ kind, name, keys: [label], next: [] });
  }
  const more = found.total_count - stop.next.reduce((sum, { keys }) => sum + keys.length, 0);
  if (more) stop.next.push({ kind: "more", name: counted(more, "more binding"), keys: [], next: [] });
  if (typeof alternate === "string")
    stop.next.push({ kind: "exchange", name: alternate, keys: ["if nothing matches"], next: [], alternate: true });
  await Promise.all(stop.next.map((next) => explore(vhost, next, depth + 1, seen)));
};

/** @type {(text: string) => string} */
const clipped = (text) => ([...text].length > CHARACTERS ? `${[...text].slice(0, CHARACTERS - 1).join("")}…` : text);

/** @type {(vhost: string, root: Stop, reached: string[] | undefined) => Child} */
const picture = (vhost, root, reached) => {
  /** @type {Child[]} */
  const shapes = [];
  let [rows, columns] = [0, 0];
  /**
   * Draws a stop level with the middle of those beyond it, and gives its height.
   * @type {(stop: Stop, depth: number) => number}
   */
  const place = ({ kind, name, next }, depth) => {
    const heights = next.map((stop) => place(stop, depth + 1));
    const [x, y] = [
      depth * COLUMN,
      next.length ? (heights[0] + heights[heights.length - 1]) / 2 : (rows++ + 0.5) * ROW,
    ];
    columns = Math.max(columns, depth);
    next.forEach(({ keys, alternate }, at) => {
      const [from, to, label] = [x + BOX_WIDTH, x + COLUMN, keys.filter(Boolean).join(", ")];
      shapes.push(
        svg("path", {
          class: `edge ${alternate ? "alternate" : ""}`,
          d: `M${from},${y}c30,0 25,${heights[at] - y} 55,${heights[at] - y}H${to - 2}m-5,-4l5,4l-5,4`,
        }),
        svg("text", { class: "key", x: to - 14, y: heights[at] - 7 }, clipped(label), svg("title", {}, label)),
      );
    });
    const outcome = kind === "queue" && reached ? (reached.includes(name) ? "reached" : "missed") : "";
    const target =
      kind !== "more" && href(kind === "queue" ? ["queues", vhost, name] : ["exchanges", vhost, exchangePart(name)]);
    shapes.push(
      svg(
        "a",
        { class: `stop ${kind} ${outcome}`, href: target },
        svg("title", {}, `${kind} ${name}`),
        svg("rect", {
          x: x + 1,
          y: y - BOX_HEIGHT / 2,
          width: BOX_WIDTH - 2,
          height: BOX_HEIGHT,
          rx: kind === "exchange" ? BOX_HEIGHT / 2 : 6,
        }),
        svg("text", { x: x + BOX_WIDTH / 2, y: y + 4.5 }, clipped(name || "(default)")),
      ),
    );
    return y;
  };
  place(root, 0);
  const [width, height] = [columns * COLUMN + BOX_WIDTH, rows * ROW];
  return h(
    "div",
    { class: "routes scroll" },
    svg("svg", { width, viewBox: `0 0 ${width} ${height}`, role: "group", "aria-label": "Routes" }, shapes),
  );
};

/** @type {(route: Route, exchange: Exchange) => Promise<{ queues?: string[], text: Child }>} */
const trial = async ({ query }, { vhost, name }) => {
  if (!query.try) return { text: "Try a key to see which queues would get it. Nothing is published." };
  try {
    const message = { routing_key: query.key ?? "", headers: parseTable("headers", query.headers ?? "") };
    /** @type {{ queues: string[] }} */
    const { queues } = await post(["exchanges", vhost, exchangePart(name), "route"], message);
    const links = queues.slice(0, NAMED_QUEUES_MAX).map((queue, at) => [at > 0 && ", ", queueLink(vhost, queue)]);
    const more = queues.length > NAMED_QUEUES_MAX && ` and ${count(queues.length - NAMED_QUEUES_MAX)} more`;
    return {
      queues,
      text: queues.length
        ? [`It would reach ${counted(queues.length, "queue")}: `, links, more]
        : "It would reach no queue.",
    };
  } catch (error) {
    return { text: h("span", { class: "problem" }, reasonOf(error)) };
  }
};

/** @type {(route: Route, exchange: Exchange) => Promise<Child>} */
export const routing = async (route, exchange) => {
  /** @type {Stop} */
  const root = { kind: "exchange", name: exchange.name, keys: [], next: [] };
  const [{ queues, text }] = await Promise.all([trial(route, exchange), explore(exchange.vhost, root, 0, new Set())]);
  /** @type {(event: SubmitEvent & { target: HTMLFormElement }) => void} */
  const onsubmit = (event) => {
    event.preventDefault();
    const values = new Values(event.target);
    refine({ try: true, key: values.text("key"), headers: values.text("headers") });
  };
  /** @type {(name: string, label: string) => Child} */
  const input = (name, label) =>
    h("input", {
      name,
      class: "grow",
      placeholder: label,
      "aria-label": label,
      value: route.query[name] ?? "",
      autocomplete: "off",
    });
  return card("Where would this key go?", [
    h(
      "form",
      { class: "toolbar", onsubmit },
      input("key", "Routing key to try"),
      input("headers", "Headers to try, as JSON"),
      h("button", { class: "button" }, "Try"),
    ),
    h("p", { class: "verdict", role: "status" }, text),
    picture(exchange.vhost, root, queues),
  ]);
};
