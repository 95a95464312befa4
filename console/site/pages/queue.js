// One queue: its charts, consumers, bindings and settings, and what can be done to it.

import { get, post, remove } from "../lib/api.js";
import { ask, dangerButton, strong } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { count, counted } from "../lib/format.js";
import {
  badge,
  button,
  card,
  chips,
  empty,
  facts,
  figures,
  heading,
  link,
  muted,
  named,
  pair,
  traits,
} from "../lib/parts.js";
import { go, href } from "../lib/route.js";
import { table } from "../lib/table.js";
import { backlogChart, ratesChart } from "../lib/traffic.js";
import { bindingsTo } from "./bindings.js";
import { consumersTable } from "./connections.js";
import { browser, publishButton } from "./messages.js";
import { oldest, replicaWarning } from "./queues.js";

/** @import { Page } from "../lib/route.js" */

const LEFT_BECAUSE = {
  never_died: "never dead-lettered",
  origin_missing: "their queue is gone",
  not_permitted: "you may not write to their queue",
  refused: "their queue refused them",
};

/** @type {(queue: Queue) => void} */
const redrive = ({ vhost, name }) =>
  ask({
    title: "Redrive",
    text: [
      "Sends the ready messages of ",
      strong(name),
      " back to the queues that they died in. Each leaves only when it is safe there.",
    ],
    action: "Redrive",
    fields: [
      { name: "count", label: "At most", type: "number", min: 1, placeholder: "All", half: true },
      {
        name: "reason",
        label: "Reason",
        options: [["", "Any"], "rejected", "expired", "maxlen", "delivery_limit"],
        half: true,
      },
      { name: "origin", label: "Only those from queue", placeholder: "Any", half: true },
      { name: "destination", label: "Send to queue", placeholder: "Where each died", half: true },
    ],
    async submit(values) {
      const [reason, origin, destination] = ["reason", "origin", "destination"].map((name) => values.optional(name));
      const outcome = await post(["queues", vhost, name, "redrive"], {
        count: values.number("count"),
        reason,
        origin,
        destination,
      });
      const left = Object.entries(LEFT_BECAUSE)
        .filter(([why]) => outcome[why])
        .map(([why, text]) => ` ${count(outcome[why])} stayed: ${text}.`);
      return `Moved ${counted(outcome.moved, "message")}.${left.join("")}`;
    },
  });

/** @type {(queue: Queue) => Child} */
const actions = (queue) => {
  const [path, name] = [["queues", queue.vhost, queue.name], strong(queue.name)];
  const waiting = counted(queue.messages_ready + queue.messages_scheduled, "waiting message");
  return [
    publishButton(queue.vhost, "", queue.name),
    queue.type !== "stream" && [
      button("Redrive", () => redrive(queue), { icon: "redrive" }),
      dangerButton("Purge", {
        title: "Purge this queue?",
        text: [name, ` loses its ${waiting} for good. Unacked messages stay.`],
        run: () => remove([...path, "contents"]),
        done: "The queue is purged.",
      }),
    ],
    dangerButton("Delete", {
      title: "Delete this queue?",
      text: [name, ` goes for good, with its ${waiting} and its bindings. Its consumers are cancelled.`],
      run: () => remove(path).then(() => go(["queues"])),
      done: "The queue is deleted.",
    }),
  ];
};

/** @type {(queue: Queue) => Child} */
const replicas = ({ members, online, leader, replica_lag: lag }) =>
  members &&
  card(
    "Replicas",
    table(
      [
        { title: "Node", cell: named },
        { title: "Role", cell: (node) => (node === leader ? badge("leader", "info") : "follower") },
        {
          title: "State",
          cell: (node) => online && (online.includes(node) ? badge("online", "good") : badge("offline", "bad")),
        },
        {
          title: "Entries behind",
          numeric: true,
          cell: (node) => (lag?.[node] === undefined ? muted("–") : count(lag[node])),
        },
      ],
      members,
    ),
  );

/** @type {(queue: Queue) => Child} */
const settings = (queue) => {
  const policy = (/** @type {string | undefined} */ name) => name && link(["policies"], name, { search: name });
  return card(
    "Settings",
    facts([
      ["Arguments", chips(queue.arguments)],
      ["Policy", policy(queue.policy) || muted("none")],
      ["Operator policy", policy(queue.operator_policy)],
      ["From policies", (queue.policy || queue.operator_policy) && chips(queue.effective_policy_definition)],
      ["Runs on", queue.node && [named(queue.node), queue.core !== null && `, core ${queue.core}`]],
    ]),
  );
};

/** @type {Page} */
export const queue = async (route) => {
  const path = route.path.slice(0, 3);
  /** @type {Queue} */
  const queue = await get(path);
  const tab = route.query.tab ?? "";
  const charts = pair(ratesChart(href(path), queue.message_stats), backlogChart(href(path), queue));
  /** @type {[id: string, title: string, body: () => Child | Promise<Child>][]} */
  const tabs = [
    ["", "Summary", () => [charts, settings(queue), replicas(queue)]],
    ["messages", "Messages", () => browser(route, queue)],
    [
      "consumers",
      "Consumers",
      () =>
        h(
          "section",
          { class: "card" },
          queue.consumer_details.length
            ? consumersTable(queue.consumer_details)
            : empty(
                "channels",
                "No client consumes from it",
                queue.consumers ? "A shovel or the API does." : "Messages wait here until one does.",
              ),
        ),
    ],
    ["bindings", "Bindings", () => bindingsTo(route, queue)],
  ];
  const [active, , body] = tabs.find(([id]) => id === tab) ?? tabs[0];
  return [
    heading(queue.name, {
      parent: ["queues", "Queues"],
      about: [`${queue.type} queue in `, named(queue.vhost), traits(queue), replicaWarning(queue)],
      actions: actions(queue),
    }),
    figures([
      ["Ready", count(queue.messages_ready)],
      ["Unacked", count(queue.messages_unacknowledged)],
      ["Scheduled", count(queue.messages_scheduled)],
      ["Consumers", count(queue.consumers)],
      ["Oldest message", oldest(queue)],
    ]),
    h(
      "nav",
      { class: "tabs", "aria-label": "Queue" },
      tabs.map(([id, title]) =>
        h("a", { href: href(path, { tab: id }), "aria-current": id === active && "page" }, title),
      ),
    ),
    await body(),
  ];
};
