// The list of exchanges, declaring one, and one exchange's page.

import { get, put, remove } from "../lib/api.js";
import { ask, dangerButton, strong, vhostField } from "../lib/dialog.js";
import { addButton, card, chips, empty, exchangeLink, facts, heading, named, traits } from "../lib/parts.js";
import { go } from "../lib/route.js";
import { listing, vhostColumn } from "../lib/table.js";
import { bindingsFrom, getBindingsFrom } from "./bindings.js";
import { publishButton } from "./messages.js";
import { routing } from "./routing.js";

/** @import { Page } from "../lib/route.js" */
/** @import { Column } from "../lib/table.js" */

async function declare() {
  /** @type {Overview} */
  const { exchange_types: types } = await get(["overview"], { columns: "exchange_types" });
  ask({
    title: "New exchange",
    action: "Declare",
    fields: [
      { name: "name", label: "Name", required: true },
      await vhostField(),
      { name: "type", label: "Type", options: types.map(({ name }) => name), half: true },
      { name: "durable", label: "Durable", type: "checkbox", value: true, half: true },
      { name: "internal", label: "Internal", type: "checkbox", half: true },
      { name: "arguments", label: "Arguments", type: "json", placeholder: '{"alternate-exchange": "unrouted"}' },
    ],
    async submit(values) {
      const path = ["exchanges", values.text("vhost"), values.text("name")];
      await put(path, {
        type: values.text("type"),
        durable: values.flag("durable"),
        internal: values.flag("internal"),
        arguments: values.table("arguments"),
      });
      go(path);
      return "The exchange is declared.";
    },
  });
}

/** @type {Column<Exchange>[]} */
const COLUMNS = [
  { title: "Name", sort: "name", cell: (it) => [exchangeLink(it.vhost, it.name), traits(it)] },
  vhostColumn,
  { title: "Type", sort: "type", cell: (it) => it.type },
  { title: "Arguments", cell: (it) => chips(it.arguments) },
];

/** @type {Page} */
export const exchanges = async (route) => [
  heading("Exchanges", { actions: addButton("New exchange", declare) }),
  await listing(route, {
    path: ["exchanges"],
    within: (vhost) => ["exchanges", vhost],
    noun: "exchange",
    columns: COLUMNS,
    none: empty(
      "exchanges",
      "No exchanges to show",
      "You have no permissions in any virtual host. An administrator can give you some.",
    ),
  }),
];

/** @type {Page} */
export const exchange = async (route) => {
  // Nothing here changes by itself, and the picture takes a request for each exchange in it.
  route.live = false;
  const path = route.path.slice(0, 3);
  /** @type {Exchange} */
  const exchange = await get(path);
  const { vhost, name } = exchange;
  const [routes, bindings] = await Promise.all([
    routing(route, exchange),
    getBindingsFrom(vhost, name, route.query.page),
  ]);
  const actions = [
    !exchange.internal && publishButton(vhost, name, route.query.key ?? ""),
    name &&
      !name.startsWith("amq.") &&
      dangerButton("Delete", {
        title: "Delete this exchange?",
        text: [strong(name), " goes for good, with its bindings. Publishing to it fails from then on."],
        run: () => remove(path).then(() => go(["exchanges"])),
        done: "The exchange is deleted.",
      }),
  ];
  return [
    heading(name || "(default)", {
      parent: ["exchanges", "Exchanges"],
      about: [`${exchange.type} exchange in `, named(vhost), traits(exchange)],
      actions,
    }),
    routes,
    bindingsFrom(exchange, bindings),
    Object.keys(exchange.arguments).length > 0 && card("Settings", facts([["Arguments", chips(exchange.arguments)]])),
  ];
};
