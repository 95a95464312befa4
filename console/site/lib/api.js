// The management API. The session's token goes in a header and never in a cookie, so that no other site's request
// can carry it.

const SESSION = "leveret-session";

/** @typedef {{ token: string, name: string, tags: string[] }} Session */

export class ApiError extends Error {
  /**
   * @param {number} status Zero if there was no answer.
   * @param {string} reason
   */
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

/** @type {() => Session | null} */
export const session = () => JSON.parse(localStorage.getItem(SESSION) ?? "null");

/** @type {(tag: string) => boolean} */
export const may = (tag) => Boolean(session()?.tags.some((own) => own === tag || own === "administrator"));

/** @type {(...parts: string[]) => string} */
export const encodePath = (...parts) => parts.map(encodeURIComponent).join("/");

/** @type {(query: Query) => string} */
export const encodeQuery = (query) => {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== "");
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : "";
};

/** @type {(method: string, parts: string[], options?: { query?: Query, body?: unknown, authorization?: string }) => Promise<any>} */
export const request = async (method, parts, { query = {}, body, authorization } = {}) => {
  // A browser resolves these, escaped or not, and the request would act on something else.
  if (parts.some((part) => ["", ".", ".."].includes(part))) {
    throw new ApiError(400, 'A browser cannot address a name that is empty, "." or "..". Use leveret ctl.');
  }
  const token = session()?.token;
  const response = await fetch(`api/${encodePath(...parts)}${encodeQuery(query)}`, {
    method,
    credentials: "omit",
    headers: { authorization: authorization ?? `Bearer ${token}`, "content-type": "application/json" },
    body: body instanceof Blob ? body : JSON.stringify(body),
    signal: method === "GET" ? AbortSignal.timeout(35_000) : undefined,
  }).catch(() => Promise.reject(new ApiError(0, "The broker does not answer.")));
  if (response.ok) return response.headers.has("content-type") ? response.json() : null;
  const { reason } = await response.json().catch(() => ({ reason: `The broker answered ${response.status}.` }));
  if (reason !== "Not_Authorized") throw new ApiError(response.status, reason);
  if (token === session()?.token) localStorage.removeItem(SESSION);
  throw new ApiError(
    response.status,
    authorization ? "That user name or password is wrong." : "Your session has ended.",
  );
};

/** @type {(parts: string[], query?: Query) => Promise<any>} */
export const get = (parts, query) => request("GET", parts, { query });
/** @type {(parts: string[], body: unknown) => Promise<any>} */
export const put = (parts, body) => request("PUT", parts, { body });
/** @type {(parts: string[], body: unknown, query?: Query) => Promise<any>} */
export const post = (parts, body, query) => request("POST", parts, { body, query });
/** @type {(parts: string[]) => Promise<any>} */
export const remove = (parts) => request("DELETE", parts);

/** @type {(parts: string[]) => Promise<boolean>} */
export const exists = async (parts) => {
  // Asking for the list, and not for the thing, keeps a 404 out of the browser's log.
  const name = parts.at(-1);
  /** @type {{ name: string }[]} */
  const alike = await get(parts.slice(0, -1), { name, columns: "name" });
  return alike.some((item) => item.name === name);
};

/** @type {(name: string, password: string) => Promise<void>} */
export const logIn = async (name, password) => {
  const pair = String.fromCharCode(...new TextEncoder().encode(`${name}:${password}`));
  localStorage.setItem(
    SESSION,
    JSON.stringify(await request("POST", ["session"], { authorization: `Basic ${btoa(pair)}` })),
  );
};

export const logOut = () => remove(["session"]).finally(() => localStorage.removeItem(SESSION));

/** @type {{ at: number, token?: string, names: string[] }} */
let known = { at: 0, names: [] };

/**
 * The virtual hosts that the user sees. Listing them counts every queue, so the answer is kept for a while.
 * @type {(fresh?: boolean) => Promise<string[]>}
 */
export const vhostNames = async (fresh) => {
  const token = session()?.token;
  if (fresh || known.token !== token || Date.now() - known.at > 60_000) {
    /** @type {Vhost[]} */
    const vhosts = await get(["vhosts"], { columns: "name" });
    known = { at: Date.now(), token, names: vhosts.map((vhost) => vhost.name) };
  }
  return known.names;
};
