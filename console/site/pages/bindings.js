// The bindings of a queue or an exchange, and making and removing them.

import { post, remove } from "../lib/api.js";
import { ask, dangerButton, strong } from "../lib/dialog.js";
import { button, card, chips, code, empty, exchangeLink, exchangePart, queueLink } from "../lib/parts.js";
import { actionsColumn, getPage, pagerOf, table } from "../lib/table.js";

/** @import { Field } from "../lib/dialog.js" */
/** @import { Route } from "../lib/route.js" */
/** @import { Column } from "../lib/table.js" */

/** @type {(ends: { vhost: string, source: string, destination_type: string, destination: string }) => string[]} */
const pathOf = ({ vhost, source, destination_type: type, destination }) => [
  "bindings",
  vhost,
  "e",
  source,
  type[0],
  exchangePart(destination),
];

/**
 * `fields` ask for the ends that are not `known`.
 * @type {(known: { vhost: string, source?: string, destination?: string }, fields: Field[]) => Child}
 */
const bindButton = (known, fields) =>
  button(
    "Bind",
    () =>
      ask({
        title: "New binding",
        action: "Bind",
        fields: [
          ...fields,
          { name: "key", label: "Routing key" },
          { name: "arguments", label: "Arguments", type: "json", placeholder: '{"x-match": "all"}' },
        ],
        async submit(values) {
          const ends = {
            source: values.text("source"),
            destination: values.text("destination"),
            destination_type: values.optional("type") ?? "queue",
            ...known,
          };
          await post(pathOf(ends), { routing_key: values.text("key"), arguments: values.table("arguments") });
          return "The binding is made.";
        },
      }),
    { icon: "plus", kind: "small" },
  );

/** @type {(found: Paged<Binding>, end: Column<Binding>) => Child} */
const bindingsTable = (found, end) => [
  table(
    [
      end,
      { title: "Routing key", cell: (it) => code(it.routing_key) },
      { title: "Arguments", cell: (it) => chips(it.arguments) },
      actionsColumn(
        (/** @type {Binding} */ it) =>
          it.source &&
          dangerButton("Unbind", {
            title: "Remove this binding?",
            text: [
              "Messages that it matches no longer go from ",
              strong(it.source),
              " to ",
              strong(it.destination),
              ".",
            ],
            run: () => remove([...pathOf(it), it.properties_key]),
            done: "The binding is removed.",
            small: true,
          }),
      ),
    ],
    found.items,
  ),
  pagerOf(found, "binding"),
];

/** @type {(route: Route, queue: Queue) => Promise<Child>} */
export const bindingsTo = async ({ query }, { vhost, name }) =>
  card(
    "Bindings",
    bindingsTable(await getPage(["queues", vhost, name, "bindings"], { page: query.page }), {
      title: "From exchange",
      cell: (it) => exchangeLink(vhost, it.source),
    }),
    bindButton({ vhost, destination: name }, [{ name: "source", label: "From exchange", required: true }]),
  );

/** @type {(vhost: string, name: string, page?: string) => Promise<Paged<Binding>>} */
export const getBindingsFrom = (vhost, name, page) =>
  getPage(["exchanges", vhost, exchangePart(name), "bindings", "source"], { page });

/** @type {(exchange: Exchange, found: Paged<Binding>) => Child} */
export const bindingsFrom = ({ vhost, name }, found) =>
  card(
    "Bindings",
    found.items.length
      ? bindingsTable(found, {
          title: "To",
          cell: (it) => (it.destination_type === "queue" ? queueLink : exchangeLink)(vhost, it.destination),
        })
      : empty("exchanges", "Nothing is bound", "Bind a queue to give this exchange's messages somewhere to go."),
    name &&
      bindButton({ vhost, source: name }, [
        { name: "destination", label: "Destination", required: true, half: true },
        {
          name: "type",
          label: "Which is",
          options: [
            ["queue", "a queue"],
            ["exchange", "an exchange"],
          ],
          half: true,
        },
      ]),
  );
