// The frame around the pages: navigation, the loop that keeps a page fresh, the theme and the keyboard.

import { ApiError, logOut, may, session } from "./lib/api.js";
import { forgetHistories } from "./lib/chart.js";
import { openDialog, toast } from "./lib/dialog.js";
import { h, morph } from "./lib/dom.js";
import { reasonOf } from "./lib/format.js";
import { icon } from "./lib/icons.js";
import { alarm, button, empty, facts, named } from "./lib/parts.js";
import { currentRoute, go, href, redraw } from "./lib/route.js";
import { permissions, users, vhosts } from "./pages/access.js";
import { channel, channels, connection, connections } from "./pages/connections.js";
import { definitions } from "./pages/definitions.js";
import { exchange, exchanges } from "./pages/exchanges.js";
import { brand, login } from "./pages/login.js";
import { overview } from "./pages/overview.js";
import { policies } from "./pages/policies.js";
import { queue } from "./pages/queue.js";
import { queues } from "./pages/queues.js";
import { shovels } from "./pages/shovels.js";

/** @import { Icon } from "./lib/icons.js" */
/** @import { Page, Route } from "./lib/route.js" */
/**
 * `key` follows g on the keyboard. The section shows only with its `tag`. `detail` is its page for one thing.
 * @typedef {{ id: Icon, title: string, key: string, page: Page, detail?: Page, group?: string, tag?: string }} Section
 */

/** @type {Section[]} */
const SECTIONS = [
  { id: "overview", title: "Overview", key: "o", page: overview },
  { id: "queues", title: "Queues", key: "q", page: queues, detail: queue, group: "Messaging" },
  { id: "exchanges", title: "Exchanges", key: "e", page: exchanges, detail: exchange },
  { id: "shovels", title: "Shovels", key: "s", page: shovels, tag: "monitoring" },
  { id: "connections", title: "Connections", key: "c", page: connections, detail: connection, group: "Clients" },
  { id: "channels", title: "Channels", key: "h", page: channels, detail: channel },
  { id: "policies", title: "Policies", key: "p", page: policies, group: "Settings" },
  { id: "vhosts", title: "Virtual hosts", key: "v", page: vhosts },
  { id: "users", title: "Users", key: "u", page: users, tag: "administrator" },
  { id: "permissions", title: "Permissions", key: "r", page: permissions, tag: "administrator" },
  { id: "definitions", title: "Definitions", key: "d", page: definitions, tag: "administrator" },
];

const REFRESH_MS = 2000;
const THEME = "leveret-theme";
const app = /** @type {HTMLElement} */ (document.getElementById("app"));

const sections = () => SECTIONS.filter(({ tag }) => !tag || may(tag));

const applyTheme = () => (document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "");

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (localStorage.getItem(THEME) ?? system) === "dark" ? "light" : "dark";
  if (next === system) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, next);
  applyTheme();
}

function showKeys() {
  const keys = [
    ["Search", "/"],
    ["Next and previous row", "j k"],
    ["Light or dark", "t"],
    ...sections().map(({ title, key }) => [title, `g ${key}`]),
  ];
  const dialog = openDialog(
    "Keyboard",
    facts(keys.map(([what, presses]) => [what, presses.split(" ").map((key) => h("kbd", {}, key))])),
    h(
      "footer",
      {},
      button("Close", () => dialog.close()),
    ),
  );
}

/** @type {(active: string) => Child} */
const sidebar = (active) => {
  /** @type {(name: Icon, title: string, onclick: () => unknown) => Child} */
  const tool = (name, title, onclick) =>
    h("button", { class: "button quiet tool", title, "aria-label": title, onclick }, icon(name));
  return h(
    "aside",
    {},
    brand(),
    h(
      "nav",
      { "aria-label": "Sections" },
      sections().map(({ id, title, group }) => [
        group && h("span", { class: "group" }, group),
        h("a", { href: href([id]), "aria-current": id === active && "page" }, icon(id), title),
      ]),
    ),
    h(
      "footer",
      {},
      h("span", { class: "user" }, named(session()?.name ?? "")),
      tool("keys", "Keyboard", showKeys),
      tool("theme", "Light or dark", switchTheme),
      tool("leave", "Log out", () => logOut().finally(redraw)),
    ),
  );
};

/** @type {(error: unknown, section: string) => Child} */
const failure = (error, section) => {
  const status = error instanceof ApiError ? error.status : undefined;
  const back = button("Go back to the list", () => go([section]));
  if (status === 404) return empty("search", "Not found", "It has been deleted, or the address is mistyped.", back);
  if (status === 401) return empty("permissions", "You may not see this", reasonOf(error));
  return empty("warning", "This page cannot be shown", [reasonOf(error), " The console keeps trying."]);
};

/** The path that is on the screen, and whether it is there with its data. */
let shown = { path: "", whole: false };
let [round, timer] = [0, 0];

/** @type {(route: Route, section: string, content: Child, whole: boolean) => void} */
const show = (route, section, content, whole) => {
  const path = href(route.path);
  const frame = h(
    "div",
    { class: "frame" },
    sidebar(section),
    h("main", {}, h("div", { id: "notice" }), h("div", { class: "page" }, content)),
  );
  if (path === shown.path && app.firstChild) {
    morph(app.firstChild, frame);
  } else {
    app.replaceChildren(frame);
    app.querySelector("h1")?.focus();
    scrollTo(0, 0);
  }
  document.title = [app.querySelector("h1")?.textContent, "leveret"].filter(Boolean).join(" · ");
  shown = { path, whole };
};

async function draw() {
  clearTimeout(timer);
  const [own, route, began] = [++round, currentRoute(), performance.now()];
  if (!session()) {
    forgetHistories();
    document.querySelector("dialog")?.close();
    if (shown.path !== "login") app.replaceChildren(login());
    shown = { path: "login", whole: false };
    return app.querySelector("input")?.focus();
  }
  const section = SECTIONS.find(({ id }) => id === (route.path[0] || "overview"));
  const [id, page] = [section?.id ?? "overview", route.path[1] ? section?.detail : section?.page];
  try {
    if (!page) throw new ApiError(404, "");
    const content = await page(route);
    if (own === round) show(route, id, content, true);
  } catch (error) {
    if (own !== round) return;
    if (!session()) return draw();
    if (!(error instanceof ApiError)) console.error(error);
    const isPassing = error instanceof ApiError && (error.status === 0 || error.status >= 500);
    if (isPassing && shown.whole && shown.path === href(route.path)) {
      const notice = document.getElementById("notice");
      if (notice)
        morph(
          notice,
          h(
            "div",
            { id: "notice" },
            alarm([reasonOf(error), " This is the last that it said; the console keeps trying."], "warn"),
          ),
        );
    } else {
      show(route, id, failure(error, id), false);
    }
    route.live = true;
  }
  // A page that is slow to fetch is fetched less often.
  const pause = Math.max(REFRESH_MS, Math.min(4 * (performance.now() - began), 15_000));
  if (own === round && route.live && !document.hidden) timer = window.setTimeout(draw, pause);
}

let lastKey = "";

/** @param {KeyboardEvent} event */
function press(event) {
  const { key, target } = event;
  const isTyping = target instanceof HTMLElement && target.matches("input, textarea, select");
  if (isTyping && key === "Escape") target.blur();
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey || !session() || document.querySelector("dialog"))
    return;
  const section = lastKey === "g" && sections().find((section) => section.key === key);
  lastKey = key;
  if (section) go([section.id]);
  else if (key === "/") app.querySelector("input")?.focus();
  else if (key === "?") showKeys();
  else if (key === "t") switchTheme();
  else if (key === "j" || key === "k") {
    const rows = /** @type {HTMLElement[]} */ ([...app.querySelectorAll("td:first-child a, summary")]);
    rows[rows.findIndex((row) => row === document.activeElement) + (key === "j" ? 1 : -1)]?.focus();
  } else return;
  event.preventDefault();
}

applyTheme();
for (const name of ["hashchange", "redraw", "storage"]) addEventListener(name, draw);
addEventListener("storage", applyTheme);
addEventListener("keydown", press);
addEventListener("unhandledrejection", ({ reason }) => toast(reasonOf(reason), true));
document.addEventListener("visibilitychange", () => document.hidden || draw());
draw();
