// Tables, and lists that the broker searches, sorts and pages.

import { ApiError, get, vhostNames } from "./api.js";
import { h } from "./dom.js";
import { count, counted, perSecond, rate } from "./format.js";
import { icon } from "./icons.js";
import { empty, named } from "./parts.js";
import { currentRoute, here, refine } from "./route.js";

/** @import { Route } from "./route.js" */
/**
 * @template T
 * @typedef {{ title: string, cell: (row: T) => Child, sort?: string, numeric?: boolean }} Column
 */

const PAGE_SIZE = 50;

/** @type {<T>(column: Column<T>, sortable: boolean) => Child} */
const head = ({ title, sort, numeric }, sortable) => {
  const kind = { scope: "col", class: numeric && "numeric" };
  if (!sortable || !sort) return h("th", kind, title);
  const { query } = currentRoute();
  const order = query.sort !== sort ? undefined : query.reverse ? "descending" : "ascending";
  // Of numbers, the largest are the interesting ones.
  const reverse = (order ? order === "ascending" : numeric) || undefined;
  return h("th", { ...kind, "aria-sort": order }, h("a", { href: here({ sort, reverse, page: undefined }) }, title));
};

/**
 * A row's `remark` goes under it, across all the columns.
 * @type {<T>(columns: Column<T>[], rows: T[], options?: { sortable?: boolean, remark?: (row: T) => Child }) => Child}
 */
export const table = (columns, rows, { sortable = false, remark } = {}) => {
  const body = rows.map((row) => [
    h(
      "tr",
      {},
      columns.map(({ cell, numeric }) => h("td", { class: numeric && "numeric" }, cell(row))),
    ),
    remark?.(row) && h("tr", { class: "remark" }, h("td", { colspan: columns.length }, remark(row))),
  ]);
  const heads = columns.map((column) => head(column, sortable));
  return h("div", { class: "scroll" }, h("table", {}, h("thead", {}, h("tr", {}, heads)), h("tbody", {}, body)));
};

/** @type {(title: string, sort: string, value: (row: any) => number, format?: (value: number) => string) => Column<any>} */
export const numberColumn = (title, sort, value, format = count) => ({
  title,
  sort,
  numeric: true,
  cell: (row) => h("span", { class: value(row) === 0 && "muted" }, format(value(row))),
});

/** @type {(title: string, counter: string) => Column<{ message_stats?: Rates }>} */
export const rateColumn = (title, counter) =>
  numberColumn(title, `message_stats.${counter}_details.rate`, (row) => rate(row.message_stats, counter), perSecond);

/** @type {Column<{ vhost: string }>} */
export const vhostColumn = { title: "Virtual host", sort: "vhost", cell: (row) => named(row.vhost) };

/** @type {<T>(cell: (row: T) => Child) => Column<T>} */
export const actionsColumn = (cell) => ({ title: "", numeric: true, cell });

/** @type {(summary: Child, previous: Query | false, next: Query | false) => Child} */
export const pager = (summary, previous, next) => {
  /** @type {(label: string, changes: Query | false) => Child} */
  const step = (label, changes) =>
    h("a", { class: "button small", href: changes && here(changes), "aria-disabled": !changes && "true" }, label);
  return h(
    "footer",
    { class: "pager" },
    h("span", {}, summary),
    (previous || next) && h("div", { class: "actions" }, step("Previous", previous), step("Next", next)),
  );
};

/** @type {(path: string[], query: Query) => Promise<Paged<any>>} */
export const getPage = async (path, query) => {
  try {
    return await get(path, { ...query, page: query.page ?? 1, page_size: PAGE_SIZE });
  } catch (error) {
    // The list has shrunk.
    if (error instanceof ApiError && error.status === 400 && query.page)
      return getPage(path, { ...query, page: undefined });
    throw error;
  }
};

/** @type {(found: Paged<unknown>, noun: string) => Child} */
export const pagerOf = ({ page, page_count, filtered_count, items }, noun) => {
  const first = (page - 1) * PAGE_SIZE;
  const range = page_count > 1 ? `${count(first + 1)}–${count(first + items.length)} of ` : "";
  return pager(
    range + counted(filtered_count, noun),
    page > 1 && { page: page - 1 },
    page < page_count && { page: page + 1 },
  );
};

/** @type {ReturnType<typeof setTimeout> | undefined} */
let typing;

/** @type {(route: Route, vhosts: string[]) => Child} */
const toolbar = ({ query }, vhosts) => {
  /** @type {(event: { target: HTMLInputElement }) => void} */
  const oninput = ({ target }) => {
    clearTimeout(typing);
    typing = setTimeout(() => target.isConnected && refine({ search: target.value, page: undefined }), 150);
  };
  const option = (/** @type {string} */ name) =>
    h("option", { value: name, selected: name === (query.vhost ?? "") }, name || "All virtual hosts");
  return h(
    "div",
    { class: "toolbar" },
    h(
      "label",
      { class: "search" },
      icon("search"),
      h("input", {
        type: "search",
        placeholder: "Search by name",
        "aria-label": "Search",
        value: query.search ?? "",
        oninput,
      }),
      h("kbd", {}, "/"),
    ),
    vhosts.length > 1 &&
      h(
        "select",
        { "aria-label": "Virtual host", onchange: (event) => refine({ vhost: event.target.value, page: undefined }) },
        ["", ...vhosts].map(option),
      ),
  );
};

/**
 * A list of the API as the route's query wants it. `within` gives its path inside one virtual host.
 * @type {<T>(route: Route, list: { path: string[], within?: (vhost: string) => string[], noun: string, columns: Column<T>[], none: Child,
 *   remark?: (row: T) => Child }) => Promise<Child>}
 */
export const listing = async (route, { path, within, noun, columns, none, remark }) => {
  const { search, sort, reverse, page, vhost } = route.query;
  const [found, vhosts] = await Promise.all([
    getPage(vhost && within ? within(vhost) : path, { name: search, sort, sort_reverse: reverse, page }),
    within ? vhostNames() : [],
  ]);
  const shown = columns.filter((column) => column !== vhostColumn || vhosts.length > 1);
  const nothing = search
    ? empty("search", "Nothing matches", ["No ", noun, " has “", named(search), "” in its name."])
    : none;
  return h(
    "section",
    { class: "card" },
    toolbar(route, vhosts),
    found.items.length ? [table(shown, found.items, { sortable: true, remark }), pagerOf(found, noun)] : nothing,
  );
};
