// Exporting definitions, and importing them after a look at what would change.

import { get, post, vhostNames } from "../lib/api.js";
import { ask, toast } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { button, card, empty, heading, pair } from "../lib/parts.js";
import { refine } from "../lib/route.js";

/** @import { Page } from "../lib/route.js" */

const LISTED_MAX = 200;

/** @type {(path: string[]) => Promise<void>} */
const download = async (path) => {
  const url = URL.createObjectURL(new Blob([JSON.stringify(await get(path), null, 2)], { type: "application/json" }));
  h("a", { href: url, download: `leveret-${new Date().toISOString().slice(0, 10)}.json` }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
};

/** @type {(title: string, lines: string[]) => Child} */
const listed = (title, lines) =>
  lines.length > 0 && [
    h("p", {}, title),
    h("pre", { tabindex: 0 }, lines.slice(0, LISTED_MAX).join("\n"), lines.length > LISTED_MAX && "\n…"),
  ];

/** @type {(path: string[], file: File) => Promise<void>} */
const review = async (path, file) => {
  /** @type {{ changes: string[], without_effect: string[] }} */
  const { changes, without_effect: inert } = await post(path, file, { dry_run: true });
  if (!changes.length) return toast("The broker has all of that already.");
  ask({
    title: "Import these definitions?",
    text: [
      listed(`${counted(changes.length, "change")}, made all together or not at all:`, changes),
      listed("These have no effect here:", inert),
    ],
    action: "Import",
    submit: () =>
      post(path, file)
        .then(() => vhostNames(true))
        .then(() => "The definitions are imported."),
  });
};

/** @type {Page} */
export const definitions = async (route) => {
  route.live = false;
  const { vhost = "" } = route.query;
  const path = vhost ? ["definitions", vhost] : ["definitions"];
  const option = (/** @type {string} */ name) =>
    h("option", { value: name, selected: name === vhost }, name || "The whole broker");
  const scope = h(
    "select",
    { "aria-label": "Scope", onchange: (event) => refine({ vhost: event.target.value }) },
    ["", ...(await vhostNames())].map(option),
  );
  const choose = () =>
    h("input", { type: "file", accept: ".json", onchange: (event) => review(path, event.target.files[0]) }).click();
  return [
    heading("Definitions", {
      about: "Everything but messages, in the format that RabbitMQ reads and writes.",
      actions: scope,
    }),
    pair(
      card(
        "Export",
        empty(
          "download",
          "Save a file",
          "It holds password hashes and the passwords of shovels, so keep it safe.",
          button("Download", () => download(path)),
        ),
      ),
      card(
        "Import",
        empty(
          "upload",
          "Load a file",
          "You see what would change before anything does. Nothing is deleted.",
          button("Choose a file", choose),
        ),
      ),
    ),
  ];
};
