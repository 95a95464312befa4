// Line icons on a grid of 20.

import { svg } from "./dom.js";

const PATHS = {
  overview: "M2.5 10.5h3l2.5-6 4 11 2.5-5h3",
  queues: "M3.5 4.5h13v3h-13zM3.5 11.5h13M3.5 15.5h13",
  exchanges: "M2.5 10h5c3.5 0 3-5 7-5h3M7.5 10c3.5 0 3 5 7 5h3M15.5 3l2 2-2 2M15.5 13l2 2-2 2",
  shovels: "M3 6.5h13M13 3.5l3 3-3 3M17 13.5H4M7 10.5l-3 3 3 3",
  connections: "M7.5 2.5v4M12.5 2.5v4M5 6.5h10v3a5 5 0 0 1-10 0zM10 14.5v3",
  channels: "M8 3 6.5 17M13.5 3 12 17M3.5 7.5H17M3 12.5h13.5",
  users: "M13 6.5a3 3 0 1 1-6 0 3 3 0 0 1 6 0M4 16.5c.5-3 3-4.2 6-4.2s5.5 1.2 6 4.2",
  permissions: "M4.5 9h11v8h-11zM7 9V6a3 3 0 0 1 6 0v3M10 12v2",
  vhosts: "M10 2.5 17 6v8l-7 3.5L3 14V6zM3 6l7 3.5L17 6M10 9.5v8",
  policies: "M3 6h8M15 6h2M3 14h2M9 14h8M15 6a2 2 0 1 1-4 0 2 2 0 0 1 4 0M9 14a2 2 0 1 1-4 0 2 2 0 0 1 4 0",
  definitions: "M5 2.5h6.5l4 4v11H5zM11.5 2.5v4h4M7.5 11H13M7.5 14H13",
  search: "M14 9A5 5 0 1 1 4 9a5 5 0 0 1 10 0M12.7 12.7 17 17",
  plus: "M10 4.5v11M4.5 10h11",
  send: "M17 3 3 8.5l5.5 3L11.5 17zM17 3l-8.5 8.5",
  redrive: "M7 4 3.5 7.5 7 11M3.5 7.5H12a4.5 4.5 0 0 1 0 9H8",
  refresh: "M16.5 3.5v4h-4M16.2 7.5A6.6 6.6 0 1 0 16.3 12",
  download: "M10 3v10M6 9l4 4 4-4M4 16.5h12",
  upload: "M10 13V3M6 7l4-4 4 4M4 16.5h12",
  theme: "M16.5 11.5a6.8 6.8 0 1 1-8-8 5.7 5.7 0 0 0 8 8",
  keys: "M2.5 5h15v10h-15zM6 8.5h.1M10 8.5h.1M14 8.5h.1M7 12h6",
  leave: "M8 3.5H4v13h4M13 6.5l3.5 3.5-3.5 3.5M16.5 10H8",
  warning: "M10 3l7.5 13.5h-15zM10 8.5V12M10 14.2v.1",
};

/** @typedef {keyof typeof PATHS} Icon */

/** @type {(name: Icon) => SVGElement} */
export const icon = (name) =>
  svg("svg", { class: "icon", viewBox: "0 0 20 20", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
