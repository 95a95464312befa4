// Policies, and the operator's policies that cap them.

import { get, may, put, remove } from "../lib/api.js";
import { ask, dangerButton, strong, vhostField } from "../lib/dialog.js";
import { addButton, button, card, chips, code, empty, heading, named } from "../lib/parts.js";
import { actionsColumn, listing, table, vhostColumn } from "../lib/table.js";
import { checkFree, editButton, unless } from "./access.js";

/** @import { Page } from "../lib/route.js" */
/** @import { Column } from "../lib/table.js" */
/** @typedef {"policies" | "operator-policies"} Kind */

/** @type {(kind: Kind) => boolean} */
const mayChange = (kind) => may(kind === "policies" ? "policymaker" : "administrator");

/** @type {(kind: Kind, policy?: Policy) => Promise<void>} */
const edit = async (kind, policy) =>
  ask({
    title: policy ? `Edit ${policy.name}` : kind === "policies" ? "New policy" : "New operator policy",
    text: "It takes effect at once on everything that matches. A lower limit or lifetime drops messages.",
    action: "Save",
    fields: [
      ...unless(policy, { name: "name", label: "Name", required: true, half: true }, await vhostField()),
      {
        name: "pattern",
        label: "Pattern",
        value: policy?.pattern,
        required: true,
        placeholder: "^orders\\.",
        hint: "A regular expression over names.",
      },
      {
        name: "to",
        label: "Applies to",
        options: ["queues", "classic_queues", "quorum_queues", "streams", "exchanges", "all"],
        value: policy?.["apply-to"],
        half: true,
      },
      { name: "priority", label: "Priority", type: "number", value: policy?.priority ?? 0, half: true },
      {
        name: "definition",
        label: "Definition",
        type: "textarea",
        value: policy && JSON.stringify(policy.definition, null, 2),
        required: true,
        placeholder: '{"max-length": 10000}',
      },
    ],
    async submit(values) {
      const path = [kind, policy?.vhost ?? values.text("vhost"), policy?.name ?? values.text("name")];
      if (!policy) await checkFree(path);
      await put(path, {
        pattern: values.text("pattern"),
        "apply-to": values.text("to"),
        priority: values.number("priority"),
        definition: values.table("definition"),
      });
      return "The policy is saved.";
    },
  });

/** @type {(kind: Kind) => Column<Policy>[]} */
const columns = (kind) => [
  { title: "Name", sort: "name", cell: (it) => named(it.name) },
  vhostColumn,
  { title: "Pattern", cell: (it) => code(it.pattern) },
  { title: "Applies to", cell: (it) => it["apply-to"] },
  { title: "Definition", cell: (it) => chips(it.definition) },
  { title: "Priority", sort: "priority", numeric: true, cell: (it) => it.priority },
  actionsColumn(
    (it) =>
      mayChange(kind) && [
        editButton(() => edit(kind, it)),
        dangerButton("Delete", {
          title: "Delete this policy?",
          text: ["What ", strong(it.name), " sets no longer holds for anything that it matches."],
          run: () => remove([kind, it.vhost, it.name]),
          done: "The policy is deleted.",
          small: true,
        }),
      ],
  ),
];

/** @type {Page} */
export const policies = async (route) => {
  /** @type {Policy[]} */
  const caps = await get(["operator-policies"]);
  return [
    heading("Policies", { actions: mayChange("policies") && addButton("New policy", () => edit("policies")) }),
    await listing(route, {
      path: ["policies"],
      within: (vhost) => ["policies", vhost],
      noun: "policy",
      columns: columns("policies"),
      none: empty(
        "policies",
        "No policies",
        "A policy gives limits, lifetimes or dead-lettering to all the queues that match, without a change to any client.",
      ),
    }),
    card(
      "Operator policies",
      caps.length
        ? table(columns("operator-policies"), caps)
        : empty("permissions", "No operator policies", "They set limits that neither a client nor a policy can raise."),
      mayChange("operator-policies") &&
        button("New operator policy", () => edit("operator-policies"), { kind: "small", icon: "plus" }),
    ),
  ];
};
