// Connections, their channels and their consumers.

import { get, remove } from "../lib/api.js";
import { chart } from "../lib/chart.js";
import { dangerButton, strong } from "../lib/dialog.js";
import { bytes, count, duration, plain, rate } from "../lib/format.js";
import { badge, card, chips, empty, facts, heading, link, muted, named, pair, queueLink } from "../lib/parts.js";
import { go } from "../lib/route.js";
import { getPage, listing, numberColumn, pagerOf, rateColumn, table, vhostColumn } from "../lib/table.js";
import { ratesChart } from "../lib/traffic.js";

/** @import { Page } from "../lib/route.js" */
/** @import { Column } from "../lib/table.js" */

const CONSUMERS_MAX = 500;

const byteRate = (/** @type {number} */ value) => `${bytes(value)}/s`;

/** @type {(it: Connection) => Child} */
const state = (it) => badge(it.state, it.state === "running" ? "good" : "warn");

/** @type {(it: Channel) => Child} */
const mode = (it) => (it.confirm ? badge("confirms") : it.transactional ? badge("transactions") : muted("–"));

/** @type {Column<{ user: string }>} */
const userColumn = { title: "User", sort: "user", cell: (it) => named(it.user) };

/** @type {Column<Connection>[]} */
const CONNECTION_COLUMNS = [
  {
    title: "Name",
    sort: "name",
    cell: (it) => [
      link(["connections", it.name], it.name),
      it.user_provided_name && badge(named(it.user_provided_name), "info"),
      it.ssl_protocol && badge("TLS"),
    ],
  },
  userColumn,
  vhostColumn,
  { title: "State", sort: "state", cell: state },
  numberColumn("Channels", "channels", (it) => it.channels),
  numberColumn("From client", "recv_oct_details.rate", (it) => rate(it, "recv_oct"), byteRate),
  numberColumn("To client", "send_oct_details.rate", (it) => rate(it, "send_oct"), byteRate),
];

/** @type {Column<Channel>[]} */
const CHANNEL_COLUMNS = [
  { title: "Name", sort: "name", cell: (it) => link(["channels", it.name], it.name) },
  userColumn,
  vhostColumn,
  { title: "Mode", cell: mode },
  numberColumn("Consumers", "consumer_count", (it) => it.consumer_count),
  numberColumn("Unacked", "messages_unacknowledged", (it) => it.messages_unacknowledged),
  rateColumn("Published", "publish"),
  rateColumn("Delivered", "deliver_get"),
];

/** @type {(consumers: Consumer[]) => Child} */
export const consumersTable = (consumers) => [
  table(
    [
      { title: "Channel", cell: (it) => link(["channels", it.channel_details.name], it.channel_details.name) },
      { title: "Tag", cell: (it) => [named(it.consumer_tag), it.exclusive && badge("exclusive")] },
      { title: "Queue", cell: (it) => queueLink(it.queue.vhost, it.queue.name) },
      { title: "State", cell: (it) => (it.active ? badge("active", "good") : badge("waiting")) },
      { title: "Acks", cell: (it) => (it.ack_required ? "manual" : "none") },
      { title: "Prefetch", numeric: true, cell: (it) => (it.prefetch_count ? count(it.prefetch_count) : "no limit") },
    ],
    consumers.slice(0, CONSUMERS_MAX),
  ),
  consumers.length > CONSUMERS_MAX && facts([["Not shown", count(consumers.length - CONSUMERS_MAX)]]),
];

/** @type {Page} */
export const connections = async (route) => [
  heading("Connections"),
  await listing(route, {
    path: ["connections"],
    within: (vhost) => ["vhosts", vhost, "connections"],
    noun: "connection",
    columns: CONNECTION_COLUMNS,
    none: empty(
      "connections",
      "Nobody is connected",
      "Any AMQP 0-9-1 client can connect. Without the monitoring tag, you see only your own connections.",
    ),
  }),
];

/** @type {Page} */
export const channels = async (route) => [
  heading("Channels"),
  await listing(route, {
    path: ["channels"],
    within: (vhost) => ["vhosts", vhost, "channels"],
    noun: "channel",
    columns: CHANNEL_COLUMNS,
    none: empty(
      "channels",
      "No channels are open",
      "A client opens a channel on its connection to publish or consume.",
    ),
  }),
];

/** @type {Page} */
export const connection = async (route) => {
  const path = route.path.slice(0, 2);
  /** @type {[Connection, Paged<Channel>]} */
  const [it, found] = await Promise.all([get(path), getPage([...path, "channels"], { page: route.query.page })]);
  const { capabilities, ...client } = it.client_properties;
  const close = dangerButton("Close", {
    title: "Close this connection?",
    text: [strong(it.name), " is closed, and its unacked messages go back to their queues."],
    run: () => remove(path).then(() => go(["connections"])),
    done: "The connection is closed.",
  });
  return [
    heading(it.user_provided_name || it.name, {
      parent: ["connections", "Connections"],
      about: [named(it.user), " in ", named(it.vhost), state(it)],
      actions: close,
    }),
    pair(
      chart({
        id: `traffic ${it.name}`,
        title: "Traffic",
        format: byteRate,
        series: [
          ["From client", rate(it, "recv_oct")],
          ["To client", rate(it, "send_oct")],
        ],
      }),
      card(
        "Details",
        facts([
          ["Ends", it.name],
          ["Node", named(it.node)],
          ["Connected", new Date(it.connected_at).toLocaleString()],
          ["Login", [it.auth_mechanism, it.ssl_protocol && ` over ${it.ssl_protocol}`]],
          ["Heartbeat", it.timeout ? duration(it.timeout * 1000) : "off"],
          ["Client", chips(client)],
          [
            "Capabilities",
            Object.keys(capabilities ?? {})
              .map(plain)
              .join(", "),
          ],
        ]),
      ),
    ),
    card("Channels", [table(CHANNEL_COLUMNS, found.items), pagerOf(found, "channel")]),
  ];
};

/** @type {Page} */
export const channel = async (route) => {
  /** @type {Channel} */
  const it = await get(route.path.slice(0, 2));
  return [
    heading(it.name, { parent: ["channels", "Channels"], about: [named(it.user), " in ", named(it.vhost)] }),
    pair(
      ratesChart(it.name, it.message_stats),
      card(
        "Details",
        facts([
          ["Connection", link(["connections", it.connection_details.name], it.connection_details.name)],
          ["Mode", mode(it)],
          ["Prefetch", it.prefetch_count ? count(it.prefetch_count) : "no limit"],
          ["Unacked", count(it.messages_unacknowledged)],
          ["Unconfirmed", count(it.messages_unconfirmed)],
        ]),
      ),
    ),
    it.consumer_count > 0 && card("Consumers", consumersTable(it.consumer_details)),
  ];
};
