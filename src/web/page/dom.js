// @ts-check
// Builds and updates elements. Strings become text nodes and attribute values, and never markup.

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {Record<string, string | number | null | undefined>} Attributes */

const SVG_TAGS = ["svg", "path", "rect", "line", "title"];

/**
 * @param {string} selector A tag and its classes, as in `p.note.quiet`.
 * @param {Attributes} attributes
 * @param {...(Child | Child[])} children
 * @returns {Element}
 */
export function element(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const made = SVG_TAGS.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) made.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null) made.setAttribute(name, String(value));
  }
  for (const child of children.flat()) {
    if (child != null && child !== false) made.append(child instanceof Node ? child : String(child));
  }
  return made;
}

/** @type {(selector: string, ...children: (Child | Child[])[]) => Element} */
export const tag = (selector, ...children) => element(selector, {}, ...children);

/** @type {(url: string | null | undefined, text: string) => Element} */
export const link = (url, text) =>
  url && /^https?:\/\//.test(url) ? element("a", { href: url, rel: "noreferrer" }, tag("bdi", text)) : tag("bdi", text);

/**
 * Makes the children of `parent` like `wanted` by the least change, so that focus and selection last.
 * An element with a `data-key` is only ever matched with one of the same key.
 * @param {Element} parent
 * @param {Node[]} wanted
 */
export function patch(parent, wanted) {
  /** @type {(node: Node) => string} */
  const identity = (node) => node.nodeName + (node instanceof Element ? (node.getAttribute("data-key") ?? "") : "");
  /** @type {Map<string, ChildNode[]>} */
  const present = new Map();
  for (const node of parent.childNodes) present.set(identity(node), [...(present.get(identity(node)) ?? []), node]);
  const nodes = wanted.map((model) => {
    const node = present.get(identity(model))?.shift();
    if (node) update(node, model);
    return node ?? model;
  });
  for (const left of present.values()) left.forEach((node) => node.remove());
  nodes.forEach((node, at) => {
    if (parent.childNodes[at] !== node) parent.insertBefore(node, parent.childNodes[at] ?? null);
  });
}

/** @type {(node: Node, model: Node) => void} */
function update(node, model) {
  if (node instanceof Element && model instanceof Element) {
    // Whether a <details> is open is the reader's choice.
    for (const name of node.getAttributeNames()) {
      if (name !== "open" && !model.hasAttribute(name)) node.removeAttribute(name);
    }
    for (const { name, value } of model.attributes) {
      if (node.getAttribute(name) !== value) node.setAttribute(name, value);
    }
    patch(node, [...model.childNodes]);
  } else if (node.nodeValue !== model.nodeValue) {
    node.nodeValue = model.nodeValue;
  }
}
