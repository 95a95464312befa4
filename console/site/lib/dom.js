// Building and updating the page. Text only ever enters it as text nodes and attribute values.

/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Attributes */

const HANDLERS = /** @type {const} */ ([
  "onclick",
  "oninput",
  "onchange",
  "onsubmit",
  "onpointermove",
  "onpointerleave",
]);

/** @type {<E extends Element>(element: E, attributes: Attributes, children: Child[]) => E} */
const fill = (element, attributes, children) => {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Object.assign(element, { [name]: value });
    else if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  const add = (/** @type {Child} */ child) => {
    if (Array.isArray(child)) child.forEach(add);
    else if (child || child === 0) element.append(child instanceof Node ? child : String(child));
  };
  add(children);
  return element;
};

/** @type {<K extends keyof HTMLElementTagNameMap>(tag: K, attributes?: Attributes, ...children: Child[]) => HTMLElementTagNameMap[K]} */
export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes?: Attributes, ...children: Child[]) => SVGElement} */
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/**
 * Makes `shown` look like `wanted` with the fewest changes, so that focus, selections and typed text survive.
 * @param {ChildNode} shown
 * @param {ChildNode} wanted
 */
export function morph(shown, wanted) {
  if (shown.nodeName !== wanted.nodeName) return shown.replaceWith(wanted);
  if (!(shown instanceof Element && wanted instanceof Element)) {
    if (shown.nodeValue !== wanted.nodeValue) shown.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (name !== "open" && !wanted.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (shown.getAttribute(name) === value) continue;
    shown.setAttribute(name, value);
    // The address has changed under the field, as by the back button.
    if (name === "value" && shown instanceof HTMLInputElement && shown !== document.activeElement) shown.value = value;
  }
  for (const name of HANDLERS) Reflect.set(shown, name, Reflect.get(wanted, name));
  const [old, fresh] = [[...shown.childNodes], [...wanted.childNodes]];
  fresh.forEach((child, at) => (old[at] ? morph(old[at], child) : shown.append(child)));
  old.slice(fresh.length).forEach((child) => child.remove());
}
