// The charts that the broker, a queue and a channel have in common.

import { chart } from "./chart.js";
import { perSecond, rate, short } from "./format.js";

/** @type {(id: string, stats: Rates | undefined) => Child} */
export const ratesChart = (id, stats) =>
  chart({
    id: `rates ${id}`,
    title: "Message rates",
    format: perSecond,
    series: [
      ["Published", rate(stats, "publish")],
      ["Delivered", rate(stats, "deliver_get")],
      ["Acked", rate(stats, "ack")],
    ],
  });

/** @type {(id: string, backlog: Backlog) => Child} */
export const backlogChart = (id, backlog) =>
  chart({
    id: `backlog ${id}`,
    title: "Backlog",
    format: short,
    series: [
      ["Ready", backlog.messages_ready],
      ["Unacked", backlog.messages_unacknowledged],
      ["Scheduled", backlog.messages_scheduled],
    ],
  });
