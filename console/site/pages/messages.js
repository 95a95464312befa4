// Looking at messages without taking them, and publishing one.

import { get, post } from "../lib/api.js";
import { Values, ask } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { bytes, count, counted, duration, plain } from "../lib/format.js";
import {
  badge,
  button,
  code,
  empty,
  exchangeLink,
  exchangePart,
  facts,
  muted,
  named,
  queueLink,
} from "../lib/parts.js";
import { redraw, refine } from "../lib/route.js";
import { pager } from "../lib/table.js";

/** @import { Route } from "../lib/route.js" */

const PAGE_SIZE = 20;
const SHOWN_BYTES = 50_000;
const TONES = /** @type {const} */ ({ ready: "good", unacked: "warn", scheduled: "info" });

/** @type {(vhost: string, exchange: string, key: string) => Child} */
export const publishButton = (vhost, exchange, key) =>
  button(
    "Publish",
    () =>
      ask({
        title: "Publish a message",
        action: "Publish",
        fields: [
          { name: "key", label: "Routing key", value: key, half: true },
          { name: "type", label: "Content type", placeholder: "application/json", half: true },
          { name: "payload", label: "Body", type: "textarea" },
          { name: "headers", label: "Headers", type: "json", placeholder: '{"tenant": "acme"}' },
          { name: "persistent", label: "Persistent", type: "checkbox", value: true },
        ],
        async submit(values) {
          const headers = values.optional("headers") && values.table("headers");
          const properties = {
            headers,
            content_type: values.optional("type"),
            delivery_mode: values.flag("persistent") ? 2 : 1,
          };
          const message = { routing_key: values.text("key"), payload: values.text("payload"), properties };
          const { routed } = await post(["exchanges", vhost, exchangePart(exchange), "publish"], message);
          if (!routed) throw new Error("No binding matches, so the message reached no queue.");
          return "The message is published.";
        },
      }),
    { icon: "send" },
  );

/**
 * JSON is indented, but only if that changes nothing else: parsing rounds long numbers and drops repeated keys.
 * @type {(payload: string) => string}
 */
const readable = (payload) => {
  try {
    const parsed = JSON.parse(payload);
    return JSON.stringify(parsed) === payload ? JSON.stringify(parsed, null, 2) : payload;
  } catch {
    return payload;
  }
};

/**
 * Any publisher can write this header, so it may have any shape.
 * @type {(message: Message) => Table[]}
 */
const deaths = ({ properties }) => {
  const history = properties.headers?.["x-death"];
  return Array.isArray(history) ? history.filter((entry) => typeof entry?.queue === "string") : [];
};

/** @type {(vhost: string, message: Message, offset: number) => Child} */
const entry = (vhost, message, offset) => {
  const { headers = {}, ...properties } = message.properties;
  const [history, isBinary] = [deaths(message), message.payload_encoding === "base64"];
  const fields = [...Object.entries(properties), ...Object.entries(headers)].filter(
    ([name]) => !history.length || !/^x-(first-|last-)?death/.test(name),
  );
  const notes = [
    isBinary && "Not UTF-8, so shown in base64.",
    message.payload_bytes > SHOWN_BYTES && `Only the first ${bytes(SHOWN_BYTES)} are shown.`,
  ];
  return h(
    "details",
    { class: "message" },
    h(
      "summary",
      {},
      muted(count(offset)),
      h("span", {}, badge(message.state, TONES[message.state])),
      h("span", {}, named(message.routing_key)),
      h("code", {}, isBinary ? muted("binary") : message.payload.slice(0, 200)),
      h("span", {}, history[0] && badge(plain(history[0].reason), "bad")),
      muted(bytes(message.payload_bytes)),
      muted(duration(message.age_ms)),
    ),
    h(
      "div",
      {},
      h(
        "div",
        {},
        h("pre", { tabindex: 0 }, readable(message.payload) || muted("empty")),
        muted(notes.filter(Boolean).join(" ")),
      ),
      facts([
        ["Exchange", exchangeLink(vhost, message.exchange)],
        ["Routing key", code(message.routing_key)],
        ["Redelivered", message.redelivered && "yes"],
        ["Due", message.due_at && new Date(message.due_at).toLocaleString()],
        [
          "Died in",
          history.length > 0 &&
            history.map((it) =>
              h(
                "div",
                {},
                queueLink(vhost, String(it.queue)),
                muted(` ${plain(it.reason)}, ${counted(Number(it.count), "time")}`),
              ),
            ),
        ],
        ...fields.map(([name, value]) => /** @type {[string, Child]} */ ([name, code(plain(value))])),
      ]),
    ),
  );
};

/** @type {(route: Route, queue: Queue) => Promise<Child>} */
export const browser = async (route, { vhost, name }) => {
  // Messages would move while they are being read.
  route.live = false;
  const offset = Math.max(Math.trunc(Number(route.query.offset)) || 0, 0);
  /** @type {Message[]} */
  const messages = await get(["queues", vhost, name, "messages"], { offset, count: PAGE_SIZE, truncate: SHOWN_BYTES });
  const [end, after] = [offset + messages.length, messages.at(-1)?.message_count ?? 0];
  /** @type {(event: SubmitEvent & { target: HTMLFormElement }) => void} */
  const onsubmit = (event) => {
    event.preventDefault();
    refine({ offset: new Values(event.target).number("offset") });
  };
  const none = offset
    ? empty(
        "search",
        "Nothing that far in",
        "The queue is shorter than this offset.",
        button("Go to the first message", () => refine({ offset: undefined })),
      )
    : empty("queues", "No messages", "This queue is empty. Publish a message to see it here.");
  return h(
    "section",
    { class: "card" },
    h(
      "form",
      { class: "toolbar", onsubmit },
      h("label", { class: "inline" }, "Offset", h("input", { type: "number", name: "offset", min: 0, value: offset })),
      h("button", { class: "button" }, "Go"),
      h("span", { class: "muted grow" }, "Browsing takes nothing and marks nothing."),
      button("Refresh", redraw, { icon: "refresh" }),
    ),
    messages.length
      ? [
          h(
            "div",
            { class: "scroll" },
            h(
              "div",
              { class: "message-head", "aria-hidden": "true" },
              ["Offset", "State", "Routing key", "Body", "Died", "Size", "Age"].map((title) => h("span", {}, title)),
            ),
            messages.map((message, at) => entry(vhost, message, offset + at)),
          ),
          pager(
            `${counted(messages.length, "message")} of ${count(end + after)}`,
            offset > 0 && { offset: Math.max(offset - PAGE_SIZE, 0) },
            after > 0 && { offset: end },
          ),
        ]
      : none,
  );
};
