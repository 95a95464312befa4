// The whole broker at a glance: totals, charts, alarms, and each node with the load of its cores.

import { get, may } from "../lib/api.js";
import { chart } from "../lib/chart.js";
import { h } from "../lib/dom.js";
import { bytes, count, counted, duration, perSecond, rate } from "../lib/format.js";
import { alarm, badge, bar, card, figures, heading, link, named, pair } from "../lib/parts.js";
import { backlogChart, ratesChart } from "../lib/traffic.js";

/** @import { Page } from "../lib/route.js" */

/** The nodes as they were at the last look. Latencies are of what has happened since. */
let earlier = { time: 0, nodes: /** @type {BrokerNode[]} */ ([]) };
const EARLIER_MS_MAX = 20_000;

/**
 * A percentile, by a straight line through the bucket that it falls in.
 * @type {(nodes: BrokerNode[], name: keyof NonNullable<BrokerNode["histograms"]>, share: number) => number | undefined}
 */
const percentileMs = (nodes, name, share) => {
  /** @type {number[]} */
  const upTo = [];
  for (const node of nodes) {
    const before = earlier.nodes.find((it) => it.name === node.name && it.uptime <= node.uptime)?.histograms?.[name];
    if (before) node.histograms?.[name].forEach((total, at) => (upTo[at] = (upTo[at] ?? 0) + total - before[at]));
  }
  const rank = share * (upTo.at(-1) ?? 0);
  if (!rank || Date.now() - earlier.time > EARLIER_MS_MAX) return undefined;
  const at = upTo.findIndex((total) => total >= rank);
  const [low, below] = at ? [2 ** (at - 1), upTo[at - 1]] : [0, 0];
  return (low + ((2 ** at - low) * (rank - below)) / (upTo[at] - below)) / (name.endsWith("_us") ? 1000 : 1);
};

/** @type {(nodes: BrokerNode[]) => Child} */
const latencyCharts = (nodes) => {
  const charts = pair(
    chart({
      id: "confirms",
      title: "Confirm latency",
      format: duration,
      least: 0.4,
      series: [
        ["Median", percentileMs(nodes, "confirm_us", 0.5)],
        ["p99", percentileMs(nodes, "confirm_us", 0.99)],
        ["Disk sync p99", percentileMs(nodes, "sync_us", 0.99)],
      ],
    }),
    chart({
      id: "queued",
      title: "Time in queue",
      format: duration,
      series: [
        ["Median", percentileMs(nodes, "queued_ms", 0.5)],
        ["p99", percentileMs(nodes, "queued_ms", 0.99)],
      ],
    }),
  );
  earlier = { time: Date.now(), nodes };
  return charts;
};

/** @type {(node: BrokerNode) => Child[]} */
const alarms = (node) =>
  [
    !node.running && alarm([named(node.name), " is down."]),
    node.mem_alarm &&
      alarm([
        named(node.name),
        ` uses ${bytes(node.mem_used)} of memory, and its limit is ${bytes(node.mem_limit)}. Publishers are blocked until consumers catch up.`,
      ]),
    node.disk_free_alarm &&
      alarm([
        named(node.name),
        ` has ${bytes(node.disk_free)} of disk left, and needs ${bytes(node.disk_free_limit)}. Publishers are blocked until there is room.`,
      ]),
  ].filter(Boolean);

/** @type {(label: string, value: string, share: number, note: string) => Child} */
const gauge = (label, value, share, note) =>
  h("div", { class: "gauge" }, h("span", {}, label), h("b", {}, value), bar(share), h("small", {}, note));

/** @type {(node: BrokerNode) => Child} */
const nodeCard = (node) => {
  if (!node.running) return card(named(node.name), null, badge("down", "bad"));
  const cores = (node.cores ?? []).map(({ core, load, queues, connections }) =>
    gauge(
      `Core ${core}`,
      `${Math.round(Math.min(load, 1) * 100)}%`,
      load,
      `${counted(queues, "queue")}, ${counted(connections, "connection")}`,
    ),
  );
  const gauges = h(
    "div",
    { class: "gauges" },
    cores,
    gauge("Memory", bytes(node.mem_used), node.mem_used / node.mem_limit, `alarm at ${bytes(node.mem_limit)}`),
    gauge(
      "Free disk",
      bytes(node.disk_free),
      node.disk_free_limit / Math.max(node.disk_free, 1),
      `alarm at ${bytes(node.disk_free_limit)}`,
    ),
    gauge("Open files", count(node.fd_used), node.fd_used / node.fd_total, `of ${count(node.fd_total)}`),
  );
  return card(named(node.name), gauges, badge(`up ${duration(node.uptime)}`));
};

/** @type {Page} */
export const overview = async () => {
  /** @type {[Overview, BrokerNode[]]} */
  const [broker, nodes] = await Promise.all([get(["overview"]), may("monitoring") ? get(["nodes"]) : []]);
  const { queue_totals: backlog, object_totals: totals, message_stats: stats } = broker;
  const raised = nodes.flatMap(alarms);
  return [
    heading("Overview", {
      about: [named(broker.cluster_name), ` · version ${broker.product_version}`],
      actions:
        nodes.length > 0 &&
        (raised.length ? badge(counted(raised.length, "alarm"), "bad") : badge("No alarms", "good")),
    }),
    h("div", { class: "alarms" }, raised),
    figures([
      ["Published", perSecond(rate(stats, "publish")), `${perSecond(rate(stats, "confirm"))} confirmed`],
      ["Delivered", perSecond(rate(stats, "deliver_get")), `${perSecond(rate(stats, "redeliver"))} redelivered`],
      [
        "Ready",
        link(["queues"], count(backlog.messages_ready), { sort: "messages_ready", reverse: true }),
        `${count(backlog.messages_unacknowledged)} unacked`,
      ],
      ["Queues", link(["queues"], count(totals.queues)), counted(totals.consumers, "consumer")],
      ["Connections", link(["connections"], count(totals.connections)), counted(totals.channels, "channel")],
    ]),
    pair(ratesChart("", stats), backlogChart("", backlog)),
    nodes.length > 0 && latencyCharts(nodes),
    nodes.map(nodeCard),
  ];
};
