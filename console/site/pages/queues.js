// The list of queues, and declaring one.

import { put } from "../lib/api.js";
import { ask, vhostField } from "../lib/dialog.js";
import { duration } from "../lib/format.js";
import { addButton, badge, empty, heading, muted, queueLink, traits } from "../lib/parts.js";
import { go } from "../lib/route.js";
import { listing, numberColumn, rateColumn, vhostColumn } from "../lib/table.js";

/** @import { Page } from "../lib/route.js" */
/** @import { Column } from "../lib/table.js" */

const declare = async () =>
  ask({
    title: "New queue",
    action: "Declare",
    fields: [
      { name: "name", label: "Name", required: true },
      await vhostField(),
      {
        name: "type",
        label: "Type",
        options: [["", "The virtual host's default"], "classic", "quorum", "stream"],
        half: true,
      },
      { name: "durable", label: "Durable", type: "checkbox", value: true, half: true },
      { name: "auto_delete", label: "Auto-delete", type: "checkbox", half: true },
      { name: "dead", label: "Dead-letter exchange", half: true },
      { name: "ttl", label: "Message lifetime in ms", type: "number", min: 0, half: true },
      { name: "arguments", label: "Other arguments", type: "json", placeholder: '{"x-max-length": 10000}' },
    ],
    async submit(values) {
      const path = ["queues", values.text("vhost"), values.text("name")];
      const given = {
        "x-queue-type": values.optional("type"),
        "x-dead-letter-exchange": values.optional("dead"),
        "x-message-ttl": values.number("ttl"),
      };
      await put(path, {
        durable: values.flag("durable"),
        auto_delete: values.flag("auto_delete"),
        arguments: { ...given, ...values.table("arguments") },
      });
      go(path);
      return "The queue is declared.";
    },
  });

/** @type {(queue: Queue) => Child} */
export const replicaWarning = ({ members, online }) =>
  members &&
  online &&
  online.length < members.length &&
  badge(`${online.length} of ${members.length} online`, 2 * online.length > members.length ? "warn" : "bad");

/** @type {(queue: Queue) => Child} */
export const oldest = ({ oldest_message_age_ms: ms }) => (ms === null ? muted("–") : duration(ms));

/** @type {Column<Queue>[]} */
const COLUMNS = [
  { title: "Name", sort: "name", cell: (it) => [queueLink(it.vhost, it.name), traits(it), replicaWarning(it)] },
  vhostColumn,
  { title: "Type", sort: "type", cell: (it) => it.type },
  numberColumn("Ready", "messages_ready", (it) => it.messages_ready),
  numberColumn("Unacked", "messages_unacknowledged", (it) => it.messages_unacknowledged),
  { title: "Oldest", sort: "oldest_message_age_ms", numeric: true, cell: oldest },
  numberColumn("Consumers", "consumers", (it) => it.consumers),
  rateColumn("In", "publish"),
  rateColumn("Out", "deliver_get"),
];

/** @type {Page} */
export const queues = async (route) => [
  heading("Queues", { actions: addButton("New queue", declare) }),
  await listing(route, {
    path: ["queues"],
    within: (vhost) => ["queues", vhost],
    noun: "queue",
    columns: COLUMNS,
    none: empty(
      "queues",
      "No queues yet",
      "A queue shows here as soon as a client declares it. You can also make one with “New queue”.",
    ),
  }),
];
