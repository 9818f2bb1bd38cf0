// Building and updating elements. A string only ever becomes a text node or an attribute's value.

/** @typedef {Node | string | number | false | null | undefined | Children} Child */
/** @typedef {Child[]} Children */
/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */

/** Control characters other than newline and tab, and those that reorder text. */
const INVISIBLE = /[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g;

/** @param {string} text */
export function harmless(text) {
  return text.replace(INVISIBLE, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/** @param {Element} element @param {Attributes} attributes @param {Children} children */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== false) {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  for (const child of children) {
    if (Array.isArray(child)) fill(element, {}, child);
    else if (child instanceof Node) element.append(child);
    else if (typeof child === "number") element.append(child.toLocaleString("en"));
    else if (child) element.append(harmless(child));
  }
  return element;
}

/** @param {string} tag @param {Attributes} attributes @param {Children} children */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** @param {string} tag @param {Attributes} attributes @param {Children} children */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {Node | undefined} node */
function keyOf(node) {
  return node instanceof Element ? node.getAttribute("data-key") : null;
}

/**
 * Gives `shown` the children of `wanted`. It changes only what differs, so that focus, selected
 * text and open details outlast a refresh. An element with a `data-key` is found wherever it was.
 * @param {Element} shown @param {Element} wanted
 */
export function update(shown, wanted) {
  const children = [...wanted.childNodes];
  const keys = new Set(children.map(keyOf));
  const keyed = new Map([...shown.children].map((child) => [keyOf(child), child]));
  keyed.forEach((child, key) => key === null || keys.has(key) || child.remove());
  children.forEach((child, index) => {
    const here = shown.childNodes[index];
    const old = keyOf(child) === null ? (keyOf(here) === null ? here : undefined) : keyed.get(keyOf(child));
    const kept = old?.nodeName === child.nodeName ? revise(old, child) : child;
    if (kept === here) return;
    if (old && old === here) here.replaceWith(kept);
    else shown.insertBefore(kept, here ?? null);
  });
  while (shown.childNodes.length > children.length) shown.lastChild?.remove();
}

/** @param {Node} old @param {Node} wanted */
function revise(old, wanted) {
  if (!(old instanceof Element && wanted instanceof Element)) {
    if (old.nodeValue !== wanted.nodeValue) old.nodeValue = wanted.nodeValue;
    return old;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !wanted.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (old instanceof HTMLInputElement && old !== document.activeElement) old.value = old.defaultValue;
  update(old, wanted);
  return old;
}
