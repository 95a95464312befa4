// Shovels: how they are doing, and making, restarting and deleting them.

import { may, put, remove } from "../lib/api.js";
import { ask, dangerButton, strong, toast, vhostField } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { addButton, badge, button, empty, heading, muted, named } from "../lib/parts.js";
import { redraw } from "../lib/route.js";
import { actionsColumn, listing, numberColumn, vhostColumn } from "../lib/table.js";
import { checkFree } from "./access.js";

/** @import { Field, Values } from "../lib/dialog.js" */
/** @import { Page } from "../lib/route.js" */
/** @import { Column } from "../lib/table.js" */
/** @typedef {"src" | "dest"} End */

/** @type {(end: End, label: string) => Field[]} */
const endFields = (end, label) => [
  {
    name: `${end}-uri`,
    label: `${label} broker`,
    placeholder: "This virtual host, or amqps://user:password@host/vhost",
  },
  { name: `${end}-name`, label: `${label} name`, required: true, half: true },
  {
    name: `${end}-kind`,
    label: `${label} is`,
    options: [
      ["queue", "a queue"],
      ["exchange", "an exchange"],
    ],
    half: true,
  },
];

/** @type {(end: End, values: Values) => Table} */
const endValue = (end, values) => ({
  [`${end}-uri`]: values.optional(`${end}-uri`) ?? `amqp:///${encodeURIComponent(values.text("vhost"))}`,
  [`${end}-${values.text(`${end}-kind`)}`]: values.text(`${end}-name`),
});

const create = async () =>
  ask({
    title: "New shovel",
    action: "Start moving",
    fields: [
      { name: "name", label: "Name", required: true, half: true },
      await vhostField(),
      ...endFields("src", "Source"),
      ...endFields("dest", "Destination"),
      { name: "key", label: "Binding key of a source exchange", value: "#", half: true },
      {
        name: "until",
        label: "Runs",
        options: [
          ["never", "until it is deleted"],
          ["queue-length", "until the backlog is moved"],
        ],
        half: true,
      },
    ],
    async submit(values) {
      const path = ["shovel", values.text("vhost"), values.text("name")];
      await checkFree(["parameters", ...path]);
      const key = values.text("src-kind") === "exchange" ? values.text("key") : undefined;
      const value = {
        ...endValue("src", values),
        ...endValue("dest", values),
        "src-exchange-key": key,
        "src-delete-after": values.text("until"),
      };
      await put(["parameters", ...path], { value });
      return "The shovel is starting.";
    },
  });

/** @type {(it: Shovel, end: End) => Child} */
const endCell = (it, end) => [
  named(it[`${end}_queue`] ?? it[`${end}_exchange`] ?? "as published"),
  it[`${end}_exchange`] !== undefined && badge("exchange"),
  h("small", {}, named(it[`${end}_uri`] ?? "")),
];

/** @type {(it: Shovel) => Child} */
const stateCell = ({ state, blocked_status }) =>
  blocked_status === "blocked"
    ? badge("blocked", "warn")
    : badge(state, state === "running" ? "good" : state === "terminated" ? "bad" : "");

/** @type {(it: Shovel) => Promise<void>} */
const restart = async ({ vhost, name }) => {
  await remove(["shovels", "vhost", vhost, name, "restart"]);
  toast("The shovel is starting again.");
  redraw();
};

/** @type {Column<Shovel>[]} */
const COLUMNS = [
  { title: "Name", sort: "name", cell: (it) => named(it.name) },
  vhostColumn,
  { title: "From", cell: (it) => endCell(it, "src") },
  { title: "To", cell: (it) => endCell(it, "dest") },
  { title: "State", sort: "state", cell: stateCell },
  numberColumn("Moved", "forwarded", (it) => it.forwarded),
  {
    title: "To go",
    numeric: true,
    cell: ({ remaining }) => (remaining === "unlimited" ? muted("–") : count(remaining)),
  },
  actionsColumn(
    (it) =>
      may("policymaker") && [
        button("Restart", () => restart(it), { kind: "small quiet" }),
        dangerButton("Delete", {
          title: "Delete this shovel?",
          text: [strong(it.name), " stops. What it has not moved stays in its source queue."],
          run: () => remove(["parameters", "shovel", it.vhost, it.name]),
          done: "The shovel is deleted.",
          small: true,
        }),
      ],
  ),
];

/** @type {Page} */
export const shovels = async (route) => [
  heading("Shovels", { actions: may("policymaker") && addButton("New shovel", create) }),
  await listing(route, {
    path: ["shovels"],
    within: (vhost) => ["shovels", vhost],
    noun: "shovel",
    columns: COLUMNS,
    remark: (it) => it.reason,
    none: empty(
      "shovels",
      "No shovels",
      "A shovel moves messages between queues, here or on another broker, and loses none. It is how you bring a backlog over from RabbitMQ.",
    ),
  }),
];
