// What is shown is all in the address after its #, so any view can be bookmarked and shared.

import { encodePath, encodeQuery } from "./api.js";

/**
 * A page clears `live` if it should not be drawn again by itself.
 * @typedef {{ path: string[], query: Record<string, string | undefined>, live: boolean }} Route
 * @typedef {(route: Route) => Promise<Child>} Page
 */

/** @type {() => Route} */
export const currentRoute = () => {
  const [, path, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  // Unlike decodeURIComponent, this takes a mistyped address as it is.
  const decode = (/** @type {string} */ part) =>
    new URLSearchParams(`p=${part.replace(/[+&]/g, encodeURIComponent)}`).get("p") ?? "";
  return { path: path.split("/").map(decode), query: Object.fromEntries(new URLSearchParams(query)), live: true };
};

/** @type {(path: string[], query?: Query) => string} */
export const href = (path, query = {}) => `#/${encodePath(...path)}${encodeQuery(query)}`;

/** @type {(changes: Query) => string} */
export const here = (changes) => {
  const { path, query } = currentRoute();
  return href(path, { ...query, ...changes });
};

/** @type {(path: string[], query?: Query) => void} */
export const go = (path, query) => location.assign(href(path, query));

/**
 * Changes the query without a step in the browser's history.
 * @type {(changes: Query) => void}
 */
export const refine = (changes) => location.replace(here(changes));

export const redraw = () => dispatchEvent(new Event("redraw"));
