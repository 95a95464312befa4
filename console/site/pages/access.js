// Users, virtual hosts and permissions.

import { exists, get, may, put, remove, vhostNames } from "../lib/api.js";
import { ask, dangerButton, strong, vhostField } from "../lib/dialog.js";
import { addButton, badge, button, card, chips, code, empty, heading, link, muted, named } from "../lib/parts.js";
import { actionsColumn, listing, numberColumn, table } from "../lib/table.js";

/** @import { Field } from "../lib/dialog.js" */
/** @import { Page } from "../lib/route.js" */
/** @import { Column } from "../lib/table.js" */

/** @type {(onclick: () => unknown) => Child} */
export const editButton = (onclick) => button("Edit", onclick, { kind: "small quiet" });

/**
 * A `PUT` would replace what is there without a word.
 * @type {(path: string[]) => Promise<void>}
 */
export const checkFree = async (path) => {
  if (await exists(path)) throw new Error("That name is taken.");
};

/**
 * Fields that only a new thing has.
 * @type {(known: unknown, ...fields: Field[]) => Field[]}
 */
export const unless = (known, ...fields) => (known ? [] : fields);

/** @type {(user?: User) => void} */
const editUser = (user) =>
  ask({
    title: user ? `Edit ${user.name}` : "New user",
    action: "Save",
    fields: [
      ...unless(user, { name: "name", label: "Name", required: true }),
      {
        name: "password",
        label: "Password",
        type: "password",
        required: !user,
        placeholder: user && "Unchanged",
        autocomplete: "new-password",
      },
      {
        name: "tags",
        label: "Tags",
        value: user?.tags.join(", "),
        hint: "management, monitoring, policymaker or administrator. A user without one can use only AMQP.",
      },
    ],
    async submit(values) {
      const [path, password] = [["users", user?.name ?? values.text("name")], values.optional("password")];
      if (!user) await checkFree(path);
      const secret = password
        ? { password }
        : { password_hash: user?.password_hash, hashing_algorithm: user?.hashing_algorithm };
      await put(path, { ...secret, tags: values.text("tags") });
      return user ? "The user is saved." : "The user is added. They need permissions in a virtual host to connect.";
    },
  });

/** @type {Column<User>[]} */
const USER_COLUMNS = [
  { title: "Name", sort: "name", cell: (it) => link(["permissions"], it.name, { user: it.name }) },
  { title: "Tags", cell: (it) => (it.tags.length ? it.tags.map((tag) => badge(tag, "info")) : muted("–")) },
  { title: "Password", cell: (it) => (it.password_hash ? "set" : muted("none")) },
  { title: "Limits", cell: (it) => chips(it.limits) },
  actionsColumn((it) => [
    editButton(() => editUser(it)),
    dangerButton("Delete", {
      title: "Delete this user?",
      text: [strong(it.name), " loses all permissions, and their connections are closed."],
      run: () => remove(["users", it.name]),
      done: "The user is deleted.",
      small: true,
    }),
  ]),
];

/** @type {Page} */
export const users = async (route) => [
  heading("Users", { actions: addButton("New user", () => editUser()) }),
  await listing(route, { path: ["users"], noun: "user", columns: USER_COLUMNS, none: null }),
];

/** @type {(vhost?: Vhost) => void} */
const editVhost = (vhost) =>
  ask({
    title: vhost ? `Edit ${vhost.name}` : "New virtual host",
    action: "Save",
    fields: [
      ...unless(vhost, { name: "name", label: "Name", required: true }),
      { name: "description", label: "Description", value: vhost?.description },
      {
        name: "type",
        label: "Default queue type",
        options: ["classic", "quorum", "stream"],
        value: vhost?.default_queue_type,
      },
    ],
    async submit(values) {
      const path = ["vhosts", vhost?.name ?? values.text("name")];
      if (!vhost) await checkFree(path);
      await put(path, { description: values.text("description"), default_queue_type: values.text("type") });
      await vhostNames(true);
      return "The virtual host is saved.";
    },
  });

/** @type {Column<Vhost>[]} */
const VHOST_COLUMNS = [
  { title: "Name", sort: "name", cell: (it) => link(["queues"], it.name, { vhost: it.name }) },
  { title: "Description", cell: (it) => named(it.description) },
  { title: "Default queue type", cell: (it) => it.default_queue_type },
  numberColumn("Ready", "messages_ready", (it) => it.messages_ready),
  numberColumn("Unacked", "messages_unacknowledged", (it) => it.messages_unacknowledged),
  actionsColumn(
    (it) =>
      may("administrator") && [
        editButton(() => editVhost(it)),
        dangerButton("Delete", {
          title: "Delete this virtual host?",
          text: [strong(it.name), " goes for good, with every queue, message, exchange, policy and shovel in it."],
          run: () => remove(["vhosts", it.name]).then(() => vhostNames(true)),
          done: "The virtual host is deleted.",
          small: true,
        }),
      ],
  ),
];

/** @type {Page} */
export const vhosts = async (route) => [
  heading("Virtual hosts", { actions: may("administrator") && addButton("New virtual host", () => editVhost()) }),
  await listing(route, {
    path: ["vhosts"],
    noun: "virtual host",
    columns: VHOST_COLUMNS,
    none: empty("vhosts", "No virtual hosts to show", "You see those in which you have permissions."),
  }),
];

/** @type {(isTopic: boolean) => ("configure" | "write" | "read")[]} */
const rightsOf = (isTopic) => (isTopic ? ["write", "read"] : ["configure", "write", "read"]);

const capital = (/** @type {string} */ word) => word[0].toUpperCase() + word.slice(1);

/** @type {(isTopic: boolean, known?: Permission) => Promise<void>} */
const editPermission = async (isTopic, known) => {
  /** @type {User[]} */
  const all = await get(["users"], { columns: "name" });
  ask({
    title: isTopic ? "Set topic permissions" : "Set permissions",
    text: [
      known && [strong(known.user), " in ", strong(known.vhost), ". "],
      `Each is a regular expression over ${isTopic ? "routing keys" : "the names of queues and exchanges"}. An empty one allows nothing.`,
    ],
    action: "Save",
    fields: [
      ...unless(
        known,
        { name: "user", label: "User", options: all.map(({ name }) => name), half: true },
        await vhostField(),
      ),
      ...unless(known || !isTopic, { name: "exchange", label: "Topic exchange", required: true }),
      ...rightsOf(isTopic).map((name) => ({ name, label: capital(name), value: known?.[name] ?? ".*" })),
    ],
    async submit(values) {
      const { vhost, user, exchange } = known ?? {
        vhost: values.text("vhost"),
        user: values.text("user"),
        exchange: values.optional("exchange"),
      };
      const rights = Object.fromEntries(rightsOf(isTopic).map((name) => [name, values.text(name)]));
      await put([isTopic ? "topic-permissions" : "permissions", vhost, user], { exchange, ...rights });
      return "The permissions are set.";
    },
  });
};

/** @type {(isTopic: boolean, rows: Permission[]) => Child} */
const permissionsTable = (isTopic, rows) =>
  table(
    [
      { title: "User", cell: (it) => named(it.user) },
      {
        title: isTopic ? "Virtual host and exchange" : "Virtual host",
        cell: (it) => [named(it.vhost), isTopic && badge(named(it.exchange ?? ""))],
      },
      ...rightsOf(isTopic).map((name) => ({
        title: capital(name),
        cell: (/** @type {Permission} */ it) => code(it[name] ?? ""),
      })),
      actionsColumn((/** @type {Permission} */ it) => [
        editButton(() => editPermission(isTopic, it)),
        dangerButton("Clear", {
          title: "Clear these permissions?",
          text: [
            strong(it.user),
            isTopic ? " may use any routing key on that exchange in " : " can no longer use ",
            strong(it.vhost),
            ".",
          ],
          run: () =>
            remove(
              isTopic
                ? ["topic-permissions", it.vhost, it.user, it.exchange ?? ""]
                : ["permissions", it.vhost, it.user],
            ),
          done: "The permissions are cleared.",
          small: true,
        }),
      ]),
    ],
    rows,
  );

/** @type {Page} */
export const permissions = async ({ query: { user } }) => {
  /** @type {Permission[][]} */
  const [plain, topics] = await Promise.all(
    ["permissions", "topic-permissions"].map((kind) => get(user ? ["users", user, kind] : [kind])),
  );
  return [
    heading("Permissions", {
      about: user && ["Of ", named(user), " only. ", link(["permissions"], "Show all")],
      actions: addButton("Set permissions", () => editPermission(false)),
    }),
    card(
      "Queues and exchanges",
      plain.length
        ? permissionsTable(false, plain)
        : empty("permissions", "No permissions", "A user can connect to a virtual host only with permissions in it."),
    ),
    card(
      "Routing keys",
      topics.length
        ? permissionsTable(true, topics)
        : empty(
            "exchanges",
            "No topic permissions",
            "Without them, a user may use any routing key on a topic exchange.",
          ),
      button("Set topic permissions", () => editPermission(true), { kind: "small", icon: "plus" }),
    ),
  ];
};
